"""Pairing and blame, on an imagined fabric. The expected answers are model-labelled."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpurdma.check import pairing
from gpurdma.check.members import member_of
from gpurdma.check.shortening import MOST_BYTES, shorten
from gpurdma.model.check import CheckSpec
from gpurdma.model.expectations import Expect
from gpurdma.model.task import EndResult
from tests.lab.imagined_fabric import CAUSES, DEAD_RAILS, TRAFFIC_CLASS, Fabric, check, fleet
from tests.lab.reports import changed, example, healthy
from tests.lab.work import lines_run

SPEC = CheckSpec(traffic_class=TRAFFIC_CLASS)
PROPERTY = settings(derandomize=True, deadline=None, max_examples=150)


def found(status):
    return [(finding.code, finding.nodes, finding.devices) for finding in status.findings]


def results(status):
    return "".join(result.result[0] for result in status.results)


@st.composite
def fleets(draw, least=4):
    nodes = draw(st.integers(least, 13))
    return fleet(nodes, draw(st.sampled_from([1, 2, 4])), groups=draw(st.integers(1, nodes)))


@PROPERTY
@given(fleets(least=2))
def test_a_healthy_fleet_passes_in_at_most_four_rounds(members):
    status = check(members, Fabric(), SPEC)
    assert (status.phase, results(status), status.findings) == ("Passed", "P" * len(members), [])
    assert status.rounds <= 4


@PROPERTY
@given(fleets(least=3), st.sampled_from(sorted(CAUSES)), st.booleans(), st.data())
def test_one_faulty_nic_or_node_is_blamed_and_nothing_else(members, fault, whole_node, data):
    node = data.draw(st.sampled_from(members))
    nics = [rail.nic for rail in node.rails.values()]
    nics = nics if whole_node else [data.draw(st.sampled_from(nics))]
    status = check(members, Fabric({(node.name, nic): fault for nic in nics}), SPEC)
    assert (status.phase, found(status)) == ("Failed", [(CAUSES[fault], [node.name], nics)])
    assert results(status) == "".join("F" if member is node else "P" for member in members)


@PROPERTY
@given(fleets(), st.data())
def test_two_faulty_nics_are_both_blamed(members, data):
    ports = [(member.name, rail.nic) for member in members for rail in member.rails.values()]
    two = data.draw(st.lists(st.sampled_from(ports), min_size=2, max_size=2, unique=True))
    faults = {port: data.draw(st.sampled_from(["black hole", "small MTU", "shaped"])) for port in two}
    status = check(members, Fabric(faults), SPEC)
    rails = {(node.name, rail.nic): rail.result for node in status.results for rail in node.rails}
    assert rails == dict.fromkeys(ports, "Passed") | {port: CAUSES[fault] for port, fault in faults.items()}


LIES = st.builds(
    EndResult,
    stage=st.sampled_from([None, "local", "connect", "small", "large", "stream", "compare", "other"]),
    error=st.sampled_from([None, "Anything"]),
    sent=st.booleans(),
    starved=st.booleans(),
    gbps=st.sampled_from([None, -1, 0, 1, 391, 1e12]),
    resent_ppm=st.sampled_from([None, -1, 10**6]),
    link_errors=st.sampled_from([None, {"symbol_error": 10**6}]),
    mtu=st.sampled_from([None, 1024, 10**6]),
    link_local=st.booleans(),
)


@PROPERTY
@given(fleets(least=2), st.data())
def test_a_lying_node_gets_no_other_blamed(members, data):
    liar = data.draw(st.sampled_from(members)).name
    lie = st.none() | LIES
    fabric = Fabric(
        lies={liar: lambda truth: data.draw(lie) or truth},
        spine=lambda *_: True,
        mtus={(liar, "mlx5_0"): 4096},
    )
    status = check(members, fabric, SPEC.but(cross_rails=data.draw(st.booleans())))
    assert {result.name for result in status.results if result.result == "Failed"} <= {liar}


@PROPERTY
@given(fleets(), st.data())
def test_a_fabric_in_two_parts_never_passes(members, data):
    names = [member.name for member in members]
    part = data.draw(st.sets(st.sampled_from(names), min_size=1, max_size=len(names) - 1))
    status = check(members, Fabric(apart=lambda one, other: (one in part) != (other in part)), SPEC)
    assert status.phase == "Failed"


@pytest.mark.parametrize("dead_rails", DEAD_RAILS)
def test_ten_times_the_nodes_take_at_most_twelve_times_the_work(dead_rails):
    def work(size):
        nodes = fleet(size, 4)
        fabric = DEAD_RAILS[dead_rails](nodes)
        return lines_run(lambda: check(nodes, fabric, CheckSpec()))

    assert work(240) <= 12 * work(24)


def test_a_rail_that_was_slow_only_while_all_pairs_ran_is_not_blamed():
    # In a ring of four, it sends once in each of the two first rounds.
    rates = iter([97, 97])
    crowded = Fabric(lies={"gpu-1": lambda truth: truth.but(gbps=next(rates, truth.gbps))})
    status = check(fleet(4, 1), crowded, SPEC)
    assert results(status) == "PPPP"
    assert status.rounds > 2


@pytest.mark.parametrize(
    ("link_layer", "reported", "code"),
    [
        ("InfiniBand", {"gbps": 340, "resent_ppm": 900}, "PacketLoss"),
        ("InfiniBand", {"resent_ppm": 1}, "PacketLoss"),
        ("Ethernet", {"resent_ppm": 99}, None),
        ("Ethernet", {"resent_ppm": 100}, "PacketLoss"),
        ("Ethernet", {"gbps": 97, "resent_ppm": 9}, "LowBandwidth"),
        ("Ethernet", {"gbps": 97, "resent_ppm": 10}, "PacketLoss"),
        ("InfiniBand", {"link_errors": {"symbol_error": 9}}, None),
        ("InfiniBand", {"link_errors": {"symbol_error": 6, "port_rcv_errors": 4}}, "PacketLoss"),
    ],
)
def test_what_counts_as_loss_depends_on_the_network(link_layer, reported, code):
    node = member_of("", "", changed(healthy(), nic={"link_layer": link_layer}), SPEC)
    members = [replace(node, name=f"gpu-{number}") for number in range(4)]
    status = check(members, Fabric(lies={"gpu-1": lambda truth: truth.but(**reported)}), SPEC)
    assert found(status) == ([(code, ["gpu-1"], ["mlx5_0"])] if code else [])


def test_a_rail_that_lost_packets_only_while_all_pairs_ran_is_not_blamed():
    losses = iter([500, 500])
    crowded = Fabric(lies={"gpu-1": lambda truth: truth.but(resent_ppm=next(losses, None))})
    assert results(check(fleet(4, 1), crowded, SPEC)) == "PPPP"


def test_a_repeat_takes_a_partner_from_the_nodes_own_group_first():
    nodes = fleet(10, 1, groups=2)
    status = check(nodes, Fabric({(name, "mlx5_0"): "small MTU" for name in ("gpu-2", "gpu-3")}), SPEC)
    assert results(status) == "PPFFPPPPPP"
    assert "gpu-3 fails with gpu-0 and gpu-4," in status.findings[1].message


def test_swapped_rails_are_named_with_what_they_reach():
    swapped = {("gpu-2", "mlx5_1"): "mlx5_6", ("gpu-2", "mlx5_6"): "mlx5_1"}
    status = check(fleet(5, 8), Fabric(cabled_to=swapped), SPEC)
    assert found(status) == [("RailsMiscabled", ["gpu-2"], ["mlx5_1", "mlx5_6"])]
    assert "mlx5_1 reaches mlx5_6 of gpu-3" in status.findings[0].message


def test_one_cable_in_the_wrong_switch():
    status = check(fleet(4, 8), Fabric(cabled_to={("gpu-0", "mlx5_0"): "mlx5_7"}), SPEC)
    assert found(status) == [("RailsMiscabled", ["gpu-0"], ["mlx5_0"])]


def test_two_nodes_that_fail_blame_nobody():
    status = check(fleet(2), Fabric({("gpu-0", "mlx5_1"): "small MTU"}), SPEC)
    assert (status.phase, results(status)) == ("Failed", "UU")
    assert found(status) == [("MtuMismatch", ["gpu-0", "gpu-1"], ["mlx5_1"])]
    assert [rail.result for rail in status.results[0].rails] == ["Passed", "Undecided"]


def test_one_node_is_no_pass():
    status = check(fleet(1), Fabric(), SPEC)
    assert (status.phase, results(status), status.rounds) == ("Incomplete", "U", 0)


def test_unlike_nodes_are_paired_only_with_their_like():
    members = [*fleet(3, 8), *(replace(one, name=f"small-{one.name}") for one in fleet(2, 4))]
    status = check([*members, replace(fleet(1, 2)[0], name="tiny")], Fabric(), SPEC)
    assert (status.phase, results(status)) == ("Incomplete", "PPPPPU")
    assert "no other node with as many GPUs" in status.findings[0].message


def test_a_rail_that_fails_everywhere_is_the_switchs_fault():
    members = fleet(6)
    status = check(members, Fabric({(one.name, "mlx5_1"): "drops classes" for one in members}), SPEC)
    assert (status.phase, results(status)) == ("Failed", "U" * 6)
    assert [(finding.code, finding.devices) for finding in status.findings] == [
        ("SwitchSuspected", ["mlx5_1"])
    ]
    assert "TrafficClassDropped" in status.findings[0].message


def test_a_dead_leaf_is_suspected_beside_its_nodes():
    members = fleet(12, groups=3)
    status = check(members, Fabric({(one.name, "mlx5_0"): "black hole" for one in members[:4]}), SPEC)
    assert results(status) == "F" * 4 + "P" * 8
    assert found(status)[-1] == ("SwitchSuspected", ["gpu-0", "gpu-1", "gpu-2", "gpu-3"], ["mlx5_0"])


def test_racks_that_do_not_reach_each_other_are_named():
    status = check(
        fleet(8, groups=2), Fabric(apart=lambda one, other: (one < "gpu-4") != (other < "gpu-4")), SPEC
    )
    assert (status.phase, results(status)) == ("Failed", "P" * 8)
    assert [finding.code for finding in status.findings] == ["SwitchSuspected"]
    assert "between rack-0 and rack-1" in status.findings[0].message


@pytest.mark.parametrize(
    ("gbps", "expect", "phase"), [(300, None, "Passed"), (300, 380, "Failed"), (200, None, "Failed")]
)
def test_a_rack_that_is_slow_alike_is_held_to_its_ports_and_to_the_expectation(gbps, expect, phase):
    members = fleet(4)
    slow = Fabric(lies={one.name: lambda truth: truth.but(gbps=gbps) for one in members})
    assert check(members, slow, SPEC.but(expect=Expect(bandwidth_gbps=expect))).phase == phase


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        (EndResult(stage="local", error="PortBusy"), "carries other traffic"),
        (EndResult(stage="local", error="SIGSEGV"), "SIGSEGV"),
        (EndResult(sent=True, gbps=90, starved=True), "starved CPU"),
    ],
)
def test_an_end_with_trouble_of_its_own_is_untested(trouble, words):
    status = check(fleet(4), Fabric(lies={"gpu-1": lambda _: trouble}), SPEC)
    assert (status.phase, results(status)) == ("Incomplete", "PUPP")
    assert words in status.findings[0].message


@pytest.mark.parametrize(("gbps", "expected"), [(90, "UFU"), (380, "PFP")])
def test_starved_nodes_still_witness_a_dead_rail_and_pass_if_they_are_fast_enough(gbps, expected):
    members = fleet(3, 1)
    starved = {
        one.name: lambda truth: truth.but(gbps=gbps, starved=True) if truth.sent else truth for one in members
    }
    status = check(members, Fabric({("gpu-1", "mlx5_0"): "black hole"}, lies=starved), SPEC)
    assert results(status) == expected
    assert [finding.code for finding in status.findings if finding.fault] == ["PeerUnreachable"]


def test_rails_are_paired_by_place_and_not_by_name():
    renamed = {"mlx5_0": "mlx5_1", "mlx5_1": "mlx5_0"}
    report = healthy(2)
    report = report.but(
        gpus=[gpu.but(rails=[renamed[gpu.rails[0]]]) for gpu in report.gpus],
        nics=[nic.but(name=renamed[nic.name]) for nic in report.nics],
        pairs=[pair.but(nic=renamed[pair.nic]) for pair in report.pairs],
    )
    fabric = Fabric(cabled_to={("odd", own): usual for own, usual in renamed.items()})
    assert check([*fleet(3), member_of("odd", "rack-0", report, SPEC)], fabric, SPEC).phase == "Passed"


def test_a_missing_gpu_does_not_shift_the_places_of_the_others():
    report = healthy(8)
    host = report.host.but(empty_gpu_slots=["0000:22:00.0"])
    without = report.but(
        host=host, gpus=report.gpus[:1] + report.gpus[2:], pairs=report.pairs[:1] + report.pairs[2:]
    )
    status = check([*fleet(3, 8), member_of("short", "rack-0", without, SPEC)], Fabric(), SPEC)
    assert (results(status), [finding.code for finding in status.findings]) == ("PPPF", ["GpuLost"])
    assert [rail.result for rail in status.results[-1].rails] == ["Passed"] * 7


@pytest.mark.parametrize(
    ("report", "spec", "result", "code"),
    [
        (example("partial", 2), SPEC, "F", "RailPortDown"),
        (example("broken", 2), SPEC, "F", "IommuTranslation"),
        (example("unknown", 2), SPEC, "U", "NotTested"),
        (changed(healthy(2), nic={"gbps": 100}), SPEC.but(expect=Expect(gbps=400)), "F", "NotAsExpected"),
        (changed(healthy(2), gpu={"busy": True}, only=0), SPEC, "U", "NotTested"),
        (changed(healthy(2), gpu={"busy": True}), SPEC.but(mode="reach"), "P", None),
        (healthy(2).but(gpus=[], pairs=[]), SPEC, "U", "NotTested"),
    ],
)
def test_a_nodes_own_report_counts(report, spec, result, code):
    status = check([*fleet(3, mode=spec.mode), member_of("odd", "rack-0", report, spec)], Fabric(), spec)
    assert (results(status), status.results[-1].reason) == (f"PPP{result}", code)


def test_rails_of_one_gpu_take_turns_and_reach_opens_no_gpu():
    for mode, sizes in (("bandwidth", [4, 4, 4]), ("reach", [8, 4])):
        near, far = fleet(2, 4, nics_per_gpu=3, mode=mode)
        ((meeting,),) = pairing.first_rounds([near, far])
        assert [len(batch) for batch in pairing.batches(meeting, near, far)] == sizes
        assert {bool(rail.end.gpu) for rail in near.rails.values()} == {mode == "bandwidth"}


@pytest.mark.parametrize(("nodes", "gpus", "nics_per_gpu", "whole"), [(500, 8, 1, True), (300, 8, 4, False)])
def test_a_fleet_with_every_rail_failing_fits(nodes, gpus, nics_per_gpu, whole):
    members = fleet(nodes, gpus, nics_per_gpu)
    status = check(members, Fabric(apart=lambda *_: True), CheckSpec())
    stored = shorten(status, spec_bytes=nodes * 20)
    assert len(json.dumps(stored.to_json(), separators=(",", ":"))) + nodes * 20 < MOST_BYTES
    assert (stored.phase, stored.nodes.untested, not stored.shortened) == ("Failed", nodes, whole)
    assert len(stored.results) == nodes
