"""Install, upgrade and uninstall, with the operator and the prune job under the chart's own accounts."""

import shutil

import pytest
import yaml

from tests.lab import chart
from tests.lab.api import NODES, REPORTS, ApiError
from tests.lab.chart import CHART, DAEMON_SET, DAEMON_SETS, NAMESPACE
from tests.lab.label_history import LabelHistory
from tests.lab.operator_process import fetch
from tests.lab.processes import free_port
from tests.lab.publishing import publish
from tests.lab.waiting import wait_for, wait_until_equal

CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpurdmacapabilities.gpurdma.io"
STARTING = {"key": "example.com/starting", "effect": "NoSchedule"}
FOREIGN = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
OTHER_IMAGE = "may not depart from the chart's image"


@pytest.fixture
def plane(own_plane):
    return own_plane


def path_label(plane, node):
    return plane.get(f"{NODES}/{node}")["metadata"]["labels"].get("gpurdma.io/path")


def agent_image(plane):
    daemon_set = plane.get(DAEMON_SET)
    return daemon_set and daemon_set["spec"]["template"]["spec"]["containers"][0]["image"]


def run_operator(plane, image, **options):
    def pod():
        return next(
            (p for p in chart.pods_of(plane, "operator") if p["spec"]["containers"][0]["image"] == image),
            None,
        )

    return chart.run_locally(plane, wait_for(pod, f"a pod with {image}"), "--lease-duration=3s", **options)


def refusals(*operators):
    lines = [line for operator in operators for line in operator.output().splitlines()]
    return [line for line in lines if "forbidden" in line.lower()]


@pytest.mark.parametrize("program", ["helm3", "helm"])
def test_an_upgrade_changes_the_crd_and_the_agents_and_an_uninstall_leaves_nothing(plane, tmp_path, program):
    older = shutil.copytree(CHART, tmp_path / "older")
    crd = older / "templates/crd.yaml"
    crd.write_text(crd.read_text().replace("    - gpurdma\n", ""))
    values = {"startupTaint": {"key": STARTING["key"]}, "metrics": {"port": free_port()}}
    values["agent"] = {"pools": [{"name": "a", "nodeLabel": {"key": "pool", "values": ["a"]}}]}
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


@pytest.mark.parametrize(
    ("program", "flag"), [("helm3", "--reuse-values"), ("helm", "--reset-then-reuse-values")]
)
def test_a_release_of_0_1_0_upgrades_with_its_values_and_loses_no_label(plane, program, flag):
    values = yaml.safe_load((chart.RELEASED.parent / "filled.yaml").read_text())
    # The lab has no Prometheus Operator and no kubelet to run a second replica.
    values |= {"metrics": {"port": free_port()}, "image": {"tag": "old"}, "admissionPolicies": {}}
    values["operator"]["replicas"] = 1
    plane.apply(
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": "nvidia-cdi"},
            "handler": "a",
        }
    )
    chart.install(plane, values, program=program, chart=chart.RELEASED)
    # The label and the DaemonSet, as that release's operator leaves them.
    labels = {"example.com/accelerator": "h100", "kubernetes.io/arch": "amd64", "gpurdma.io/path": "dmabuf"}
    plane.add_node("gpu", labels)
    publish(plane, "gpu")
    as_the_operator = ("--server-side", "--field-manager=gpurdma-operator", f"--namespace={NAMESPACE}")
    plane.kubectl("apply", *as_the_operator, "-f-", input=chart.templates(plane))
    old_agent = chart.await_pod(plane, "agent", "gpu")
    before = plane.get(DAEMON_SET)["metadata"]
    assert "ownerReferences" not in before

    with LabelHistory(plane) as history:
        plane.helm("upgrade", "gpurdma", CHART, "-n", NAMESPACE, flag, "--set=image.tag=new", program=program)
        with run_operator(plane, "localhost/gpurdma:new"):
            chart.end_pod(plane, old_agent)
            new_agent = chart.await_pod(plane, "agent", "gpu")
            wait_for(lambda: plane.get(DAEMON_SET)["metadata"].get("ownerReferences"), "an owner")
        assert set(history.paths("gpu")) == {"dmabuf"}
    assert plane.get(DAEMON_SET)["metadata"]["uid"] == before["uid"]
    old, new = (agent["spec"]["containers"][0] for agent in (old_agent, new_agent))
    kept = [flag for flag in new["args"] if not flag.startswith("--pod-resources-path")]
    assert (kept, new["image"]) == (old["args"], "localhost/gpurdma:new")


def test_agents_go_with_the_release_without_a_hook_and_none_keeps_a_dead_token(plane):
    values = {"metrics": {"port": free_port()}, "image": {"tag": "1"}}
    values["agent"] = {"pools": [{"name": "a", "nodeLabel": {"key": "pool"}}]}
    uninstall = ("uninstall", "gpurdma", "--namespace", NAMESPACE, "--no-hooks")
    plane.add_node("gpu")
    chart.install(plane, values)
    with run_operator(plane, "localhost/gpurdma:1"):
        orphan = chart.await_pod(plane, "agent", "gpu")
    # As an uninstall of 0.1.0 leaves it.
    plane.request("PATCH", DAEMON_SET, {"metadata": {"ownerReferences": None}})
    plane.helm(*uninstall)
    wait_until_equal(lambda: chart.pods_of(plane, "operator"), [])

    chart.install(plane, values)
    with run_operator(plane, "localhost/gpurdma:1"):
        chart.end_pod(plane, orphan)
        chart.await_pod(plane, "agent", "gpu")
        wait_until_equal(lambda: len(plane.get(DAEMON_SETS)["items"]), 2)
        plane.helm(*uninstall)
        wait_until_equal(lambda: (plane.get(DAEMON_SETS)["items"], chart.pods_of(plane, "agent")), ([], []))


def test_kustomize_sets_the_agents_image_with_the_operators(plane, tmp_path):
    def deploy(tag):
        images = [{"name": "localhost/gpurdma", "newName": "example.com/gpurdma", "newTag": tag}]
        (tmp_path / "kustomization.yaml").write_text(
            yaml.dump({"resources": ["chart.yaml"], "images": images})
        )
        plane.kubectl("apply", "--kustomize", tmp_path)

    plane.kubectl("create", "namespace", NAMESPACE)
    flags = (f"--namespace={NAMESPACE}", f"--set=metrics.port={(port := free_port())}")
    (tmp_path / "chart.yaml").write_text(plane.helm("template", "gpurdma", CHART, *flags))
    deploy("1")
    plane.await_served(REPORTS)
    with run_operator(plane, "example.com/gpurdma:1"):
        wait_until_equal(lambda: agent_image(plane), "example.com/gpurdma:1")
    deploy("2")
    with run_operator(plane, "example.com/gpurdma:2") as operator:
        # The rollout goes on only if the new pod is ready beside the old one.
        wait_for(lambda: "until its rollout ends" in operator.output(), "the operator to wait")
        wait_until_equal(lambda: fetch(f"http://127.0.0.1:{port}/readyz")[0], 200)
        (new,) = (
            pod
            for pod in chart.pods_of(plane, "operator")
            if pod["spec"]["containers"][0]["image"][-1] == "2"
        )
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        plane.request("PATCH", f"{chart.PODS}/{new['metadata']['name']}/status", {"status": ready})
        wait_until_equal(lambda: agent_image(plane), "example.com/gpurdma:2")


def test_as_on_openshift_the_agent_alone_is_privileged_and_the_operator_runs_under_a_nameless_uid(plane):
    def may_be_privileged(component):
        account = f"--as=system:serviceaccount:{NAMESPACE}:gpurdma-{component}"
        asked = ("auth", "can-i", "use", "securitycontextconstraints/privileged", "-n", NAMESPACE, account)
        return plane.kubectl(*asked, check=False).startswith("yes")

    chart.serve_kind(
        plane, "security.openshift.io/v1", "SecurityContextConstraints", "securitycontextconstraints"
    )
    chart.install(plane, {"metrics": {"port": free_port()}, "image": {"tag": "1"}})
    wait_for(lambda: may_be_privileged("agent"), "the agent's right")
    assert not may_be_privileged("operator")
    assert "runAsUser" not in str(chart.await_pod(plane, "operator")["spec"])
    plane.add_node("gpu")
    publish(plane, "gpu")
    nameless = ["unshare", "--user", "--map-user=1000670000", "env", "-uUSER", "-uLOGNAME", "HOME=/"]
    with run_operator(plane, "localhost/gpurdma:1", under=nameless):
        wait_until_equal(lambda: path_label(plane, "gpu"), "dmabuf")
        chart.await_pod(plane, "agent", "gpu")
