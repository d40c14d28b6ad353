"""The marks that checks leave and lift, on an imagined fabric."""

import pytest

from gpurdma.check.marks import mark_nodes
from gpurdma.check.members import member_of
from gpurdma.check.origins import AUTOMATIC, verifying
from gpurdma.diagnosis.judge import judge
from gpurdma.model.check import Check, CheckSpec
from gpurdma.model.expectations import parse_expect
from gpurdma.model.task import EndResult, FailedCheck
from tests.lab.imagined_fabric import CAUSES, Fabric, carry_out
from tests.lab.reports import changed, healthy

BAD_RAIL = ("gpu-1", "mlx5_0")


class Rack:
    """Nodes with two rails each, which keep their marks as stored from one check to the next."""

    def __init__(self, nodes=4, **marks):
        self.reports = {f"gpu-{number}": healthy(2) for number in range(nodes)}
        self.marks = marks
        self.said = ""

    def check(self, fabric=None, *, down=None, expect=None, metadata=None, **settings):
        spec = CheckSpec(expect=expect and parse_expect(expect), **settings)
        members = [member_of(name, "", report, spec) for name, report in self.reports.items()]
        conclusion = carry_out(members, fabric or Fabric(), spec)
        earlier = {name: FailedCheck.model_validate(mark) for name, mark in self.marks.items()}
        marking = mark_nodes(
            Check(metadata={"name": "rack", **(metadata or {})}, spec=spec), conclusion, earlier, down or {}
        )
        self.marks = {name: mark.to_json() for name, mark in (earlier | marking.changes).items() if mark}
        self.said = " ".join(marking.sentences)
        return {name: mark["code"] for name, mark in self.marks.items()}


@pytest.mark.parametrize("fault", CAUSES)
def test_a_blamed_link_marks_its_node_unless_told_not_to(fault):
    fabric = Fabric({BAD_RAIL: fault})
    assert Rack().check(fabric, traffic_class=106) == {"gpu-1": CAUSES[fault]}
    assert Rack().check(fabric, traffic_class=106, mark_nodes=False) == {}


def test_a_nodes_own_faults_leave_no_mark():
    rack = Rack()
    assert rack.check(expect="gpus=9") == {}
    assert "No node is marked" in rack.said
    rack.reports["gpu-1"] = changed(healthy(2), nic={"active": False}, only=0)
    assert rack.check(mode="reach") == {}


def test_a_port_that_goes_down_in_the_middle_is_the_nodes_own_fault():
    assert Rack().check(Fabric({BAD_RAIL: "black hole"}), down={"gpu-1": {"mlx5_0"}}) == {}


def test_a_mistyped_expectation_neither_hides_a_bad_link_nor_keeps_its_mark():
    rack = Rack()
    assert rack.check(Fabric({BAD_RAIL: "corrupts"}), expect="gpus=9") == {"gpu-1": "DataCorrupted"}
    assert rack.check() == {}


@pytest.mark.parametrize(("nodes", "failing", "marked"), [(6, 3, 3), (7, 4, 0), (30, 24, 0), (4, 4, 0)])
@pytest.mark.parametrize("fault", ["small MTU", "drops classes"])
def test_where_over_half_fail_alike_none_is_marked(nodes, failing, marked, fault):
    rack = Rack(nodes)
    fabric = Fabric({(f"gpu-{number}", "mlx5_0"): fault for number in range(failing)})
    assert len(rack.check(fabric, traffic_class=106)) == marked
    assert ("Over half of the nodes fail alike" in rack.said) == (marked == 0)


def test_nodes_that_took_no_part_do_not_make_the_failing_ones_few():
    rack = Rack(7)
    rack.reports |= {f"cpu-{number}": healthy(2).but(gpus=[], pairs=[]) for number in range(7)}
    assert rack.check(Fabric({(f"gpu-{number}", "mlx5_0"): "small MTU" for number in range(4)})) == {}


def test_a_node_that_fails_in_a_way_of_its_own_is_marked_beside_a_widespread_fault():
    faults = {(f"gpu-{number}", "mlx5_1"): "small MTU" for number in range(4)}
    assert Rack(5).check(Fabric(faults | {BAD_RAIL: "corrupts"})) == {"gpu-1": "DataCorrupted"}


@pytest.mark.parametrize(
    ("first", "then", "lifted"),
    [
        ({}, {}, True),
        ({}, {"mark_nodes": False}, True),
        ({"mode": "reach"}, {}, True),
        ({}, {"mode": "reach"}, False),
        ({"traffic_class": 106}, {}, False),
        ({}, {"traffic_class": 106}, False),
        ({"traffic_class": 106}, {"traffic_class": 106}, True),
        ({"service_level": 3}, {}, False),
        ({}, {"service_level": 3}, False),
        ({"service_level": 3}, {"service_level": 3}, True),
        ({"cross_rails": True}, {}, False),
        ({}, {"cross_rails": True}, True),
        ({}, {"mode": "reach", "metadata": {"labels": AUTOMATIC}}, False),
        ({"mode": "reach"}, {"mode": "reach", "metadata": {"labels": AUTOMATIC}}, True),
        ({"expect": "bandwidthGbps=380"}, {}, False),
        ({"expect": "bandwidthGbps=380"}, {"expect": "bandwidthGbps=379.5"}, False),
        ({"expect": "bandwidthGbps=380"}, {"expect": "bandwidthGbps=385,gpus=2"}, True),
        ({"expect": "distance=PXB"}, {"expect": "distance=PIX"}, True),
        ({"expect": "distance=PXB"}, {"expect": "distance=SYS"}, False),
        ({"expect": "path=dmabuf"}, {"expect": "path=peermem"}, False),
    ],
)
def test_only_a_check_at_least_as_strict_lifts_a_mark(first, then, lifted):
    rack = Rack()
    assert rack.check(Fabric({BAD_RAIL: "small MTU"}), **first)
    assert (rack.check(Fabric(spine=lambda *_: True), **then) == {}) == lifted


@pytest.mark.parametrize(("untested", "lifted"), [("mlx5_0", False), ("mlx5_1", True)])
def test_it_is_the_blamed_rail_that_must_pass(untested, lifted):
    class Hindering(Fabric):
        def send(self, node, end, peer):
            busy = EndResult(stage="local", error="PortBusy")
            return busy if (node, end.nic) == ("gpu-1", untested) else super().send(node, end, peer)

    rack = Rack()
    rack.check(Fabric({BAD_RAIL: "small MTU"}))
    assert (rack.check(Hindering()) == {}) == lifted


def test_a_new_mark_takes_over_a_blamed_rail_that_has_not_passed():
    rack = Rack()
    rack.check(Fabric({BAD_RAIL: "small MTU"}))
    rack.reports["gpu-1"] = changed(healthy(2), nic={"active": False}, only=0)
    assert rack.check(Fabric({("gpu-1", "mlx5_1"): "corrupts"})) == {"gpu-1": "DataCorrupted"}
    assert rack.check() == {"gpu-1": "DataCorrupted"}


@pytest.mark.parametrize("order", [1, -1])
def test_the_blames_of_two_unlike_checks_each_need_a_pass_of_their_own(order):
    in_class = {"mode": "reach", "traffic_class": 106}
    rack = Rack()
    rack.check(Fabric({BAD_RAIL: "drops classes"}), **in_class)
    for _ in range(3):
        rack.check(Fabric({BAD_RAIL: "shaped"}))
    assert len(rack.marks["gpu-1"]["others"]) == 1
    (finding,) = judge(healthy(2).but(failed_check=FailedCheck.model_validate(rack.marks["gpu-1"]))).findings
    assert "`--mode reach --traffic-class 106` and one with `--mode bandwidth`" in finding.message

    one, other = [in_class, {}][::order]
    assert rack.check(**one)
    assert "Still marked by a stricter check" in rack.said
    assert rack.check(**other) == {}


@pytest.mark.parametrize(
    ("code", "settings", "lifted"),
    [
        ("MtuMismatch", {"traffic_class": 106}, True),
        ("MtuMismatch", {"mode": "reach"}, False),
        ("NotAsExpected", {"mode": "reach"}, True),
        ("RailPortDown", {"mode": "reach"}, True),
    ],
)
def test_a_stored_mark_without_a_class_can_be_lifted(code, settings, lifted):
    rack = Rack(**{"gpu-1": {"check": "old", "mode": "bandwidth", "code": code, "devices": []}})
    assert (rack.check(**settings) == {}) == lifted


def test_a_check_of_verify_marks_none_but_the_nodes_that_it_was_made_for():
    fabric = Fabric({BAD_RAIL: "shaped"})
    assert Rack().check(fabric, metadata=verifying(["gpu-0"])) == {}
    assert Rack().check(fabric, metadata=verifying(["gpu-0", "gpu-1"])) == {"gpu-1": "LowBandwidth"}


def test_a_mark_goes_when_the_rails_pass_although_the_node_has_a_fault_of_its_own():
    rack = Rack(**{"gpu-1": {"check": "old", "mode": "reach", "code": "MtuMismatch", "devices": []}})
    assert rack.check(expect="gpus=9") == {}
