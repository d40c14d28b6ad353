"""What Helm makes of a cluster, and where the real DaemonSet controller then puts agents."""

import json
from contextlib import contextmanager

import pytest
import yaml

from tests.lab.api import NODES
from tests.lab.chart import CHART, serve_kind
from tests.lab.control_plane import ControlPlane
from tests.lab.dra import eight_gpus, resource_slice
from tests.lab.rendering import agent_pods, objects_in
from tests.lab.waiting import wait_for, wait_until_equal

NAMESPACE = "placement"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
ADMIN_ACCESS = {"resource.kubernetes.io/admin-access": "true"}
RUNTIME_CLASS = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "nvidia"},
    "handler": "nvidia",
}
DEVICE_CLASS = {
    "apiVersion": "resource.k8s.io/v1",
    "kind": "DeviceClass",
    "metadata": {"name": "gpu.nvidia.com"},
    "spec": {},
}
GPU_CLUSTER = {"apiVersion": "nvidia.com/v1alpha1", "kind": "GPUCluster", "metadata": {"name": "a"}}


def gpu_operator(**spec):
    return {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "a"}, "spec": spec}


def node_with(runtime):
    status = {"nodeInfo": {"containerRuntimeVersion": f"{runtime}://1.0.0"}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": runtime}, "status": status}


def node(name, labels=None, capacity=None):
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"capacity": capacity or {}}}


def slice_of(name):
    spec = resource_slice(name, eight_gpus())
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice"} | spec


LABELLED = node("labelled", {"feature.node.kubernetes.io/pci-10de.present": "true"}, {"nvidia.com/gpu": "8"})


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """The GPU Operator's CRDs are there throughout: one that an uninstall left behind must count for nothing."""
    with ControlPlane(tmp_path_factory.mktemp("placement")) as plane:
        serve_kind(plane, "nvidia.com/v1", "ClusterPolicy", "clusterpolicies")
        serve_kind(plane, "nvidia.com/v1alpha1", "GPUCluster", "gpuclusters")
        plane.kubectl("create", "namespace", NAMESPACE)
        plane.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "admin", "labels": ADMIN_ACCESS}}
        )
        yield plane


@contextmanager
def present(plane, *objects):
    for one in objects:
        plane.kubectl("create", "--validate=false", "-f-", input=json.dumps(one))
    try:
        yield
    finally:
        for one in objects:
            plane.kubectl("delete", "-f-", input=json.dumps(one))


def planned(plane, namespace=NAMESPACE, **values):
    """The objects that an install would create, and its notes."""
    flags = ["--dry-run=server", "--output=json", f"--namespace={namespace}"]
    flags += [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
    release = json.loads(plane.helm("install", "gpurdma", CHART, *flags))
    return objects_in(release["manifest"]), release["info"]["notes"]


@pytest.mark.parametrize(
    ("objects", "namespace", "access", "gpu_nodes_only"),
    [
        ([], NAMESPACE, "default", False),
        ([RUNTIME_CLASS], NAMESPACE, "runtimeClass", False),
        ([gpu_operator(), node_with("cri-o")], NAMESPACE, "runtimeClass", True),
        ([gpu_operator(cdi={"enabled": False}), node_with("containerd")], NAMESPACE, "runtimeClass", True),
        (
            [gpu_operator(cdi={"enabled": False}), node_with("cri-o"), RUNTIME_CLASS],
            NAMESPACE,
            "default",
            False,
        ),
        ([gpu_operator(cdi={"nriPluginEnabled": True}), RUNTIME_CLASS], NAMESPACE, "nri", True),
        ([DEVICE_CLASS], "admin", "dra", False),
        ([DEVICE_CLASS, GPU_CLUSTER, RUNTIME_CLASS], "admin", "dra", True),
        ([DEVICE_CLASS], NAMESPACE, "default", False),
        ([RUNTIME_CLASS, LABELLED, node("cpu")], NAMESPACE, "runtimeClass", True),
        ([DEVICE_CLASS, LABELLED, slice_of("labelled"), node("cpu")], "admin", "dra", True),
        # A GPU node without a label must not lose its agent.
        (
            [RUNTIME_CLASS, LABELLED, node("bare", {}, {"nvidia.com/gpu": "8"})],
            NAMESPACE,
            "runtimeClass",
            False,
        ),
        ([DEVICE_CLASS, LABELLED, node("bare"), slice_of("bare")], "admin", "dra", False),
    ],
)
def test_with_no_value_helm_chooses_what_the_cluster_has(plane, objects, namespace, access, gpu_nodes_only):
    with present(plane, *objects):
        made, _ = planned(plane, namespace)
    pod = agent_pods(made)[""]
    assert f"--gpu-access={access}" in pod["containers"][0]["args"]
    assert ("gke-accelerator" in str(pod["affinity"])) == gpu_nodes_only
    accepted = [one for (kind, _), one in made.items() if kind in ("DaemonSet", "ResourceClaimTemplate")]
    plane.kubectl("apply", "--dry-run=server", "--validate=strict", "-f-", input=yaml.dump_all(accepted))


@pytest.mark.parametrize(("older_node", "selected"), [(False, "true"), (True, None)])
def test_a_gpu_operator_that_can_wait_for_the_agent_is_made_to(plane, older_node, selected):
    """It waits only for pods that have this key in their nodeSelector, and sets the label from 26.7."""
    nvidia, client = {"nvidia.com/gpu.present": "true"}, "nvidia.com/gpu.deploy.client"
    nodes = [
        node("cpu"),
        node("gpu", nvidia | {client: "true"}),
        *([node("older", nvidia)] if older_node else []),
    ]
    with present(plane, gpu_operator(), *nodes):
        made, notes = planned(plane)
    selectors = {name: pod["nodeSelector"].get(client) for name, pod in agent_pods(made).items()}
    assert selectors == {"": selected, "amd-auto": None}
    assert 'nodeSelector: {gpurdma.io/healthy: "true"}' in notes


def test_with_no_value_each_vendors_node_gets_a_pod_that_it_can_start(plane):
    renamed = RUNTIME_CLASS | {"metadata": {"name": "nvidia-container-runtime"}}
    with present(plane, gpu_operator(operator={"runtimeClass": "nvidia-container-runtime"}), renamed):
        plane.add_node("nvidia", {"nvidia.com/gpu.present": "true"})
        plane.add_node("amd", {"feature.node.kubernetes.io/amd-gpu": "true"})
        with agents(plane):
            wait_until_equal(
                lambda: {node: spec.get("runtimeClassName") for node, spec in running(plane).items()},
                {"nvidia": "nvidia-container-runtime", "amd": None},
            )


@pytest.mark.parametrize("tolerated", ["example.com/starting", "gpurdma.io/unhealthy"])
def test_a_taint_that_would_keep_the_driver_away_is_warned_of(plane, tolerated):
    with present(plane, gpu_operator(daemonsets={"tolerations": [{"key": tolerated, "operator": "Exists"}]})):
        _, notes = planned(plane, startupTaint={"key": "example.com/starting"}, nodeTaint={"enabled": True})
    assert ("does not tolerate the start-up taint" in notes) == (tolerated != "example.com/starting")
    assert ("does not tolerate gpurdma.io/unhealthy" in notes) == (tolerated != "gpurdma.io/unhealthy")


def running(plane):
    pods = plane.get(f"{PODS}?labelSelector=app.kubernetes.io/component=agent")["items"]
    return {
        pod["spec"].get("nodeName"): pod["spec"] for pod in pods if "deletionTimestamp" not in pod["metadata"]
    }


@contextmanager
def agents(plane, **agent):
    made, _ = planned(plane, agent=agent)
    kinds = ("ServiceAccount", "PriorityClass", "DaemonSet")
    try:
        with present(plane, *(one for kind in kinds for key, one in made.items() if key[0] == kind)):
            yield
    finally:
        plane.request("DELETE", f"{PODS}?gracePeriodSeconds=0")
        plane.request("DELETE", NODES)


def test_no_job_preempts_an_agent_and_no_agent_a_job(plane):
    def submit(name, node, **spec):
        whole_node = {"name": "job", "image": "job", "resources": {"requests": {"cpu": "64"}}}
        spec |= {"nodeSelector": {"kubernetes.io/hostname": node}, "containers": [whole_node]}
        plane.request("POST", PODS, {"metadata": {"name": name}, "spec": spec})

    def refusals():
        pods = plane.get(PODS)["items"]
        return str(
            [condition.get("message") for pod in pods for condition in pod["status"].get("conditions", [])]
        )

    plane.add_node("full")
    plane.add_node("free")
    submit("early", "full")
    wait_for(lambda: plane.get(f"{PODS}/early")["spec"].get("nodeName"), "the first job")
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}}
    with present(plane, urgent | {"value": 1_000_000}), agents(plane):
        wait_for(lambda: "preemptionPolicy=Never" in refusals() and "free" in running(plane), "the agents")
        submit("late", "free", priorityClassName="urgent")
        wait_for(lambda: plane.get(f"{PODS}/late")["status"].get("conditions"), "the scheduler's answer")
        assert "nominatedNodeName" not in plane.get(f"{PODS}/late")["status"]
        assert [pod for pod in plane.get(PODS)["items"] if "deletionTimestamp" in pod["metadata"]] == []


def test_agents_follow_gpu_labels_and_the_users_affinity_and_leave_for_a_driver_upgrade(plane):
    def nodes_with_agents():
        return running(plane).keys()

    nvidia, client = {"nvidia.com/gpu.present": "true"}, "nvidia.com/gpu.deploy.client"
    plane.add_node("tainted", nvidia, [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}])
    plane.add_node("managed", nvidia | {client: "true"})
    plane.add_node("amd", {"feature.node.kubernetes.io/amd-gpu": "true"})
    plane.add_node("cpu")
    plane.add_node("excluded", nvidia | {"pool": "private"})
    terms = [{"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["private"]}]}]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    }
    with agents(plane, nodes="gpu", affinity=affinity):
        wait_until_equal(nodes_with_agents, {"tainted", "managed", "amd"})
        plane.kubectl("label", "--overwrite", "node/managed", f"{client}=paused-for-driver-upgrade")
        wait_until_equal(nodes_with_agents, {"tainted", "amd"})
