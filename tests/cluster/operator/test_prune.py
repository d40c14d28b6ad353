"""`gpurdma prune` leaves nothing of ours, and touches nothing else."""

import os
import subprocess
import sys

from gpurdma.kube.async_client import PAGE
from tests.lab.api import NODES, REPORTS
from tests.lab.operator_process import NAMESPACE
from tests.lab.proxy import Hold
from tests.lab.waiting import wait_for

DAEMONSETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/gpurdma-operator"
STARTUP = {"key": "gpurdma.io/starting", "effect": "NoSchedule"}
OTHER = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}


def start_prune(scene, *flags):
    env = os.environ | {"KUBECONFIG": str(scene.kubeconfig(user={"token": scene.plane.admin_token}))}
    command = [sys.executable, "-m", "gpurdma", "prune", f"--startup-taint={STARTUP['key']}", *flags]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def prune(scene, *flags):
    process = start_prune(scene, *flags)
    return process.communicate()[0], process.returncode


def add_daemonset(scene, name, application):
    labels = {"app.kubernetes.io/name": application, "app.kubernetes.io/component": "agent"}
    spec = {"containers": [{"name": "a", "image": "a"}], "nodeSelector": {"nowhere": "true"}}
    body = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}}
    scene.plane.request("POST", DAEMONSETS, {"metadata": {"name": name, "labels": labels}, "spec": body})


def test_it_refuses_beside_a_live_operator_then_removes_all_and_is_safe_to_repeat(scene):
    scene.add("a")
    starting = scene.plane.add_node("starting", {"gpurdma.io/path": "dmabuf", "team": "x"}, [OTHER, STARTUP])
    untouched = scene.plane.add_node("plain", {"team": "x"}, [OTHER])
    add_daemonset(scene, "gpurdma-agent", "gpurdma")
    add_daemonset(scene, "another-agent", "another")
    flags = (
        "--leader-elect",
        f"--namespace={NAMESPACE}",
        "--lease-duration=3s",
        f"--startup-taint={STARTUP['key']}",
    )
    operator = scene.start_idle(*flags)

    output, code = prune(scene, "--timeout=1s")
    assert (code, output.count("\n")) == (2, 1)
    assert "stop it first" in output
    assert len(scene.plane.get(DAEMONSETS)["items"]) == 2

    operator.kill()
    assert prune(scene, f"--namespace={NAMESPACE}") == (
        "DaemonSets deleted: 1\nReports deleted: 1\nNodes cleaned: 2\n",
        0,
    )
    assert [one["metadata"]["name"] for one in scene.plane.get(DAEMONSETS)["items"]] == ["another-agent"]
    assert scene.plane.get(LEASE) is None
    assert scene.plane.get(REPORTS)["items"] == []
    assert scene.history.paths("a") == [None, "dmabuf", None]
    del starting["metadata"]["labels"]["gpurdma.io/path"]
    assert scene.node("starting")["metadata"]["labels"] == starting["metadata"]["labels"]
    assert scene.node("starting")["spec"]["taints"] == [OTHER]
    assert scene.node("plain") == untouched

    scene.proxy.requests.clear()
    assert prune(scene) == ("DaemonSets deleted: 0\nReports deleted: 0\nNodes cleaned: 0\n", 0)
    assert scene.proxy.writes() == []


def test_reports_go_only_after_the_agents_and_over_many_pages(scene):
    for number in range(PAGE + 5):
        scene.plane.request(
            "POST",
            REPORTS,
            {
                "apiVersion": "gpurdma.io/v1alpha1",
                "kind": "GpuRdmaCapability",
                "metadata": {"name": f"n{number}"},
            },
        )
    scene.add_pod("agent")
    pod = f"/api/v1/namespaces/{NAMESPACE}/pods/agent"
    labels = {"app.kubernetes.io/name": "gpurdma", "app.kubernetes.io/component": "agent"}
    scene.plane.request("PATCH", pod, {"metadata": {"labels": labels}})
    process = start_prune(scene, f"--namespace={NAMESPACE}")
    wait_for(lambda: sum(request.path.endswith("/pods") for request in scene.proxy.requests) > 1)
    assert scene.proxy.writes() == []

    scene.plane.request("DELETE", f"{pod}?gracePeriodSeconds=0")

    assert f"Reports deleted: {PAGE + 5}" in process.communicate()[0]
    assert scene.plane.get(REPORTS)["items"] == []


def test_without_the_crd_and_with_a_node_that_changes_under_it(scene):
    scene.plane.add_node("a", {"gpurdma.io/path": "dmabuf"}, [STARTUP])
    hold = Hold(lambda request: request.method == "PATCH")
    scene.proxy.rule = lambda request: 404 if request.path.startswith(REPORTS) else hold(request)
    process = start_prune(scene)
    wait_for(hold.caught.is_set)
    scene.plane.request("PATCH", f"{NODES}/a", {"spec": {"taints": [STARTUP, OTHER]}})

    hold.released.set()

    assert "Nodes cleaned: 1" in process.communicate()[0]
    assert scene.node("a")["spec"]["taints"] == [OTHER]
    assert scene.history.paths("a") == ["dmabuf", None]
