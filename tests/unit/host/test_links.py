"""Which PCIe links bound a rail, and which of them a scan may call degraded."""

import pytest

from gpurdma.host import pci
from gpurdma.host.scanning import scan
from gpurdma.host.topology import shared_link, way_between
from tests.lab.shapes import link, probed, summary
from tests.lab.sysfs import Tree

GPU = "0000:13:00.0"
GEN1_X1 = link(2.5, 1, 2.5, 1)


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


def bridge(tree, parent, address, ids, attributes):
    return tree.function(parent, address, ids, 0x0604, "pcieport", **attributes)


def pcie_gbps(tree):
    (pair,) = scan(tree.root).pairs
    return pair.pcie_gbps


@pytest.mark.parametrize("idle", [link(), link(2.5), link(2.5, 1), link(32.0, 8)])
@pytest.mark.parametrize("has_own_switch", [False, True])
def test_an_idle_gpus_link_is_no_fault_and_moves_no_expectation(tree, idle, has_own_switch):
    to_gpu, to_nic = tree.switch(0x10, 2)
    tree.nic(to_nic, "0000:14:00.0", "mlx5_0", **link())
    if has_own_switch:
        upstream = bridge(tree, to_gpu, "0000:15:00.0", "1002:1478", idle)
        tree.gpu(bridge(tree, upstream, "0000:16:00.0", "1002:1479", link()), "0000:17:00.0", "amd", **link())
    else:
        tree.gpu(to_gpu, GPU, **idle)
    assert (summary(probed(tree)), pcie_gbps(tree)) == ("dmabuf healthy", 512)


def test_the_switches_that_qemu_makes_up_bound_nothing_and_still_group_devices(tree):
    root_port = bridge(
        tree, tree.host_bridge("0000:10"), "0000:10:01.0", "1b36:000c", link(16.0, 32, 16.0, 32)
    )
    upstream = bridge(tree, root_port, "0000:11:00.0", "104c:8232", GEN1_X1)
    tree.gpu(bridge(tree, upstream, "0000:12:00.0", "104c:8233", GEN1_X1), GPU, **link())
    to_nested = bridge(tree, upstream, "0000:12:01.0", "104c:8233", GEN1_X1)
    nested = bridge(tree, to_nested, "0000:14:00.0", "104c:8232", GEN1_X1)
    tree.nic(bridge(tree, nested, "0000:15:00.0", "104c:8233", GEN1_X1), "0000:16:00.0", "mlx5_0", **link())
    status = probed(tree)
    assert (summary(status), status.distance, pcie_gbps(tree)) == ("dmabuf healthy", "PXB", 512)


@pytest.mark.parametrize("has_switch", [False, True])
def test_the_one_lane_that_controls_a_superchips_gpu_bounds_nothing(tree, has_switch):
    port = bridge(tree, tree.host_bridge("0009:00"), "0009:00:00.0", "10de:22b1", link(16.0, 1, 16.0, 1))
    if has_switch:
        upstream = bridge(tree, port, "0009:01:00.0", "15b3:197c", link(16.0, 1))
        port = bridge(tree, upstream, "0009:02:00.0", "15b3:197c", link())
    tree.gpu(port, "0009:03:00.0", **(link() if has_switch else link(16.0, 1)))
    tree.nic(tree.switch(0x10, 1)[0], "0000:13:00.0", "mlx5_0", **link())
    assert pcie_gbps(tree) == 512


def test_a_gpu_in_a_narrow_slot_is_bound_by_it(tree):
    to_gpu, to_nic = tree.switch(0x10, 2)
    (to_gpu / "max_link_width").write_text("8")
    tree.gpu(to_gpu, GPU, **link(2.5, 1))
    tree.nic(to_nic, "0000:14:00.0", "mlx5_0", **link())
    assert (summary(probed(tree)), pcie_gbps(tree)) == ("dmabuf healthy", 256)


@pytest.mark.parametrize(
    ("below_port", "shared"),
    [
        pytest.param([0, 1, 2, 3], ("0000:10:01.0", False), id="the switch's uplink, which neither needs"),
        pytest.param([0, 1, 0, 1], ("0000:12:00.0", True), id="a link that both must cross"),
        pytest.param([0, 1, 0, 2], ("0000:12:00.0", True), id="one above both GPUs"),
    ],
)
def test_the_link_that_two_rails_share(tree, below_port, shared):
    """The devices are a GPU and its NIC, twice. Each lies on a further switch below one port of the first."""
    ports = tree.switch(0x10, 4)
    switches = {n: tree.bridge(ports[n], f"0000:2{n}:00.0") for n in set(below_port)}
    addresses = [f"0000:4{index}:00.0" for index in range(4)]
    for index, n in enumerate(below_port):
        tree.gpu(tree.bridge(switches[n], f"0000:3{n}:0{index}.0"), addresses[index])
    gpu, nic, other_gpu, other_nic = map(pci.functions(str(tree.root)).get, addresses)
    way = way_between(gpu, [nic])
    assert shared_link(way, [way, way_between(other_gpu, [other_nic])]) == shared
    assert shared_link(way, [way, way_between(gpu, [other_nic])]) == (None, False)
