"""A Broadcom chip shows as an outer switch with inner ones, and NCCL counts them as one."""

import pytest

from gpurdma.host.scanning import scan
from tests.lab.sysfs import Tree


def switch(tree, parent, bus, ports, subsystem):
    ids = {"subsystem_vendor": "0x1000", "subsystem_device": subsystem}
    upstream = tree.bridge(parent, f"0000:{bus:02x}:00.0", acs=None, **ids)
    return [tree.bridge(upstream, f"0000:{bus + 1:02x}:{port:02x}.0") for port in range(ports)]


@pytest.mark.parametrize(
    ("outer", "of_gpu", "of_nic", "nested"),
    [
        ("0x00b2", "0x1003", "0x1004", True),
        ("0x00b2", "0x1003", None, True),
        ("0x00b2", "0x1003", "0x00b2", None),
        ("0x1001", "0x1003", "0x1004", None),
    ],
)
def test_only_inner_switches_count_as_their_outer_one(tmp_path, outer, of_gpu, of_nic, nested):
    tree = Tree(tmp_path)
    tree.nvidia_driver()
    root_port = tree.bridge(tree.host_bridge("0000:10"), "0000:10:01.0")
    to_gpu, to_nic = switch(tree, root_port, 0x11, 2, outer)
    tree.gpu(switch(tree, to_gpu, 0x13, 1, of_gpu)[0], "0000:15:00.0")
    tree.nic(switch(tree, to_nic, 0x16, 1, of_nic)[0] if of_nic else to_nic, "0000:18:00.0", "mlx5_0")
    [pair] = scan(tree.root).pairs
    assert (pair.distance, pair.nested_switches) == ("PXB", nested)
