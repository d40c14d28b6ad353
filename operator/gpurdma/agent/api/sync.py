"""When the agent talks to the API server, and how it bears the server's absence."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

from gpurdma.agent.api.report import StoredReport
from gpurdma.agent.settings import Settings
from gpurdma.kube.client import Json
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.resource import Status

log = logging.getLogger(__name__)


class ReportSync:
    def __init__(self, publisher: StoredReport, settings: Settings, now: float, random: Random) -> None:
        self._publisher = publisher
        self._settings = settings
        self._random = random
        # A random phase, kept for life, spreads the heartbeats of a fleet that started at once.
        self._next_beat = now + random.uniform(0, settings.heartbeat_interval)
        self._owed = True
        self._must_read = False
        self._retry_at = self._restore_at = now
        self._failures = 0
        self._complaint = ""
        self._encoded: tuple[Status | None, Json] = None, {}
        self._logged: object = None

    def next_time(self, now: float) -> float:
        if now < self._retry_at:
            return self._retry_at
        restoring = self._publisher.overwritten and now < self._restore_at
        return min(self._next_beat, self._restore_at) if restoring else self._next_beat

    def may_call(self, now: float) -> bool:
        return now >= self._retry_at

    def ring(self, version: str | None) -> None:
        self._must_read |= not self._publisher.has_seen(version)

    def refresh(self, now: float, *, node_too: bool = False) -> None:
        """Each heartbeat also reads the Node, which the agent may not watch."""
        while now >= self._next_beat:
            self._next_beat += self._settings.heartbeat_interval
            self._owed = node_too = True
        if self.may_call(now) and (self._must_read or node_too):
            with self.calling(now):
                if self._must_read:
                    self._publisher.read()
                else:
                    self._publisher.read_node()
                self._must_read = False

    def publish(self, report: Status, now: float) -> bool:
        """Whether the stored report is now up to date."""
        if not self.may_call(now):
            return False
        if self._encoded[0] is not report:
            self._encoded = report, report.to_json()
        publisher, status = self._publisher, self._encoded[1]
        with self.calling(now):
            if publisher.driver_changing:
                # The operator has withdrawn the verdict, and would withdraw each new one again.
                if self._owed and not publisher.missing:
                    publisher.beat()
                self._owed = False
                return False
            # Two agents on one node must not take turns as fast as they can.
            restore = publisher.overwritten and now >= self._restore_at
            if self._owed or restore or publisher.missing or publisher.has_news(status):
                publisher.write(status)
                self._restore_at = now + self._settings.retry_min * restore
                self._owed, self._failures, self._complaint = False, 0, ""
                self._log_verdict(report)
            return True
        return False

    @contextmanager
    def calling(self, now: float) -> Iterator[None]:
        try:
            yield
        except ClusterError as error:
            if str(error) != self._complaint:
                log.warning("Cannot report, and will try again: %s", error)
            wait = min(2.0 ** min(self._failures, 10), self._settings.look_interval)
            self._retry_at = now + wait * self._random.uniform(0.5, 1)
            self._failures, self._complaint = self._failures + 1, str(error)
            # A write may have landed unanswered, or the report may be gone.
            self._must_read = self._owed = True

    def _log_verdict(self, report: Status) -> None:
        if self._logged != (report.path, report.reason):
            self._logged = report.path, report.reason
            log.info("Reported: %s", report.message, extra={"path": report.path, "reason": report.reason})
