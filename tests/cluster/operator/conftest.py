import json

import pytest

from tests.lab.operator_process import NAMESPACE, grant_rights
from tests.lab.operator_scene import Scene

LABELS = {"app.kubernetes.io/name": "gpurdma", "app.kubernetes.io/component": "agent"}


@pytest.fixture(scope="session")
def operator_token(control_plane):
    return grant_rights(control_plane)


@pytest.fixture
def scene(cluster, operator_token, tmp_path):
    with Scene(cluster, operator_token, tmp_path) as scene:
        yield scene
    logs = "".join(operator.output() for operator in scene.operators)
    print(logs[-20_000:])
    if not cluster.processes["kube-apiserver"].running:
        cluster.start_api_server()
    cluster.request("DELETE", f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets")
    cluster.request("DELETE", f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases")
    cluster.request("DELETE", f"/api/v1/namespaces/{NAMESPACE}/pods?gracePeriodSeconds=0")
    assert operator_token not in logs
    assert scene.tracebacks() == []


@pytest.fixture
def template(tmp_path):
    """Writes a DaemonSet template, and returns the flag that names it."""

    def write(image="agent:1", **pod_spec):
        pod = {
            "metadata": {"labels": LABELS},
            "spec": {"containers": [{"name": "agent", "image": image}], **pod_spec},
        }
        daemonset = {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"name": "gpurdma-agent", "namespace": NAMESPACE, "labels": LABELS},
            "spec": {"selector": {"matchLabels": LABELS}, "template": pod},
        }
        (tmp_path / "next").write_text(json.dumps(daemonset))
        return f"--agent-template={(tmp_path / 'next').replace(tmp_path / 'daemonset.yaml')}"

    return write
