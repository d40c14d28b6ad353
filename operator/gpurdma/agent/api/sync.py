"""When the agent reads and writes its report, and how it bears the API server's absence."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random, uniform

from gpurdma.agent.api.report import StoredReport, is_news
from gpurdma.agent.settings import Settings
from gpurdma.kube.api import METADATA_LIST, REPORTS, Json
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.resource import Status

log = logging.getLogger(__name__)


class ReportSync:
    """Keeps the stored report and the agent's own in step, with heartbeats and backoff."""

    def __init__(self, stored: StoredReport, settings: Settings, now: float, random: Random) -> None:
        self._stored, self._settings, self._random = stored, settings, random
        # A random phase, kept for life, spreads the heartbeats of a fleet that started at once.
        self._next_beat = now + random.uniform(0, settings.heartbeat_interval)
        self._owed, self._must_read = True, False
        self._retry_at = self._restore_at = now
        self._failures, self._complaint = 0, ""
        self._encoded: tuple[Status | None, Json] = None, {}
        self._logged: object = None

    def next_time(self, now: float) -> float:
        if now < self._retry_at:
            return self._retry_at
        restoring = self._stored.overwritten and now < self._restore_at
        return min(self._next_beat, self._restore_at) if restoring else self._next_beat

    def notice(self, version: str | None) -> None:
        """Any other version counts, an older one too: etcd may have been restored."""
        self._must_read |= version != self._stored.version

    def refresh(self, now: float, *, node_too: bool = False) -> None:
        """Each heartbeat also reads the Node, which the agent may not watch."""
        while now >= self._next_beat:
            self._next_beat += self._settings.heartbeat_interval
            self._owed = node_too = True
        if now >= self._retry_at and (self._must_read or node_too):
            with self.calling(now):
                if self._must_read:
                    self._stored.read()
                else:
                    self._stored.read_node()
                self._must_read = False

    def publish(self, report: Status, now: float) -> bool:
        """Whether the stored report is now up to date."""
        if now < self._retry_at:
            return False
        if self._encoded[0] is not report:
            self._encoded = report, report.to_json()
        stored, status = self._stored, self._encoded[1]
        with self.calling(now):
            if stored.driver_changing:
                # The operator has withdrawn the verdict, and would withdraw each new one again.
                if self._owed and not stored.missing:
                    stored.beat()
                self._owed = False
                return False
            # Two agents on one node must not take turns as fast as they can.
            restore = stored.overwritten and now >= self._restore_at
            if self._owed or restore or stored.missing or is_news(status, stored.sent):
                stored.write(status)
                self._restore_at = now + self._settings.retry_min * restore
                self._owed, self._failures, self._complaint = False, 0, ""
                if self._logged != (verdict := {"path": report.path, "reason": report.reason}):
                    log.info("Reported: %s", report.message, extra=verdict)
                    self._logged = verdict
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


def watch_report(client: Client, node: str, timeout: float) -> Iterator[str | None]:
    """The report's resource versions without end, and None while there is no report."""
    only, failures = {"fieldSelector": f"metadata.name={node}"}, 0
    while True:
        began, seconds = time.monotonic(), math.ceil(timeout * uniform(0.5, 1))
        try:
            # Each watch starts from a list. After a restore, one from the last version would stay silent.
            found, version = client.collect(REPORTS, lambda item: item["metadata"], only, METADATA_LIST)
            yield found[0]["resourceVersion"] if found else None
            for kind, report in client.watch(REPORTS, only, version, seconds):
                if kind != "BOOKMARK":
                    yield None if kind == "DELETED" else report["metadata"]["resourceVersion"]
            failures = 0
        except ClusterError as error:
            log.debug("The watch starts again: %s", error)
            failures = min(failures + 1, 5)
        # A proxy that ends every watch at once must not make this a busy loop.
        time.sleep(max(0, began + 2**failures * uniform(0.5, 1) - time.monotonic()))
