import json

import pytest

from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.rails import plan
from gpurdma.host.scanning import scan
from tests.lab.rig import findings
from tests.lab.shapes import link
from tests.lab.sysfs import ACS_REDIRECTING, BAR_ADDRESS, Tree, server

GPU = "0000:13:00.0"


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


def topo(tree):
    return judge(plan(scan(tree.root), all_pairs=True))


def distances(tree):
    return {pair.nic: pair.distance for pair in scan(tree.root).pairs}


def test_each_distance(tree):
    ports = tree.switch(0x10, 3)
    tree.gpu(ports[0], GPU)
    tree.nic(ports[1], "0000:14:00.0", "same_switch")
    nested = tree.bridge(tree.bridge(ports[2], "0000:15:00.0"), "0000:16:00.0")
    tree.nic(nested, "0000:17:00.0", "nested_switch")
    tree.nic(tree.bridge(tree.host_bridge("0000:10"), "0000:10:02.0"), "0000:18:00.0", "same_host_bridge")
    tree.nic(tree.switch(0x20, 1)[0], "0000:23:00.0", "same_cpu")
    tree.nic(tree.switch(0x80, 1, numa=1)[0], "0000:83:00.0", "other_cpu", numa=1)
    assert distances(tree) == {
        "same_switch": "PIX",
        "nested_switch": "PXB",
        "same_host_bridge": "PHB",
        "same_cpu": "NODE",
        "other_cpu": "SYS",
    }
    assert topo(tree).gpus[0].rails == ["same_switch"]


@pytest.mark.parametrize(
    ("gpu_numa", "nic_numa", "distance"), [(-1, -1, "PHB"), (0, 0, "PHB"), (0, 1, "SYS")]
)
def test_a_flat_virtual_machine(tree, gpu_numa, nic_numa, distance):
    bus = tree.host_bridge("0000:00")
    tree.gpu(bus, "0000:00:06.0", numa=gpu_numa)
    tree.nic(bus, "0000:00:07.0", "mlx5_0", numa=nic_numa)
    assert distances(tree) == {"mlx5_0": distance}


@pytest.mark.parametrize(("numa_nodes", "distance"), [(0, "NODE"), (1, "NODE"), (2, "SYS")])
def test_numa_minus_one_is_one_cpu_only_where_there_is_no_second(tree, numa_nodes, distance):
    for node in range(numa_nodes):
        tree.file(f"sys/devices/system/node/node{node}/cpulist", "0")
    tree.gpu(tree.host_bridge("0001:00"), "0001:00:00.0", numa=-1)
    tree.nic(tree.host_bridge("0101:00"), "0101:00:00.0", "mlx5_0", numa=-1)
    assert distances(tree) == {"mlx5_0": distance}
    assert scan(tree.root).gpus[0].numa is None


def test_equal_bus_numbers_in_different_domains_share_nothing(tree):
    tree.gpu(tree.switch(0x10, 2)[0], GPU)
    tree.nic(tree.switch(0x10, 2, domain=0x10000)[1], "10000:14:00.0", "mlx5_0")
    assert distances(tree) == {"mlx5_0": "NODE"}


def test_devices_on_a_hypervisors_own_bus(tree):
    vmbus = tree.sys / "devices/LNXSYSTM:00/LNXSYBUS:00/ACPI0004:00/VMBUS:00"
    tree.gpu(vmbus / "47505500-0001/pci0001:00", "0001:00:00.0")
    tree.nic(vmbus / "00000101-0000/pci0101:00", "0101:00:00.0", "near")
    tree.nic(vmbus / "00000105-0000/pci0105:00", "0105:00:00.0", "far", numa=1)
    assert distances(tree) == {"near": "NODE", "far": "SYS"}


def one_switch(tree, acs):
    ports = tree.switch(0x10, 3, acs=acs)
    tree.gpu(ports[0], GPU)
    tree.nic(ports[1], "0000:14:00.0", "mlx5_0")
    return ports


@pytest.mark.parametrize(
    ("control", "redirecting"),
    [
        pytest.param(0x04, ["0000:12:01.0"], id="requests, at the NIC's port"),
        pytest.param(0x08, ["0000:12:00.0"], id="completions, at the GPU's port"),
        pytest.param(0x20, ["0000:12:00.0", "0000:12:01.0"], id="egress control"),
        (0x01 | 0x02 | 0x10 | 0x40, []),
        (None, []),
    ],
)
def test_acs_counts_on_the_two_ports_where_the_ways_part(tree, control, redirecting):
    one_switch(tree, control)
    status = topo(tree)
    assert status.pairs[0].acs_redirect == redirecting
    assert findings(status) == [("AcsRedirect", "warning")] * bool(redirecting)


def test_acs_above_the_shared_switch_is_not_between_them(tree):
    root_port = tree.bridge(tree.host_bridge("0000:10"), "0000:10:01.0", acs=ACS_REDIRECTING)
    upstream = tree.bridge(root_port, "0000:11:00.0")
    tree.gpu(tree.bridge(upstream, "0000:12:00.0"), GPU)
    tree.nic(tree.bridge(upstream, "0000:12:01.0"), "0000:14:00.0", "mlx5_0")
    assert topo(tree).pairs[0].acs_redirect == []


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        pytest.param(bytes(64), None, id="not root"),
        pytest.param(None, None, id="no file"),
        pytest.param(b"\xff" * 4096, None, id="fallen off the bus"),
        pytest.param(bytes(256) + b"\x01\x00\x01\x10" + bytes(3836), None, id="a list that loops"),
        pytest.param(bytes(256), [], id="conventional PCI"),
    ],
)
def test_acs_that_cannot_be_read_is_unknown_not_off(tree, config, expected):
    file = one_switch(tree, 0)[0] / "config"
    file.unlink() if config is None else file.write_bytes(config)
    assert topo(tree).pairs[0].acs_redirect == expected


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        (None, "none"),
        ("identity", "passthrough"),
        ("DMA", "translating"),
        ("DMA-FQ", "translating"),
        ("blocked", None),
    ],
)
def test_the_iommu_mode_is_the_nics(tree, kind, mode):
    nic = tree.nic(tree.host_bridge("0000:00"), "0000:00:07.0", "mlx5_0")
    if kind:
        tree.iommu(nic, kind)
    assert scan(tree.root).nics[0].iommu == mode


@pytest.mark.parametrize(
    ("gpu", "nic", "slot", "degraded"),
    [
        pytest.param(link(32.0, 16), link(32.0, 16), {}, [], id="healthy"),
        pytest.param(link(2.5, 16), link(32.0, 16), {}, [], id="an idle GPU slows its link"),
        pytest.param(link(32.0, 8), link(32.0, 16), {}, [], id="or narrows it"),
        pytest.param(link(32.0, 16), link(16.0, 16), {}, ["mlx5_0"], id="a slow NIC"),
        pytest.param(link(32.0, 16), link(16.0, 16), {"max_link_speed": "16.0 GT/s"}, [], id="an older slot"),
        pytest.param(link("Unknown", 0), link("Unknown", 0), {}, [], id="a VM that does not say"),
    ],
)
def test_degraded_links(tree, gpu, nic, slot, degraded):
    upstream = tree.switch(0x10, 1)[0].parent
    tree.gpu(upstream / "0000:12:00.0", GPU, **gpu)
    tree.nic(tree.bridge(upstream, "0000:12:01.0", **slot), "0000:14:00.0", "mlx5_0", **nic)
    assert [(f.code, f.devices) for f in topo(tree).findings] == [("LinkDegraded", degraded)] * len(degraded)


@pytest.mark.parametrize(("mib", "small"), [(256, True), (512, False)])
def test_bar1_is_kept_as_a_size_and_never_as_an_address(tree, mib, small):
    ports = tree.switch(0x10, 2)
    tree.gpu(ports[0], GPU, bar1_mib=mib)
    tree.nic(ports[1], "0000:14:00.0", "mlx5_0")
    status = topo(tree)
    assert status.gpus[0].bar1_mib == mib
    assert findings(status) == [("Bar1Small", "warning")] * small
    text = json.dumps(status.to_json()).lower()
    assert f"{BAR_ADDRESS:x}" not in text
    assert str(BAR_ADDRESS) not in text


def test_a_healthy_server_has_no_finding_and_no_verdict(tmp_path):
    status = topo(server(tmp_path, 8, 4, efa=True))
    assert (status.path, status.reason, status.findings) == ("unknown", "NotProbed", [])
    assert len(status.pairs) == 8 * 32
    assert status.gpus[1].rails == [f"rdmap{bus}s0" for bus in range(36, 40)]
