"""What Helm makes of a cluster, and where the real DaemonSet controller then puts agents."""

import json
from contextlib import contextmanager

import pytest
import yaml

from tests.lab.api import NODES
from tests.lab.chart import CHART
from tests.lab.control_plane import ControlPlane
from tests.lab.waiting import wait_for, wait_until_equal

NAMESPACE = "placement"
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
CLUSTER_POLICIES = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusterpolicies.nvidia.com}
spec:
  group: nvidia.com
  scope: Cluster
  names: {kind: ClusterPolicy, plural: clusterpolicies}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def gpu_operator(**cdi):
    return {
        "apiVersion": "nvidia.com/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": "a"},
        "spec": {"cdi": cdi},
    }


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """The GPU Operator's CRD is there throughout: one that an uninstall left behind must count for nothing."""
    with ControlPlane(tmp_path_factory.mktemp("placement")) as plane:
        plane.kubectl("apply", "-f-", input=CLUSTER_POLICIES)
        plane.await_served("/apis/nvidia.com/v1/clusterpolicies")
        wait_for(lambda: "clusterpolicies" in plane.kubectl("api-resources"), "discovery")
        plane.kubectl("create", "namespace", NAMESPACE)
        plane.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "admin", "labels": ADMIN_ACCESS}}
        )
        yield plane


@contextmanager
def present(plane, *objects):
    for one in objects:
        plane.apply(one)
    try:
        yield
    finally:
        for one in objects:
            plane.kubectl("delete", "-f-", input=json.dumps(one))


def planned(plane, namespace=NAMESPACE, **agent):
    """The objects that an install would create, by kind, and the agents' DaemonSet."""
    flags = (
        "--dry-run=server",
        "--output=json",
        f"--namespace={namespace}",
        f"--set-json=agent={json.dumps(agent)}",
    )
    manifest = json.loads(plane.helm("install", "gpurdma", CHART, *flags))["manifest"]
    objects = {one["kind"]: one for one in yaml.safe_load_all(manifest) if one}
    return objects, yaml.safe_load(objects["ConfigMap"]["data"]["daemonset.yaml"])


@pytest.mark.parametrize(
    ("objects", "namespace", "access", "gpu_nodes_only"),
    [
        ([], NAMESPACE, "default", False),
        ([RUNTIME_CLASS], NAMESPACE, "runtimeClass", False),
        ([gpu_operator(enabled=True)], NAMESPACE, "runtimeClass", True),
        ([gpu_operator(nriPluginEnabled=True), RUNTIME_CLASS], NAMESPACE, "nri", True),
        ([DEVICE_CLASS], "admin", "dra", False),
        ([DEVICE_CLASS], NAMESPACE, "default", False),
    ],
)
def test_with_no_value_helm_chooses_what_the_cluster_has(plane, objects, namespace, access, gpu_nodes_only):
    with present(plane, *objects):
        chart_objects, daemon_set = planned(plane, namespace)
    pod = daemon_set["spec"]["template"]["spec"]
    assert f"--gpu-access={access}" in pod["containers"][0]["args"]
    assert ("nvidia.com/gpu.present" in str(pod["affinity"])) == gpu_nodes_only
    accepted = [daemon_set, *([chart_objects["ResourceClaimTemplate"]] if access == "dra" else [])]
    plane.kubectl("apply", "--dry-run=server", "--validate=strict", "-f-", input=yaml.dump_all(accepted))


def test_agents_follow_gpu_labels_and_the_users_affinity_and_leave_for_a_driver_upgrade(plane):
    def nodes_with_agents():
        pods = plane.get(f"/api/v1/namespaces/{NAMESPACE}/pods")["items"]
        return {pod["spec"].get("nodeName") for pod in pods if "deletionTimestamp" not in pod["metadata"]}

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
    chart_objects, daemon_set = planned(plane, nodes="gpu", affinity=affinity)
    account = {"name": "gpurdma-agent", "namespace": NAMESPACE}
    with present(plane, chart_objects["ServiceAccount"] | {"metadata": account}, daemon_set):
        wait_until_equal(nodes_with_agents, {"tainted", "managed", "amd"})
        plane.kubectl("label", "--overwrite", "node/managed", f"{client}=paused-for-driver-upgrade")
        wait_until_equal(nodes_with_agents, {"tainted", "amd"})
    plane.request("DELETE", NODES)
    plane.kubectl("delete", "namespace", NAMESPACE, "--wait=false")
