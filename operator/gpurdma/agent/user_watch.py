"""Runs the collector of users between the agent's own probes and checks, and gives its answers to the census."""

import logging
from collections.abc import Callable, Collection
from math import inf
from pathlib import Path

from gpurdma.agent.collectors.collector import Collector, Failed
from gpurdma.agent.collectors.users import UserScanner
from gpurdma.agent.reporting import Report, with_users
from gpurdma.agent.users.census import Census
from gpurdma.agent.users.readings import Look
from gpurdma.agent.watching.transport import COUNTERS_LAG_SECONDS
from gpurdma.model.observations import Observations
from gpurdma.model.users import User

log = logging.getLogger(__name__)


class UserWatch:
    """Keeps `status.users`. Only the agent's loop calls it."""

    def __init__(self, root: Path, stored: list[User], timeout: float, wake: Callable[[], None]) -> None:
        """`stored` is the list of the stored report."""
        self._census = Census(stored)
        self._collector: Collector[Look] = Collector("what pods use", UserScanner(root).look, timeout, wake)
        self._is_wanted = False
        self._is_testing = False
        self._quiet_from = -inf
        self._used_nics: set[str] = set()
        self._made_from: tuple[Report, list[User]] | None = None
        self._made: Report

    @property
    def users(self) -> list[User] | None:
        return self._census.users

    @property
    def next_time(self) -> float:
        """When there is next something to do, unless an answer comes first."""
        may_begin = self._is_wanted and not self._is_testing and self._collector.is_up_to_date
        return min(self._quiet_from if may_begin else inf, self._collector.deadline)

    def added_to(self, report: Report) -> Report:
        """Give the report with the pods in it. The loop asks at every turn, so the last answer is kept."""
        users = self.users
        if not users:
            return report
        if self._made_from != (report, users):
            self._made_from = (report, users)
            self._made = with_users(report, users)
        return self._made

    def ask(self) -> None:
        """Ask for a look, which waits for a probe or a check to end."""
        self._is_wanted = True

    def begin_test(self) -> None:
        self._is_testing = True

    def end_test(self, used_nics: Collection[str], now: float) -> None:
        """Take in that a probe or a check has ended, which moved bytes through these NICs."""
        self._is_testing = False
        if used_nics:
            self._quiet_from = now + COUNTERS_LAG_SECONDS
            self._used_nics.update(used_nics)

    def turn(self, now: float, known: Callable[[], Observations]) -> None:
        """Begin a look if one is due, and take in one that has ended."""
        if (
            self._is_wanted
            and not self._is_testing
            and now >= self._quiet_from
            and self._collector.is_up_to_date
        ):
            self._is_wanted = False
            self._census.see_own_traffic(self._used_nics)
            self._used_nics.clear()
            self._collector.ask()
        answer = self._collector.poll(now)
        if isinstance(answer, Look):
            self._census.see(answer, known(), now)
        elif isinstance(answer, Failed):
            log.warning("No pod's transport is known, as %s", answer.why)
            self._census.see_nothing()
