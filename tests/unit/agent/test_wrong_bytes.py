"""Wrong bytes are seen once, and stand until something that could have caused them has changed."""

import pytest

from gpurdma.model.resource import Spec
from tests.lab.agent_simulation import HOUR, Simulation, failure
from tests.lab.shapes import function, set_acs
from tests.lab.sysfs import gpu_address, server


def corrupt_once(node, tests=("dmabuf", "peermem")):
    node.script = lambda gpu, test, nic: (
        failure("compare", "Mismatch") if test in tests and nic == "mlx5_0" else None
    )
    node.during_probe = lambda: setattr(node, "script", lambda *_: None)
    node.spec = Spec(probe_request="1")
    return node.run()


@pytest.mark.parametrize("tests", [("dmabuf", "peermem"), ("control",)])
def test_no_good_retry_restart_or_reboot_clears_them(node, tests):
    assert corrupt_once(node, tests).reason == "DataCorrupted"
    node.run(12 * HOUR)
    node.restart()
    node.spec = Spec(probe_request="2")
    assert (node.run(HOUR).reason, node.report.healthy) == ("DataCorrupted", False)
    assert node.paths == ["dmabuf", "partial"]
    node.reboot()
    assert (node.run().fault, node.report.healthy) == ("DataCorrupted", False)


CHANGES = {
    "driver": lambda node: node.tree.nvidia_driver("590.1.2"),
    "kernel": lambda node: node.tree.file("proc/sys/kernel/osrelease", "6.14.0"),
    "IOMMU": lambda node: node.tree.iommu(function(node.tree, "0000:14:00.0"), "identity"),
    "GPU": lambda node: node.facts.update({gpu_address(0): {"uuid": "GPU-new"}}),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_they_end_with_a_pass_after_a_change_and_not_with_the_change_alone(fresh, change):
    fresh.facts = {gpu_address(index): {"uuid": f"GPU-{index}"} for index in range(2)}
    (fresh.tree.sys / "kernel/iommu_groups").mkdir(parents=True)
    fresh.run()
    corrupt_once(fresh)
    change(fresh)
    fresh.busy = {gpu_address(0)}
    fresh.reboot()
    assert fresh.run().fault == "DataCorrupted"
    fresh.busy.clear()
    assert fresh.run(30).healthy is True


def test_verifying_ends_them_once_the_pair_has_passed_again(node):
    node.script = lambda gpu, test, nic: failure("compare", "Mismatch") if nic == "mlx5_0" else None
    node.spec = Spec(probe_request="1")
    node.run()
    node.tracker.clear_lasting_faults(force=False)
    node.script = lambda *_: None
    node.spec = Spec(probe_request="2")
    assert node.run().fault == "DataCorrupted"
    node.tracker.clear_lasting_faults(force=False)
    assert node.run().healthy is True


def test_force_ends_them_and_makes_up_no_pass(node):
    node.script = lambda gpu, test, nic: failure("compare", "Mismatch") if nic == "mlx5_0" else None
    node.spec = Spec(probe_request="1")
    node.run()
    node.script = lambda *_: None
    node.busy = {gpu_address(0)}
    node.tracker.clear_lasting_faults(force=True)
    assert (node.run().path, node.report.healthy) == ("unknown", None)


def test_they_fail_only_their_own_path(node):
    report = corrupt_once(node, ["dmabuf"])
    assert (report.path, report.healthy) == ("peermem", False)


def test_those_that_acs_sent_astray_end_with_it(tmp_path):
    node = Simulation(server(tmp_path))
    bridge = function(node.tree, "0000:14:00.0").parent
    set_acs(bridge, 0x1D)
    assert corrupt_once(node).reason == "AcsRedirect"
    set_acs(bridge, 0)
    node.restart()
    assert node.run().healthy is True
