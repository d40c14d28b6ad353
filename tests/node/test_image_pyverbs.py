"""The probe on the image's own pyverbs, which is newer than the host's and has Data Direct."""

import json
import tempfile
from pathlib import Path

import pytest

from gpurdma.model.resource import Status
from tests.lab.reports import MOVED
from tests.lab.shapes import write_vpd
from tests.lab.standins import StandIns, libraries, play_rates
from tests.lab.sysfs import server

pytestmark = pytest.mark.node


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


def probe(builder, tree, standins):
    command = ["env", *(f"{name}={value}" for name, value in standins.env.items())]
    command += ["gpurdma", "probe", "--root", tree.root, "-o", "json"]
    printed = builder.run(*command, mounts=[tree.root.parent, libraries()])
    return Status.model_validate(json.loads(printed)["status"])


def test_a_nic_that_reaches_the_gpu_only_through_data_direct(builder, folder):
    tree, standins = server(folder / "root", 1, 0), StandIns(folder / "control")
    switch = (tree.sys / "bus/pci/devices/0000:11:00.0").resolve()
    direct = tree.function(
        tree.bridge(switch, "0000:12:01.0"), "0000:14:00.0", "15b3:2100", 0x0801, "mlx5_ib"
    )
    for function in (direct, tree.nic(tree.switch(0x20, 1)[0], "0000:23:00.0", "mlx5_0")):
        write_vpd(function, V3="one card")
    play_rates(tree, standins, gbps=390)
    standins.set(coherent=1, mapping="pcie", data_direct="0000:14:00.0", peermem=14)
    status = probe(builder, tree, standins)
    assert (status.path, status.distance, status.nics[0].data_direct) == ("dmabuf", "PIX", "0000:14:00.0")
    assert status.pairs[0].dmabuf == MOVED.but(mapping="pcie")
    assert status.pairs[0].bandwidth.write_gbps == pytest.approx(390, rel=0.03)


@pytest.mark.parametrize("kind", ["infiniband", "roce", "efa"])
def test_the_kinds_of_nic_that_the_guest_lacks(builder, folder, kind):
    tree, standins = server(folder / "root"), StandIns(folder / "control")
    standins.set(kind=kind, pkeys="ffff" if kind != "infiniband" else "7fff,8012")
    play_rates(tree, standins, gbps=390)
    status = probe(builder, tree, standins)
    assert (status.path, status.peermem, status.evidence) == ("dmabuf", True, "transfer")
    assert status.pairs[0].bandwidth.read_gbps == pytest.approx(390, rel=0.03)
    assert status.host.rdma_core.startswith("56.")
