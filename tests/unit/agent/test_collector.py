"""A collector answers with values, "not here" or "failed", and never holds up the loop."""

import threading

import pytest

from gpurdma.agent.collectors.collector import Collector, Failed, NotHere


def started(read):
    woken = threading.Semaphore(0)
    collector = Collector("the source", read, timeout=10, wake=woken.release)
    collector.ask()
    assert collector.poll(0) is None
    return collector, woken


@pytest.mark.parametrize(
    ("read", "answer"),
    [
        (lambda: 7, 7),
        (lambda: NotHere("no such file"), NotHere("no such file")),
        (lambda: {}["key"], Failed("reading the source failed with KeyError('key')")),
    ],
)
def test_it_gives_each_answer_once(read, answer):
    collector, woken = started(read)
    woken.acquire()
    assert [collector.poll(1), collector.poll(2), collector.is_up_to_date] == [answer, None, True]


def test_a_source_that_hangs_fails_at_its_deadline_and_is_not_read_twice_at_once():
    readings, release = [], threading.Event()
    collector, woken = started(lambda: readings.append(1) or release.wait())
    assert collector.poll(9) is None
    assert collector.poll(10) == Failed("the source was not read within 10s")
    collector.ask()
    assert collector.poll(100) is None
    release.set()
    woken.acquire()
    assert (len(readings), collector.poll(101), collector.is_up_to_date) == (1, True, False)
