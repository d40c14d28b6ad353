"""Which drops count, and how long a flapping link stays a fault."""

import shutil

import pytest

from gpurdma.model.resource import Spec
from gpurdma.model.watching import ClearRequest
from tests.lab.agent_simulation import HOUR, MINUTE, Simulation
from tests.lab.signals import Signals, faults, told
from tests.lab.sysfs import server

DOWNED = "counters/link_downed"


@pytest.fixture
def signals(node):
    """The first rail's counter has a past, which is not held against it."""
    signals = Signals(node.tree)
    signals.set("mlx5_0", DOWNED, 40)
    assert node.run().healthy
    return signals


@pytest.fixture
def on_ethernet(tmp_path):
    signals = Signals(server(tmp_path))
    signals.interface("mlx5_0")
    signals.set("mlx5_0", DOWNED, 0)
    node = Simulation(signals.tree)
    assert node.run().healthy
    return node, signals


@pytest.fixture
def flapping(node, signals):
    signals.add("mlx5_0", DOWNED, 3)
    assert faults(node.run()) == {"LinkFlapping": ["mlx5_0"]}
    return node


def test_drops_between_two_looks_are_history_and_the_third_is_a_fault(node, signals):
    for count in (None, 2):
        signals.add("mlx5_0", DOWNED)
        assert node.run(MINUTE).healthy
        assert [(entry.device, entry.count) for entry in told(node.report, "LinkDown")] == [("mlx5_0", count)]
    signals.add("mlx5_0", DOWNED)
    report = node.run()
    assert (report.path, report.healthy, report.fault) == ("dmabuf", False, "LinkFlapping")
    assert report.nics[0].testable
    assert [(entry.device, entry.time) for entry in told(report, "FaultBegan")] == [("mlx5_0", node.wall)]


def test_three_drops_that_span_more_than_the_window_are_no_fault(node, signals):
    for _ in range(4):
        signals.add("mlx5_0", DOWNED)
        node.run(31 * MINUTE)
    assert (len(node.labels), len(told(node.report, "LinkDown"))) == (1, 4)


@pytest.mark.parametrize("counter", [None, 0, 255])
def test_a_drop_that_is_seen_counts_once_with_a_counter_without_one_and_with_a_full_one(node, counter):
    signals = Signals(node.tree)
    if counter is not None:
        signals.set("mlx5_0", DOWNED, counter)
    for drop in (1, 2, 3):
        assert "LinkFlapping" not in faults(node.run())
        if counter == 0:
            signals.set("mlx5_0", DOWNED, drop)
        node.port("mlx5_0", up=False, then=MINUTE)
        node.port("mlx5_0", up=True)
    assert "LinkFlapping" in faults(node.report)
    assert told(node.report, "LinkDown")[0].count == 3


def test_two_counters_of_one_drop_count_once(on_ethernet):
    node, signals = on_ethernet
    signals.interface("mlx5_0", drops=2)
    signals.add("mlx5_0", DOWNED, 2)
    assert (node.run().healthy, told(node.report, "LinkDown")[0].count) == (True, 2)


def test_a_counter_that_falls_was_reset(node, signals):
    signals.set("mlx5_0", DOWNED, 5)
    assert not told(node.run(), "LinkDown")
    signals.add("mlx5_0", DOWNED, 3)
    assert not node.run().healthy


def test_further_drops_move_no_label_until_the_link_stays_down(flapping, signals):
    labels = len(flapping.labels)
    for _ in range(5):
        signals.add("mlx5_0", DOWNED)
        flapping.tree.port("mlx5_0", active=False, gbps=10)
        flapping.run(2 * MINUTE)
        flapping.tree.port("mlx5_0", active=True, gbps=400)
        flapping.run(20 * MINUTE)
    assert len(flapping.labels) == labels
    assert flapping.port("mlx5_0", up=False, then=11 * MINUTE).reason == "RailPortDown"


def test_it_ends_after_six_hours_up_and_a_drop_starts_those_anew(flapping, signals):
    flapping.restart(look_interval=10 * MINUTE)
    flapping.run(5 * HOUR)
    signals.add("mlx5_0", DOWNED)
    assert not flapping.run(6 * HOUR - 1).healthy
    assert flapping.run(1).healthy
    assert [entry.message for entry in told(flapping.report, "FaultEnded")] == ["LinkFlapping has ended."]
    signals.add("mlx5_0", DOWNED, 3)
    assert not flapping.run().healthy


def test_neither_a_reboot_nor_a_day_without_power_nor_a_new_name_mends_it(flapping, signals):
    since = flapping.report.findings[0].since
    flapping.now += 24 * HOUR
    signals.set("mlx5_0", DOWNED, 0)
    signals.rename("mlx5_0", "ibp20s0")
    flapping.reboot(uptime=MINUTE)
    report = flapping.run(20 * MINUTE)
    assert (faults(report), report.findings[0].since) == ({"LinkFlapping": ["ibp20s0"]}, since)
    assert [entry.kind for entry in report.history if "Fault" in entry.kind] == ["FaultBegan"]


def test_a_new_part_ends_it(node, signals):
    node.tree.file("sys/class/infiniband/mlx5_0/node_guid", "aaaa:0000:0000:0001")
    node.restart()
    node.run()
    signals.add("mlx5_0", DOWNED, 3)
    assert not node.run().healthy
    node.tree.file("sys/class/infiniband/mlx5_0/node_guid", "aaaa:0000:0000:0002")
    node.reboot()
    assert node.run().healthy
    assert "GUID went from" in told(node.report, "Changed")[0].message


def test_a_damaged_memory_does_not_end_it(flapping):
    flapping.restart(flapping.report.to_json() | {"memory": "damaged"})
    assert faults(flapping.run()) == {"LinkFlapping": ["mlx5_0"]}
    assert [entry.kind for entry in flapping.report.history] == ["Boot", "LinkDown", "FaultBegan"]


@pytest.mark.parametrize(("away", "is_healthy"), [(10 * MINUTE, False), (48 * HOUR, True)])
def test_drops_while_no_agent_ran_count_if_they_were_close_enough(node, signals, away, is_healthy):
    node.run(5 * MINUTE)
    node.now += away
    signals.add("mlx5_0", DOWNED, 3)
    node.restart()
    assert (node.run().healthy, told(node.report, "LinkDown")[0].count) == (is_healthy, 3)


def test_links_that_train_after_a_boot_are_not_flapping(node, signals):
    node.reboot(uptime=MINUTE)
    for _ in range(9):
        node.run(MINUTE - 1)
        signals.add("mlx5_0", DOWNED)
    assert (node.run(2 * MINUTE).healthy, told(node.report, "LinkDown")) == (True, [])
    signals.add("mlx5_0", DOWNED, 3)
    assert not node.run().healthy


def reload_the_driver(node, signals, drops):
    signals.interface("mlx5_0", drops=drops)
    node.run(10)
    signals.reload("mlx5_0")


def switch_off(node, signals, drops):
    signals.interface("mlx5_0", drops=drops, up=False)
    node.run(10)
    signals.interface("mlx5_0", drops=drops)


def lend_to_a_pod(node, signals, drops):
    shutil.rmtree(signals.interface("mlx5_0"))
    node.port("mlx5_0", up=False, then=10)
    node.port("mlx5_0", up=True, then=MINUTE)
    signals.interface("mlx5_0", drops=drops)


@pytest.mark.parametrize("act", [reload_the_driver, switch_off, lend_to_a_pod])
def test_what_the_host_does_to_a_port_is_no_flapping(on_ethernet, act):
    node, signals = on_ethernet
    for drops in range(1, 6):
        act(node, signals, drops)
        node.run(2 * MINUTE)
    assert not told(node.report, "FaultBegan")
    signals.interface("mlx5_0", drops=8)
    assert "LinkFlapping" in faults(node.run())


def test_a_nic_that_is_no_rail_is_not_watched(tmp_path):
    tree = server(tmp_path)
    tree.nic(tree.switch(0x80, 1)[0], "0000:83:00.0", "mlx5_9", gbps=25)
    signals = Signals(tree)
    signals.set("mlx5_9", DOWNED, 0)
    node = Simulation(tree)
    node.run()
    signals.add("mlx5_9", DOWNED, 9)
    signals.log("mlx5_core 0000:83:00.0: health recovery failed")
    assert (node.run().healthy, [entry.kind for entry in node.report.history]) == (True, ["Boot"])


def test_it_can_be_ignored(flapping):
    flapping.restart(ignored_findings=["LinkFlapping"])
    assert flapping.run().healthy


@pytest.mark.parametrize(("force", "words"), [(False, "after a test"), (True, "by force")])
def test_a_clear_request_ends_it_once(flapping, signals, force, words):
    flapping.spec = Spec(clear_request=ClearRequest(id="1", force=force))
    writes = flapping.writes
    report = flapping.run()
    assert (report.healthy, report.observed_clear_request, flapping.writes) == (True, "1", writes + 1)
    signals.add("mlx5_0", DOWNED, 3)
    for start_again in (flapping.restart, flapping.reboot):
        start_again()
        assert not flapping.run().healthy
    [cleared] = told(flapping.report, "Cleared")
    assert words in cleared.message
