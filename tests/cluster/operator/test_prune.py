"""`gpurdma prune` leaves nothing of ours, and touches nothing else."""

import os
import subprocess
import sys

import pytest
import yaml

from gpurdma.kube.async_client import PAGE
from tests.lab.api import NODES, REPORTS
from tests.lab.chart import CHART
from tests.lab.operator_process import NAMESPACE
from tests.lab.proxy import Hold
from tests.lab.rig import gpurdma
from tests.lab.waiting import wait_for

DAEMONSETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/gpurdma-operator"
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"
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


@pytest.fixture
def add_deployment(scene):
    """Makes the operator's Deployment, whose pods never run."""

    def add(replicas):
        labels = {"app.kubernetes.io/name": "gpurdma", "app.kubernetes.io/component": "operator"}
        pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
        spec = {"replicas": replicas, "paused": True, "selector": {"matchLabels": labels}, "template": pod}
        metadata = {"name": "gpurdma-operator", "labels": labels}
        scene.plane.request("POST", DEPLOYMENTS, {"metadata": metadata, "spec": spec})

    yield add
    scene.plane.request("DELETE", DEPLOYMENTS)


def add_lease(scene, namespace):
    """As an operator leaves it that has stopped."""
    path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    scene.plane.request("POST", path, {"metadata": {"name": "gpurdma-operator"}, "spec": {}})


@pytest.mark.parametrize("sign", ["Lease", "DaemonSet", "Deployment"])
def test_a_mistyped_namespace_is_refused_and_the_right_one_named(scene, add_deployment, sign):
    scene.add("a")
    {
        "Lease": lambda: add_lease(scene, NAMESPACE),
        "DaemonSet": lambda: add_daemonset(scene, "gpurdma-agent", "gpurdma"),
        "Deployment": lambda: add_deployment(0),
    }[sign]()

    output, code = prune(scene, "--namespace=operator-lap")

    assert (code, scene.proxy.writes()) == (2, [])
    assert f"gpurdma is installed in the namespace {NAMESPACE}" in output


def test_what_an_earlier_installation_left_is_pruned_only_while_no_other_has_an_operator(scene, namespace):
    scene.add("a")
    add_lease(scene, namespace)
    operator = scene.start_idle("--leader-elect", f"--namespace={NAMESPACE}", "--lease-duration=3s")
    output, code = prune(scene, f"--namespace={namespace}")
    operator.terminate()
    assert code == 2
    assert f"gpurdma is installed in the namespace {NAMESPACE}" in output

    output, code = prune(scene, f"--namespace={namespace}")
    assert code == 0
    assert "Reports deleted: 1" in output


def test_an_operator_that_is_only_between_two_pods_has_not_stopped(scene, add_deployment):
    scene.add("a")
    add_deployment(1)
    output, code = prune(scene, "--timeout=1s")
    assert (code, scene.proxy.writes()) == (2, [])
    assert "stop it first" in output

    scene.plane.request("PATCH", f"{DEPLOYMENTS}/gpurdma-operator", {"spec": {"replicas": 0}})
    assert prune(scene)[1] == 0


def test_a_user_who_cannot_see_other_namespaces_must_name_one_that_shows_an_installation(scene):
    scene.add("a")
    add_lease(scene, NAMESPACE)
    everywhere = ("/apis/apps/v1/d", "/apis/coordination.k8s.io/v1/leases")
    scene.proxy.rule = lambda request: 403 if request.path.startswith(everywhere) else None

    output, code = prune(scene, "--namespace=operator-lap")
    assert (code, scene.proxy.writes()) == (2, [])
    assert "operator-lap shows no installation" in output
    assert prune(scene, f"--namespace={NAMESPACE}")[1] == 0


def test_the_hooks_rights_reach_other_namespaces_and_suffice_where_no_operator_ever_ran(scene, namespace):
    only = ("--show-only=templates/prune.yaml", "--set=prune.hook=always", f"--namespace={namespace}")
    for one in yaml.safe_load_all(scene.plane.helm("template", "gpurdma", CHART, *only)):
        if one and one["kind"] != "Job":
            scene.plane.apply(one)
    token = scene.plane.token(namespace, "gpurdma-prune")
    scene.plane.await_served(REPORTS, token)
    as_hook = {"KUBECONFIG": str(scene.kubeconfig(user={"token": token}))}
    done = gpurdma("prune", f"--namespace={namespace}", env=as_hook)
    assert (done.returncode, done.stderr) == (0, "")

    add_lease(scene, NAMESPACE)
    assert NAMESPACE in gpurdma("prune", f"--namespace={namespace}", env=as_hook).stderr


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
