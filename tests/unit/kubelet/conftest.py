import pytest

from gpurdma.kubelet.client import Kubelet
from tests.lab.pod_resources import StandInKubelet, describe_gpu
from tests.lab.standins import StandIns
from tests.lab.sysfs import gpu_address, server


@pytest.fixture
def tree(tmp_path):
    """Four NVIDIA GPUs, whose minor numbers run against their addresses: the first is nvidia3."""
    tree = server(tmp_path / "root", 4)
    for index in range(4):
        describe_gpu(tree.root, gpu_address(index), minor=3 - index)
    return tree


@pytest.fixture
def standins(tmp_path, monkeypatch):
    """NVML, for the asking process."""
    standins = StandIns(tmp_path / "control", verbs=None)
    standins.set(gpus=map(gpu_address, range(4)))
    for name, value in standins.env.items():
        monkeypatch.setenv(name, value)
    return standins


@pytest.fixture
def kubelet(tree):
    with StandInKubelet(tree.root / "var/lib/kubelet/pod-resources") as kubelet:
        yield kubelet


@pytest.fixture
def claims():
    """The cluster's ResourceClaims, by namespace and name."""
    return {}


@pytest.fixture
def client(tree, kubelet, claims):
    return Kubelet(kubelet.folder, tree.root, 30, lambda namespace, name: claims.get((namespace, name)))
