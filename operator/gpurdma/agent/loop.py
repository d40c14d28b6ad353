"""The agent's loop. Each turn reads the report, takes the collectors' answers, starts the work that is due, and writes.

Only the loop touches the tracker and the report, and it never reads the machine itself. The watch, the collectors and
the work run in threads, and post to its inbox.
"""

import logging
import queue
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from copy import deepcopy
from functools import partial
from math import inf
from random import Random
from typing import Any, NamedTuple

from gpurdma.agent.collectors.collector import Collector, Failed, NotHere
from gpurdma.agent.collectors.gpu_health import read_faulty_gpus
from gpurdma.agent.collectors.kubelet import read_allocations
from gpurdma.agent.collectors.sysfs import Scanner
from gpurdma.agent.publishing import Publisher
from gpurdma.agent.reporting import Report
from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.snapshot import Snapshot
from gpurdma.agent.stored_report import StoredReport
from gpurdma.agent.storing import read_status, recall
from gpurdma.agent.tracker import DueProbe, Tracker
from gpurdma.agent.user_watch import UserWatch
from gpurdma.agent.watch import Watch
from gpurdma.agent.watching.breakdowns import probe_results
from gpurdma.agent.watching.clock import Moment
from gpurdma.agent.watching.transport import COUNTERS_LAG_SECONDS
from gpurdma.check.session import CheckFollower
from gpurdma.host.scanning import NoSysfs
from gpurdma.kube.api import METADATA_LIST, REPORTS
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.model import base
from gpurdma.model.allocations import Allocations
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import DRIVER_CHANGING
from gpurdma.probe.prober import Prober

log = logging.getLogger(__name__)

_LONGEST_SLEEP = 30
_UNKNOWN_WAITS_SECONDS = 5
"""A probe usually answers within this, so `unknown` waits for it rather than take labels away for a moment."""
_LEAST_COLLECTOR_TIMEOUT = 20
"""A collector may start a process, which takes seconds on a loaded node, however short `timeout` is."""
_LEAST_HEALTH_PAUSE = 60
"""Xids can come by hundreds a second, and asking the driver takes a process."""


class Work(NamedTuple):
    """Something that needs the node's devices, as a probe or a check does. One runs at a time."""

    run: Callable[[], Any]
    """It is called in a thread of its own."""
    finish: Callable[[Any], Collection[str]]
    """It is called in the loop with what `run` returned, after a fresh look at the machine, and names the NICs used."""
    deadline: float
    """Past this it will never return, and the agent stops showing life."""
    nics: list[str]
    """Those that it may move bytes through."""


class Agent:
    """Keeps one node's report true."""

    def __init__(self, client: Client, node: str, prober: Prober, settings: AgentSettings) -> None:
        self._client = client
        self._node = node
        self._prober = prober
        self._settings = settings
        self._clock_offset = time.time() - time.monotonic()
        self._inbox: queue.SimpleQueue[Callable[[], None] | Exception] = queue.SimpleQueue()
        self._stored = StoredReport(client, node)
        self._publisher = Publisher(self._stored, settings, self._now(), Random())
        self._checks = CheckFollower(prober, self._inbox.put)
        self._tracker: Tracker
        self._watch: Watch
        self._users: UserWatch

        scanner = Scanner(prober.root, prober.scan, settings.heartbeat_interval, prober.read_timeout)
        timeout = self._collector_timeout
        self._sysfs: Collector[Snapshot] = Collector(
            "sysfs", lambda: scanner.look(self._now()), timeout, self._wake
        )
        self._kubelet: Collector[Allocations] = Collector(
            "the kubelet's answer", partial(read_allocations, prober.kubelet), timeout, self._wake
        )
        self._gpu_health: Collector[list[str]] = Collector(
            "the GPUs' health", lambda: read_faulty_gpus(prober, self._tracker.gpus), timeout, self._wake
        )
        self._next_health_look = self._now() + settings.heartbeat_interval
        self._last_health_look = -inf
        self._has_looked = False
        self._next_look = 0.0

        self._work: Work | None = None
        self._unfinished: Callable[[], Collection[str]] | None = None
        """What is left to do of work that has ended, once the machine has been looked at again."""
        self._unknown_waits_until = 0.0
        self._driver_was_changing = False

    def run(self) -> None:
        """Run until the container should be started again."""
        self._resume()
        self._in_background(self._relay_watch)
        while True:
            now = self._show_life()
            self._turn(now)
            if self._work is None and self._tracker.should_restart(now) and self._may_end(now):
                return
            self._wait(self._next_time(now))

    def _now(self) -> float:
        """Give the seconds since 1970, on a clock that does not jump when the node's is set."""
        return time.monotonic() + self._clock_offset

    @property
    def _collector_timeout(self) -> float:
        return max(3 * self._settings.timeout, _LEAST_COLLECTOR_TIMEOUT)

    def _resume(self) -> None:
        """Read the stored report. Until then nothing may be probed: it may be paused, or hold every result."""
        while True:
            now = self._show_life()
            with self._publisher.calling(now):
                self._stored.read()
                status = read_status(deepcopy(self._stored.status))
                memory = recall(status, now, booted_at=self._clock_offset)
                self._tracker = Tracker(
                    self._settings, memory, status.conditions, now, Random(), self._stored.last_heard
                )
                self._watch = Watch(
                    self._tracker.watcher,
                    self._prober.root,
                    self._wake,
                    look_interval=self._settings.look_interval,
                    timeout=self._collector_timeout,
                    read_timeout=self._prober.read_timeout,
                )
                users = status.users if self._settings.users else None
                self._users = UserWatch(self._prober.root, users or [], self._collector_timeout, self._wake)
                self._driver_was_changing = status.reason == DRIVER_CHANGING
                return
            self._wait(self._publisher.next_time(now))

    def _relay_watch(self) -> None:
        """Tell the loop each version of the report. A refusal ends no agent: its own writes will say why."""
        while True:
            try:
                changes = self._client.follow(
                    REPORTS, [self._node], relist_after=self._settings.watch_timeout, accept=METADATA_LIST
                )
                for _, report in changes:
                    version = report["metadata"]["resourceVersion"] if report else None
                    self._inbox.put(partial(self._publisher.notice, version))
            except ClusterError as error:
                log.debug("The watch starts again: %s", error)
                time.sleep(self._settings.retry_min)

    def _turn(self, now: float) -> None:
        is_time_to_look = now >= self._next_look
        self._publisher.refresh(now, node_too=is_time_to_look and self._stored.driver_changing)
        if self._driver_was_changing and not self._stored.driver_changing:
            self._tracker.probe_all()
            is_time_to_look = True
        self._driver_was_changing = self._stored.driver_changing
        spec = self._stored.spec
        self._tracker.see_relearn_request(spec.relearn_request)
        self._tracker.see_blame(spec.failed_check)
        self._checks.see(spec.check, held_back=self._is_held_back)
        at = Moment(now, base.now())
        self._take_link_results(at)
        if is_time_to_look:
            self._ask_collectors(now)
        self._ask_for_gpu_health(now)
        is_fresh = self._collect(now)
        if self._has_looked and self._watch.turn(at):
            self._tracker.follow_the_watcher(at)
        if self._tracker.watcher.take_gpu_error():
            self._next_health_look = min(self._next_health_look, self._last_health_look + _LEAST_HEALTH_PAUSE)
        if self._unfinished and self._sysfs.is_up_to_date:
            self._finish_work(self._unfinished(), at)
        self._tracker.see_clear_request(spec.clear_request, at)
        if self._work is None and self._due_work(now):
            self._start_work(now, after_a_fresh_look=is_fresh)
        if self._has_looked:
            self._users.turn(now, lambda: self._tracker.report(at.wall).status)
            self._publish(now)

    @property
    def _is_held_back(self) -> bool:
        """Whether no device may be opened now."""
        return self._stored.spec.paused or self._stored.driver_changing

    def _take_link_results(self, at: Moment) -> None:
        """Take in a check's results in the turn of the answer that brought them, so that one write has both."""
        if results := self._checks.take_results():
            self._tracker.see_link_results([(result.nic, result.passed) for result in results], at.wall)
            self._tracker.watcher.see_link_results(results, at)
            self._tracker.follow_the_watcher(at)

    def _ask_collectors(self, now: float) -> None:
        self._next_look = now + self._settings.look_interval
        if self._sysfs.is_up_to_date:
            self._sysfs.ask()
        if self._tracker.held_gpus and not self._is_held_back:
            self._kubelet.ask()
        if self._settings.users and (self._tracker.gpus or self._users.users):
            self._users.ask()

    def _ask_for_gpu_health(self, now: float) -> None:
        if now < self._next_health_look:
            return
        self._last_health_look = now
        self._next_health_look = now + self._settings.heartbeat_interval
        # Its worker holds the driver for a moment, so it must not start in an upgrade either.
        self._publisher.refresh(now, node_too=True)
        if not self._is_held_back:
            self._gpu_health.ask()

    def _collect(self, now: float) -> bool:
        """Pass the collectors' answers on to the tracker, and say whether the machine has just been looked at."""
        allocations = self._kubelet.poll(now)
        if allocations:
            # Without the kubelet's word, a probe must find out afresh what holds each GPU.
            self._tracker.see_allocations(
                allocations if isinstance(allocations, Allocations) else Allocations()
            )
        faulty = self._gpu_health.poll(now)
        if isinstance(faulty, Failed):
            # A driver that does not answer may have lost a GPU, which only a probe can tell.
            log.warning("The GPUs are probed, as %s", faulty.why)
            self._tracker.see_faulty_gpus([gpu.pci for gpu in self._tracker.gpus])
        elif isinstance(faulty, list):
            self._tracker.see_faulty_gpus(faulty)
        match self._sysfs.poll(now):
            case None:
                return False
            case NotHere(why) if not self._has_looked:
                raise NoSysfs(why)
            case NotHere(why) | Failed(why):
                self._tracker.see_nothing(why)
            case snapshot:
                self._tracker.see(snapshot, now, base.now())
        self._has_looked = True
        return self._sysfs.is_up_to_date

    def _due_work(self, now: float) -> Work | None:
        """Give the most urgent work that is due. Asking starts nothing."""
        if self._stored.driver_changing:
            return None
        timeout = self._settings.timeout
        if self._tracker.sees_the_node and (
            session := self._checks.due(self._tracker.report(base.now()).status)
        ):
            deadline = now + 4 * (session.task.seconds + 2 * timeout)
            nics = [end.nic for end in session.task.ends]
            return Work(session.run, lambda _: nics, deadline, nics)
        if probe := self._tracker.due_probe(self._stored.spec, now):
            run = partial(self._prober.run, probe.planned, probe.gpus, probe.restraint)
            return Work(run, partial(self._merge_probe, probe), now + 10 * timeout + 60, probe.nics)
        return None

    def _start_work(self, now: float, *, after_a_fresh_look: bool) -> None:
        """Start the work that is due, or first ask for the look that it must rest on."""
        self._unknown_waits_until = now + _UNKNOWN_WAITS_SECONDS
        if not after_a_fresh_look:
            if self._sysfs.is_up_to_date:
                self._sysfs.ask()
                # What the counters show by now is none of this work's doing.
                self._watch.read_at(now)
                self._wake()
            return
        # A worker would hold the driver open, and with that fail an upgrade that has just begun.
        self._publisher.refresh(now, node_too=True)
        if work := self._due_work(now):
            self._work = work
            self._tracker.watcher.begin_test(work.nics)
            self._users.begin_test()
            self._in_background(lambda: self._inbox.put(partial(self._end_work, work, work.run())))

    def _end_work(self, work: Work, result: object) -> None:
        self._unfinished = partial(work.finish, result)
        self._sysfs.ask()

    def _finish_work(self, used: Collection[str], at: Moment) -> None:
        self._users.end_test(used, at.seconds)
        self._tracker.watcher.end_test(used, self._prober.supervisor.take_failed_connections(), at)
        self._watch.read_at(at.seconds + COUNTERS_LAG_SECONDS)
        self._work = None
        self._unfinished = None
        self._unknown_waits_until = 0

    def _merge_probe(self, probe: DueProbe, fresh: Status) -> Collection[str]:
        log.debug("Probed %s", ", ".join(probe.gpus) or "a node with no GPU")
        self._tracker.finish(probe, fresh, self._now(), base.now())
        return probe_results(fresh).keys()

    def _report(self, *, restarting: bool = False) -> Report:
        report = self._users.added_to(self._tracker.report(base.now(), restarting=restarting))
        return report._replace(status=report.status.but(check=self._checks.answer))

    def _publish(self, now: float) -> None:
        report = self._report()
        if report.status.path != "unknown" or now >= self._unknown_waits_until:
            self._publisher.publish(report, now)

    def _may_end(self, now: float) -> bool:
        """Store the count of restarts, and say whether that worked. Without it they would never grow rarer."""
        if self._is_held_back or not self._publisher.publish(self._report(restarting=True), now):
            return False
        log.warning("A driver is loaded that this container cannot reach. Ending, to be started again.")
        return True

    def _next_time(self, now: float) -> float:
        """Give the time of the next turn, unless something is posted first."""
        times = [self._next_look, self._next_health_look, self._publisher.next_time(now)]
        if self._has_looked:
            times += [self._watch.next_time, self._users.next_time]
        times += [collector.deadline for collector in (self._sysfs, self._kubelet, self._gpu_health)]
        could_probe = self._tracker.sees_the_node and self._sysfs.is_up_to_date
        if now < self._unknown_waits_until:
            times.append(self._unknown_waits_until)
        elif could_probe and self._work is None and not self._is_held_back:
            times.append(self._tracker.next_probe)
        return min(times)

    def _wake(self) -> None:
        self._inbox.put(lambda: None)

    def _wait(self, until: float) -> None:
        with suppress(queue.Empty):
            posted = self._inbox.get(timeout=min(max(until - self._now(), 0), _LONGEST_SLEEP))
            if isinstance(posted, Exception):
                raise posted
            posted()

    def _show_life(self) -> float:
        """Touch the health file, unless work is overdue, and give the time."""
        now = self._now()
        is_stuck = self._work is not None and self._unfinished is None and now > self._work.deadline
        if self._settings.health_file and not is_stuck:
            self._settings.health_file.touch()
        return now

    def _in_background(self, work: Callable[[], None]) -> None:
        """Run this in a thread whose failure ends the agent. Else heartbeats would vouch for one that does nothing."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._inbox.put(error)

        threading.Thread(target=guarded, daemon=True).start()
