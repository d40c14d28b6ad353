"""The scan and the rules together, on each shape of server. The expected answers are model-labelled."""

import struct
import sys

import pytest

from gpurdma.diagnosis.advice import node_rows
from gpurdma.host import vpd
from gpurdma.host.scanning import scan
from tests.lab import shapes
from tests.lab.shapes import card, function, link, probed, spoil, summary, unplug
from tests.lab.sysfs import ACS_REDIRECTING, Tree, gpu_address, server


def rails(status):
    return [",".join(gpu.rails) for gpu in status.gpus]


def setting(status, name):
    return next((advice.env[name] for advice in status.advice if name in advice.env), None)


def port_file(tree, nic, name):
    return tree.sys / "class/infiniband" / nic / "ports/1" / name


def test_nvswitch_management_is_no_nic_and_nccl_is_kept_off_it(tmp_path):
    status = probed(shapes.baseboard(tmp_path))
    assert summary(status) == "dmabuf healthy"
    assert status.host.other_rdma_devices == [f"nvswitch{n}" for n in range(4)]
    assert setting(status, "NCCL_IB_HCA") == "=" + ",".join(f"mlx5_{n}" for n in range(8))


@pytest.mark.parametrize(
    ("file", "text"), [("max_link_width", "2"), ("infiniband/nvswitch0/board_id", "MT_0000001121")]
)
def test_without_root_nvswitch_management_is_known_by_other_signs(tmp_path, file, text):
    tree = shapes.baseboard(tmp_path)
    for path in tmp_path.rglob("vpd"):
        path.unlink()
    assert len(scan(tmp_path).nics) == 13
    (function(tree, "0000:01:00.0") / file).write_text(text)
    assert len(scan(tmp_path).nics) == 9


def test_an_uncabled_baseboard_keeps_its_dead_rails_until_they_are_left_out(tmp_path):
    tree = shapes.baseboard(tmp_path)
    tree.port("mlx5_2", active=False, gbps=40)
    assert (summary(probed(tree)), rails(probed(tree))[2]) == ("partial unhealthy RailPortDown", "mlx5_2")
    assert summary(probed(tree, nics=["^mlx5_2"])) == "dmabuf healthy FarTopology"
    for name in [*(f"mlx5_{n}" for n in range(8)), "storage"]:
        tree.port(name, active=False)
    assert summary(probed(tree)) == "none unhealthy NoActivePort RailPortDown"


def test_one_of_two_ports_that_was_down_at_boot_is_still_a_rail(tmp_path):
    tree = shapes.baseboard(tmp_path, 2)
    tree.port("mlx5_3", active=False)
    status = probed(tree)
    assert summary(status) == "partial unhealthy RailPortDown RailMissing"
    assert "1 of the 2 rails that its siblings have: mlx5_3 is down" in status.findings[1].message
    assert summary(probed(tree, nics=["^mlx5_3"])) == "dmabuf healthy"


def test_a_second_port_that_no_gpu_uses_is_spare(tmp_path):
    tree = shapes.baseboard(tmp_path, 2)
    for number in range(1, 16, 2):
        tree.port(f"mlx5_{number}", active=False)
    assert summary(probed(tree)) == "dmabuf healthy"


def test_storage_nics_on_half_of_the_switches_are_no_shortage_on_the_others(tmp_path):
    tree = server(tmp_path, 8, 2)
    for index in range(0, 8, 2):
        unplug(tree, f"0000:{0x10 * (index + 1) + 5:02x}:00.0")
    assert summary(probed(tree)) == "dmabuf healthy"


@pytest.mark.parametrize(("nics_per_gpu", "code"), [(1, "SlowRail"), (2, "RailMissing")])
def test_a_port_that_trained_low_is_a_fault_and_changes_no_path(tmp_path, nics_per_gpu, code):
    tree = shapes.baseboard(tmp_path, nics_per_gpu)
    tree.port("mlx5_2", active=True, gbps=200)
    status = probed(tree)
    assert summary(status) == f"dmabuf unhealthy {code}"
    assert "mlx5_2" in status.findings[0].devices
    assert "200 Gb/s" in status.findings[0].message


def test_a_nic_that_is_gone_is_named_and_nothing_routes_round_it(tmp_path):
    tree = shapes.baseboard(tmp_path)
    unplug(tree, "0000:34:00.0")
    status = probed(tree)
    assert summary(status) == "dmabuf unhealthy RailMissing"
    assert status.findings[0].devices == ["0000:32:01.0", gpu_address(2)]
    assert not any(row.host_only for row in node_rows(status))


def test_a_nic_that_is_gone_with_its_port_is_still_a_fault(tmp_path):
    tree = shapes.baseboard(tmp_path)
    unplug(tree, "0000:32:01.0")
    status = probed(tree)
    assert summary(status) == "dmabuf unhealthy RailMissing"
    assert not any(row.host_only for row in node_rows(status))


@pytest.mark.parametrize("gone", [gpu_address(2), "0000:32:00.0"], ids=["an empty port", "a hidden port"])
def test_a_baseboard_that_booted_without_a_gpu(tmp_path, gone):
    tree = shapes.baseboard(tmp_path)
    unplug(tree, gone)
    assert (summary(probed(tree)), probed(tree).gpus_capable) == ("dmabuf unhealthy GpuLost", 7)


def test_without_nvswitches_a_rail_that_has_no_gpu_shows_the_loss(tmp_path):
    tree = server(tmp_path, 8)
    unplug(tree, gpu_address(2))
    assert probed(tree).host.empty_gpu_slots == ["0000:32:00.0"]
    assert summary(probed(tree, gpus=["^0000:32:00.0"])) == "dmabuf healthy"
    unplug(tree, "0000:34:00.0")
    assert summary(probed(tree)) == "dmabuf healthy"


@pytest.mark.parametrize("gpus", [1, 2, 3, 4])
def test_spare_slots_are_no_lost_gpus(tmp_path, gpus):
    tree = server(tmp_path, 8)
    for index in range(gpus, 8):
        unplug(tree, gpu_address(index))
    assert summary(probed(tree)) == "dmabuf healthy"


def test_a_server_that_was_bought_with_six_gpus_for_its_eight_rails_lacks_none(tmp_path):
    tree = server(tmp_path, 8)
    for index in (6, 7):
        unplug(tree, gpu_address(index))
    assert summary(probed(tree)) == "dmabuf healthy"


@pytest.mark.parametrize(
    ("efa", "expected"), [(True, "dmabuf healthy"), (False, "dmabuf unhealthy RailMissing")]
)
def test_one_nic_fewer_is_no_fault_where_nics_are_attached_one_by_one(tmp_path, efa, expected):
    tree = server(tmp_path, 8, 4, efa=efa)
    unplug(tree, "0000:14:00.0")
    assert summary(probed(tree)) == expected


@pytest.mark.parametrize("gbps", [100, 400])
def test_front_end_nics_have_no_vote_on_how_many_rails_a_gpu_should_have(tmp_path, gbps):
    tree = server(tmp_path, 8)
    for index in range(0, 8, 2):
        address = f"0000:{0x10 * (index + 1) + 4:02x}:00.0"
        port = function(tree, address).parent
        unplug(tree, address)
        if index % 4 == 0:
            card(tree, port, address, f"front{index}", "101d", gbps, numa=index // 4)
    assert summary(probed(tree)) == "dmabuf healthy FarTopology"


def test_a_nic_on_vfio_is_not_missing(tmp_path):
    tree = shapes.baseboard(tmp_path, 2)
    port = function(tree, "0000:14:00.0").parent
    unplug(tree, "0000:14:00.0")
    tree.function(port, "0000:14:00.0", "15b3:1021", 0x0207, "vfio-pci")
    assert summary(probed(tree)) == "dmabuf healthy"


def test_a_gpu_that_fell_off_the_bus_fails_whatever_it_passed(tmp_path):
    tree = server(tmp_path, 2)
    shapes.fall_off(tree, gpu_address(1))
    status = probed(tree)
    assert (summary(status), [gpu.path for gpu in status.gpus]) == (
        "partial unhealthy GpuLost",
        ["dmabuf", "none"],
    )


def test_a_gpu_is_known_by_its_driver_when_its_class_cannot_be_read(tmp_path):
    tree = server(tmp_path, 2)
    spoil(function(tree, gpu_address(1)) / "class")
    assert probed(tree, failing=[gpu_address(1)]).path == "partial"
    (function(tree, gpu_address(1)) / "driver").unlink()
    assert summary(probed(tree)) == "unknown SysfsUnreadable"


@pytest.mark.parametrize("file", ["state", "rate"])
def test_a_nic_whose_firmware_does_not_answer(tmp_path, file):
    tree = server(tmp_path, 2)
    spoil(port_file(tree, "mlx5_1", file))
    assert summary(probed(tree)) == "partial unhealthy NicFaulty"


def test_a_port_without_a_state_is_not_known_to_be_up(tmp_path):
    tree = server(tmp_path, 2)
    port_file(tree, "mlx5_1", "state").unlink()
    assert summary(probed(tree)) == "unknown SysfsUnreadable"


@pytest.mark.parametrize(
    ("flags", "expected"), [("0x1002", "unknown PortAdminDown"), ("0x1003", "partial unhealthy RailPortDown")]
)
def test_a_port_that_is_switched_off_is_no_dead_cable(tmp_path, flags, expected):
    tree = server(tmp_path, 2)
    tree.port("mlx5_1", active=False, link_layer="Ethernet")
    tree.file(f"{function(tree, '0000:24:00.0').relative_to(tmp_path)}/net/eth1/flags", flags)
    assert summary(probed(tree)) == expected


def test_no_front_end_port_stands_in_for_a_dead_rail(tmp_path):
    tree = shapes.front_end_on_the_switches(tmp_path)
    assert (summary(probed(tree)), rails(probed(tree))[0]) == ("dmabuf healthy", "mlx5_0")
    tree.port("mlx5_0", active=False, gbps=40)
    assert (summary(probed(tree)), rails(probed(tree))[0]) == ("partial unhealthy RailPortDown", "mlx5_0")


def test_a_fast_nic_beats_a_nearer_management_port_even_when_it_is_down(tmp_path):
    tree = Tree(tmp_path)
    ports = tree.switch(0x10, 3)
    tree.gpu(ports[0], gpu_address(0))
    card(tree, ports[1], "0000:14:00.0", "management", "101f", 25)
    tree.nic(
        tree.bridge(tree.bridge(ports[2], "0000:15:00.0"), "0000:16:00.0"), "0000:17:00.0", "fast", **link()
    )
    assert (summary(probed(tree)), rails(probed(tree))) == ("dmabuf healthy", ["fast"])
    tree.port("management", active=False)
    assert summary(probed(tree)) == "dmabuf healthy"
    tree.port("management", active=True)
    tree.port("fast", active=False)
    assert summary(probed(tree)) == "none unhealthy RailPortDown"


@pytest.mark.parametrize("switchdev", [False, True])
def test_data_direct_gives_the_distance_and_its_acs_is_as_wanted(tmp_path, switchdev):
    status = probed(shapes.data_direct_tray(tmp_path, switchdev=switchdev))
    assert (summary(status), status.distance) == ("dmabuf healthy", "PIX")
    assert rails(status) == ["mlx5_3", "mlx5_2", "mlx5_1", "mlx5_0"]
    assert [nic.name for nic in status.nics] == ["front", "mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"]


def test_wrong_acs_on_a_data_direct_machine_is_never_mended_by_turning_it_off(tmp_path):
    tree = shapes.data_direct_tray(tmp_path)
    shapes.set_acs(function(tree, "0000:12:01.0"), ACS_REDIRECTING)
    status = probed(tree)
    assert summary(status) == "dmabuf unhealthy AcsRedirect"
    assert status.findings[0].fix.startswith("Do not turn ACS off")


def test_data_direct_that_cannot_be_matched_gives_no_pass_through_the_cpu(tmp_path):
    tree = shapes.data_direct_tray(tmp_path)
    spoil(function(tree, "0001:03:00.0") / "vpd")
    assert probed(tree).reason == "SysfsUnreadable"


def test_a_switchdev_pf_does_not_stand_in_for_its_vf_in_a_pod(tmp_path):
    tree = shapes.data_direct_tray(tmp_path, switchdev=True)
    tree.hide("mlx5_0")
    assert summary(probed(tree)) == "unknown RdmaDevicesHidden"


def test_a_pf_without_roce_is_known_by_its_capabilities(tmp_path):
    tree = server(tmp_path)
    physical = function(tree, "0000:14:00.0")
    tree.nic(physical.parent, "0000:14:00.2", "vf", link_layer="Ethernet", physfn=physical)
    tree.port("mlx5_0", active=True, link_layer="Ethernet")
    for mask, rail in (("0x04010000", "mlx5_0"), ("0x04000000", "vf")):
        port_file(tree, "mlx5_0", "cap_mask").write_text(mask)
        assert rails(probed(tree)) == [rail]


def test_vpd_is_read_once_a_boot(tmp_path):
    tree = shapes.data_direct_tray(tmp_path)
    opened = []
    sys.addaudithook(
        lambda event, args: (
            opened.append(args[0])
            if event == "open" and str(args[0]).startswith(str(tmp_path)) and str(args[0]).endswith("/vpd")
            else None
        )
    )
    for boot, total in (("one", 8), ("one", 8), ("two", 16)):
        tree.file("proc/sys/kernel/random/boot_id", boot)
        scan(tmp_path)
        assert len(opened) == total


@pytest.mark.parametrize("data", [b"", b"\x82\xff\xff", b"\xff" * 300, b"\x90\x09\x00V3\xffab", b"\x00" * 64])
def test_garbled_vpd_matches_nothing(data):
    assert vpd.parse(data).get(b"V3") in (None, b"ab")


def test_in_a_flat_vm_each_rail_must_pass_with_some_gpu(tmp_path):
    tree = shapes.flat_vm(tmp_path)
    status = probed(tree)
    assert summary(status) == "dmabuf healthy VirtualTopology"
    assert rails(status) == ["mlx5_0,mlx5_1"] * 2 + ["mlx5_2,mlx5_3"] * 2
    assert any("NCCL_TOPO_FILE" in advice.message for advice in status.advice)
    broken = probed(tree, failing=["mlx5_0", "mlx5_2"])
    assert summary(broken) == "partial unhealthy TransferFailed VirtualTopology"
    assert broken.findings[0].severity == "error"


def test_a_flat_vm_whose_rails_are_all_down_does_not_pass_on_its_front_end(tmp_path):
    tree = shapes.flat_vm(tmp_path)
    for number in range(4):
        tree.port(f"mlx5_{number}", active=False)
    assert summary(probed(tree)) == "none unhealthy RailPortDown VirtualTopology"


def test_a_flat_vm_with_eight_rails_and_seven_gpus_has_lost_one(tmp_path):
    tree = shapes.flat_vm(tmp_path, gpus=8)
    unplug(tree, "0003:00:00.0")
    assert summary(probed(tree)) == "dmabuf unhealthy GpuLost VirtualTopology"


def test_a_nic_that_is_gone_from_one_of_four_host_bridges(tmp_path):
    tree = Tree(tmp_path)
    for index in range(4):
        tree.gpu(tree.host_bridge(f"0000:{index}0"), f"0000:{index}0:1c.0")
        tree.nic(tree.host_bridge(f"0000:{index}0"), f"0000:{index}0:1b.0", f"efa{index}", efa=True)
    assert summary(probed(tree)) == "dmabuf healthy"
    assert summary(probed(tree, nics=["^efa2"])) == "dmabuf healthy FarTopology"
    unplug(tree, "0000:20:1b.0")
    assert summary(probed(tree)) == "dmabuf unhealthy RailMissing"


def test_a_link_between_two_switches_counts_and_the_shared_uplink_does_not(tmp_path):
    tree = Tree(tmp_path)
    ports = tree.switch(0x10, 2)
    for name, value in link(16.0).items():
        (ports[0].parent / name).write_text(str(value))
    tree.gpu(ports[0], gpu_address(0), **link(2.5))
    inner = tree.bridge(ports[1], "0000:15:00.0", **link())
    tree.nic(tree.bridge(inner, "0000:16:00.0"), "0000:17:00.0", "mlx5_0", **link())
    assert (summary(probed(tree)), probed(tree).pairs[0].pcie_gbps) == ("dmabuf healthy", 512)
    (inner / "current_link_speed").write_text("16.0 GT/s PCIe")
    status = probed(tree)
    assert (summary(status), status.pairs[0].pcie_gbps) == ("dmabuf unhealthy LinkDegraded", 256)
    assert "below 0000:12:01.0" in status.findings[0].message


def test_a_nic_passed_to_a_vm_is_not_blamed_for_the_hosts_slot(tmp_path):
    tree = Tree(tmp_path)
    tree.gpu(tree.host_bridge("0000:00"), "0000:00:06.0")
    tree.nic(tree.host_bridge("0000:00"), "0000:00:07.0", "mlx5_0", **link(16.0))
    assert summary(probed(tree)) == "dmabuf healthy"


@pytest.mark.parametrize(("ats", "expected"), [(0x8000, []), (0, ["0000:12:00.0", "0000:12:01.0"])])
def test_a_nic_with_ats_passes_a_port_that_allows_translated_requests(tmp_path, ats, expected):
    tree = server(tmp_path)
    shapes.set_acs(function(tree, "0000:12:00.0"), 0x1D)
    shapes.set_acs(function(tree, "0000:12:01.0"), 0x5D)
    (function(tree, "0000:14:00.0") / "config").write_bytes(bytes(256) + struct.pack("<IHH", 0x1000F, 0, ats))
    assert scan(tmp_path).pairs[0].acs_redirect == expected


@pytest.mark.parametrize("with_nic", [True, False])
def test_intel_gpus_are_unknown_and_a_cpus_own_graphics_is_no_gpu(tmp_path, with_nic):
    tree = Tree(tmp_path)
    tree.function(tree.host_bridge("0000:00"), "0000:00:02.0", "8086:a780", 0x0300, "i915")
    assert summary(probed(tree)) == "none NoGpu"
    ports = tree.switch(0x10, 3)
    tree.function(ports[0], "0000:13:00.0", "8086:e211", 0x0300, "xe")
    if with_nic:
        tree.nic(ports[1], "0000:14:00.0", "mlx5_0")
    assert (probed(tree).path, probed(tree).reason) == ("unknown", "GpuVendorUnsupported")
    tree.gpu(ports[2], "0000:15:00.0")
    assert [gpu.vendor for gpu in probed(tree).gpus] == ["nvidia"]


def test_identities_and_error_counters_are_reported(tmp_path):
    tree = server(tmp_path)
    files = {"node_guid": "b83f:d203:0011:2233", "fw_ver": "28.43.1014", "ports/1/counters/port_xmit_data": 9}
    files |= {"ports/1/counters/symbol_error": 7, "ports/1/counters/link_downed": 0}
    for name, text in files.items():
        tree.file(f"sys/class/infiniband/mlx5_0/{name}", text)
    [nic] = scan(tmp_path).nics
    assert (nic.guid, nic.firmware, nic.error_counters) == (
        "b83f:d203:0011:2233",
        "28.43.1014",
        {"symbol_error": 7},
    )


@pytest.mark.parametrize(("arp_ignore", "expected"), [(0, "dmabuf healthy ArpFlux"), (1, "dmabuf healthy")])
def test_rails_on_one_subnet_need_arp_settings(tmp_path, arp_ignore, expected):
    tree = server(tmp_path, 2)
    routes = ["Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT"]
    for number in range(2):
        tree.port(f"mlx5_{number}", active=True, link_layer="Ethernet")
        tree.file(f"sys/class/infiniband/mlx5_{number}/ports/1/gid_attrs/ndevs/0", f"eth{number}")
        routes += [f"eth{number} 00000000 0101000A 0003 0 0 0 00000000 0 0 0"]
        routes += [f"eth{number} 0001000A 00000000 0001 0 0 0 00FFFFFF 0 0 0"]
    tree.file("proc/net/route", "\n".join(routes))
    for scope in ("all", "eth0", "eth1"):
        tree.file(f"proc/sys/net/ipv4/conf/{scope}/arp_filter", 0)
        tree.file(f"proc/sys/net/ipv4/conf/{scope}/arp_ignore", arp_ignore if scope == "all" else 0)
    status = probed(tree)
    assert (summary(status), status.nics[0].subnet) == (expected, "10.0.1.0/24")


def test_what_advice_needs_to_know_of_the_host(tmp_path):
    tree = server(tmp_path)
    tree.file(
        "proc/cpuinfo",
        "processor\t: 0\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 207\nmodel name\t: X",
    )
    tree.file("proc/driver/nvidia/params", 'EnableStreamMemOPs: 0\nRegistryDwords: ""')
    for module in ("ib_uverbs", "rdma_ucm"):
        tree.module(module)
    config = bytearray(256)
    config[0x34], config[0x40:0x42], config[0x60], config[0x68:0x6A] = 0x40, b"\x11\x60", 0x10, b"\x2f\x59"
    (function(tree, "0000:14:00.0") / "config").write_bytes(config)
    status = probed(tree)
    assert [advice.library for advice in status.advice] == [
        "nccl",
        "ucx",
        "ucx",
        "nvshmem",
        "rdma-shared-device-plugin",
    ]
    assert "relaxed ordering" in status.advice[0].message
    assert "Load ib_umad before" in status.advice[-1].message
