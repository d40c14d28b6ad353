"""Install, upgrade and uninstall, with the operator and the prune job under the chart's own accounts."""

import shutil

import pytest

from tests.lab import chart
from tests.lab.api import NODES, ApiError
from tests.lab.chart import CHART, DAEMON_SET, PODS
from tests.lab.processes import free_port
from tests.lab.publishing import publish
from tests.lab.waiting import wait_for, wait_until_equal

CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpurdmacapabilities.gpurdma.io"
STARTING = {"key": "example.com/starting", "effect": "NoSchedule"}
FOREIGN = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}


@pytest.fixture
def plane(empty_plane):
    yield empty_plane
    empty_plane.request("DELETE", f"{PODS}?gracePeriodSeconds=0")
    empty_plane.request("DELETE", NODES)


def path_label(plane, node):
    return plane.get(f"{NODES}/{node}")["metadata"]["labels"].get("gpurdma.io/path")


def agent_image(plane):
    daemon_set = plane.get(DAEMON_SET)
    return daemon_set and daemon_set["spec"]["template"]["spec"]["containers"][0]["image"]


def run_operator(plane, image):
    def pod():
        return next(
            (p for p in chart.pods_of(plane, "operator") if p["spec"]["containers"][0]["image"] == image),
            None,
        )

    return chart.run_locally(plane, wait_for(pod, f"a pod with {image}"), "--lease-duration=3s")


@pytest.mark.parametrize("program", ["helm3", "helm"])
def test_an_upgrade_changes_the_crd_and_the_agents_and_an_uninstall_leaves_nothing(plane, tmp_path, program):
    older = shutil.copytree(CHART, tmp_path / "older")
    crd = older / "templates/crd.yaml"
    crd.write_text(crd.read_text().replace("    - gpurdma\n", ""))
    values = {"startupTaint": {"key": STARTING["key"]}, "metrics": {"port": free_port()}}
    notes = chart.install(plane, values | {"image": {"tag": "old"}}, program=program, chart=older)
    assert "GPU access: default (chosen for this cluster" in notes
    plane.kubectl("wait", "--for=condition=Established", "crd/gpurdmacapabilities.gpurdma.io")
    assert plane.get(CRD)["spec"]["names"]["shortNames"] == ["capability"]
    plane.add_node("ready")
    publish(plane, "ready")
    plane.add_node("waiting", {"gpurdma.io/path": "dmabuf", "pool": "a"}, [FOREIGN, STARTING])

    with run_operator(plane, "localhost/gpurdma:old") as operator:
        wait_until_equal(lambda: path_label(plane, "ready"), "dmabuf")
        wait_until_equal(lambda: agent_image(plane), "localhost/gpurdma:old")
        chart.await_pod(plane, "agent", "waiting")
        version = plane.get(f"{NODES}/ready")["metadata"]["resourceVersion"]
        chart.install(plane, values | {"image": {"tag": "new"}}, program=program)
        operator.terminate()
    assert plane.get(CRD)["spec"]["names"]["shortNames"] == ["capability", "gpurdma"]

    with run_operator(plane, "localhost/gpurdma:new") as successor:
        wait_until_equal(lambda: agent_image(plane), "localhost/gpurdma:new")
        plane.request("DELETE", DAEMON_SET)
        wait_until_equal(lambda: agent_image(plane), "localhost/gpurdma:new")
        assert plane.get(f"{NODES}/ready")["metadata"]["resourceVersion"] == version
        assert "forbidden" not in (operator.output() + successor.output()).lower()
        # Still running, as its pod would be for a while.
        chart.uninstall(plane, program=program)
        wait_until_equal(lambda: chart.leftovers(plane), [])
    waiting = plane.get(f"{NODES}/waiting")
    assert (waiting["spec"]["taints"], waiting["metadata"]["labels"]["pool"]) == ([FOREIGN], "a")


def test_rendered_manifests_apply_twice_and_the_operator_passes_the_restricted_level(plane):
    def dry_run(spec):
        plane.request(
            "POST", "/api/v1/namespaces/strict/pods?dryRun=All", {"metadata": {"name": "a"}, "spec": spec}
        )

    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": "strict", "labels": labels}})
    manifests = plane.helm("template", "gpurdma", CHART, "--namespace=strict")
    for _ in range(2):
        plane.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f-", input=manifests)
    try:
        assert plane.get("/apis/batch/v1/namespaces/strict/jobs")["items"] == []
        pod = wait_for(lambda: plane.get("/api/v1/namespaces/strict/pods")["items"], "the operator's pod")[0]
        with pytest.raises(ApiError, match="violates PodSecurity"):
            dry_run(pod["spec"] | {"hostPID": True})
    finally:
        plane.kubectl("delete", "-f-", input=manifests)
    wait_until_equal(lambda: chart.leftovers(plane), [])
