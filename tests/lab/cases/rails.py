"""Rails that are missing or slow, and nodes that start."""

from datetime import UTC, datetime

from gpurdma.model.baseline import Baseline, BaselineGpu, BaselineRail, RailsOfGpu, SetAside
from tests.lab.cases.causes import node
from tests.lab.reports import failed

FAULTS = {"RailMissing", "SlowRail"}
THEN = datetime(2030, 1, 1, tzinfo=UTC)


def with_baseline(**rail):
    gpu = BaselineGpu(pci="0000:13:00.0", rails=[RailsOfGpu(nics=["mlx5_0"])])
    return node().but(baseline=Baseline(since=THEN, gpus=[gpu], rails=[BaselineRail(nic="mlx5_0", **rail)]))


CASES = {
    "cables slower than the cards": (node(nic={"gbps": 100, "card_gbps": 200}), "dmabuf PortBelowCard:w"),
    "one such cable": (node(nic={"gbps": 100, "card_gbps": 400}, only=0), "dmabuf SlowRail:w"),
    "RoCE that has lost packets": (
        node(nic={"link_layer": "Ethernet", "error_counters": {"packet_seq_err": 5000}}),
        "dmabuf RoceLosses:i",
    ),
    "kexec handover": (node(host={"kexec_handover": True}), "dmabuf KexecHandover:w"),
    "a kernel that may have it": (node(host={"kernel": "7.0.0-5"}), "dmabuf KexecHandover:i"),
    "one that has it off": (node(host={"kernel": "7.0.0-5", "kexec_handover": False}), "dmabuf"),
    "a rail of the baseline is gone": (
        node(nic={"active": False, "lost": True}, only=0),
        "partial RailMissing:e",
    ),
    "a port that was once faster": (with_baseline(gbps=800), "dmabuf SlowRail:w"),
    "a node that has reached nobody": (with_baseline(last_tried=THEN), "dmabuf NotJoined:i"),
    "a retest that hung": (node(gpu={"retest": failed("init", "Timeout")}, only=0), "dmabuf ResultsKept:w"),
    "a damaged baseline": (
        node().but(baseline_set_aside=SetAside(reason="Damaged", time=THEN, message="it lists a GPU twice")),
        "dmabuf BaselineSetAside:w",
    ),
    "a port at half the rate": (node(nic={"gbps": 200}, only=0), "dmabuf SlowRail:w"),
    "a GPU that borrows a far NIC": (node(pair={"distance": "NODE"}, only=0), "dmabuf RailMissing:w"),
    "just booted": (
        node(host={"starting": True}, nic={"active": False}, only=0),
        "unknown NodeStarting:w RailPortDown:e",
    ),
}
