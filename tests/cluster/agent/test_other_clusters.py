"""What the shared control plane cannot play: a restored etcd, and OpenShift's rule for owners."""

import pytest

from tests.lab.agent_process import AgentNode, grant_rights
from tests.lab.api import NODES, REPORTS
from tests.lab.control_plane import ControlPlane
from tests.lab.proxy import Proxy

NO_HEARTBEAT = ("--heartbeat-interval=100h", "--stale-after=200h")


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    """With no garbage collector."""
    flags = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]
    with ControlPlane(tmp_path_factory.mktemp("plane"), controllers="", api_flags=flags) as plane:
        plane.install_crd()
        yield plane


@pytest.fixture
def node(control_plane, tmp_path):
    node = AgentNode(
        control_plane, tmp_path, grant_rights(control_plane), tmp_path.name[5:20].replace("_", "")
    )
    yield node
    node.stop()


def test_a_report_that_it_may_not_adopt_is_left_to_the_garbage_collector(node):
    node.start()
    node.await_status("path", "dmabuf")
    node.stop()
    node.plane.request("DELETE", f"{NODES}/{node.name}")
    uid = node.register()["metadata"]["uid"]
    node.tree.port("mlx5_0", active=False)
    with Proxy(node.plane) as proxy:
        node.start(*NO_HEARTBEAT, url=proxy.url)
        node.await_status("path", "none")
        node.await_looks()
        writes = [write.status for write in proxy.writes()]
        node.await_looks()
        assert (writes.count(403), len(proxy.writes())) == (1, len(writes))

        node.plane.request("DELETE", f"{REPORTS}/{node.name}")
        node.await_status("path", "none")
    (owner,) = node.plane.get(f"{REPORTS}/{node.name}")["metadata"]["ownerReferences"]
    assert owner["uid"] == uid


def test_the_verdict_that_a_restore_brings_back_is_replaced_without_a_heartbeat(node):
    node.start(*NO_HEARTBEAT, "--watch-timeout=2s")
    node.await_status("path", "dmabuf")
    node.plane.back_up()
    node.tree.port("mlx5_0", active=False)
    node.await_status("path", "none")
    node.plane.restore()
    node.plane.await_served(REPORTS)
    node.await_status("path", "none")
