"""When each of the watching collectors is asked to read."""

from collections import defaultdict

import pytest

from gpurdma.agent.collectors.collector import Collector
from gpurdma.agent.watch import Watch

PORTS = "the ports' counters"
PCIE = "the PCIe errors"


@pytest.fixture
def timetable(node, monkeypatch):
    """Run a watch on the node's clock, and give the seconds at which it asks each source."""
    start = node.now
    asked = defaultdict(list)
    monkeypatch.setattr(Collector, "ask", lambda self: asked[self._source].append(node.now - start))

    def run(seconds, look_interval=30, read_after=()):
        watch = Watch(
            node.tracker.watcher,
            node.tree.root,
            lambda: None,
            look_interval=look_interval,
            timeout=60,
            read_timeout=60,
        )
        for delay in read_after:
            watch.read_at(start + delay)
        while node.now < start + seconds:
            watch.turn(node.moment)
            node.now = watch.next_time
        return asked

    return run


def test_pcie_errors_are_read_at_the_start_and_then_once_a_look_between_the_ports(timetable):
    asked = timetable(70)
    assert asked[PORTS] == [0, 10, 20, 30, 40, 50, 60]
    assert asked[PCIE] == [0, 5, 35, 65]


def test_a_short_look_interval_does_not_put_the_pcie_errors_off(timetable):
    assert timetable(6, look_interval=2)[PCIE] == [0, 1, 3, 5]


def test_a_reading_within_the_counters_lag_does_not_replace_the_one_after_it(timetable):
    assert timetable(20, read_after=[2])[PORTS] == [0, 2, 12]
