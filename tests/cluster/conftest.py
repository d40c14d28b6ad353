"""One control plane serves the whole run. A test that installs the chart starts a ControlPlane of its own."""

import uuid

import pytest

from tests.lab.api import CHECKS, NODES, REPORTS
from tests.lab.control_plane import ControlPlane


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    """With the CRD installed."""
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        plane.install_crd()
        yield plane


@pytest.fixture
def cluster(control_plane):
    """The shared control plane, with no Node and no report."""
    yield control_plane
    if not control_plane.processes["kube-apiserver"].running:
        control_plane.start_api_server()
    control_plane.request("DELETE", CHECKS)
    control_plane.request("DELETE", REPORTS)
    control_plane.request("DELETE", NODES)


@pytest.fixture
def namespace(cluster):
    """A new namespace whose default service account exists."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    cluster.service_account(name, "default")
    yield name
    if not cluster.processes["kube-apiserver"].running:
        cluster.start_api_server()
    # Left alone, these would land on the next test's Nodes. No kubelet would confirm a graceful end.
    cluster.request("DELETE", f"/apis/apps/v1/namespaces/{name}/daemonsets")
    cluster.request("DELETE", f"/api/v1/namespaces/{name}/pods?gracePeriodSeconds=0")
