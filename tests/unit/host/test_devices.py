import gzip
import shutil

import pytest

from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.rails import plan
from gpurdma.host.scanning import NoSysfs, scan
from tests.lab.sysfs import Tree, server


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.fixture
def bus(tree):
    return tree.host_bridge("0000:00")


def nics(tree):
    return [(nic.name, "hidden" if nic.hidden else nic.active) for nic in scan(tree.root).nics]


def test_decoys_are_not_gpus(tree, bus):
    tree.gpu(bus, "0000:00:01.0")
    tree.gpu(bus, "0000:00:02.0", vendor="amd")
    decoys = [("1a03:2000", 0x0300), ("1002:515e", 0x0300), ("10de:22a3", 0x0680), ("10de:22ba", 0x0403)]
    decoys += [("1002:ab28", 0x0403), ("1022:1502", 0x1180), ("1da3:1020", 0x1200), ("1002:1478", 0x0604)]
    for slot, (ids, kind) in enumerate(decoys, 3):
        tree.function(bus, f"0000:00:{slot:02x}.0", ids, kind, None)
    assert [(gpu.pci, gpu.vendor) for gpu in scan(tree.root).gpus] == [
        ("0000:00:01.0", "nvidia"),
        ("0000:00:02.0", "amd"),
    ]


def test_a_gpus_own_vfs_are_not_more_gpus(tree, bus):
    physical = tree.gpu(bus, "0000:00:01.0")
    (tree.gpu(bus, "0000:00:01.4") / "physfn").symlink_to(f"../{physical.name}")
    assert [gpu.pci for gpu in scan(tree.root).gpus] == ["0000:00:01.0"]


def test_a_gpu_given_to_vfio_is_no_part_of_the_node(tree, bus):
    tree.function(bus, "0000:00:01.0", "10de:2330", 0x0302, "vfio-pci")
    status = judge(plan(scan(tree.root)))
    assert (status.path, status.reason, status.host.vfio_gpus) == ("none", "NoGpu", ["0000:00:01.0"])
    assert "vfio" in status.message


@pytest.mark.parametrize(("driver", "bound_to"), [("nvidia", None), ("nouveau", "nouveau"), (None, "none")])
def test_a_gpu_without_its_driver_is_still_a_gpu(tree, bus, driver, bound_to):
    tree.function(bus, "0000:00:01.0", "10de:2330", 0x0302, driver)
    assert [gpu.bound_to for gpu in scan(tree.root).gpus] == [bound_to]


@pytest.mark.parametrize(
    ("version", "is_open"), [("580.178.04", True), ("535.183.01", False), ("595.84", True)]
)
def test_the_module_flavour_comes_from_procfs(tree, bus, version, is_open):
    tree.gpu(bus, "0000:00:01.0")
    tree.nvidia_driver(version, open_module=is_open)
    shutil.rmtree(tree.sys / "module/nvidia")
    (gpu,) = scan(tree.root).gpus
    assert (gpu.driver, gpu.kernel_module) == (version, "open" if is_open else "proprietary")


def test_the_pf_stands_for_hundreds_of_vfs_and_else_the_lowest(tree, bus):
    physical = tree.nic(bus, "0000:00:02.0", "mlx5_0")
    for n in reversed(range(254)):
        tree.nic(bus, f"0000:01:{n // 8:02x}.{n % 8}", f"mlx5_{300 - n}", physfn=physical)
    assert nics(tree) == [("mlx5_0", True)]
    tree.hide("mlx5_0")
    assert nics(tree) == [("mlx5_300", True)]
    tree.hide("mlx5_300")
    assert nics(tree) == [("mlx5_299", True)]


def test_a_port_with_every_function_in_pods_is_hidden_once(tree, bus):
    physical = tree.nic(bus, "0000:00:02.0", "mlx5_0")
    tree.nic(bus, "0000:00:02.2", "mlx5_1", physfn=physical)
    tree.hide("mlx5_0")
    tree.hide("mlx5_1")
    assert nics(tree) == [("mlx5_0", "hidden")]


def test_a_subfunction_is_not_another_port(tree, bus):
    physical = tree.nic(bus, "0000:00:02.0", "mlx5_7")
    tree.rdma_device(physical / "mlx5_core.sf.2", "mlx5_1")
    assert nics(tree) == [("mlx5_7", True)]


def test_a_bond_hides_nothing(tree, bus):
    tree.nic(bus, "0000:00:02.0", "mlx5_bond_0")
    tree.nic(bus, "0000:00:02.1", None)
    assert nics(tree) == [("mlx5_bond_0", True)]


def test_a_bound_function_without_its_device_is_hidden_not_absent(tree, bus):
    tree.nic(bus, "0000:00:02.0", "mlx5_0")
    tree.nic(bus, "0000:00:02.1", None)
    tree.function(bus, "0000:00:03.0", "8086:1593", 0x0200, "ice")
    tree.function(bus, "0000:00:04.0", "15b3:1021", 0x0200, "vfio-pci")
    assert nics(tree) == [("0000:00:02.1", "hidden"), ("mlx5_0", True)]


def test_an_ethernet_card_whose_rdma_module_is_not_loaded_is_no_rdma_device(tree, bus):
    tree.nic(bus, "0000:00:02.0", None)
    tree.module("mlx5_core")
    assert nics(tree) == []
    tree.module("mlx5_ib")
    assert nics(tree) == [("0000:00:02.0", "hidden")]


def test_each_port_of_one_device_is_a_nic_but_representors_are_not(tree, bus):
    tree.nic(bus, "0000:00:02.0", "mlx4_0", active=False)
    tree.port("mlx4_0", active=True, number=2)
    tree.nic(bus, "0000:00:03.0", "mlx5_0")
    for number in range(2, 20):
        tree.port("mlx5_0", active=True, number=number)
    assert nics(tree) == [("mlx4_0", False), ("mlx4_0:2", True), ("mlx5_0", True)]


def test_a_software_device_is_known_wherever_it_hangs(tree, bus):
    tree.software_nic("rxe0")
    tree.rdma_device(tree.function(bus, "0000:00:02.0", "8086:1593", 0x0200, "e1000"), "renamed")
    tree.file("sys/class/infiniband/renamed/parent", "eth0")
    assert [(nic.name, nic.software, nic.pci) for nic in scan(tree.root).nics] == [
        ("renamed", True, None),
        ("rxe0", True, None),
    ]


@pytest.mark.parametrize(
    ("file", "text", "p2pdma"),
    [
        ("boot/config-6.8.0-51-generic", "CONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y", True),
        (
            "boot/config-6.8.0-51-generic",
            "CONFIG_PCI_P2PDMA=y\n# CONFIG_DMABUF_MOVE_NOTIFY is not set",
            False,
        ),
        ("usr/lib/modules/6.8.0-51-generic/config", "CONFIG_PCI_P2PDMA=y", True),
        ("proc/config.gz", "# CONFIG_PCI_P2PDMA is not set", False),
        ("boot/config-5.4.0-another", "# CONFIG_PCI_P2PDMA is not set", None),
        ("proc/kallsyms", "0 T pci_enable_device\n0 T pci_p2pdma_distance_many", True),
        ("proc/kallsyms", "0 T pci_enable_device", False),
        ("proc/kallsyms", "", None),
    ],
)
def test_p2pdma_is_unknown_unless_the_kernel_says(tmp_path, file, text, p2pdma):
    server(tmp_path, vendor="amd").file(file, text)
    if file.endswith(".gz"):
        (tmp_path / file).write_bytes(gzip.compress(text.encode()))
    assert scan(tmp_path).host.p2pdma is p2pdma


def test_modules_and_peer_memory_clients(tree):
    tree.module("nvidia_peermem")
    tree.module("ext4")
    tree.file("proc/modules", "gdrdrv 24576 0 - Live 0xffffffffc0a00000 (OE)")
    tree.file("sys/kernel/mm/memory_peers/nv_mem/version", "1.0")
    host = scan(tree.root).host
    assert (host.modules, host.peer_memory_clients) == (["gdrdrv", "nvidia_peermem"], ["nv_mem"])


def test_no_sysfs_is_an_error_and_not_a_machine_without_gpus(tmp_path):
    (tmp_path / "sys").mkdir()
    with pytest.raises(NoSysfs, match="missing, empty or unreadable"):
        scan(tmp_path)
