"""When the agent ends itself, to get a container that matches the node."""

import shutil

import pytest

from tests.lab.agent_simulation import HOUR, MINUTE, failure
from tests.lab.shapes import fall_off
from tests.lab.sysfs import gpu_address


def no_library(*_):
    return failure("load", "LibraryMissing")


def minutes_until_it_ends(node, most=24 * 60):
    for minutes in range(most):
        node.run(MINUTE if minutes else 0)
        if node.tracker.should_restart(node.now):
            node.end_for_a_restart()
            return minutes
    return None


def test_restarts_that_do_not_help_grow_rarer(fresh):
    fresh.script = no_library
    fresh.restart(gpu_access="default")
    assert [minutes_until_it_ends(fresh) for _ in range(8)] == [10, 20, 40, 80, 160, 320, 360, 360]
    fresh.script = lambda *_: None
    assert (fresh.run().path, fresh.report.agent) == ("dmabuf", None)


def test_an_agent_that_outlived_its_driver_ends_at_once(node):
    node.restart(gpu_access="default")
    node.run(HOUR)
    node.tree.nvidia_driver("590.1.2")
    node.script = lambda *_: failure("init", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")
    assert minutes_until_it_ends(node) == 0


def test_an_agent_that_started_first_waits_for_the_driver(fresh):
    links = {link: link.readlink() for link in fresh.tree.sys.glob("bus/pci/devices/*3:00.0/driver")}
    for link in links:
        link.unlink()
    shutil.rmtree(fresh.tree.root / "proc/driver")
    fresh.script = no_library
    fresh.restart(gpu_access="default")
    assert minutes_until_it_ends(fresh, most=120) is None
    for link, target in links.items():
        link.symlink_to(target)
    fresh.tree.nvidia_driver()
    assert minutes_until_it_ends(fresh) == 0


def test_a_nic_whose_device_node_came_late_is_a_reason_too(fresh):
    fresh.script = lambda gpu, test, nic: failure("open", "NotVisible") if nic else None
    fresh.restart(gpu_access="default")
    assert minutes_until_it_ends(fresh) == 10


def test_outside_the_chart_nobody_would_start_it_again(fresh):
    fresh.script = no_library
    assert minutes_until_it_ends(fresh, most=60) is None


def test_a_hang_is_no_reason_as_a_new_agent_would_forget_the_stuck_worker(fresh):
    fresh.script = lambda *_: failure("init", "Timeout")
    fresh.restart(gpu_access="default")
    assert minutes_until_it_ends(fresh, most=60) is None


@pytest.mark.parametrize("error", ["SYSTEM_NOT_READY", "ECC_UNCORRECTABLE", "DEVICE_UNAVAILABLE"])
def test_what_a_new_container_would_meet_as_well_is_no_reason(fresh, error):
    fresh.script = lambda *_: failure("init", f"CUDA_ERROR_{error}")
    fresh.restart(gpu_access="default")
    assert minutes_until_it_ends(fresh, most=15) is None


@pytest.mark.parametrize("how", ["lost", "lost and left out", "faulty"])
def test_it_never_ends_beside_a_broken_gpu_as_the_toolkit_may_refuse_a_new_container(fresh, how):
    broken = gpu_address(0)
    fresh.restart(gpu_access="default", gpus=(f"^{broken}",) if "left out" in how else ())
    fresh.script = lambda *_: failure("init", "CUDA_ERROR_UNKNOWN")
    if how == "faulty":
        fresh.facts[broken] = {"ecc_errors": 1}
    else:
        fall_off(fresh.tree, broken)
    assert minutes_until_it_ends(fresh, most=30) is None
