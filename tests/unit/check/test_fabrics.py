"""Checks over unlike networks, zones, subnets, MTUs and rails. The expected answers are model-labelled."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpurdma.check.members import member_of
from gpurdma.model.check import CheckSpec
from gpurdma.model.task import EndResult
from tests.lab.imagined_fabric import Fabric, check, fleet
from tests.lab.reports import changed, healthy
from tests.unit.check.test_blame import PROPERTY, fleets, found, results

SPEC = CheckSpec()
ACROSS = CheckSpec(cross_rails=True)
ROCE = {"link_layer": "Ethernet"}
EFA = {"link_layer": "Unknown", "driver": "efa", "gbps": 100}


def nodes(prefix, count, nic=None, zone="", spec=SPEC, gpus=2):
    report = changed(healthy(gpus), nic=nic)
    node = member_of("", "", report, spec, zone)
    return [replace(node, name=f"{prefix}-{number}") for number in range(count)]


def ports(members):
    return [(node.name, rail.nic) for node in members for rail in node.rails.values()]


def codes(status):
    return [finding.code for finding in status.findings]


def by_prefix(one, other):
    return one[0] != other[0]


def test_two_networks_are_no_pass_of_one_fabric():
    status = check(nodes("a", 3, ROCE) + nodes("b", 3), Fabric(apart=by_prefix), SPEC)
    assert (status.phase, results(status), codes(status)) == ("Incomplete", "P" * 6, ["GroupsNotJoined"])
    assert "RoCE (a-0, a-1, a-2) and InfiniBand (b-0, b-1, b-2)" in status.findings[0].message
    assert (
        status.message
        == "All 6 nodes passed with their partners, but not all links were tested (GroupsNotJoined)."
    )


def test_efa_is_paired_within_its_zone_and_a_lone_node_is_untested():
    members = nodes("a", 3, EFA, "eu-1a") + nodes("b", 3, EFA, "eu-1b") + nodes("c", 1, EFA, "eu-1c")
    status = check(members, Fabric(apart=by_prefix), SPEC)
    assert (status.phase, results(status)) == ("Incomplete", "PPPPPPU")
    assert codes(status) == ["NotTested", "GroupsNotJoined"]
    assert "on EFA in eu-1c" in status.findings[0].message
    assert "EFA in eu-1a (a-0, a-1, a-2), EFA in eu-1b" in status.findings[1].message


def test_efa_that_refuses_another_zone_convicts_nobody_where_nodes_have_no_zone_label():
    members = nodes("a", 4, EFA) + nodes("b", 1, EFA)
    refused = EndResult(stage="connect", error="EINVAL")
    lies = {node.name: lambda truth: refused if truth.error else truth for node in members}
    status = check(members, Fabric(apart=by_prefix, lies=lies), SPEC)
    assert (status.phase, results(status)) == ("Incomplete", "PPPPU")
    assert "another zone" in status.findings[0].message


@pytest.mark.parametrize("count", [2, 3, 8])
def test_a_closed_security_group_is_named(count):
    status = check(nodes("a", count, EFA), Fabric(apart=lambda *_: True), SPEC)
    assert (status.phase, codes(status)) == ("Failed", ["SecurityGroupSuspected"])
    assert "Failed" not in {result.result for result in status.results}


def test_one_node_in_another_security_group_is_told_of_that_and_of_no_cable():
    status = check(nodes("a", 3, EFA) + nodes("b", 1, EFA), Fabric(apart=by_prefix), SPEC)
    assert found(status) == [("PeerUnreachable", ["b-0"], ["mlx5_0", "mlx5_1"])]
    assert "security group" in status.findings[0].fix
    assert "cable" not in status.findings[0].fix


@pytest.mark.parametrize(
    ("apart", "expected"), [(lambda *_: True, "UUUUUU"), (by_prefix, "PPPPPU"), (lambda *_: False, "PPPPPP")]
)
def test_link_local_addresses_that_meet_a_router_are_not_tested(apart, expected):
    members = nodes("a", 5, ROCE) + nodes("b", 1, ROCE)
    status = check(members, Fabric(apart=apart, link_local=ports(members)), SPEC)
    assert results(status) == expected
    assert set(codes(status)) <= {"NotTested"}
    assert all("link-local" in finding.message for finding in status.findings)


def test_a_dead_rail_is_blamed_where_its_siblings_show_that_link_local_addresses_pass():
    members = nodes("a", 4, ROCE)
    status = check(members, Fabric({("a-1", "mlx5_0"): "black hole"}, link_local=ports(members)), SPEC)
    assert found(status) == [("PeerUnreachable", ["a-1"], ["mlx5_0"])]


def test_routable_rails_do_not_vouch_for_link_local_ones():
    members = nodes("a", 4, ROCE)
    local = [(node.name, "mlx5_0") for node in members]
    status = check(members, Fabric(dict.fromkeys(local, "black hole"), link_local=local), SPEC)
    assert (status.phase, codes(status)) == ("Incomplete", ["NotTested"])


def test_routed_infiniband_subnets_are_each_tested_and_the_way_between_them_is_not():
    subnets = [nodes("n", 7, {"subnet_prefix": f"fec0:0:0:{number}"}) for number in (1, 2)]
    members = [subnets[number % 2][number] for number in range(7)]
    status = check(members, Fabric(apart=lambda one, other: int(one[-1]) % 2 != int(other[-1]) % 2), SPEC)
    assert (status.phase, results(status), codes(status)) == ("Incomplete", "P" * 7, ["NotTested"])
    assert "InfiniBand subnets" in status.findings[0].message


def test_a_dropped_service_level_is_named():
    spec = CheckSpec(service_level=3)
    status = check(nodes("a", 4, spec=spec), Fabric({("a-1", "mlx5_0"): "drops classes"}), spec)
    assert found(status) == [("TrafficClassDropped", ["a-1"], ["mlx5_0"])]
    assert "service level 3" in status.findings[0].message


@pytest.mark.parametrize(("asked", "expected"), [(106, ["TrafficClassForced"]), (41, [])])
def test_a_forced_class_is_reported_and_fails_nothing(asked, expected):
    spec = CheckSpec(traffic_class=asked)
    status = check(nodes("a", 3, ROCE | {"forced_traffic_class": 41}, spec=spec), Fabric(), spec)
    assert (status.phase, codes(status)) == ("Passed", expected)


@PROPERTY
@given(fleets(), st.data())
def test_the_rails_with_the_rarer_mtu_are_blamed_wherever_they_stand(members, data):
    names = [member.name for member in members]
    odd = data.draw(st.sets(st.sampled_from(names), min_size=1, max_size=len(names) // 2))
    status = check(members, Fabric(mtus={(name, "mlx5_0"): 1024 for name in odd}), SPEC)
    assert {result.name for result in status.results if result.result != "Passed"} == odd
    assert set(codes(status)) == {"MtuDiffers"}


def test_two_nodes_with_unlike_mtus_fail_and_neither_is_blamed():
    status = check(fleet(2), Fabric(mtus={("gpu-0", "mlx5_1"): 1024}), SPEC)
    assert (status.phase, status.nodes.failed) == ("Failed", 0)
    assert found(status) == [("MtuDiffers", ["gpu-0", "gpu-1"], ["mlx5_1"])]


def test_mtus_are_not_compared_between_rails_that_never_reached_each_other():
    members = nodes("a", 4) + nodes("b", 2)
    status = check(members, Fabric(apart=by_prefix, mtus=dict.fromkeys(ports(members[4:]), 1024)), SPEC)
    assert "MtuDiffers" not in codes(status)


def test_a_summary_that_blames_no_node_does_not_count_the_failed():
    members = fleet(8)
    dead_leaf = check(members, Fabric({(node.name, "mlx5_0"): "black hole" for node in members}), SPEC)
    assert dead_leaf.message == (
        "Links fail (SwitchSuspected), and no node can be blamed for that. Of 8 nodes: 8 undecided."
    )
    split = check(nodes("a", 2) + nodes("b", 2), Fabric(apart=by_prefix), SPEC)
    assert split.message == (
        "Links fail (SwitchSuspected), and no node can be blamed for that. Of 4 nodes: 4 passed with some partner."
    )


@PROPERTY
@given(fleets(least=2))
def test_unlike_rails_pass_over_a_spine(members):
    status = check(members, Fabric(spine=lambda *_: True), ACROSS)
    assert (status.phase, status.findings) == ("Passed", [])


@PROPERTY
@given(
    st.integers(2, 9), st.lists(st.integers(0, 3), min_size=2, max_size=8).filter(lambda of: len(set(of)) > 1)
)
def test_isolated_rails_or_planes_fail_the_check_and_convict_no_rail(count, plane_of):
    def spine(one, other):
        return plane_of[int(one[1][-1])] == plane_of[int(other[1][-1])]

    members = fleet(count, len(plane_of))
    status = check(members, Fabric(spine=spine), ACROSS)
    assert (status.phase, status.nodes.failed, codes(status)) == ("Failed", 0, ["RailsIsolated"])
    assert check(members, Fabric(spine=spine), SPEC).phase == "Passed"


@PROPERTY
@given(st.integers(4, 9), st.sampled_from([2, 4, 8]), st.data())
def test_one_rail_without_a_route_to_the_others_is_blamed_alone(count, gpus, data):
    members = fleet(count, gpus)
    node, nic = data.draw(st.sampled_from(ports(members)))
    status = check(members, Fabric(spine=lambda *ends: (node, nic) not in ends), ACROSS)
    assert found(status) == [("PeerUnreachable", [node], [nic])]
    assert "unlike rails" in status.findings[0].message


def test_a_dead_rail_is_blamed_once_and_spoils_no_unlike_one():
    status = check(fleet(4, 4), Fabric({("gpu-1", "mlx5_2"): "black hole"}, spine=lambda *_: True), ACROSS)
    assert found(status) == [("PeerUnreachable", ["gpu-1"], ["mlx5_2"])]


def test_unlike_rails_that_could_not_be_tried_are_no_pass():
    members = nodes("a", 3, ROCE)
    status = check(members, Fabric(link_local=ports(members)), ACROSS)
    assert (status.phase, codes(status)) == ("Incomplete", ["NotTested"])
