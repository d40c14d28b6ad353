"""Checks through a change of operator, and through the faults of the API server."""

import signal

import pytest

from tests.lab.api import CHECKS, NODES, REPORTS
from tests.lab.operator_process import NAMESPACE, OperatorProcess, grant_rights
from tests.lab.proxy import Proxy
from tests.lab.rig import gpurdma
from tests.lab.waiting import wait_for


@pytest.fixture
def proxy(cluster, tmp_path):
    """With an operator behind it."""
    with Proxy(cluster) as proxy:
        kubeconfig = cluster.write_kubeconfig("proxied", {"token": grant_rights(cluster)}, proxy.url)
        with OperatorProcess(kubeconfig, tmp_path / "log") as operator:
            operator.await_idle()
            yield proxy
    assert "Traceback" not in operator.output()


def test_a_new_operator_finishes_one_check_and_clears_what_a_deleted_one_left(
    cluster, checks, agents, operator_kubeconfig, tmp_path
):
    agents.silent_at |= {"gpu-0": "send", "gpu-2": "send"}
    cluster.add_node("gone")
    with OperatorProcess(operator_kubeconfig, tmp_path / "first.log"):
        checks.make("goes-on", nodeNames=["gpu-0", "gpu-1", "gone"])
        checks.make("deleted", nodeNames=["gpu-2", "gpu-3"])
        wait_for(lambda: agents.steps["send"] == 2)
    cluster.request("DELETE", f"{CHECKS}/deleted")
    cluster.request("DELETE", f"{NODES}/gone")
    agents.silent_at.clear()
    assert checks.status("goes-on")["phase"] == "Running"
    with OperatorProcess(operator_kubeconfig, tmp_path / "second.log"):
        assert checks.result("goes-on")["nodes"] == {"selected": 3, "passed": 2, "failed": 0, "untested": 1}
        checks.await_no_task()


def test_a_check_goes_on_when_its_operator_loses_the_lease(
    cluster, checks, agents, operator_kubeconfig, tmp_path
):
    flags = ("--leader-elect", f"--namespace={NAMESPACE}", "--lease-duration=5s")
    agents.silent_at["gpu-0"] = "send"
    with OperatorProcess(operator_kubeconfig, tmp_path / "first.log", *flags) as first:
        checks.make()
        wait_for(lambda: agents.steps["send"] > 0)
        first.signal(signal.SIGSTOP)
        agents.silent_at.clear()
        with OperatorProcess(operator_kubeconfig, tmp_path / "second.log", *flags) as second:
            wait_for(lambda: second.metric("gpurdma_leader"))
            first.signal(signal.SIGCONT)
            assert checks.result()["phase"] == "Passed"
            checks.await_no_task()
            wait_for(lambda: first.metric("gpurdma_leader") == 0)
            assert checks.status()["phase"] == "Passed"
    cluster.request("DELETE", f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases")


def test_prune_takes_the_checks_too(cluster, checks):
    checks.make()
    assert gpurdma("prune", "--namespace=default", env=cluster.env).returncode == 0
    assert cluster.get(CHECKS)["items"] == []


@pytest.mark.parametrize(("under", "code"), [(REPORTS, 403), (CHECKS, 404)])
def test_a_check_outlasts_the_refusals_of_a_server_that_is_starting(checks, agents, proxy, under, code):
    codes = iter([code] * 2)

    def refuse_in_the_middle(request):
        if agents.steps["accept"] and request.is_write and request.path.startswith(under):
            return next(codes, None)
        return None

    proxy.rule = refuse_in_the_middle
    checks.make(mode="reach")
    wait_for(lambda: "completionTime" in checks.status(), "the check's end")
    assert (checks.status()["phase"], list(codes)) == ("Passed", [])


def test_a_check_that_is_deleted_in_a_gap_of_the_watch_lets_the_next_one_run(cluster, checks, agents, proxy):
    agents.silent_at["gpu-0"] = "send"
    checks.make("deleted", nodeNames=["gpu-0", "gpu-1"], timeoutSeconds=3000)
    wait_for(lambda: agents.steps["send"] == 1)
    proxy.mute_watches(CHECKS)
    cluster.request("DELETE", f"{CHECKS}/deleted")
    checks.make("next", nodeNames=["gpu-1", "gpu-2"])

    proxy.end_watches(CHECKS, 410)

    wait_for(lambda: checks.status("next").get("phase") == "Passed", "the next check")
    checks.await_no_task()


def test_a_check_says_once_that_it_waits(cluster, checks, agents, proxy):
    names = [f"check-{number}" for number in range(6)]
    agents.silent_at["gpu-0"] = "attend"
    for name in names:
        checks.make(name, nodeNames=["gpu-0"], timeoutSeconds=3000)
        wait_for(lambda name=name: checks.status(name))
    agents.silent_at.clear()

    cluster.request("DELETE", f"{CHECKS}/{names[0]}")
    checks.result(names[-1])

    assert sum(b"Waiting for" in write.body for write in proxy.writes(CHECKS)) == len(names) - 1
