"""The agent's loop. Only it touches the tracker and the report: the watch and each probe post to its inbox."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random

from gpurdma.agent.api.report import StoredReport
from gpurdma.agent.api.sync import ReportSync
from gpurdma.agent.api.watch import watch_report
from gpurdma.agent.scanner import Scanner
from gpurdma.agent.settings import Settings
from gpurdma.agent.tracker import Job, Tracker
from gpurdma.kube.client import Client
from gpurdma.model import base
from gpurdma.model.resource import Status
from gpurdma.probe.prober import Prober

log = logging.getLogger(__name__)

_LONGEST_SLEEP = 30
_PATIENCE = 5
"""A probe usually answers within this, so `unknown` waits for it rather than take labels away for a moment."""


class Agent:
    def __init__(
        self,
        client: Client,
        node: str,
        scanner: Scanner,
        prober: Prober,
        settings: Settings,
        health: Path | None,
    ) -> None:
        self._scanner, self._prober, self._settings, self._health = scanner, prober, settings, health
        self._watch = partial(watch_report, client, node, self._ring, settings.watch_timeout)
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._random = Random()
        self._publisher = StoredReport(client, node)
        self._reporter = ReportSync(self._publisher, settings, time.monotonic(), self._random)
        self._tracker: Tracker
        self._next_look = 0.0
        self._probing_since: float | None = None
        self._driver_was_changing = False

    def run(self) -> None:
        """Returns when the container should be started again."""
        self._resume()
        self._in_background(self._watch)
        while True:
            now = time.monotonic()
            self._show_life(now)
            self._turn(now)
            if self._probing_since is None and self._tracker.should_restart(now) and self._take_leave(now):
                return
            self._wait(self._next_time(now))

    def _resume(self) -> None:
        """Until the stored report is read, nothing may be probed: it may be paused, or hold every result."""
        while True:
            now = time.monotonic()
            self._show_life(now)
            with self._reporter.calling(now):
                self._tracker = Tracker(self._settings, self._publisher.resume(), now, self._random)
                self._driver_was_changing = self._publisher.withdrawn_for_driver
                return
            self._wait(self._reporter.next_time(now))

    def _turn(self, now: float) -> None:
        looking = now >= self._next_look
        self._reporter.refresh(now, node_too=looking and self._publisher.driver_changing)
        driver_is_back = self._driver_was_changing and not self._publisher.driver_changing
        if looking or driver_is_back:
            self._look(now)
        if driver_is_back:
            self._tracker.probe_all()
        self._driver_was_changing = self._publisher.driver_changing
        if self._probing_since is None and not self._publisher.driver_changing:
            self._probe_if_due(now)
        report = self._tracker.report(base.now())
        if not (report.path == "unknown" and self._answer_is_near(now)):
            self._reporter.publish(report, now)

    def _look(self, now: float) -> None:
        self._tracker.see(self._scanner.look(now), now, base.now())
        self._next_look = now + self._settings.look_interval

    def _probe_if_due(self, now: float) -> None:
        if self._tracker.job(self._publisher.spec, now) is None:
            return
        # A worker would hold the driver open, and with that fail an upgrade that has just begun.
        self._reporter.refresh(now, node_too=True)
        self._look(now)
        if not self._publisher.driver_changing and (job := self._tracker.job(self._publisher.spec, now)):
            log.debug("Probing %s", ", ".join(job.gpus) or "a node with no GPU")
            self._probing_since = now
            self._in_background(partial(self._probe, job))

    def _probe(self, job: Job) -> None:
        self._inbox.put(partial(self._finish, job, self._prober.run(job.planned, job.gpus, job.spare)))

    def _finish(self, job: Job, fresh: Status) -> None:
        now = time.monotonic()
        self._look(now)
        self._tracker.finish(job, fresh, now, base.now())
        self._probing_since = None

    def _answer_is_near(self, now: float) -> bool:
        return self._probing_since is not None and now < self._probing_since + _PATIENCE

    def _take_leave(self, now: float) -> bool:
        """Only once the count of restarts is stored, or they would never grow rarer."""
        if self._publisher.spec.paused or self._publisher.driver_changing:
            return False
        if not self._reporter.publish(self._tracker.report(base.now(), restarting=True), now):
            return False
        log.warning("A driver is loaded that this container cannot reach. Ending, to be started again.")
        return True

    def _next_time(self, now: float) -> float:
        times = [self._next_look, self._reporter.next_time(now)]
        if self._probing_since is not None:
            times += [self._probing_since + _PATIENCE] * self._answer_is_near(now)
        elif not self._publisher.spec.paused and not self._publisher.driver_changing:
            times.append(self._tracker.next_probe)
        return min(times)

    def _wait(self, until: float) -> None:
        try:
            self._inbox.get(timeout=min(max(until - time.monotonic(), 0), _LONGEST_SLEEP))()
        except queue.Empty:
            return

    def _show_life(self, now: float) -> None:
        # Workers end by their deadline, so a probe this far past it will never return.
        wedged = (
            self._probing_since is not None and now - self._probing_since > 10 * self._settings.timeout + 60
        )
        if self._health and not wedged:
            self._health.touch()

    def _ring(self, version: str | None) -> None:
        self._inbox.put(partial(self._reporter.ring, version))

    def _in_background(self, work: Callable[[], None]) -> None:
        """A thread that died quietly would leave heartbeats vouching for an agent that does nothing."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._inbox.put(partial(_raise, error))

        threading.Thread(target=guarded, daemon=True).start()


def _raise(error: Exception) -> None:
    raise error
