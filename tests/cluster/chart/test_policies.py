"""The chart's accounts, with pod-bound tokens, on the oldest Kubernetes that is supported and on the newest."""

import copy

import pytest
import yaml

from gpurdma.kube.api import CHECKS
from tests.lab import tools
from tests.lab.api import NODES, REPORTS, ApiError
from tests.lab.chart import DAEMON_SET, DAEMON_SETS, NAMESPACE, PODS, install, templates
from tests.lab.control_plane import ControlPlane
from tests.lab.waiting import wait_for, wait_until_equal

TAINT = {"key": "example.com/starting", "effect": "NoSchedule"}
FOREIGN_TAINT = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
CHECK = {
    "apiVersion": "gpurdma.io/v1alpha1",
    "kind": "GpuRdmaCheck",
    "metadata": {"name": "check"},
    "spec": {"nodeNames": ["own", "other"]},
}
UNHEALTHY = {"key": "gpurdma.io/unhealthy", "effect": "NoSchedule"}
REQUESTS = {
    "probeRequest": "1",
    "relearnRequest": "1",
    "clearRequest": {"id": "1"},
    "failedCheck": {"check": "nightly", "mode": "reach", "code": "MtuMismatch"},
}
VALUES = {
    "startupTaint": {"key": TAINT["key"]},
    # Values that the API server fills in, drops or rewrites, which the policy must still recognise.
    "agent": {
        "extraEnv": [{"name": "EMPTY", "value": ""}, {"name": "ODD", "value": "a\"b'c\\d <é>\n"}],
        "extraVolumes": [
            {"name": "scratch", "emptyDir": {"sizeLimit": "1024Mi"}},
            {"name": "plain", "emptyDir": {}},
            {"name": "config", "configMap": {"name": "config", "defaultMode": 256, "optional": False}},
        ],
        "extraVolumeMounts": [{"name": "config", "mountPath": "/config", "readOnly": False}],
        "pools": [{"name": "rocm", "nodeLabel": {"key": "rocm"}, "image": {"tag": "rocm"}, "nics": ["bnxt"]}],
    },
}


class Account:
    """Its writes are dry runs, which pass through authorisation and admission all the same."""

    def __init__(self, plane, component, node):
        name = f"gpurdma-{component}"
        spec = {"nodeName": node, "serviceAccountName": name, "containers": [{"name": "c", "image": "i"}]}
        plane.request("POST", PODS, {"metadata": {"name": name}, "spec": spec})
        self.plane, self.token = plane, plane.token(NAMESPACE, name, pod=name)

    def refusal(self, method, path, body=None, **options):
        """The API server's message, or "" if the request is allowed."""
        try:
            self.plane.request(
                method, f"{path}?dryRun=All&fieldManager=test", body, **{"token": self.token} | options
            )
        except ApiError as error:
            if error.status != 403:
                raise
            return error.message
        return ""

    def apply(self, manifest):
        path = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/{manifest['metadata']['name']}"
        return self.refusal("PATCH", path, manifest, content_type="application/apply-patch+yaml")


@pytest.fixture(scope="module", params=["1.30.3", tools.KUBERNETES_VERSION])
def plane(request, tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("policies"), controllers="", version=request.param) as plane:
        assert plane.request("GET", "/version")["minor"].rstrip("+") == request.param.split(".")[1]
        install(plane, VALUES)
        for name in ("own", "other"):
            plane.add_node(name, {"gpurdma.io/path": "none", "pool": "a"}, [FOREIGN_TAINT, TAINT])
            plane.request("POST", REPORTS, report(name))
        yield plane


@pytest.fixture(scope="module")
def agent(plane):
    account = Account(plane, "agent", "own")
    wait_for(lambda: "only the report" in account.refusal("PATCH", f"{REPORTS}/other", {}), "the policy")
    return account


@pytest.fixture(scope="module")
def template(plane):
    return next(yaml.safe_load_all(templates(plane)))


@pytest.fixture(scope="module")
def operator(plane, template):
    account = Account(plane, "operator", "own")
    cordon, foreign = {"spec": {"unschedulable": True}}, changed(template, container={"image": "foreign"})
    wait_for(lambda: "Policy" in account.refusal("PATCH", f"{NODES}/own", cordon), "the policy on Nodes")
    wait_for(lambda: "Policy" in account.apply(foreign), "the policy on workloads")
    return account


def report(name, **metadata):
    return {
        "apiVersion": "gpurdma.io/v1alpha1",
        "kind": "GpuRdmaCapability",
        "metadata": {"name": name} | metadata,
    }


def owner(kind, name):
    return {"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": name, "uid": "1"}]}}


def changed(template, pod=(), container=()):
    manifest = copy.deepcopy(template)
    manifest["spec"]["template"]["spec"]["containers"][0].update(container)
    manifest["spec"]["template"]["spec"].update(pod)
    return manifest


def test_an_agent_writes_its_own_report(agent):
    assert agent.refusal("PATCH", f"{REPORTS}/own/status", {"status": {"path": "dmabuf"}}) == ""
    assert agent.refusal("PATCH", f"{REPORTS}/own", owner("Node", "own")) == ""


@pytest.mark.parametrize(
    ("method", "path", "body", "why"),
    [
        ("PATCH", f"{REPORTS}/other/status", {"status": {"path": "dmabuf"}}, "only the report of the node"),
        ("PATCH", f"{REPORTS}/other", {"spec": {"paused": True}}, "only the report of the node"),
        ("POST", REPORTS, report("third"), "only the report of the node"),
        ("POST", REPORTS, report("", generateName="own"), "only the report of the node"),
        ("PATCH", f"{REPORTS}/own", {"metadata": {"finalizers": ["example.com/x"]}}, "not add a finalizer"),
        ("PATCH", f"{REPORTS}/own", owner("Node", "other"), "no owner but its Node"),
        ("PATCH", f"{REPORTS}/own", owner("Namespace", "own"), "no owner but its Node"),
        ("DELETE", f"{REPORTS}/other", None, "cannot delete"),
        ("PATCH", f"{NODES}/own", {"metadata": {"labels": {"gpurdma.io/path": "dmabuf"}}}, "cannot patch"),
        ("GET", f"/api/v1/namespaces/{NAMESPACE}/secrets", None, "cannot list"),
    ],
)
def test_an_agent_writes_nothing_else(agent, method, path, body, why):
    assert why in agent.refusal(method, path, body)


def test_an_agent_leaves_its_spec_alone_but_for_dropping_that_of_an_earlier_node(plane, agent):
    path = f"{REPORTS}/own"
    why = "may not write its report's spec"
    for field, value in REQUESTS.items():
        assert why in agent.refusal("PATCH", path, {"spec": {field: value}} | owner("Node", "own"))
        assert why in agent.refusal("POST", REPORTS, report("own") | {"spec": {field: value}})
    plane.request("PATCH", path, {"spec": REQUESTS})
    assert why in agent.refusal("PATCH", path, {"spec": {"clearRequest": {"force": True}}})
    for field in REQUESTS:
        assert why in agent.refusal("PATCH", path, {"spec": {field: None}})
    assert agent.refusal("PATCH", path, {"spec": dict.fromkeys(REQUESTS)} | owner("Node", "own")) == ""
    assert agent.refusal("PATCH", f"{path}/status", {"status": {"path": "dmabuf"}}) == ""


def test_a_maintainer_may_ask_for_all_that_a_repair_takes_and_writes_no_verdict(plane):
    plane.service_account(NAMESPACE, "gpurdma-maintainer")
    account = f"--serviceaccount={NAMESPACE}:gpurdma-maintainer"
    plane.kubectl("create", "clusterrolebinding", "maintainer", "--clusterrole=gpurdma-maintainer", account)
    maintainer = Account(plane, "maintainer", "own")
    wait_until_equal(lambda: maintainer.refusal("PATCH", f"{REPORTS}/other", {"spec": REQUESTS}), "")
    assert maintainer.refusal("POST", CHECKS, CHECK) == ""
    assert "cannot patch" in maintainer.refusal("PATCH", f"{REPORTS}/other/status", {})


def test_the_operator_makes_checks(operator):
    assert operator.refusal("POST", CHECKS, CHECK) == ""


def test_a_token_of_no_pod_writes_no_report(plane, agent):
    unbound = plane.token(NAMESPACE, "gpurdma-agent")
    assert "only the report" in agent.refusal("PATCH", f"{REPORTS}/own/status", {}, token=unbound)


def test_an_agent_writes_no_node_even_where_rbac_would_let_it(plane, agent):
    account = f"--serviceaccount={NAMESPACE}:gpurdma-agent"
    plane.kubectl("create", "clusterrolebinding", "too-wide", "--clusterrole=cluster-admin", account)
    try:
        wait_for(lambda: "may not write a Node" in agent.refusal("PATCH", f"{NODES}/own", {}), "the refusal")
        assert "may not write a Node" in agent.refusal("PATCH", f"{NODES}/own/status", {})
    finally:
        plane.kubectl("delete", "clusterrolebinding", "too-wide")
        wait_for(lambda: "cannot patch" in agent.refusal("PATCH", f"{NODES}/own", {}), "RBAC to narrow")


def test_the_operator_changes_its_labels_and_lifts_its_taint(operator):
    labels = {"gpurdma.io/path": None, "gpurdma.io/capable": "true", "gpurdma.io/healthy": "false"}
    patch = {"metadata": {"labels": labels}, "spec": {"taints": [FOREIGN_TAINT]}}
    assert operator.refusal("PATCH", f"{NODES}/other", patch) == ""


@pytest.mark.parametrize(
    ("patch", "why"),
    [
        ({"metadata": {"labels": {"pool": "b"}}}, "only labels under gpurdma.io/"),
        ({"metadata": {"labels": {"pool": None}}}, "only labels under gpurdma.io/"),
        ({"metadata": {"labels": {"not-gpurdma.io/path": ""}}}, "only labels under gpurdma.io/"),
        ({"spec": {"taints": None}}, "only lift its start-up taint"),
        (
            {"spec": {"taints": [FOREIGN_TAINT, TAINT | {"effect": "NoExecute"}]}},
            "only lift its start-up taint",
        ),
        ({"spec": {"taints": [FOREIGN_TAINT, TAINT, UNHEALTHY]}}, "add none while nodeTaint is off"),
        ({"spec": {"unschedulable": True}}, "nothing on a Node but"),
        ({"spec": {"providerID": "x://y"}}, "nothing on a Node but"),
        ({"metadata": {"annotations": {"a": "b"}}}, "nothing on a Node but"),
        ({"metadata": {"finalizers": ["example.com/x"]}}, "nothing on a Node but"),
        (owner("Namespace", "absent"), "nothing on a Node but"),
    ],
)
def test_the_operator_changes_nothing_else_on_a_node(operator, patch, why):
    assert why in operator.refusal("PATCH", f"{NODES}/other", patch)


def test_the_operator_applies_the_charts_daemon_set_and_no_other_workload(operator, template):
    assert operator.apply(template) == ""
    assert "forbidden" in operator.apply(template | {"metadata": {"name": "another"}})
    for kinds in (
        PODS,
        *(DAEMON_SET.replace("daemonsets/gpurdma-agent", kind) for kind in ("daemonsets", "deployments")),
    ):
        assert "cannot create" in operator.refusal("POST", kinds, template)


SHELL = {"exec": {"command": ["sh", "-c", "true"]}}


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        ("container", "image", "example.com/other:1"),
        ("container", "command", ["sh"]),
        ("container", "args", ["probe", "--all-pairs"]),
        ("container", "env", [{"name": "LD_PRELOAD", "value": "/tmp/x.so"}]),
        ("container", "envFrom", [{"secretRef": {"name": "x"}}]),
        ("container", "lifecycle", {"postStart": SHELL}),
        ("container", "livenessProbe", SHELL),
        ("container", "readinessProbe", SHELL),
        ("container", "volumeMounts", [{"name": "tmp", "mountPath": "/opt"}]),
        ("pod", "initContainers", [{"name": "x", "image": "x"}]),
        ("pod", "serviceAccountName", "default"),
    ],
)
def test_the_operator_cannot_change_what_the_agents_run(operator, template, part, field, value):
    assert f"the chart's {field}" in operator.apply(changed(template, **{part: {field: value}}))


def test_the_operator_cannot_add_a_container_or_swap_a_volume(operator, template):
    pod = template["spec"]["template"]["spec"]
    sidecar = {"containers": [*pod["containers"], {"name": "x", "image": pod["containers"][0]["image"]}]}
    assert "not add a container" in operator.apply(changed(template, sidecar))
    host = {"volumes": [{"name": "tmp", "hostPath": {"path": "/"}}, *pod["volumes"][1:]]}
    assert "the chart's volumes" in operator.apply(changed(template, host))


def test_each_pool_is_held_to_its_own_settings(plane, operator, template):
    _, rocm = yaml.safe_load_all(templates(plane))
    assert operator.apply(rocm) == ""
    image = rocm["spec"]["template"]["spec"]["containers"][0]["image"]
    assert "the chart's image" in operator.apply(changed(template, container={"image": image}))
    assert "the chart's args" in operator.apply(changed(rocm, container={"args": ["agent"]}))


def test_the_operator_deletes_a_pools_daemon_set_and_no_other(plane, operator, template):
    for name, refused in (("gpurdma-agent-removed", False), ("nvidia-driver", True)):
        plane.request("POST", DAEMON_SETS, template | {"metadata": {"name": name}})
        assert ("but its DaemonSets" in operator.refusal("DELETE", f"{DAEMON_SETS}/{name}")) == refused


def test_a_rewritten_image_must_be_the_one_that_the_operators_pods_run(plane, operator, template):
    def refusal(image):
        manifest = changed(template, container={"image": image})
        manifest["metadata"]["labels"]["gpurdma.io/image"] = "operator"
        return operator.apply(manifest)

    def add_pod(name, image):
        labels = {"app.kubernetes.io/name": "gpurdma", "app.kubernetes.io/component": "operator"}
        spec = {
            "serviceAccountName": "gpurdma-operator",
            "containers": [{"name": "operator", "image": image}],
        }
        plane.request("POST", PODS, {"metadata": {"name": name, "labels": labels}, "spec": spec})

    with pytest.raises(ApiError, match="no params found"):
        wait_for(lambda: refusal("mirror:1"), "the policy on images")
    add_pod("evicted", "mirror:0")
    plane.request("PATCH", f"{PODS}/evicted/status", {"status": {"phase": "Failed"}})
    add_pod("running", "mirror:1")
    wait_for(lambda: "all of its own pods" in refusal("mirror:2"), "the pods to be seen")
    assert refusal("mirror:1") == ""


def test_the_operator_gives_tasks_and_changes_nothing_else_on_a_report(operator):
    path, why = f"{REPORTS}/other", "may only ask for a probe, give a task"
    wait_for(lambda: why in operator.refusal("PATCH", path, {"spec": {"paused": True}}), "the policy")
    assert why in operator.refusal("PATCH", path, {"metadata": {"finalizers": ["example.com/hold"]}})
    task = {"probeRequest": "1", "check": {"id": "1", "step": "attend"}}
    assert operator.refusal("PATCH", path, {"spec": task}) == ""
