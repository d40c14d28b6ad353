"""A GPU that is lost or broken fails at once, and nothing that it showed before counts."""

import pytest

from gpurdma.model.resource import Spec
from tests.lab import shapes
from tests.lab.agent_simulation import HOUR, MINUTE, Simulation, failure
from tests.lab.sysfs import gpu_address, server

A, B = gpu_address(0), gpu_address(1)


def remove(tree, gpu):
    """Takes it off the bus, and gives what puts it back."""
    link = tree.sys / "bus/pci/devices" / gpu
    target = link.readlink()
    link.unlink()
    return lambda: link.symlink_to(target)


def silence(tree, gpu):
    shapes.fall_off(tree, gpu)
    return (shapes.function(tree, gpu) / "config").unlink


def attempts(report, gpu):
    return [pair.dmabuf.result for pair in report.pairs if pair.gpu == gpu and pair.dmabuf]


@pytest.mark.parametrize("lose", [remove, silence])
def test_a_lost_gpu_stays_in_the_report_until_it_is_back_and_tested(fresh, lose):
    fresh.facts[A] = {"uuid": "GPU-a", "serial": "1650"}
    fresh.run()
    put_back = lose(fresh.tree, A)
    for _ in range(2):
        gpu = fresh.run(HOUR).gpus[0]
        assert (gpu.lost, gpu.uuid, gpu.serial, gpu.export) == (True, "GPU-a", "1650", None)
        assert (attempts(fresh.report, A), fresh.report.gpus_capable) == ([], 1)
        fresh.restart()
    fresh.spec = Spec(probe_request="1")
    assert fresh.run().observed_probe_request == "1"
    put_back()
    assert (fresh.run().path, fresh.report.gpus[0].lost) == ("dmabuf", None)
    assert [gpu for _, gpu in fresh.asked] == [A, B, B, A]
    assert fresh.paths == ["dmabuf", "partial", "dmabuf"]


def test_losing_the_gpu_that_failed_does_not_improve_the_label(fresh):
    broken = failure("compare", "Mismatch")
    fresh.script = lambda gpu, test, nic: broken if gpu == A and test in ("dmabuf", "peermem") else None
    fresh.run()
    remove(fresh.tree, A)
    fresh.run()
    fresh.tree.nvidia_driver("590.1.2")
    fresh.restart()
    assert fresh.run(HOUR).gpus[0].lost
    assert (fresh.report.reason, fresh.paths) == ("GpuLost", ["partial"])


def test_a_gpu_that_is_left_out_takes_no_index_with_it(tmp_path):
    node = Simulation(server(tmp_path, gpus=3), gpus=("1",))
    node.run()
    remove(node.tree, A)
    assert [gpu.pci for gpu in node.run(MINUTE).gpus] == [B]
    assert node.paths == ["dmabuf"]


def test_a_gpu_that_is_given_to_a_virtual_machine_is_not_lost(node):
    driver = node.tree.sys / "bus/pci/devices" / A / "driver"
    driver.unlink()
    driver.symlink_to("../drivers/vfio-pci")
    assert ([gpu.pci for gpu in node.run().gpus], node.report.path, node.asked) == ([B], "dmabuf", [])


@pytest.mark.parametrize("busy", [False, True])
def test_a_broken_gpu_keeps_no_result_and_is_tried_again_soon(node, busy):
    node.busy = {A} if busy else set()
    node.facts[A], node.spec = {"ecc_errors": 2}, Spec(probe_request="1")
    node.script = lambda gpu, *_: failure("init", "CUDA_ERROR_ECC_UNCORRECTABLE") if gpu == A else None
    assert (node.run().gpus_capable, attempts(node.report, A)) == (1, ["skipped"] * 2)
    assert (node.asked, node.report.reason) == ([(0, A), (0, B)], "GpuFaulty")
    node.busy, node.facts, node.script = set(), {}, lambda *_: None
    assert node.run(5 * MINUTE).path == "dmabuf"
