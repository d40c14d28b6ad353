"""When GPUs are probed, and what a probe may change."""

from itertools import pairwise

import pytest

from gpurdma.model.resource import Spec
from tests.lab.agent_simulation import HOUR, MINUTE, Simulation, failure
from tests.lab.sysfs import Tree, gpu_address, server

A, B = gpu_address(0), gpu_address(1)


def no_library(gpu, test, nic):
    return failure("load", "LibraryMissing")


def failing(gpu, test, nic):
    return failure("write", "IBV_WC_LOC_PROT_ERR") if test in ("dmabuf", "peermem") else None


def times(record, gpu=A):
    return [time for time, which in record if which == gpu]


def test_idle_gpus_are_probed_every_six_hours_with_jitter(node):
    node.run(30 * HOUR)
    gaps = [later - earlier for earlier, later in pairwise([0, *times(node.opened)])]
    assert len(set(gaps)) == len(gaps) >= 4
    assert all(5.4 * HOUR <= gap <= 6.6 * HOUR for gap in gaps)
    assert node.paths == ["dmabuf"]


def test_a_failure_that_does_not_repeat_changes_nothing(node):
    node.script = failing
    node.during_probe = lambda: setattr(node, "script", lambda *_: None)
    node.spec = Spec(probe_request="1")
    assert node.run().observed_probe_request == "1"
    assert times(node.opened) == [0, 0]
    assert node.paths == ["dmabuf"]


def test_a_failure_that_repeats_at_once_changes_the_verdict(node):
    node.script = lambda gpu, test, nic: failing(gpu, test, nic) if nic == "mlx5_0" else None
    node.spec = Spec(probe_request="1")
    assert node.run().reason == "TransferFailed"
    assert (len(times(node.opened, A)), len(times(node.opened, B))) == (2, 1)
    assert node.paths == ["dmabuf", "partial"]


def test_a_failure_that_cannot_be_confirmed_is_not_published(node):
    node.script = failing
    node.during_probe = lambda: node.busy.update({A, B})
    node.spec = Spec(probe_request="1")
    node.run(HOUR)
    assert node.paths == ["dmabuf"]
    node.busy.clear()
    node.during_probe = lambda: None
    assert node.run(5 * MINUTE).path == "none"


def test_could_not_test_backs_off_from_ten_seconds_to_five_minutes(fresh):
    fresh.script = no_library
    assert fresh.run(1000).reason == "GpuDriverUnavailable"
    assert times(fresh.asked) == [0, 10, 30, 70, 150, 310, 610, 910]
    assert fresh.paths == [None]


@pytest.mark.parametrize(
    "script",
    [
        no_library,
        lambda gpu, test, nic: failure("register", "Timeout") if test == "dmabuf" else None,
        lambda gpu, test, nic: failure("open", "ENOENT") if nic else None,
    ],
    ids=["no library", "one route hangs", "NIC does not open"],
)
@pytest.mark.parametrize("restart", [False, True])
def test_results_outlast_probes_that_cannot_test_for_an_hour(node, script, restart):
    node.script, node.spec = script, Spec(probe_request="1")
    node.run(30 * MINUTE)
    if restart:
        node.restart()
    node.run(30 * MINUTE - 1)
    assert node.paths == ["dmabuf"]
    assert node.run(1).dmabuf is None
    node.script = lambda *_: None
    assert node.run(5 * MINUTE).path == "dmabuf"
    assert node.report.agent is None


def test_kept_results_also_run_out_while_paused(node):
    node.script, node.spec = no_library, Spec(probe_request="1")
    node.run()
    node.spec = Spec(probe_request="1", paused=True)
    assert node.run(HOUR - 1).path == "dmabuf"
    assert node.run(1).path == "unknown"


def test_a_busy_gpu_keeps_its_result_and_is_probed_when_it_falls_idle(node):
    node.busy = {A}
    assert node.run(24 * HOUR).agent.spared == [A]
    assert times(node.opened, A) == []
    assert len(times(node.opened, B)) >= 3
    node.busy.clear()
    assert node.run(30).agent is None
    assert len(times(node.opened, A)) == 1
    assert node.paths == ["dmabuf"]


def test_with_when_safe_a_busy_gpu_with_no_result_is_opened_once(fresh):
    fresh.restart(never_open_busy=False)
    fresh.busy = {A, B}
    fresh.script = lambda gpu, test, nic: failure("register", "Timeout") if nic and gpu == B else None
    assert fresh.run(HOUR).gpus_capable == 1
    fresh.restart()
    fresh.run(HOUR)
    assert fresh.opened == [(0, A), (0, B)]


def test_an_untested_gpu_is_caught_at_the_look_after_it_falls_idle(fresh):
    fresh.busy = {A}
    assert fresh.run(HOUR).reason == "GpuBusy"
    assert times(fresh.opened, A) == []
    fresh.busy.clear()
    assert fresh.run(30).path == "dmabuf"
    assert times(fresh.opened, B) == [0]


def test_a_request_is_served_once_and_waits_while_paused(node):
    node.spec = Spec(probe_request="1", paused=True)
    assert node.run(12 * HOUR).observed_probe_request is None
    assert node.asked == []
    node.spec = Spec(probe_request="1")
    assert node.run(HOUR).observed_probe_request == "1"
    node.restart()
    node.run(HOUR)
    assert len(times(node.opened)) == 1
    assert node.paths == ["dmabuf"]


def test_a_node_without_gpus_answers_requests_too(tmp_path):
    node = Simulation(Tree(tmp_path))
    assert (node.run(HOUR).reason, node.report.last_probe_time.minute) == ("NoGpu", 0)
    node.spec = Spec(probe_request="1")
    assert (node.run().observed_probe_request, node.report.last_probe_time) == ("1", node.wall)


@pytest.mark.parametrize(("gpus", "nics_per_gpu"), [(8, 1), (8, 4), (12, 11)])
def test_a_restart_among_busy_gpus_opens_none_and_changes_nothing(tmp_path, gpus, nics_per_gpu):
    node = Simulation(server(tmp_path, gpus, nics_per_gpu))
    before = node.run(HOUR)
    assert bool(before.shortened) == (nics_per_gpu == 11)
    node.busy = {gpu.pci for gpu in before.gpus}
    for _ in range(2):
        node.restart()
        assert node.run(HOUR) == before
    assert len(node.opened) == gpus
    assert node.port("mlx5_0", up=False).path == "partial"


def test_a_restart_keeps_the_six_hour_rhythm_and_retries_what_failed(fresh):
    fresh.script = lambda gpu, test, nic: failing(gpu, test, nic) if gpu == B else None
    assert fresh.run(5 * HOUR).path == "partial"
    fresh.script = lambda *_: None
    fresh.restart()
    assert fresh.run().path == "dmabuf"
    assert times(fresh.opened, A) == [0]
    fresh.run(2 * HOUR)
    assert len(times(fresh.opened, A)) == 2


@pytest.mark.parametrize("restart", [False, True])
def test_a_gpu_that_is_busy_between_its_hangs_keeps_its_result_no_longer(node, restart):
    node.script, node.spec = lambda *_: failure("init", "Timeout"), Spec(probe_request="1")
    for busy in [set(), {A, B}] * 3:
        node.busy = busy
        node.run(10 * MINUTE - 1)
        if restart:
            node.restart()
    assert node.paths == ["dmabuf"]
    assert node.run(6).path == "unknown"


def test_a_request_that_finds_every_gpu_busy_keeps_the_time_of_the_last_probe(node):
    before = node.run(HOUR).last_probe_time
    node.busy, node.spec = {A, B}, Spec(probe_request="1")
    assert (node.run().observed_probe_request, node.report.last_probe_time) == ("1", before)
