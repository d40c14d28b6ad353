"""A rail that moves every byte and is slow, with the real agent, workers and operator."""

import pytest

from tests.lab.api import NODES
from tests.lab.label_history import our_labels
from tests.lab.standins import play_rates
from tests.lab.waiting import wait_until_equal


@pytest.mark.parametrize("node", [(3,)], indirect=True)
def test_one_slowed_rail_is_named_until_it_is_repaired(node, operator):
    def await_healthy(value):
        wait_until_equal(lambda: our_labels(node.plane.get(f"{NODES}/{node.name}")).get("healthy"), value)

    def probe_again(request):
        node.ask(probeRequest=request)
        node.await_status("observedProbeRequest", request)

    def figures():
        return [pair["bandwidth"] for pair in node.status["pairs"]]

    play_rates(node.tree, node.standins, gbps=390)
    node.start()
    await_healthy("true")

    node.standins.set("mlx5_1", gbps=280)
    probe_again("slowed")
    await_healthy("false")
    (finding,) = node.status["findings"]
    assert (node.status["path"], finding["code"]) == ("dmabuf", "LowBandwidth")
    assert [device for device in finding["devices"] if device.startswith("mlx5")] == ["mlx5_1"]

    before = figures()
    node.standins.set("mlx5_1", gbps=None)
    node.standins.set(used_mib=30_000)
    probe_again("repaired, under a job")
    assert (figures(), node.status["healthy"]) == (before, False)

    node.standins.set(used_mib=None)
    probe_again("idle")
    await_healthy("true")
    assert figures()[1]["writeGbps"] == pytest.approx(390, rel=0.03)
