"""The agent's decisions: when to probe, and what to report. It is told the time, and does no I/O."""

from dataclasses import dataclass
from datetime import datetime
from random import Random

from gpurdma.agent.gpu_state import Schedule
from gpurdma.agent.restarts import container_is_behind, least_lifetime
from gpurdma.agent.results import coverage
from gpurdma.agent.results.merge import forget, merge, newly_failing
from gpurdma.agent.results.store import Knowledge
from gpurdma.agent.scanner import Snapshot
from gpurdma.agent.settings import Settings
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.shortening import shorten
from gpurdma.model.memory import AgentMemory, Kept
from gpurdma.model.resource import Spec, Status


@dataclass(frozen=True)
class Job:
    planned: Status
    gpus: list[str]
    spare: list[str]
    """Those not to open if they are in use."""
    request: str | None = None
    confirming: bool = False


class Tracker:
    """`now` is on the monotonic clock, and `wall` is only for the times that people read."""

    def __init__(self, settings: Settings, stored: Status | None, now: float, random: Random) -> None:
        stored = stored or Status()
        memory = stored.agent or AgentMemory()
        self._settings = settings
        self._started = now
        self._schedule = Schedule(settings, random)
        self._knowledge = Knowledge.resumed(stored)
        self._kept = {kept.gpu: float(kept.since) for kept in memory.kept or ()}
        self._spared = set(memory.spared or ())
        self._restarts = memory.restarts or 0
        self._served = stored.observed_probe_request
        self._conditions = stored.conditions
        self._due_for_a_port: set[str] = set()
        self._confirmation: Job | None = None
        self._devices_changed = self._container_is_behind = False
        self._report: Status | None = None

    @property
    def next_probe(self) -> float:
        first = self._confirmation or (self._knowledge.known.last_probe_time is None and not self._gpus)
        return float("-inf") if first else self._schedule.next_time

    @property
    def _gpus(self) -> list[str]:
        return [gpu.pci for gpu in self._knowledge.known.gpus or ()]

    def see(self, snapshot: Snapshot, now: float, wall: datetime) -> None:
        before, self._knowledge = self._knowledge, self._knowledge.after_look(snapshot, now, self._settings)
        if self._knowledge is before:
            return
        self._report = None
        if before.snapshot and _devices(before.snapshot) != _devices(snapshot):
            self._devices_changed = True
        if before.known.fingerprint != snapshot.fingerprint:
            self._kept, self._spared, self._restarts, self._confirmation = {}, set(), 0, None
            self._container_is_behind = False
            self._due_for_a_port.clear()
            self._schedule.clear()
            self.probe_all()
        elif before.snapshot is None:
            self._resume_schedule(now, wall)
        else:
            self._follow_ports(before.known)

    def probe_all(self) -> None:
        self._schedule.at_once(self._gpus)

    def job(self, spec: Spec, now: float) -> Job | None:
        if spec.paused:
            self._expire_without_probe(now)
            return None
        if self._confirmation:
            return self._confirmation
        request = spec.probe_request if spec.probe_request not in ("", self._served) else None
        if request is None and now < self.next_probe:
            return None
        shown = Machine(coverage.without_waiting_rails(self._knowledge.known))
        spared = coverage.has_result if request else coverage.must_be_spared
        always = self._gpus if self._settings.never_open_busy else () if request else self._due_for_a_port
        spare = [gpu.pci for gpu in shown.gpus if gpu.pci in always or spared(shown, gpu)]
        return Job(
            self._knowledge.planned, self._gpus if request else self._schedule.due(now), spare, request
        )

    def finish(self, job: Job, fresh: Status, now: float, wall: datetime) -> None:
        """Call `see` first: a probe during which the grounds changed shows nothing."""
        known = self._knowledge.known
        self._confirmation = self._report = None
        if job.planned.fingerprint != known.fingerprint:
            return
        merged = merge(known, fresh, job.gpus, self._expired(now))
        if not job.confirming and (doubted := newly_failing(known, merged.status)):
            self._confirmation = Job(self._knowledge.planned, doubted, doubted, job.request, confirming=True)
            probed = [gpu for gpu in job.gpus if gpu not in doubted]
            merged = merge(known, fresh, probed, self._expired(now))
        else:
            probed, self._served = job.gpus, job.request or self._served
        only_spared = bool(probed) and merged.spared == set(probed) and not job.request
        self._knowledge = self._knowledge.but(
            merged.status.but(last_probe_time=known.last_probe_time if only_spared else wall)
        )
        self._spared = self._spared - set(probed) | merged.spared
        self._kept = {gpu: since for gpu, since in self._kept.items() if gpu not in probed} | {
            gpu: self._kept.get(gpu, now) for gpu in merged.kept
        }
        if not only_spared:
            self._container_is_behind = container_is_behind(fresh)
            self._restarts = self._restarts if self._container_is_behind else 0
        self._reschedule(probed, job.planned, now)

    def should_restart(self, now: float) -> bool:
        """Only the chart sets `gpu_access`, so it also says that a kubelet will start us again."""
        if self._settings.gpu_access is None or not self._container_is_behind:
            return False
        lifetime = least_lifetime(
            self._restarts, devices_changed=self._devices_changed, settings=self._settings
        )
        return now - self._started >= lifetime

    def report(self, wall: datetime, *, restarting: bool = False) -> Status:
        """The same object as before, while nothing has changed."""
        if self._report is None or restarting:
            memory = AgentMemory(
                drops=self._knowledge.drops or None,
                kept=[Kept(gpu=gpu, since=int(since)) for gpu, since in sorted(self._kept.items())] or None,
                spared=sorted(self._spared) or None,
                restarts=self._restarts + (restarting and not self._devices_changed) or None,
            )
            status = coverage.without_waiting_rails(self._knowledge.known).but(
                agent=memory if memory.to_json() else None,
                observed_probe_request=self._served,
                conditions=self._conditions,
                last_heartbeat_time=wall,
            )
            self._report = shorten(judge(status)).but(last_heartbeat_time=None)
            self._conditions = self._report.conditions
        return self._report

    def _follow_ports(self, before: Status) -> None:
        gpus = coverage.with_a_new_chance(before, self._knowledge.known)
        self._schedule.at_once(gpus)
        self._due_for_a_port |= gpus

    def _expired(self, now: float) -> set[str]:
        return {gpu for gpu, since in self._kept.items() if now >= since + self._settings.stale_after}

    def _expire_without_probe(self, now: float) -> None:
        if expired := self._expired(now):
            self._knowledge = self._knowledge.but(forget(self._knowledge.known, expired))
            self._kept = {gpu: since for gpu, since in self._kept.items() if gpu not in expired}
            self._report = None

    def _resume_schedule(self, now: float, wall: datetime) -> None:
        """A restart may have brought a fix, so whatever did not pass is tried again at once."""
        known = self._knowledge.known
        self._kept = {gpu: since for gpu, since in self._kept.items() if gpu in self._gpus}
        self._spared &= set(self._gpus)
        machine = Machine(coverage.without_waiting_rails(known) if known.shortened else known)
        good = {
            gpu.pci: gpu.probed_at
            for gpu in machine.gpus
            if gpu.probed_at and gpu.pci not in self._kept and machine.gpu_outcome(gpu, "dmabuf").passed
        }
        ago = max([0.0, *((wall - moment).total_seconds() for moment in good.values())])
        self.probe_all()
        self._schedule.tested(good, now, ago)

    def _reschedule(self, probed: list[str], planned: Status, now: float) -> None:
        known = self._knowledge.known
        machine, shown = Machine(known), Machine(coverage.without_waiting_rails(known))
        valid = {gpu.pci for gpu in shown.gpus if coverage.has_result(shown, gpu)}
        settled = {gpu.pci for gpu in machine.gpus if coverage.is_settled(machine, gpu)} - self._kept.keys()
        busy, opened = self._spared & set(probed), set(probed) - self._spared
        self._due_for_a_port -= opened
        expiry = min(self._kept.values(), default=float("inf")) + self._settings.stale_after
        self._schedule.busy(busy & valid, now, has_result=True)
        self._schedule.busy(busy - valid, now, has_result=False)
        self._schedule.tested(opened & settled, now)
        self._schedule.not_tested(opened - settled, now, expiry)
        # A port may have come up while the probe ran.
        self._follow_ports(planned)


def _devices(snapshot: Snapshot) -> tuple[str, list[str]]:
    return snapshot.fingerprint, [nic.name for nic in snapshot.status.nics or () if not nic.hidden]
