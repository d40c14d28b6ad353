import pytest

from tests.lab import agent_process, operator_process
from tests.lab.label_history import LabelHistory
from tests.lab.proxy import Proxy


@pytest.fixture(scope="session")
def agent_token(control_plane):
    return agent_process.grant_rights(control_plane)


@pytest.fixture(scope="module")
def operator(control_plane, tmp_path_factory):
    kubeconfig = control_plane.write_kubeconfig("op", {"token": operator_process.grant_rights(control_plane)})
    with operator_process.OperatorProcess(kubeconfig, tmp_path_factory.mktemp("op") / "log") as process:
        process.await_idle()
        yield process


@pytest.fixture
def history(cluster, operator):
    with LabelHistory(cluster) as history:
        yield history


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster) as proxy:
        yield proxy


@pytest.fixture
def node(cluster, tmp_path, agent_token, request):
    """Named after its test, so that the shared operator has never heard of it."""
    name = request.node.originalname.replace("_", "-")[5:60].strip("-")
    node = agent_process.AgentNode(cluster, tmp_path, agent_token, name, *getattr(request, "param", ()))
    yield node
    node.stop()
    if node.log.exists():
        print(node.log.read_text())
        assert "Traceback" not in node.log.read_text()
