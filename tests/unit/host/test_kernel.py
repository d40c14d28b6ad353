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
