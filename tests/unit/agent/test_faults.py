"""Since when a fault has stood, faults that return, and GPUs that hang."""

import pytest

from tests.lab.agent_simulation import HOUR, MINUTE, failure
from tests.lab.machine import Server
from tests.lab.sysfs import gpu_address


@pytest.fixture
def four(tmp_path):
    node = Server(tmp_path, gpus=4)
    node.run()
    return node


def health(node):
    return [labels.get("gpurdma.io/healthy") for labels in node.labels]


def flip(node, *rates):
    for gbps in rates:
        node.cards[0].gbps = gbps
        node.run(2 * MINUTE)


def test_a_fault_keeps_its_time_through_a_restart_and_a_reboot(four):
    four.now += HOUR
    began = four.wall
    four.cards[0].up = False
    four.run(HOUR)
    four.restart()
    four.run(HOUR)
    assert four.power_cycle(uptime=MINUTE).fault is None
    assert (four.run(10 * MINUTE).fault, four.report.findings[0].since) == ("RailPortDown", began)


def test_a_rate_that_keeps_flipping_moves_the_label_until_it_has_returned_once(four):
    flip(four, *[200, 400] * 10)
    assert health(four) == ["true", "false", "true", "false"]
    assert (four.report.fault, four.report.findings[0].devices) == ("SlowRail", ["mlx5_0"])
    four.restart()
    assert four.run(8 * MINUTE - 1).healthy is False
    assert (four.run(1).healthy, four.report.faults) == (True, None)


def test_a_fault_that_returns_after_an_hour_or_on_another_device_is_a_new_one(four):
    flip(four, 200, 400)
    four.run(HOUR)
    flip(four, 200, 400)
    assert four.report.healthy
    for four.cards[1].gbps in (200, 400):
        four.run()
    assert four.report.healthy


@pytest.mark.parametrize(
    "end",
    [
        lambda node: node.tracker.clear_lasting_faults(force=False),
        lambda node: node.restart(ignored_findings=["SlowRail"]),
    ],
    ids=["verified", "ignored"],
)
def test_the_wait_can_be_ended(four, end):
    flip(four, 200, 400, 200, 400)
    end(four)
    assert four.run().healthy


def hang(node, gpus):
    node.script = lambda gpu, *_: failure("init", "Timeout") if gpu in map(gpu_address, gpus) else None


def test_a_gpu_that_hangs_beside_passing_ones_shows_at_once_and_is_faulty_the_second_time(four):
    four.now += HOUR
    hang(four, [0])
    [finding] = four.ask().findings
    assert (finding.code, finding.severity, finding.devices) == ("ResultsKept", "warning", [gpu_address(0)])
    assert "Timeout at init" in finding.message
    assert "2030-01-01T00:00:00Z" in finding.message
    assert (four.run(10).path, four.report.fault) == ("partial", "GpuFaulty")
    assert four.run(2 * HOUR).fault == "GpuFaulty"
    hang(four, [])
    assert (four.run(5 * MINUTE).healthy, four.report.findings) == (True, [])


def test_gpus_that_all_hang_are_not_faulty_and_count_as_not_probed(four):
    probed = four.report.last_probe_time
    four.now += HOUR
    hang(four, range(4))
    four.ask()
    assert (four.run(30 * MINUTE).fault, four.report.last_probe_time) == (None, probed)


def test_the_results_of_a_gpu_in_use_show_their_age(four):
    four.busy = {gpu_address(0)}
    [finding] = four.skip(7 * HOUR).findings
    assert (finding.code, finding.severity, four.report.healthy) == ("ResultsKept", "info", True)
    assert "2030-01-01T00:00:00Z" in finding.message
