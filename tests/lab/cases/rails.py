"""Rails that are missing or slow, and nodes that start."""

from tests.lab.cases.causes import node

FAULTS = {"RailMissing", "SlowRail"}
CASES = {
    "a port at half the rate": (node(nic={"gbps": 200}, only=0), "dmabuf SlowRail:w"),
    "a GPU that borrows a far NIC": (node(pair={"distance": "NODE"}, only=0), "dmabuf RailMissing:w"),
    "just booted": (
        node(host={"starting": True}, nic={"active": False}, only=0),
        "unknown NodeStarting:w RailPortDown:e",
    ),
}
