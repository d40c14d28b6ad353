"""What the agent does, and leaves undone, on a node whose GPUs have jobs or may get one at any moment."""

from gpurdma.model.resource import Spec
from tests.lab.agent_simulation import HOUR, MINUTE, failure
from tests.lab.shapes import fall_off
from tests.lab.sysfs import gpu_address

A, B = gpu_address(0), gpu_address(1)


def test_a_held_gpu_names_its_pod_and_is_tested_at_the_look_after_the_last_pod_ends(fresh):
    fresh.pods = {A: "ml/first"}
    assert fresh.run(HOUR + MINUTE).gpus[0].held_by == ["ml/first"]
    fresh.pods = {A: "ml/second"}
    assert "ml/second" in fresh.run().message
    fresh.pods = {}
    assert (fresh.run().path, fresh.report.gpus[0].held_by) == ("dmabuf", None)
    assert fresh.opened == [(0, B), (HOUR + MINUTE, A)]


def test_a_held_gpu_gets_a_worker_only_every_five_minutes(fresh):
    fresh.pods = {A: "ml/trainer"}
    fresh.run(10 * MINUTE)
    assert [time for time, gpu in fresh.asked if gpu == A] == [0, 300, 600]


def test_the_controls_of_a_busy_gpu_do_not_run_at_each_look(fresh):
    fresh.busy = {A}
    fresh.run(10 * MINUTE)
    assert fresh.controls == [(0, A), (300, A), (600, A)]


def test_a_tested_gpu_keeps_its_result_under_a_pod_that_a_request_finds(node):
    node.pods, node.spec = {A: "ml/trainer"}, Spec(probe_request="1")
    assert node.run(24 * HOUR).gpus[0].held_by == ["ml/trainer"]
    assert (node.paths, {gpu for _, gpu in node.opened}) == (["dmabuf"], {B})


def test_a_nic_that_breaks_under_a_job_reaches_the_label_and_so_does_its_repair(node):
    node.pods, node.spec = {A: "ml/trainer"}, Spec(probe_request="1")
    node.script = lambda gpu, test, nic: failure("open", "EIO") if nic == "mlx5_0" else None
    assert node.run().healthy is False
    node.script = lambda *_: None
    assert node.run(5 * MINUTE).healthy is True


def test_an_idle_exclusive_gpu_is_opened_only_for_its_first_verdict_and_on_request(fresh):
    fresh.exclusive = {A}
    fresh.run(24 * HOUR)
    fresh.restart()
    assert fresh.run(24 * HOUR).agent is None
    fresh.spec = Spec(probe_request="1")
    fresh.run(24 * HOUR)
    assert [time for time, gpu in fresh.opened if gpu == A] == [0, 48 * HOUR]
    assert fresh.paths == ["dmabuf"]


def test_an_exclusive_gpu_is_not_opened_again_until_a_control_passes(fresh):
    fresh.exclusive = {A, B}
    fresh.script = lambda gpu, test, nic: failure("connect", "NoGid") if nic else None
    assert fresh.run(HOUR).reason == "LoopbackUnavailable"
    assert len(fresh.opened) == 2
    fresh.script = lambda *_: None
    assert fresh.run(10 * MINUTE).path == "dmabuf"


def test_the_siblings_of_a_lost_gpu_do_not_keep_a_pass_that_the_driver_no_longer_allows(node):
    fall_off(node.tree, A)
    node.script = lambda *_: failure("init", "CUDA_ERROR_UNKNOWN")
    node.spec = Spec(probe_request="1")
    assert (node.run().path, [finding.code for finding in node.report.findings]) == (
        "none",
        ["GpuLost", "RebootRequired"],
    )
