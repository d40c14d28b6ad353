"""A person's checks of four idle nodes, through six faults in their switches."""

import pytest

from tests.lab import guest_fabric as faults
from tests.lab.guest_fabric import MBPS, blame

pytestmark = [pytest.mark.fabric, pytest.mark.timeout(1500)]


@pytest.fixture(scope="module", autouse=True)
def idle_nodes(fabric):
    fabric.free_gpus()
    fabric.start_operator()


def test_a_healthy_fabric_passes_at_its_rate_in_a_class_of_its_own(fabric):
    code, status = fabric.check("--traffic-class=106")
    assert (code, status["phase"], blame(status)) == (0, "Passed", [])
    # Two rounds join four nodes in a ring. A guest that loses the CPU may need one repeat.
    assert status["rounds"] <= 3
    rates = [rail["gbps"] for node in status["results"] for rail in node["rails"]]
    assert rates == [pytest.approx(MBPS / 1000, rel=0.15)] * 8


def test_a_black_hole_and_a_small_switch_mtu(fabric):
    with fabric.broken(faults.black_hole("n1r0"), faults.small_mtu("n2r1")):
        code, status = fabric.check()
    assert blame(status) == [("MtuMismatch", ["node-2"], ["n2r1"]), ("PeerUnreachable", ["node-1"], ["n1r0"])]
    assert (code, status["nodes"]) == (1, {"selected": 4, "passed": 2, "failed": 2, "untested": 0})
    rails = [rail for node in status["results"] for rail in node["rails"]]
    assert [rail["nic"] for rail in rails if "gbps" not in rail] == ["n1r0", "n2r1"]


def test_two_swapped_rails(fabric):
    with fabric.broken(faults.on_rail("n3r0", 1), faults.on_rail("n3r1", 0)):
        code, status = fabric.check("--mode=reach")
    assert (code, blame(status)) == (1, [("RailsMiscabled", ["node-3"], ["n3r0", "n3r1"])])


def test_a_dropped_traffic_class(fabric):
    with fabric.broken(faults.drops_class("n0r1", 106)):
        code, status = fabric.check("--mode=reach", "--traffic-class=106")
    assert (code, blame(status)) == (1, [("TrafficClassDropped", ["node-0"], ["n0r1"])])


def test_loss_one_way_and_a_shaped_port(fabric):
    with fabric.broken(faults.loss_towards("n0r0", 3), faults.shaped("n2r1", MBPS / 2)):
        code, status = fabric.check()
    assert (code, blame(status)) == (
        1,
        [("LowBandwidth", ["node-2"], ["n2r1"]), ("PacketLoss", ["node-0"], ["n0r0"])],
    )
