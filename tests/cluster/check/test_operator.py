"""The real operator and API server, with imagined agents."""

import pytest

from tests.lab.api import CHECKS, NODES, REPORTS, ApiError
from tests.lab.publishing import publish
from tests.lab.waiting import wait_for, wait_until_equal

pytestmark = pytest.mark.usefixtures("operator")


def test_a_healthy_rack_passes_and_nothing_is_left(cluster, checks, agents):
    status = checks.run()
    assert (status["phase"], status["rounds"], status["findings"]) == ("Passed", 2, [])
    assert status["results"][0]["rails"][1] == {"nic": "mlx5_1", "result": "Passed", "gbps": 391}
    row = cluster.kubectl("get", "gpurdmacheck", "--no-headers").split()
    assert row[:-1] == ["rack", "Passed", "bandwidth", "4", "4", "0", "0"]
    assert "finalizers" not in cluster.get(f"{CHECKS}/rack")["metadata"]
    assert all(report["spec"]["probeRequest"] for report in cluster.get(REPORTS)["items"])
    checks.await_no_task()


def test_nodes_that_cannot_take_part_are_named_without_being_asked(cluster, checks, agents):
    for name in ("absent", "stale", "paused"):
        cluster.add_node(name, {"rack": "r9"})
    publish(cluster, "stale", path="unknown", reason="Stale")
    publish(cluster, "paused")
    cluster.request("PATCH", f"{REPORTS}/paused", {"spec": {"paused": True}})
    before = cluster.get(f"{REPORTS}/stale")
    status = checks.run(timeoutSeconds=86_400)
    assert (status["phase"], status["nodes"]["passed"]) == ("Incomplete", 4)
    assert [finding["message"] for finding in status["findings"]] == [
        "absent was not tested: it has no agent, or its agent has not reported yet.",
        "paused was not tested: its agent is paused.",
        "stale was not tested: its report is withdrawn (Stale).",
    ]
    assert cluster.get(f"{REPORTS}/stale") == before


def test_an_agent_that_dies_before_it_vouches_is_untested_and_its_partner_passes(checks, agents):
    agents.silent_at["gpu-1"] = "reply"
    agents.fabric.faults["gpu-1", "mlx5_0"] = "black hole"
    status = checks.run(timeoutSeconds=40)
    assert [result["result"] for result in status["results"]] == ["Passed", "Untested", "Passed", "Passed"]
    assert [finding["message"] for finding in status["findings"]] == [
        "gpu-1 was not tested: its agent did not answer within 8 s."
    ]
    checks.await_no_task()


def test_checks_that_share_a_node_take_turns_and_a_deleted_one_stops(cluster, checks, agents):
    agents.silent_at["gpu-0"] = "send"
    checks.make("first", nodeNames=["gpu-0", "gpu-1"], timeoutSeconds=3000)
    wait_for(lambda: agents.steps["send"] == 1)
    checks.make("second", nodeNames=["gpu-1", "gpu-2"])
    wait_until_equal(lambda: checks.status("second").get("phase"), "Pending")
    assert "Waiting for the check first" in checks.status("second")["message"]
    assert checks.run("apart", nodeNames=["gpu-3"])["phase"] == "Incomplete"
    cluster.request("DELETE", f"{CHECKS}/first")
    assert checks.result("second")["phase"] == "Passed"
    checks.await_no_task()


def test_blame_is_left_by_default_and_lifted_only_by_as_strict_a_check(cluster, checks, agents):
    def marks():
        specs = {
            report["metadata"]["name"]: report.get("spec", {}) for report in cluster.get(REPORTS)["items"]
        }
        return {name: spec["failedCheck"] for name, spec in specs.items() if "failedCheck" in spec}

    three = {"nodeNames": ["gpu-0", "gpu-1", "gpu-2"]}
    agents.fabric.faults["gpu-2", "mlx5_1"] = "small MTU"
    assert (checks.run("unmarked", **three, markNodes=False)["phase"], marks()) == ("Failed", {})
    assert "Marked as not healthy: gpu-2." in checks.run("marked", **three, expect={"gpus": 2})["message"]
    (mark,) = marks().values()
    recorded = {"code": "MtuMismatch", "mode": "bandwidth", "trafficClass": 0, "expect": {"gpus": 2}}
    assert recorded.items() <= mark.items()

    agents.fabric.faults.clear()
    two = {"nodeNames": ["gpu-1", "gpu-2"]}
    laxer = checks.run("laxer", **two)
    assert (laxer["phase"], marks()) == ("Passed", {"gpu-2": mark})
    assert "gpu-2" in laxer["message"]
    assert (checks.run("mended", **two, expect={"gpus": 2})["phase"], marks()) == ("Passed", {})


def test_a_new_mark_keeps_nothing_of_the_one_that_it_replaces(cluster, checks, agents):
    earlier = {"check": "old", "mode": "reach", "code": "PeerUnreachable", "trafficClass": 0}
    mark = earlier | {"others": [earlier | {"check": "older"}]}
    cluster.request("PATCH", f"{REPORTS}/gpu-2", {"spec": {"failedCheck": mark}})
    agents.fabric.faults["gpu-2", "mlx5_1"] = "small MTU"
    checks.run(mode="reach")
    mark = cluster.get(f"{REPORTS}/gpu-2")["spec"]["failedCheck"]
    assert (mark["check"], "others" in mark) == ("rack", False)


def test_a_failed_check_has_events_and_a_metric_for_as_long_as_it_exists(cluster, operator, checks, agents):
    def told(path):
        query = f"involvedObject.uid={cluster.get(path)['metadata']['uid']},reason=CheckFailed"
        events = cluster.get(f"/api/v1/namespaces/default/events?fieldSelector={query}")["items"]
        return "".join(event["message"] for event in events)

    def failures():
        return list(operator.samples("gpurdma_check_failure_timestamp_seconds"))

    agents.fabric.faults["gpu-2", "mlx5_1"] = "corrupts"
    checks.run(mode="reach", markNodes=False)
    assert "DataCorrupted" in wait_for(lambda: told(f"{CHECKS}/rack"))
    assert "The check rack found DataCorrupted" in wait_for(lambda: told(f"{NODES}/gpu-2"))
    assert told(f"{NODES}/gpu-1") == ""
    wait_until_equal(failures, [("rack", "DataCorrupted")])
    cluster.request("DELETE", f"{CHECKS}/rack")
    wait_until_equal(failures, [])


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"nodeSelector": {"matchLabels": {"rack": "r10"}}}, "The selector matches no node."),
        ({"nodeNames": ["gpu-0", "gpu-9"]}, "There is no node named gpu-9."),
        ({"expect": {"gpu": 8}}, "'gpu' is no expectation."),
        ({"mode": "reach", "expect": {"bandwidthGbps": 380}}, "The mode reach times nothing"),
        ({"groupBy": "rak"}, "None of the nodes has the label rak"),
    ],
)
def test_a_check_that_cannot_be_run_ends_with_the_cause(cluster, checks, spec, words):
    cluster.add_node("gpu-0", {"rack": "r9"})
    status = checks.run(**spec)
    assert (status["phase"], status["findings"][0]["code"]) == ("Incomplete", "InvalidCheck")
    assert words in status["message"]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"nodeSelector": None}, "give nodeSelector or nodeNames"),
        ({"nodeSelector": {"matchLabel": {"rack": "r9"}}}, "give matchLabels or matchExpressions"),
        ({"nodeSelector": {"matchExpressions": [{"key": "rack", "operator": "NotIn"}]}}, "need values"),
        ({"nodeNames": []}, "at least 1 items"),
        ({"expect": {"gpus": 0}}, "spec.expect.gpus"),
        ({"mode": "fast"}, "spec.mode"),
        ({"trafficClass": 256}, "spec.trafficClass"),
    ],
)
def test_a_wrong_spec_is_refused(checks, spec, words):
    with pytest.raises(ApiError, match=words):
        checks.make(**spec)


def test_a_check_cannot_be_changed_and_is_deleted_when_its_time_is_up(cluster, checks):
    checks.run("kept")
    with pytest.raises(ApiError, match="a check cannot be changed"):
        cluster.request("PATCH", f"{CHECKS}/kept", {"spec": {"mode": "reach"}})
    checks.make("brief", ttlSecondsAfterFinished=0)
    wait_until_equal(lambda: [check["metadata"]["name"] for check in cluster.get(CHECKS)["items"]], ["kept"])
