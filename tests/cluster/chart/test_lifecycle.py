"""Install, upgrade and uninstall, with the operator and the prune job under the chart's own accounts."""

import shutil

import pytest
import yaml

from tests.lab import chart
from tests.lab.api import NODES, ApiError
from tests.lab.chart import CHART, DAEMON_SET, NAMESPACE
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import free_port
from tests.lab.publishing import publish
from tests.lab.waiting import wait_for, wait_until_equal

CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpurdmacapabilities.gpurdma.io"
STARTING = {"key": "example.com/starting", "effect": "NoSchedule"}
FOREIGN = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
OTHER_IMAGE = "may not depart from the chart's image"


@pytest.fixture
def plane(tmp_path):
    """One for each test: a release that a failure left behind would fail the next test too."""
    with ControlPlane(tmp_path / "plane") as plane:
        yield plane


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


def refusals(*operators):
    lines = [line for operator in operators for line in operator.output().splitlines()]
    return [line for line in lines if "forbidden" in line.lower()]


@pytest.mark.parametrize("program", ["helm3", "helm"])
def test_an_upgrade_changes_the_crd_and_the_agents_and_an_uninstall_leaves_nothing(plane, tmp_path, program):
    older = shutil.copytree(CHART, tmp_path / "older")
    crd = older / "templates/crd.yaml"
    crd.write_text(crd.read_text().replace("    - gpurdma\n", ""))
    values = {"startupTaint": {"key": STARTING["key"]}, "metrics": {"port": free_port()}}
    notes = chart.install(plane, values | {"image": {"tag": "old"}}, program=program, chart=older)
    assert "GPU access: default (chosen for this cluster" in notes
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
        # The API server takes up a changed policy a moment late, so either operator may meet the other's.
        assert [line for line in refusals(operator, successor) if OTHER_IMAGE not in line] == []
        # Still running, as its pod would be for a while.
        chart.uninstall(plane, program=program)
        wait_until_equal(lambda: chart.leftovers(plane), [])
    waiting = plane.get(f"{NODES}/waiting")
    assert (waiting["spec"]["taints"], waiting["metadata"]["labels"]["pool"]) == ([FOREIGN], "a")


def test_an_operator_ahead_of_the_policy_labels_on_and_rolls_the_agents_once_it_may(plane):
    def policy_refuses(manifest):
        try:
            plane.request(
                "PATCH",
                f"{DAEMON_SET}?dryRun=All&force=true&fieldManager=test",
                yaml.safe_load(manifest),
                token=plane.token(NAMESPACE, "gpurdma-operator"),
                content_type="application/apply-patch+yaml",
            )
        except ApiError as error:
            return OTHER_IMAGE in error.message
        return False

    values = {"metrics": {"port": free_port()}}
    chart.install(plane, values | {"image": {"tag": "old"}})
    with run_operator(plane, "localhost/gpurdma:old") as operator:
        wait_until_equal(lambda: agent_image(plane), "localhost/gpurdma:old")
        mounted = operator.log.parent / "agent-template/daemonset.yaml"
        newer = mounted.read_text().replace("gpurdma:old", "gpurdma:new")
        wait_for(lambda: policy_refuses(newer), "the policy on workloads")
        mounted.write_text(newer)
        assert OTHER_IMAGE in wait_for(lambda: refusals(operator), "the refusal")[0]

        plane.add_node("ready")
        publish(plane, "ready")
        wait_until_equal(lambda: path_label(plane, "ready"), "dmabuf")
        assert agent_image(plane) == "localhost/gpurdma:old"

        chart.install(plane, values | {"image": {"tag": "new"}})
        wait_until_equal(lambda: agent_image(plane), "localhost/gpurdma:new")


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
    assert plane.get("/apis/batch/v1/namespaces/strict/jobs")["items"] == []
    pod = wait_for(lambda: plane.get("/api/v1/namespaces/strict/pods")["items"], "the operator's pod")[0]
    with pytest.raises(ApiError, match="violates PodSecurity"):
        dry_run(pod["spec"] | {"hostPID": True})
    plane.kubectl("delete", "-f-", input=manifests)
    wait_until_equal(lambda: chart.leftovers(plane), [])
