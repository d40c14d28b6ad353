import pytest

from tests.lab.agent_simulation import Simulation
from tests.lab.sysfs import server


@pytest.fixture
def fresh(tmp_path):
    """Two GPUs with two rails each, before the first look."""
    return Simulation(server(tmp_path, gpus=2, nics_per_gpu=2))


@pytest.fixture
def node(fresh):
    """The same once it is capable, with the record of that first probe wiped."""
    assert fresh.run().path == "dmabuf"
    fresh.opened.clear()
    fresh.asked.clear()
    return fresh
