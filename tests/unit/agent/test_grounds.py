"""What voids results, and what only has them judged again."""

import shutil

import pytest

from gpurdma.agent.collectors.sysfs import Scanner
from gpurdma.host.scanning import scan
from gpurdma.model.expectations import Expect
from gpurdma.model.resource import Spec
from tests.lab import shapes
from tests.lab.agent_simulation import HOUR, MINUTE, Simulation, failure
from tests.lab.sysfs import Tree, gpu_address, server

A, B = gpu_address(0), gpu_address(1)


def card(tree, name):
    return (tree.sys / "class/infiniband" / name).resolve().parents[1]


def unplug(tree, name):
    shapes.unplug(tree, card(tree, name).name)


def switch_off(tree, name):
    """As a CNI hands a RoCE port back. The rate of a port that is down means nothing."""
    tree.file(f"{card(tree, name).relative_to(tree.root)}/net/eth0/flags", "0x1002")
    tree.port(name, active=False, gbps=40, link_layer="Ethernet")


def near_and_far(root, *, near_up=True):
    tree = Tree(root)
    tree.nvidia_driver()
    ports = tree.switch(0x10, 2)
    tree.gpu(ports[0], A)
    tree.nic(ports[1], "0000:14:00.0", "near", active=near_up)
    tree.nic(tree.switch(0x80, 1, numa=1)[0], "0000:83:00.0", "far", numa=1)
    return tree


VOIDING = {
    "boot": lambda tree: tree.file("proc/sys/kernel/random/boot_id", "another"),
    "GPU driver": lambda tree: tree.nvidia_driver("590.1.2"),
    "module flavour": lambda tree: tree.nvidia_driver(open_module=False),
    "NIC driver": lambda tree: tree.module("mlx5_core", version="25.10") or tree.module("mlx5_ib"),
}


@pytest.mark.parametrize("change", VOIDING.values(), ids=VOIDING)
def test_a_new_fingerprint_voids_results_and_is_probed_at_once(node, change):
    before = node.report.fingerprint
    node.script = lambda *_: failure("load", "LibraryMissing")
    change(node.tree)
    assert node.run().fingerprint != before
    assert node.asked == [(0, A), (0, B)]
    assert node.paths == ["dmabuf", None]


def test_a_module_that_is_loaded_under_a_job_costs_no_result_and_is_tried_afterwards(node):
    node.busy = {A}
    node.tree.module("nvidia_peermem")
    node.run(HOUR)
    assert (node.paths, node.opened) == (["dmabuf"], [(0, B)])
    node.busy.clear()
    node.run(30)
    assert [gpu for _, gpu in node.opened] == [B, A]


def test_a_module_that_is_unloaded_voids_results(fresh):
    fresh.tree.module("nvidia_peermem")
    fresh.run()
    fresh.busy = {A}
    shutil.rmtree(fresh.tree.sys / "module/nvidia_peermem")
    assert fresh.run().path == "unknown"


def test_a_new_fingerprint_voids_results_while_paused(node):
    node.spec = Spec(paused=True)
    node.tree.nvidia_driver("590.1.2")
    assert (node.run().path, node.asked) == ("unknown", [])


def test_a_probe_that_a_driver_change_overtook_is_thrown_away(fresh):
    def upgrade():
        fresh.tree.nvidia_driver("590.1.2")
        fresh.script = lambda *_: failure("load", "LibraryMissing")

    fresh.during_probe = upgrade
    fresh.run()
    assert fresh.paths == [None]


def test_vfs_and_other_modules_change_nothing(node):
    before, physical = node.report, card(node.tree, "mlx5_0")
    node.tree.nic(physical.parent, "0000:14:00.2", "mlx5_20", physfn=physical)
    for module in ("gdrdrv", "ib_umad", "rdma_ucm"):
        node.tree.module(module)
    assert node.run(MINUTE).fingerprint == before.fingerprint
    assert (node.asked, node.paths) == ([], ["dmabuf"])


def test_a_rail_that_dies_fails_and_counts_again_without_opening_a_gpu(node):
    node.busy = {A, B}
    assert node.port("mlx5_0", up=False).reason == "RailPortDown"
    node.restart()
    node.run(MINUTE)
    node.port("mlx5_0", up=True)
    assert (node.opened, node.paths) == ([], ["dmabuf", "partial", "dmabuf"])


@pytest.mark.parametrize(
    ("kill", "reason"),
    [
        (lambda tree: tree.port("near", active=False), "RailPortDown"),
        (lambda t: unplug(t, "near"), "RailMissing"),
    ],
)
def test_a_farther_nic_does_not_take_a_dead_rails_place(tmp_path, kill, reason):
    node = Simulation(near_and_far(tmp_path))
    node.run()
    kill(node.tree)
    node.run()
    node.restart()
    assert (node.run(HOUR).reason, node.report.gpus[0].rails) == (reason, ["near"])
    assert node.paths == ["dmabuf", "none"]


def test_a_reboot_mends_no_dead_rail(tmp_path):
    node = Simulation(near_and_far(tmp_path))
    node.port("near", up=False)
    node.reboot()
    assert (node.run(HOUR).gpus[0].rails, node.paths) == (["near"], ["none"])


def test_a_nearer_nic_joins_only_once_the_busy_gpu_could_test_it(tmp_path):
    node = Simulation(near_and_far(tmp_path))
    port = card(node.tree, "near").parent
    unplug(node.tree, "near")
    node.run()
    node.busy = {A}
    node.tree.nic(port, "0000:14:00.0", "near")
    assert node.run(2 * HOUR).gpus[0].rails == ["far"]
    assert len(node.opened) == 1
    node.busy.clear()
    assert node.run(5 * MINUTE).gpus[0].rails == ["near"]
    assert set(node.paths) == {"dmabuf"}


def test_a_port_that_first_comes_up_opens_no_busy_gpu(tmp_path):
    node = Simulation(server(tmp_path))
    assert node.port("mlx5_0", up=False).reason == "NoActivePort"
    node.busy = {A}
    assert node.port("mlx5_0", up=True, then=HOUR).path == "unknown"
    assert len(node.opened) == 1
    node.busy.clear()
    assert node.run(30).path == "dmabuf"


def test_a_transfer_that_a_dropping_port_broke_is_not_held_against_the_pair(node):
    node.script = lambda gpu, test, nic: failure("write", "IBV_WC_RETRY_EXC_ERR") if nic == "mlx5_0" else None
    node.during_probe = lambda: node.tree.port("mlx5_0", active=False)
    node.spec = Spec(probe_request="1")
    assert node.run().reason == "RailPortDown"
    node.busy = {A, B}
    node.during_probe = lambda: None
    node.script = lambda *_: None
    assert node.port("mlx5_0", up=True).path == "dmabuf"


def test_drops_over_an_hour_apart_are_not_flapping(node):
    for _ in range(2):
        node.port("mlx5_0", up=False, then=MINUTE)
        assert node.port("mlx5_0", up=True).path == "dmabuf"
        node.run(HOUR)


def test_a_nic_moved_into_a_pod_keeps_its_result(node):
    shutil.rmtree(card(node.tree, "mlx5_0") / "infiniband_verbs")
    node.tree.hide("mlx5_0")
    node.run()
    node.restart(nics=("mlx5_*",))
    nic = next(nic for nic in node.run(14 * HOUR).nics if nic.hidden)
    assert (nic.name, nic.gbps, node.paths) == ("mlx5_0", 400, ["dmabuf"])


def test_a_renamed_device_is_the_same_rail(node):
    node.busy = {A, B}
    folder = card(node.tree, "mlx5_0")
    node.tree.hide("mlx5_0")
    node.tree.rdma_device(folder, "ibp20s0")
    node.tree.port("ibp20s0", active=True, gbps=400)
    assert node.run().gpus[0].rails == ["ibp20s0", "mlx5_1"]
    assert (node.opened, node.paths) == ([], ["dmabuf"])


def test_after_boot_a_down_nic_is_unknown_for_ten_minutes(tmp_path):
    node = Simulation(server(tmp_path), uptime=MINUTE)
    node.port("mlx5_0", up=False, then=9 * MINUTE - 1)
    assert node.paths == [None]
    assert (node.run(1).path, node.report.reason) == ("none", "NoActivePort")


def test_a_far_nic_that_merely_came_up_first_is_no_rail(tmp_path):
    node = Simulation(near_and_far(tmp_path, near_up=False), uptime=MINUTE)
    node.run(MINUTE)
    assert node.port("near", up=True, then=HOUR).distance == "PIX"
    assert node.paths == [None, "dmabuf"]


def test_a_look_scans_only_when_something_changed_or_the_scan_is_old(tmp_path):
    tree = server(tmp_path)
    scanner = Scanner(tmp_path, scan, interval=600)
    scanner.look(0)
    snapshot = scanner.look(30)
    assert scanner.look(60) is snapshot
    tree.port("mlx5_0", active=True, gbps=200)
    assert (snapshot := scanner.look(90)).status.nics[0].gbps == 200
    assert scanner.look(689) is snapshot
    assert scanner.look(690) is not snapshot


def test_a_rail_that_was_hidden_from_the_start_is_not_passed_on_its_neighbours_word(fresh):
    fresh.tree.hide("mlx5_0")
    assert fresh.run(HOUR).reason == "RdmaDevicesHidden"
    assert fresh.paths == [None]


def test_a_rail_that_was_down_through_a_driver_change_needs_a_test_of_its_own(node):
    node.port("mlx5_0", up=False)
    node.tree.nvidia_driver("590.1.2")
    node.run()
    node.busy, opened = {A}, len(node.opened)
    assert node.port("mlx5_0", up=True, then=HOUR).path == "unknown"
    assert len(node.opened) == opened
    node.busy.clear()
    assert node.run(30).path == "dmabuf"


def test_a_rail_that_could_not_be_tested_is_tried_again_once_its_dead_neighbour_is_back(node):
    node.port("mlx5_0", up=False)
    node.script = lambda gpu, test, nic: failure("register", "Timeout") if nic == "mlx5_1" else None
    node.spec = Spec(probe_request="1")
    node.run(2 * HOUR)
    node.script = lambda *_: None
    node.busy, opened = {A}, len(node.opened)
    assert node.port("mlx5_0", up=True, then=MINUTE).path == "unknown"
    assert len(node.opened) == opened
    node.busy.clear()
    assert node.run(30).path == "dmabuf"


@pytest.mark.parametrize("first_down", [True, False])
def test_no_earlier_pass_counts_on_a_port_whose_state_cannot_be_read(node, first_down):
    node.port("mlx5_0", up=not first_down)
    shapes.spoil(node.tree.sys / "class/infiniband/mlx5_0/ports/1/state")
    node.run(MINUTE)
    node.restart()
    node.run(MINUTE)
    assert node.paths == ["dmabuf", "partial"]


def test_a_nic_that_leaves_the_bus_changes_only_its_own_pair(tmp_path):
    node = Simulation(server(tmp_path, gpus=8))
    before, port = node.run(), card(node.tree, "mlx5_0").parent
    node.busy = {gpu.pci for gpu in before.gpus}
    unplug(node.tree, "mlx5_0")
    assert (node.run(MINUTE).gpus_capable, node.report.pairs[1:]) == (7, before.pairs[1:])
    node.restart()
    node.run(MINUTE)
    node.tree.nic(port, "0000:14:00.0", "mlx5_0")
    node.run(MINUTE)
    assert (len(node.opened), node.paths) == (8, ["dmabuf", "partial", "dmabuf"])


def test_the_longest_name_that_the_kernel_allows_has_room_for_its_ports(tmp_path):
    tree, name = server(tmp_path, nics_per_gpu=0), "n" * 63
    tree.nic(tree.host_bridge("0000:f0"), "0000:f0:00.0", name)
    for number in (2, 3):
        tree.port(name, active=True, gbps=400, number=number)
    node = Simulation(tree)
    assert [nic.name for nic in node.run().nics] == [name, f"{name}:2", f"{name}:3"]
    node.busy = {A}
    node.restart()
    assert (node.run().path, len(node.opened)) == ("dmabuf", 1)


def test_a_new_card_that_is_no_rail_opens_no_gpu(node):
    node.tree.nic(node.tree.host_bridge("0000:f0"), "0000:f0:00.0", "efa_0", efa=True)
    assert len(node.run(MINUTE).nics) == 5
    unplug(node.tree, "efa_0")
    node.restart()
    assert len(node.run(MINUTE).nics) == 4
    assert (node.asked, node.paths) == ([], ["dmabuf"])


def test_a_gpu_that_changes_its_driver_voids_only_its_own_results(node):
    (node.tree.sys / "bus/pci/devices" / A / "driver").unlink()
    node.script = lambda *_: failure("init", "CUDA_ERROR_NO_DEVICE")
    assert (node.run().gpus_capable, node.asked) == (1, [(0, A)])


def test_a_link_that_degrades_shows_at_the_next_look_and_goes_with_its_repair(node):
    folder = card(node.tree, "mlx5_0")
    for name, value in (("max_link_speed", 32), ("current_link_speed", 32), ("max_link_width", 16)):
        (folder / name).write_text(f"{value}\n")
    for width in (16, 8, 16):
        (folder / "current_link_width").write_text(f"{width}\n")
        link = node.run(30).nics[0].degraded_link
        assert (link.width if link else 16) == width
    assert node.asked == []


def test_other_expectations_are_recorded_and_open_no_gpu(node):
    node.restart(expect=Expect(gpus=8), ignored_findings=["SlowRail"])
    assert (node.run(MINUTE).expect.gpus, node.report.ignored_findings) == (8, ["SlowRail"])
    assert (node.report.path, node.report.healthy) == ("dmabuf", False)
    node.restart(ignored_findings=["NotAsExpected"])
    assert node.run(MINUTE).healthy
    node.restart(expect=None, ignored_findings=None)
    assert (node.run(MINUTE).expect, node.report.ignored_findings, node.asked) == (None, None, [])


def test_a_port_that_is_switched_off_keeps_its_result_and_does_not_flap(fresh):
    node = fresh
    node.tree.port("mlx5_0", active=True, link_layer="Ethernet")
    node.run()
    for _ in range(3):
        switch_off(node.tree, "mlx5_0")
        node.spec = Spec(probe_request=str(node.now))
        nic = node.run(MINUTE).nics[0]
        assert (nic.admin_down, nic.gbps, node.report.agent) == (True, 400, None)
        node.restart()
        node.run(MINUTE)
        node.tree.port("mlx5_0", active=True, gbps=400)
        node.run(MINUTE)
    assert node.paths == ["dmabuf"]


def test_switching_a_dead_port_off_does_not_mend_it(node):
    node.port("mlx5_0", up=False)
    switch_off(node.tree, "mlx5_0")
    node.run(MINUTE)
    node.restart()
    assert (node.run(MINUTE).reason, node.paths) == ("RailPortDown", ["dmabuf", "partial"])


def test_in_a_flat_vm_a_rail_that_no_gpu_could_test_is_tried_again_soon(tmp_path):
    node = Simulation(shapes.flat_vm(tmp_path))
    node.script = lambda gpu, test, nic: failure("register", "Timeout") if nic == "mlx5_0" else None
    assert node.run().path == "unknown"
    node.script = lambda *_: None
    assert node.run(10).path == "dmabuf"


def test_a_look_that_fails_withdraws_the_verdict_and_forgets_nothing(node):
    node.tracker.see_nothing("sysfs was not read within 90s")
    status = node.tracker.report(node.wall).status
    assert (status.path, status.reason) == ("unknown", "SysfsStalled")
    assert node.tracker.due_probe(Spec(probe_request="1"), node.now) is None
    assert (node.run().path, node.asked) == ("dmabuf", [])
