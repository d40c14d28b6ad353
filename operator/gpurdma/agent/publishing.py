"""When the agent reads and writes its report, and how it bears the API server's absence and its refusals."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from random import Random
from typing import Any

from gpurdma.agent.reporting import Report
from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.stored_report import StoredReport
from gpurdma.agent.storing import encode
from gpurdma.diagnosis.judge import judge
from gpurdma.kube.api import ApiError
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.base import Mark, Model
from gpurdma.model.conclusions import Verdict
from gpurdma.model.observations import Host
from gpurdma.model.resource import Status
from gpurdma.model.text import clipped, printable

log = logging.getLogger(__name__)

_RATE_NOISE = 0.05
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)
"""What the server answers when it objects to the content."""


def is_news(new: Any, old: Any) -> bool:
    """Say whether a change is worth a write. The marks on the model's fields say which are not."""
    if new == old:
        return False
    if isinstance(new, Model) and isinstance(old, Model):
        return any(_field_is_news(new, old, name) for name in type(new).model_fields)
    if isinstance(new, list | tuple) and isinstance(old, list | tuple):
        return len(new) != len(old) or any(map(is_news, new, old))
    return True


def _field_is_news(new: Model, old: Model, name: str) -> bool:
    value = getattr(new, name)
    earlier = getattr(old, name)
    if name in new.marked(Mark.UNIMPORTANT):
        return False
    if value and earlier and name in new.marked(Mark.DRIFTING):
        return False
    if value and earlier and name in new.marked(Mark.NOISY):
        return bool(abs(value - earlier) > _RATE_NOISE * earlier)
    return is_news(value, earlier)


def without_detail(status: Status, refusal: str) -> Iterator[Status]:
    """Give ever barer forms of a refused status. Each has its verdict, and a finding that says why it is bare."""
    refusal = clipped(printable(refusal), 500)
    [note] = judge(Status(refusal=refusal)).findings
    verdict = {name: getattr(status, name) for name in Verdict.model_fields}
    bare = Status(host=Host(boot_id=status.host.boot_id), refusal=refusal, findings=[note]).but(**verdict)
    yield bare.but(
        findings=[*status.findings, note],
        conditions=status.conditions,
        last_probe_time=status.last_probe_time,
        observed_probe_request=status.observed_probe_request,
        observed_relearn_request=status.observed_relearn_request,
        observed_clear_request=status.observed_clear_request,
        check_request=status.check_request,
        check=status.check,
        memory=status.memory,
    )
    yield bare


class Publisher:
    """Keeps the stored report and the agent's own in step, with heartbeats and backoff."""

    def __init__(self, stored: StoredReport, settings: AgentSettings, now: float, random: Random) -> None:
        self._stored = stored
        self._settings = settings
        self._random = random
        # A random phase, kept for life, spreads the heartbeats of a fleet that started at once.
        self._next_beat = now + random.uniform(0, settings.heartbeat_interval)
        self._owes_a_write = True
        self._must_read = False
        self._retry_at = now
        self._restore_at = now
        self._failures = 0
        self._complaint = ""
        self._refusal = ""
        self._published: Report | None = None
        self._without_news: Report | None = None
        """The last report that was held against the published one, and is not worth a write."""

    def next_time(self, now: float) -> float:
        """Give the time at which there is next something to do, unless the report changes first."""
        if now < self._retry_at:
            return self._retry_at
        if self._stored.overwritten and now < self._restore_at:
            return min(self._next_beat, self._restore_at)
        return self._next_beat

    def notice(self, version: str | None) -> None:
        """Take in a version from the watch. Any other than ours counts, an older one too: etcd may be restored."""
        if version != self._stored.version:
            self._must_read = True

    def refresh(self, now: float, *, node_too: bool = False) -> None:
        """Read the report if it has changed. Each heartbeat also reads the Node, which the agent may not watch."""
        while now >= self._next_beat:
            self._next_beat += self._settings.heartbeat_interval
            self._owes_a_write = True
            node_too = True
        if now < self._retry_at or not (self._must_read or node_too):
            return
        with self.calling(now):
            if self._must_read:
                self._stored.read()
            else:
                self._stored.read_node()
            self._must_read = False

    def publish(self, report: Report, now: float) -> bool:
        """Write the report if that is due, and say whether the stored one is then up to date."""
        if now < self._retry_at:
            return False
        stored = self._stored
        with self.calling(now):
            if stored.driver_changing:
                # The operator has withdrawn the verdict, and would withdraw each new one again.
                if self._owes_a_write and not stored.missing:
                    stored.beat()
                self._owes_a_write = False
                return False
            must_restore = stored.overwritten and now >= self._restore_at
            if self._owes_a_write or must_restore or stored.missing or self._has_news(report):
                self._write(report.status.but(memory=encode(report.memory)))
                self._note_written(report)
                # Two agents on one node must not take turns as fast as they can.
                self._restore_at = now + self._settings.retry_min if must_restore else now
            return True
        return False

    def _has_news(self, report: Report) -> bool:
        """Say whether a report is worth a write. That takes a walk through it, and most turns bring the same one."""
        if report != self._without_news and is_news(report, self._published):
            return True
        self._without_news = report
        return False

    def _write(self, status: Status) -> None:
        """Store the status, or as much of it as the server takes. Else the last good verdict would stand."""
        refusal = self._offer(status)
        if refusal is None:
            self._refusal = ""
            return
        if str(refusal) != self._refusal:
            self._refusal = str(refusal)
            log.warning("The report was refused, and goes without its detail: %s", refusal)
        if all(map(self._offer, without_detail(status, str(refusal)))):
            raise refusal

    def _offer(self, status: Status) -> ApiError | None:
        """Try to store a status, and give the server's objection to it, if it has one."""
        try:
            self._stored.write(status.to_json())
        except ApiError as error:
            if error.code not in _REFUSALS:
                raise
            return error
        return None

    def _note_written(self, report: Report) -> None:
        status = report.status
        earlier = self._published.status if self._published else Status()
        if (status.path, status.reason) != (earlier.path, earlier.reason):
            log.info("Reported: %s", status.message, extra={"path": status.path, "reason": status.reason})
        self._published = report
        self._without_news = None
        self._owes_a_write = False
        self._failures = 0
        self._complaint = ""

    @contextmanager
    def calling(self, now: float) -> Iterator[None]:
        """Turn a failure of the calls within into a growing pause."""
        try:
            yield
        except ClusterError as error:
            if str(error) != self._complaint:
                log.warning("Cannot report, and will try again: %s", error)
            wait = min(2.0 ** min(self._failures, 10), self._settings.look_interval)
            self._retry_at = now + wait * self._random.uniform(0.5, 1)
            self._failures += 1
            self._complaint = str(error)
            # A write may have landed unanswered, or the report may be gone.
            self._must_read = True
            self._owes_a_write = True
