"""A CPU's own graphics is no GPU for jobs, unless the node has no other."""

import pytest

from gpurdma.host.scanning import scan
from tests.lab.sysfs import Tree, gpu_address, server

VGA = 0x0300
DISPLAY = 0x0380
ACCELERATOR = 0x1200
ADDRESS = "0000:0c:00.0"


def on_amd_cpu(tree, port, kind, *, beside_usb=False):
    bridge = tree.function(tree.host_bridge("0000:00"), port, "1022:14dd", 0x0604, "pcieport")
    tree.function(bridge, ADDRESS, "1002:164e", kind, "amdgpu")
    if beside_usb:
        tree.function(bridge, "0000:0c:00.3", "1022:15b6", 0x0C03, "xhci_hcd")
    return [gpu.pci for gpu in scan(tree.root).gpus]


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
@pytest.mark.parametrize("kind", [VGA, DISPLAY])
def test_it_is_left_out_beside_a_card(tmp_path, vendor, kind):
    assert on_amd_cpu(server(tmp_path, vendor=vendor), "0000:00:08.1", kind) == [gpu_address(0)]


def test_it_is_also_known_by_sharing_a_device_with_the_cpus_usb(tmp_path):
    assert on_amd_cpu(server(tmp_path), "0000:00:07.1", VGA, beside_usb=True) == [gpu_address(0)]


def test_it_does_not_take_the_place_of_a_card_that_is_given_to_a_virtual_machine(tmp_path):
    tree = Tree(tmp_path)
    tree.function(tree.host_bridge("0000:10"), "0000:10:00.0", "10de:2330", 0x0302, "vfio-pci")
    assert on_amd_cpu(tree, "0000:00:08.1", VGA) == []


def test_an_apu_that_is_the_only_gpu_counts(tmp_path):
    assert on_amd_cpu(Tree(tmp_path), "0000:00:08.1", DISPLAY, beside_usb=True) == [ADDRESS]


@pytest.mark.parametrize(("port", "kind"), [("0000:00:08.1", ACCELERATOR), ("0000:00:07.1", DISPLAY)])
def test_an_accelerator_on_the_cpus_own_port_counts_beside_a_card(tmp_path, port, kind):
    assert on_amd_cpu(server(tmp_path), port, kind) == [ADDRESS, gpu_address(0)]
