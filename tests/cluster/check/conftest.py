import pytest

from tests.lab import operator_process
from tests.lab.api import CHECKS, REPORTS
from tests.lab.imagined_agents import ImaginedAgents
from tests.lab.publishing import publish
from tests.lab.waiting import wait_for, wait_until_equal


class Checks:
    """Makes checks and reads them."""

    def __init__(self, plane):
        self.plane = plane

    def make(self, name="rack", **spec):
        chosen = {} if "nodeNames" in spec else {"nodeSelector": {"matchLabels": {"rack": "r9"}}}
        check = {"apiVersion": "gpurdma.io/v1alpha1", "kind": "GpuRdmaCheck", "metadata": {"name": name}}
        return self.plane.request("POST", CHECKS, check | {"spec": chosen | spec})

    def status(self, name="rack"):
        return self.plane.get(f"{CHECKS}/{name}").get("status", {})

    def result(self, name="rack"):
        wait_for(lambda: "completionTime" in self.status(name), "the check's end", timeout=180, interval=0.2)
        return self.status(name)

    def run(self, name="rack", **spec):
        self.make(name, **spec)
        return self.result(name)

    def await_no_task(self):
        def tasks():
            return [
                one["spec"]["check"]
                for one in self.plane.get(REPORTS)["items"]
                if "check" in one.get("spec", {})
            ]

        wait_until_equal(tasks, [])


@pytest.fixture(scope="session")
def operator_kubeconfig(control_plane):
    return control_plane.write_kubeconfig("checks", {"token": operator_process.grant_rights(control_plane)})


@pytest.fixture(scope="module")
def operator(operator_kubeconfig, tmp_path_factory):
    with operator_process.OperatorProcess(
        operator_kubeconfig, tmp_path_factory.mktemp("op") / "log"
    ) as process:
        process.await_idle()
        yield process
    print(process.output())
    assert "Traceback" not in process.output()


@pytest.fixture
def checks(cluster):
    return Checks(cluster)


@pytest.fixture
def agents(cluster):
    """Imagined ones, on gpu-0 to gpu-3 with two rails each."""
    names = [f"gpu-{number}" for number in range(4)]
    for name in names:
        cluster.add_node(name, {"rack": "r9"})
        publish(cluster, name)
    with ImaginedAgents(cluster, names) as running:
        yield running
