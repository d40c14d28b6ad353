"""A port that stays up while some of its cables are dead: a bond, or a NIC with several planes."""

import pytest

from tests.lab.shapes import data_direct_tray, function, probed, summary
from tests.lab.sysfs import server


def interface(tree, address, name, **files):
    for file, text in files.items():
        tree.file(f"sys/bus/pci/devices/{address}/net/{name}/{file}", text)


def enslave(tree, address, name, status):
    interface(tree, address, name, **{"bonding_slave/mii_status": status})


def uplinks(status, name="mlx5_0"):
    return next((nic.uplinks, nic.uplinks_down) for nic in status.nics if nic.name == name)


@pytest.fixture
def bonded(tmp_path):
    tree = server(tmp_path)
    tree.port("mlx5_0", active=True, link_layer="Ethernet")
    enslave(tree, "0000:14:00.0", "eth0", "up")
    return tree


@pytest.mark.parametrize(("address", "name"), [("0000:14:00.0", "eth0"), ("0000:14:00.1", "eth1")])
def test_half_a_bond_is_a_fault(bonded, address, name):
    bonded.nic(function(bonded, "0000:14:00.0").parent, "0000:14:00.1", None)
    enslave(bonded, "0000:14:00.1", "eth1", "up")
    assert (summary(probed(bonded)), uplinks(probed(bonded))) == ("dmabuf healthy", (2, None))
    enslave(bonded, address, name, "down")
    status = probed(bonded)
    assert (summary(status), uplinks(status)) == ("dmabuf unhealthy UplinkDown", (2, [name]))
    assert name in status.findings[0].fix


def test_a_member_with_an_rdma_device_of_its_own_speaks_for_itself(bonded):
    bonded.nic(function(bonded, "0000:14:00.0").parent, "0000:14:00.1", "mlx5_1", active=False)
    enslave(bonded, "0000:14:00.1", "eth1", "down")
    assert uplinks(probed(bonded)) == (None, None)


def test_the_planes_of_an_infiniband_port_are_the_ports_of_its_management_device(tmp_path):
    tree = data_direct_tray(tmp_path)
    for number in (2, 3, 4):
        tree.port("smi0", active=True, number=number)
    assert (summary(probed(tree)), uplinks(probed(tree))) == ("dmabuf healthy", (4, None))
    for number in (2, 3, 4):
        tree.port("smi0", active=False, number=number)
    status = probed(tree)
    assert summary(status) == "dmabuf unhealthy UplinkDown"
    assert "mlx5_0 has 1 of its 4 uplinks" in status.findings[0].message


@pytest.fixture
def planes(tmp_path):
    """The first NIC has four physical functions, and its switch has three ports for each."""
    tree = data_direct_tray(tmp_path, switchdev=True)
    for number in (2, 3):
        tree.nic(function(tree, "0001:03:00.0").parent, f"0001:03:00.{number}", None)
    for number in range(4):
        interface(tree, f"0001:03:00.{number}", f"plane{number}", phys_port_name=f"p{number}")
    interface(tree, "0001:03:00.0", "a_representor", phys_port_name="pf0vf0", operstate="down")
    return tree


def test_the_planes_of_an_ethernet_port_are_the_uplinks_of_its_switch(planes):
    assert (summary(probed(planes)), uplinks(probed(planes))) == ("dmabuf healthy", (4, None))
    planes.port("pf0", active=False, number=6)
    interface(planes, "0001:03:00.3", "plane3", operstate="down")
    status = probed(planes)
    assert (summary(status), uplinks(status)) == ("dmabuf unhealthy UplinkDown", (4, ["plane1", "plane3"]))


def test_a_dead_plane_shows_while_a_pod_has_the_rail(planes):
    planes.hide("mlx5_0")
    planes.port("pf0", active=False, number=6)
    assert "UplinkDown" in summary(probed(planes))


def test_a_rail_that_is_down_altogether_is_told_once(planes):
    for number in (3, 6, 9, 12):
        planes.port("pf0", active=False, number=number)
    planes.port("mlx5_0", active=False)
    assert summary(probed(planes)) == "partial unhealthy RailPortDown"
