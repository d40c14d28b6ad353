"""The agent's loop. Each turn reads the report, looks at the machine, starts the work that is due, and writes.

Only the loop touches the tracker and the report. The watch and the work run in threads, and post to its inbox.
"""

import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any, NamedTuple

from gpurdma.agent.api.report import StoredReport
from gpurdma.agent.api.sync import ReportSync, watch_report
from gpurdma.agent.scanner import Scanner
from gpurdma.agent.settings import Settings
from gpurdma.agent.tracker import Job, Tracker
from gpurdma.check.session import Checks
from gpurdma.kube.client import Client
from gpurdma.model import base
from gpurdma.model.allocations import Allocations
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import DRIVER_CHANGING
from gpurdma.probe.prober import Prober

log = logging.getLogger(__name__)

_LONGEST_SLEEP = 30
_PATIENCE = 5
"""A probe usually answers within this, so `unknown` waits for it rather than take labels away for a moment."""


class Work(NamedTuple):
    """Something that needs the node's devices, such as a probe. One runs at a time."""

    run: Callable[[], Any]  # Called in a thread of its own.
    finish: Callable[[Any], None]  # Called in the loop, with what `run` returned.
    deadline: float  # Past this it will never return, and the agent stops showing life.


class Agent:
    """Keeps one node's report true."""

    def __init__(
        self, client: Client, node: str, scanner: Scanner, prober: Prober, settings: Settings
    ) -> None:
        self._scanner, self._prober, self._settings = scanner, prober, settings
        self._inbox: queue.SimpleQueue[Callable[[], None] | Exception] = queue.SimpleQueue()
        self._stored = StoredReport(client, node)
        self._sync = ReportSync(self._stored, settings, time.monotonic(), Random())
        self._versions = watch_report(client, node, settings.watch_timeout)
        self._checks = Checks(prober, self._inbox.put)
        self._tracker: Tracker
        self._work: Work | None = None
        self._next_look = self._patient_until = 0.0
        self._driver_was_changing = False
        self._asking_kubelet = False

    def run(self) -> None:
        """Returns when the container should be started again."""
        self._resume()
        self._in_background(self._relay_watch)
        while True:
            self._turn(now := self._show_life())
            if self._work is None and self._tracker.should_restart(now) and self._may_end(now):
                return
            self._wait(self._next_time(now))

    def _resume(self) -> None:
        """Until the stored report is read, nothing may be probed: it may be paused, or hold every result."""
        while True:
            with self._sync.calling(now := self._show_life()):
                stored = self._stored.resume()
                self._tracker = Tracker(self._settings, stored, now, Random())
                self._driver_was_changing = stored.reason == DRIVER_CHANGING
                return
            self._wait(self._sync.next_time(now))

    def _relay_watch(self) -> None:
        for version in self._versions:
            self._inbox.put(partial(self._sync.notice, version))

    def _turn(self, now: float) -> None:
        looking = now >= self._next_look
        self._sync.refresh(now, node_too=looking and self._stored.driver_changing)
        driver_is_back = self._driver_was_changing and not self._stored.driver_changing
        if looking or driver_is_back:
            self._look(now)
        if driver_is_back:
            self._tracker.probe_all()
        self._driver_was_changing = self._stored.driver_changing
        spec = self._stored.spec
        self._tracker.see_blame(spec.failed_check)
        self._checks.see(spec.check, held_back=spec.paused or self._stored.driver_changing)
        if self._work is None and self._due_work(now):
            # A worker would hold the driver open, and with that fail an upgrade that has just begun.
            self._sync.refresh(now, node_too=True)
            self._look(now)
            if work := self._due_work(now):
                self._work, self._patient_until = work, now + _PATIENCE
                self._in_background(lambda: self._inbox.put(partial(self._finish, work, work.run())))
        if looking and not (spec.paused or self._stored.driver_changing):
            self._ask_kubelet()
        report = self._tracker.report(base.now())
        if report.path != "unknown" or now >= self._patient_until:
            self._sync.publish(self._checks.answered(report), now)

    def _look(self, now: float) -> None:
        self._tracker.see(self._scanner.look(now), now, base.now())
        self._next_look = now + self._settings.look_interval

    def _ask_kubelet(self) -> None:
        """Find out on the side whether the GPUs that wait for their pods have become free."""
        if self._asking_kubelet or not self._tracker.held_gpus:
            return
        self._asking_kubelet = True
        self._in_background(
            lambda: self._inbox.put(partial(self._hear_kubelet, self._prober.kubelet.allocations()))
        )

    def _hear_kubelet(self, allocations: Allocations) -> None:
        self._asking_kubelet = False
        self._tracker.see_allocations(allocations)

    def _due_work(self, now: float) -> Work | None:
        """Each kind of work is asked here, the most urgent first. Asking starts nothing."""
        if not self._stored.driver_changing and (
            session := self._checks.due(self._tracker.report(base.now()))
        ):
            return Work(
                session.run, lambda _: None, now + 4 * (session.task.seconds + 2 * self._settings.timeout)
            )
        if self._stored.driver_changing or not (job := self._tracker.job(self._stored.spec, now)):
            return None
        run = partial(self._prober.run, job.planned, job.gpus, job.restraint)
        return Work(run, partial(self._merge_probe, job), now + 10 * self._settings.timeout + 60)

    def _merge_probe(self, job: Job, fresh: Status) -> None:
        log.debug("Probed %s", ", ".join(job.gpus) or "a node with no GPU")
        self._look(now := time.monotonic())
        self._tracker.finish(job, fresh, now, base.now())

    def _finish(self, work: Work, result: object) -> None:
        work.finish(result)
        self._work, self._patient_until = None, 0.0

    def _may_end(self, now: float) -> bool:
        """Only once the count of restarts is stored, or they would never grow rarer."""
        if self._stored.spec.paused or self._stored.driver_changing:
            return False
        if not self._sync.publish(
            self._checks.answered(self._tracker.report(base.now(), restarting=True)), now
        ):
            return False
        log.warning("A driver is loaded that this container cannot reach. Ending, to be started again.")
        return True

    def _next_time(self, now: float) -> float:
        times = [self._next_look, self._sync.next_time(now)]
        if now < self._patient_until:
            times.append(self._patient_until)
        elif not (self._work or self._stored.spec.paused or self._stored.driver_changing):
            times.append(self._tracker.next_probe)
        return min(times)

    def _wait(self, until: float) -> None:
        with suppress(queue.Empty):
            posted = self._inbox.get(timeout=min(max(until - time.monotonic(), 0), _LONGEST_SLEEP))
            if isinstance(posted, Exception):
                raise posted
            posted()

    def _show_life(self) -> float:
        now = time.monotonic()
        if self._settings.health_file and not (self._work and now > self._work.deadline):
            self._settings.health_file.touch()
        return now

    def _in_background(self, work: Callable[[], None]) -> None:
        """A thread that died quietly would leave heartbeats vouching for an agent that does nothing."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._inbox.put(error)

        threading.Thread(target=guarded, daemon=True).start()
