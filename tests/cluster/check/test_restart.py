import signal

from tests.lab.api import CHECKS
from tests.lab.operator_process import NAMESPACE, OperatorProcess
from tests.lab.rig import gpurdma
from tests.lab.waiting import wait_for


def test_a_new_operator_finishes_one_check_and_clears_what_a_deleted_one_left(
    cluster, checks, agents, operator_kubeconfig, tmp_path
):
    agents.silent_at |= {"gpu-0": "send", "gpu-2": "send"}
    with OperatorProcess(operator_kubeconfig, tmp_path / "first.log"):
        checks.make("goes-on", nodeNames=["gpu-0", "gpu-1"])
        checks.make("deleted", nodeNames=["gpu-2", "gpu-3"])
        wait_for(lambda: agents.steps["send"] == 2)
    cluster.request("DELETE", f"{CHECKS}/deleted")
    agents.silent_at.clear()
    assert checks.status("goes-on")["phase"] == "Running"
    with OperatorProcess(operator_kubeconfig, tmp_path / "second.log"):
        assert checks.result("goes-on")["phase"] == "Passed"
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
