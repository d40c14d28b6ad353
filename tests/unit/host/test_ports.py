"""What a scan tells of a NIC's card and of its port."""

import pytest

from gpurdma.host.scanning import scan
from tests.lab.shapes import function, write_vpd
from tests.lab.sysfs import Tree, server

NIC = "0000:14:00.0"
DEVICE = "sys/class/infiniband/mlx5_0"


@pytest.fixture
def tree(tmp_path):
    return server(tmp_path)


def scanned(tree):
    (nic,) = scan(tree.root).nics
    return nic


@pytest.mark.parametrize("vendor", ["0x15b3", "0x14e4"])
def test_a_card_of_any_vendor_gives_its_serial_and_part_number(tree, vendor):
    (function(tree, NIC) / "vendor").write_text(vendor)
    write_vpd(function(tree, NIC), PN="MCX75310AAS-NEAT     ", SN="MT2312X01234\0\0")
    assert (scanned(tree).serial, scanned(tree).part_number) == ("MT2312X01234", "MCX75310AAS-NEAT")


@pytest.mark.parametrize(
    "vpd", [b"", b"\xff" * 64, b"\x90\x09\x00SN\x06\xff\x1b[2J\xff", b"\x90\x05\x00SN\x02  "]
)
def test_product_data_that_is_no_text_names_nothing(tree, vpd):
    (function(tree, NIC) / "vpd").write_bytes(vpd)
    assert scanned(tree).serial is None


def test_a_virtual_function_is_on_the_card_of_its_physical_one(tmp_path):
    tree = Tree(tmp_path)
    [port] = tree.switch(0x10, 1)
    physical = tree.function(port, NIC, "15b3:1021", 0x0200, None)
    write_vpd(physical, SN="MT1")
    tree.nic(port, "0000:14:01.2", "mlx5_0", physfn=physical)
    tree.file("sys/bus/pci/slots/7/address", "0000:14:00")
    assert (scanned(tree).serial, scanned(tree).slot) == ("MT1", "7")


@pytest.mark.parametrize(
    ("address", "switch_vendor", "slot"),
    [
        pytest.param("0000:14:00", "0x1000", "32", id="its own"),
        pytest.param("0000:14", "0x1000", "32", id="a whole bus"),
        pytest.param("0000:11:00", "0x15b3", "32", id="that of the switch on its card"),
        pytest.param("0000:11:00", "0x1000", None, id="that of the server's switch"),
    ],
)
def test_the_slot_is_the_one_that_holds_the_card(tree, address, switch_vendor, slot):
    for bridge in function(tree, NIC).parents[:2]:
        (bridge / "vendor").write_text(switch_vendor)
    tree.file("sys/bus/pci/slots/32/address", address)
    tree.file("sys/bus/pci/slots/33/address", "0000:13:00")
    assert scanned(tree).slot == slot


@pytest.mark.parametrize(
    ("state", "link_layer", "awaits"),
    [
        ("2: INIT", "InfiniBand", True),
        ("3: ARMED", "InfiniBand", True),
        ("1: DOWN", "InfiniBand", None),
        ("4: ACTIVE", "InfiniBand", None),
        ("2: INIT", "Ethernet", None),
    ],
)
def test_a_trained_infiniband_port_awaits_its_subnet_manager(tree, state, link_layer, awaits):
    tree.file(f"{DEVICE}/ports/1/state", state)
    tree.file(f"{DEVICE}/ports/1/link_layer", link_layer)
    assert scanned(tree).awaits_subnet_manager is awaits


@pytest.mark.parametrize(
    ("active", "link_layer", "prefix"),
    [(True, "InfiniBand", "fec0:0000:0000:0002"), (False, "InfiniBand", None), (True, "Ethernet", None)],
)
def test_the_subnet_prefix_is_the_one_that_a_subnet_manager_gave(tree, active, link_layer, prefix):
    tree.port("mlx5_0", active=active, link_layer=link_layer)
    tree.file(f"{DEVICE}/ports/1/gids/0", "fec0:0000:0000:0002:a088:c203:00e4:1f2a")
    assert scanned(tree).subnet_prefix == prefix


@pytest.mark.parametrize(
    ("text", "forced"),
    [("Global tclass=106", 106), ("Global tclass=0", 0), ("", None), ("dst_ip=192.0.2.1,tclass=16", None)],
)
def test_only_a_class_for_all_packets_is_forced(tree, text, forced):
    tree.port("mlx5_0", active=True, link_layer="Ethernet")
    tree.file(f"{DEVICE}/tc/1/traffic_class", text)
    assert scanned(tree).forced_traffic_class == forced


@pytest.mark.parametrize(("flags", "named"), [("0x1002", "eth3"), ("0x1003", None)])
def test_an_interface_is_named_while_it_is_switched_off(tree, flags, named):
    tree.port("mlx5_0", active=False, link_layer="Ethernet")
    tree.file(f"{DEVICE}/device/net/eth3/flags", flags)
    assert scanned(tree).interface == named
