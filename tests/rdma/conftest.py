import itertools

import pytest

from tests.lab.guest import RDMA_DEVICE, Guest, require_guest
from tests.lab.rig import Rig
from tests.lab.standins import StandIns, libraries
from tests.lab.sysfs import server

_numbers = itertools.count()


@pytest.fixture(scope="package")
def guest(tmp_path_factory):
    require_guest()
    pytest.importorskip("pyverbs", reason="needs the OS package python3-pyverbs")
    libraries()
    with Guest(tmp_path_factory.mktemp("guest")) as running:
        yield running


@pytest.fixture
def make_rig(guest):
    """One stand-in GPU, and the guest's real soft-RoCE device: as itself, or on the GPU's switch."""

    def make(*, shim=True, vendor="nvidia"):
        folder = guest.shared / str(next(_numbers))
        tree = server(folder / "root", 1, 0, vendor=vendor)
        if shim:
            switch = (tree.sys / "bus/pci/devices/0000:11:00.0").resolve()
            tree.nic(tree.bridge(switch, "0000:12:01.0"), "0000:14:00.0", RDMA_DEVICE, link_layer="Ethernet")
        else:
            tree.software_nic(RDMA_DEVICE)
        return Rig(tree, StandIns(folder / "control", verbs="shim" if shim else None), guest)

    return make


@pytest.fixture
def rig(make_rig):
    return make_rig()
