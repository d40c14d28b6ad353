from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest

from gpurdma.agent.memory import AgentMemory
from gpurdma.agent.publishing import Publisher
from gpurdma.agent.reporting import Report
from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.stored_report import StoredReport
from tests.lab.reports import healthy, timed


def test_a_fleet_that_started_at_once_spreads_its_heartbeats_over_the_interval():
    random, stored = Random(0), StoredReport(client=None, node="a")
    first = [Publisher(stored, AgentSettings(), 0, random).next_time(0) for _ in range(5000)]
    by_minute = Counter(int(time // 60) for time in first)
    assert sorted(by_minute) == list(range(10))
    assert max(by_minute.values()) < 600


@pytest.mark.parametrize(
    ("rates", "written"),
    [
        pytest.param([400, 390, 390, 400], [400], id="noise"),
        pytest.param([400, 388, 376, 376], [400, 376], id="a slow drift"),
        pytest.param([400, 390, 100, 390], [400, 100, 390], id="a return to what was once noise"),
    ],
)
def test_each_report_is_held_against_the_last_that_was_written(rates, written):
    writes = []
    stored = SimpleNamespace(driver_changing=False, overwritten=False, missing=False, write=writes.append)
    publisher = Publisher(stored, AgentSettings(), 0, Random(0))
    status = healthy()
    for rate in rates:
        assert publisher.publish(Report(timed(status, rate), AgentMemory()), 0)
    assert [write["pairs"][0]["bandwidth"]["readGbps"] for write in writes] == written
