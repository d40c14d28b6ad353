from collections import Counter
from random import Random

from gpurdma.agent.publishing import Publisher
from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.stored_report import StoredReport


def test_a_fleet_that_started_at_once_spreads_its_heartbeats_over_the_interval():
    random, stored = Random(0), StoredReport(client=None, node="a")
    first = [Publisher(stored, AgentSettings(), 0, random).next_time(0) for _ in range(5000)]
    by_minute = Counter(int(time // 60) for time in first)
    assert sorted(by_minute) == list(range(10))
    assert max(by_minute.values()) < 600
