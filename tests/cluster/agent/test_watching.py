"""Counters and the kernel log, from the real agent to the labels and to `history`."""

import json

from tests.lab.rig import gpurdma
from tests.lab.signals import Signals
from tests.lab.waiting import wait_for

DOWNED = "counters/link_downed"
GAVE_UP = "hw_counters/req_transport_retries_exceeded"


def test_a_flapping_link_is_named_through_a_restart_until_it_is_cleared(cluster, node, history):
    signals = Signals(node.tree)
    signals.set("mlx5_0", DOWNED, 7)
    signals.set("mlx5_0", GAVE_UP, 7)
    node.start()
    node.await_label("dmabuf")
    node.stop()
    signals.add("mlx5_0", DOWNED, 3)
    signals.add("mlx5_0", GAVE_UP)
    node.start()
    node.await_status("fault", "LinkFlapping")
    assert f"kubectl gpurdma verify {node.name}" in node.status["findings"][0]["fix"]
    request = node.status["checkRequest"]
    assert (request["reason"], request["nics"]) == ("TransportErrors", ["mlx5_0"])

    node.tree.port("mlx5_0", active=False)
    node.await_looks()
    node.tree.port("mlx5_0", active=True)
    node.await_looks()
    node.ask(clearRequest={"id": "1"})
    answered = wait_for(lambda: (status := node.status).get("observedClearRequest") == "1" and status)
    assert answered["healthy"]
    assert set(history.paths(node.name)[1:]) == {"dmabuf"}

    items = json.loads(gpurdma("history", node.name, "--since=1h", "-o", "json", env=cluster.env).stdout)[
        "items"
    ]
    assert [item["kind"] for item in items] == [
        "LinkDown",
        "TransportErrors",
        "FaultBegan",
        "Cleared",
        "FaultEnded",
    ]
    assert {item["node"] for item in items} == {node.name}


def test_an_xid_in_a_flood_has_the_driver_asked_at_once(node):
    signals = Signals(node.tree)
    node.start()
    node.await_status("path", "dmabuf")
    node.standins.set(ecc_errors=1)
    for _ in range(3000):
        signals.log("NVRM: Xid (PCI:0000:13:00): 48, pid=1, name=\x1b[2J, physAddr 0x38bf00a5c000")
    node.await_status("fault", "GpuFaulty")
    assert [entry["device"] for entry in node.status["history"] if entry["kind"] == "Kernel"] == [
        "0000:13:00.0"
    ]
    assert "38bf" not in json.dumps(node.status | {"memory": ""}) + node.log.read_text()
