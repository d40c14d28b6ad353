"""What the scan says of the machine apart from its devices."""

import pytest

from gpurdma.host.kernel import describe_host
from tests.lab.sysfs import Tree

PLACEHOLDERS = [
    *("To be filled by O.E.M.", "Default string", "Not Specified", "Chassis Serial Number", "None", "N/A"),
    *("0123456789", "1234567890", "00000000", "..........", " "),
]


def serial(root, **files):
    tree = Tree(root)
    for name, text in files.items():
        tree.file(f"sys/class/dmi/id/{name}_serial", text)
    return describe_host(str(root), p2pdma_matters=False).serial


def test_the_serial_is_that_of_the_chassis_or_else_of_the_system(tmp_path):
    assert serial(tmp_path) is None
    assert serial(tmp_path, chassis="Default string", product="7XK2Q34") == "7XK2Q34"
    assert serial(tmp_path, chassis="C8010MM21A30331") == "C8010MM21A30331"


@pytest.mark.parametrize("text", PLACEHOLDERS)
def test_a_placeholder_is_no_serial(tmp_path, text):
    assert serial(tmp_path, chassis=text, product=text) is None


@pytest.mark.parametrize(
    ("file", "text", "virtual"),
    [
        ("proc/cpuinfo", "vendor_id\t: AuthenticAMD\nflags\t\t: fpu hypervisor lahf_lm", True),
        ("proc/cpuinfo", "vendor_id\t: AuthenticAMD\nflags\t\t: fpu svm lahf_lm", None),
        ("sys/class/dmi/id/product_name", "KVM Virtual Machine", True),
        ("sys/class/dmi/id/product_name", "PowerEdge XE9680", None),
    ],
)
def test_a_virtual_machine_is_known_by_its_cpu_or_its_firmware(tmp_path, file, text, virtual):
    Tree(tmp_path).file(file, text)
    assert describe_host(str(tmp_path), p2pdma_matters=False).virtual_machine is virtual


def test_the_first_cpu_speaks_for_all(tmp_path):
    Tree(tmp_path).file("proc/cpuinfo", "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 207\n\n" * 2)
    assert describe_host(str(tmp_path), p2pdma_matters=False).cpu == "GenuineIntel-6-207"


def test_network_cards_are_listed_only_where_there_is_no_rdma_device(tmp_path):
    tree = Tree(tmp_path)
    bus = tree.host_bridge("0000:00")
    tree.gpu(bus, "0000:00:01.0")
    tree.function(bus, "0000:00:02.0", "17db:0501", 0x0200, None)
    tree.function(bus, "0000:00:03.0", "14e4:1760", 0x0200, "bnxt_en")
    cards = describe_host(str(tmp_path), p2pdma_matters=False).network_cards
    assert cards == {"17db:0501": "none", "14e4:1760": "bnxt_en"}
    tree.nic(bus, "0000:00:04.0", "mlx5_0")
    assert describe_host(str(tmp_path), p2pdma_matters=False).network_cards is None
