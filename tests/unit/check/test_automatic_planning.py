"""Which nodes get an automatic check, when, and with whom."""

from collections import Counter
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from gpurdma.check.automatic import records
from gpurdma.check.automatic.candidates import (
    Candidate,
    LinkCheckSettings,
    LinkState,
    Pool,
    Request,
    candidate_of,
    link_state_of,
    placement_of,
)
from gpurdma.check.automatic.due import Reason
from gpurdma.check.automatic.planning import Occupied, plan
from gpurdma.model.last_check import LastCheck, Partners
from tests.lab.imagined_cluster import START, ImaginedCluster
from tests.lab.imagined_fabric import Fabric, fleet

HOUR = 3600
SETTINGS = LinkCheckSettings()
ASKING = Request("1", "TransportErrors")


def node(number, pool=Pool("roce", "", ""), checked=START, partners=(), **links):  # noqa: B008
    known = Partners(places=["0.0"], nodes=[f"gpu-{one}" for one in partners])
    last = LastCheck(time=datetime.fromtimestamp(checked, UTC), partners=[known])
    return Candidate(f"gpu-{number}", pool, LinkState(**{"last_passed": checked} | links), last)


def checks_for(nodes, automatic=(), others=()):
    return plan(nodes, SETTINGS, Occupied(set(automatic), set(others)), START, 0).checks


def cluster_of(nodes, fabric=None):
    return ImaginedCluster(fleet(nodes, gpus=1, mode="reach"), fabric)


def test_partners_are_those_it_knows_and_then_the_nearest_that_have_passed_lately():
    nodes = [node(0, partners=[9], request=ASKING), node(1, last_passed=None), node(2, is_unhealthy=True)]
    (check,) = checks_for(nodes + [node(number) for number in range(3, 10)])
    assert (list(check.nodes), check.reasons) == (
        ["gpu-0", "gpu-9", "gpu-3", "gpu-4"],
        {"gpu-0": Reason.ERRORS},
    )


@pytest.mark.parametrize("other", [Pool("efa", "", ""), Pool("roce", "b", ""), Pool("roce", "", "r9")])
def test_a_node_alone_in_its_network_zone_or_group_gets_no_check(other):
    assert checks_for([node(0, other, request=ASKING), node(1), node(2)]) == []


def test_a_node_waits_for_partners_in_an_automatic_check_and_avoids_those_in_a_persons():
    nodes = [node(0, request=ASKING), *map(node, range(1, 6))]
    assert checks_for(nodes, automatic=["gpu-1"]) == []
    assert checks_for(nodes, others=["gpu-0"]) == []
    assert sorted(checks_for(nodes, others=["gpu-1"])[0].nodes) == ["gpu-0", "gpu-2", "gpu-3", "gpu-4"]


def test_hundreds_that_ask_are_taken_64_at_a_time_and_ahead_of_routine_checks():
    nodes = [node(number, checked=0, request=ASKING if number % 3 == 0 else None) for number in range(900)]
    (check,) = checks_for(nodes)
    assert (len(check.nodes), set(check.reasons.values())) == (64, {Reason.ERRORS})
    assert checks_for(nodes, automatic=check.nodes) == []


@pytest.mark.parametrize(("reasons", "most"), [(["LinkErrors", "Invented"], 6), (["Boot", "RailUp"], 12)])
def test_an_agent_that_asks_without_end_gets_its_allowance_and_no_more(reasons, most):
    cluster = cluster_of(4)
    for turn in range(HOUR // 20 - 10):
        cluster.ask(["gpu-0"], reasons[turn % 2])
        cluster.wait(20, step=20)
    assert len([check for _, check in cluster.made if len(check.reasons) == 1]) == most


def test_a_boot_does_not_delay_the_check_for_a_fault():
    cluster = cluster_of(4)
    for reason in ("Boot", "TransportErrors", "RailUp"):
        cluster.ask(["gpu-0"], reason)
        cluster.settle()
    assert len(cluster.made) == 3


def test_nodes_that_fail_by_turns_bring_no_storm():
    class Flaky(Fabric):
        def send(self, node, end, peer):
            self.faults = {(f"gpu-{len(cluster.made) % 2}", "mlx5_0"): "black hole"}
            return super().send(node, end, peer)

    cluster = cluster_of(3, Flaky())
    cluster.ask(["gpu-0"])
    cluster.settle()
    assert 1 < len(cluster.made) <= 4


def test_routine_checks_reach_every_node_in_each_interval_are_spread_evenly_and_take_no_partners():
    cluster = cluster_of(190)
    cluster.wait(12 * HOUR, step=300)
    assert set(Counter(name for _, check in cluster.made for name in check.nodes).values()) == {2}
    gaps = [later - time for (time, _), (later, _) in pairwise(cluster.made)]
    assert gaps == pytest.approx([HOUR / 2] * 23, abs=301)


def test_after_an_outage_overdue_checks_come_at_twice_the_usual_pace():
    cluster = cluster_of(190)
    cluster.now += 100 * HOUR
    cluster.wait(HOUR, step=60)
    assert len(cluster.made) == 4


def test_a_node_that_has_never_reached_anybody_is_tried_daily():
    cluster = cluster_of(5, Fabric(apart=lambda *pair: "gpu-4" in pair))
    cluster.wait(12 * HOUR, step=HOUR)
    cluster.made.clear()
    cluster.wait(72 * HOUR, step=HOUR)
    tried = Counter(name for _, check in cluster.made for name in check.nodes)
    assert (tried["gpu-4"], tried["gpu-0"]) == (3, 12)


def test_a_new_operator_goes_on_from_the_stored_record_and_distrusts_a_time_to_come():
    asking = node(0, request=ASKING)
    stored = records.begun(asking, Reason.ERRORS, START).to_json()
    recalled = records.recall({"spec": {"lastCheck": stored}}, START)
    again = asking._replace(links=asking.links._replace(request=Request("2", "LinkErrors")), last=recalled)
    assert checks_for([again, node(1)]) == []
    late = records.recall({"spec": {"lastCheck": stored | {"time": "2999-01-01T00:00:00Z"}}}, START)
    assert late.time.timestamp() == START
    assert records.recall({"spec": {"lastCheck": {"time": 5, "misses": "many"}}}, START) is None


@pytest.mark.parametrize(
    ("change", "takes_part"),
    [
        (lambda node, report: None, True),
        (lambda node, report: report["spec"].update(paused=True), False),
        (lambda node, report: report["status"].update(reason="Stale"), False),
        (lambda node, report: report["status"].update(baseline="text"), False),
        (
            lambda node, report: report["metadata"]["managedFields"][0].update(time="2020-01-01T00:00:00Z"),
            False,
        ),
        (lambda node, report: node["status"].update(nodeInfo={"bootID": "second"}), False),
        (
            lambda node, report: node["status"].update(conditions=[{"type": "Ready", "status": "Unknown"}]),
            False,
        ),
    ],
    ids=["sound", "paused", "stale", "no rails", "silent", "rebooted", "not ready"],
)
def test_who_can_take_part(change, takes_part):
    heartbeat = {"time": "2999-01-01T00:00:00Z", "fieldsV1": {"f:status": {"f:lastHeartbeatTime": {}}}}
    status = {"host": {"bootID": "first"}, "network": "roce", "baseline": {"rails": [{"nic": "mlx5_0"}]}}
    report = {"metadata": {"managedFields": [heartbeat]}, "spec": {}, "status": status}
    labels = {"topology.kubernetes.io/zone": "a", "rack": "r9"}
    stored = {"metadata": {"uid": "1", "labels": labels}, "status": {}}
    change(stored, report)
    candidate = candidate_of("gpu-0", placement_of(stored, "rack"), link_state_of(report), None, START)
    assert (candidate and candidate.pool) == (Pool("roce", "a", "r9") if takes_part else None)
