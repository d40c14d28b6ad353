"""Links and rails that are slower than their hardware allows."""

from gpurdma.model.observations import Bandwidth, Link
from tests.lab.cases.causes import node

FAULTS = {"LinkDegraded", "LowBandwidth"}
CASES = {
    "half the rate": (
        node(pair={"bandwidth": Bandwidth(write_gbps=190, read_gbps=190, expected_gbps=400)}),
        "dmabuf LowBandwidth:w",
    ),
    "half a link": (
        node(nic={"degraded_link": Link(speed=32, width=8, max_speed=32, max_width=16)}),
        "dmabuf LinkDegraded:w",
    ),
}
