import pytest

from tests.lab.operator_process import NAMESPACE, grant_rights
from tests.lab.operator_scene import Scene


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
    assert "Traceback" not in logs
