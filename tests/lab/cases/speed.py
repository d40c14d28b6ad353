"""Links and rails that are slower than their hardware allows."""

from gpurdma.model.base import now
from gpurdma.model.baseline import Baseline, BaselineGpu, BaselineRail, RailsOfGpu
from gpurdma.model.observations import Bandwidth, Link
from gpurdma.model.observations.pair import Together
from tests.lab.cases.causes import node
from tests.lab.reports import changed

HALF_A_LINK = Link(port="0000:12:00.0", speed=32, width=8, max_speed=32, max_width=16)


def at_rate(status, gbps, only=None, **more):
    """With this rate in both directions, timed alone, on every pair or on the one at index `only`."""
    fields = {"write_gbps": gbps, "read_gbps": gbps, "expected_gbps": 400, "alone": True} | more
    return changed(status, pair={"bandwidth": Bandwidth(**fields)}, only=only)


def with_usual_rate(status, gbps):
    """With a baseline of the node as it is, in which every rail has this usual rate."""
    gpus = [BaselineGpu(pci=gpu.pci, rails=[RailsOfGpu(nics=list(gpu.rails))]) for gpu in status.gpus]
    rails = [BaselineRail(nic=nic.name, gbps=nic.gbps).with_rates([gbps] * 3) for nic in status.nics]
    return status.but(baseline=Baseline(since=now(), gpus=gpus, rails=rails))


FAULTS = {
    "LinkDegraded",
    "LowBandwidth",
    "StreamFailed",
    "SharedUplink",
    "UplinkDown",
    "OddMtu",
    "OddLinkLayer",
}
CASES = {
    "half the rate": (at_rate(node(), 190), "dmabuf LowBandwidth:w"),
    "every rail under its usual rate": (at_rate(with_usual_rate(node(), 379), 264), "dmabuf LowBandwidth:w"),
    "half a link": (node(nic={"degraded_link": HALF_A_LINK}), "dmabuf LinkDegraded:w"),
    "half a link under load": (at_rate(node(), 380, degraded_links=[HALF_A_LINK]), "dmabuf LinkDegraded:w"),
    "a stream that stalls": (at_rate(node(), None, only=3, error="NoCompletion"), "dmabuf StreamFailed:w"),
    "rails that slow each other": (
        at_rate(node(), 390, together=Together(gbps=195, uplink="0000:10:01.0")),
        "dmabuf SharedUplink:w",
    ),
    "rails that are built to share a link": (
        at_rate(node(), 390, together=Together(gbps=195, uplink="0000:12:01.0", on_the_way=True)),
        "dmabuf SharedUplink:i",
    ),
    "half a bond": (node(nic={"uplinks": 2, "uplinks_down": ["eth1"]}, only=3), "dmabuf UplinkDown:w"),
    "one small MTU": (changed(node(nic={"mtu": 4096}), nic={"mtu": 1024}, only=3), "dmabuf OddMtu:w"),
    "an InfiniBand rail that came up as Ethernet": (
        node(nic={"link_layer": "Ethernet"}, only=3),
        "dmabuf OddLinkLayer:w",
    ),
}
