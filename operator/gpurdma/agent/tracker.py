"""The agent's decisions: when to probe, and what to report. It is told the time, and does no I/O."""

from dataclasses import replace
from datetime import datetime
from math import inf
from random import Random
from typing import NamedTuple, cast

from gpurdma.agent.gpu_state import GpuState, Phase
from gpurdma.agent.inventory import Inventory
from gpurdma.agent.restarts import container_is_behind, least_lifetime, may_be_refused
from gpurdma.agent.results import coverage
from gpurdma.agent.results.merge import Merge, newly_failing
from gpurdma.agent.results.store import Results, without_results
from gpurdma.agent.results.wrong_bytes import with_new_wrong_bytes
from gpurdma.agent.scanner import Snapshot
from gpurdma.agent.settings import Settings
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.shortening import shorten
from gpurdma.model.allocations import Allocations
from gpurdma.model.memory import AgentMemory, Kept
from gpurdma.model.observations import MOST_HOLDERS
from gpurdma.model.resource import Spec, Status
from gpurdma.model.task import FailedCheck
from gpurdma.probe.prober import Restraint


class Job(NamedTuple):
    """A probe that is due."""

    planned: Status
    gpus: list[str]
    restraint: Restraint
    request: str | None


class Tracker:
    """Follows the node through looks and probes. `now` is monotonic, and `wall` is for people to read."""

    def __init__(self, settings: Settings, stored: Status, now: float, random: Random) -> None:
        self._settings, self._started, self._random = settings, now, random
        memory = stored.agent or AgentMemory()
        self._inventory = Inventory(memory.drops or [])
        untimed = [pair.but(bandwidth=None) for pair in stored.known_pairs]
        self._known = stored if settings.bandwidth else stored.but(pairs=untimed)  # Devices with results.
        kept = {kept.gpu: kept.since for kept in memory.kept or ()}
        self._gpus = {
            pci: GpuState("busy" if pci in (memory.spared or ()) else "new", kept_since=kept.get(pci))
            for pci in (gpu.pci for gpu in stored.known_gpus)
        }
        self._served = self._serving = stored.observed_probe_request
        self._conditions, self._restarts = stored.conditions, memory.restarts or 0
        self._devices_changed = self._container_is_behind = False
        self._blame = stored.failed_check
        self._report: Status | None = None

    @property
    def next_probe(self) -> float:
        """A node with no GPU is probed once too, so that its report has a time."""
        times = (state.next_probe(self._settings) for state in self._gpus.values())
        return min(times, default=inf if self._known.last_probe_time else -inf)

    def see(self, snapshot: Snapshot, now: float, wall: datetime) -> None:
        before, known = self._inventory, self._known
        self._inventory = inventory = before.after_look(snapshot, known, now, self._settings)
        if inventory is before:
            return
        self._devices_changed |= bool(before.snapshot) and _devices(known) != _devices(inventory.planned)
        if not inventory.earlier:
            self._gpus, self._restarts, self._container_is_behind = {}, 0, False
        same = _unchanged_gpus(known, inventory.planned) & self._gpus.keys()
        self._hold(Results(inventory.earlier or inventory.planned, without=self._gpus.keys() - same))
        fresh = {g.pci: GpuState("lost", inf) if g.lost else GpuState() for g in inventory.planned.known_gpus}
        self._gpus = fresh | {pci: self._gpus[pci] for pci in same}
        if before.snapshot is None:
            self._resume_schedule(now, wall)
        self._follow_rails(known, same)
        if inventory.earlier and snapshot.has_modules_beyond(known):
            self._gpus = {pci: state.due_now(only_if_idle=True) for pci, state in self._gpus.items()}

    @property
    def held_gpus(self) -> list[str]:
        """The GPUs that wait for a test until their pods end."""
        waiting = self._in("busy")
        return [gpu.pci for gpu in self._known.known_gpus if gpu.held_by and gpu.pci in waiting]

    def see_allocations(self, allocations: Allocations) -> None:
        """Make each held GPU due that no pod is shown to hold any more, and follow the others to their new pods."""
        held = self.held_gpus
        handed_on = []
        for gpu in self._known.known_gpus:
            if gpu.pci not in held:
                continue
            holders = sorted(allocations.holders.get(gpu.pci, ()))[:MOST_HOLDERS]
            if not holders:
                self._gpus[gpu.pci] = replace(self._gpus[gpu.pci], due=-inf)
            elif holders != gpu.held_by:
                handed_on.append(gpu.but(held_by=holders))
        if handed_on:
            self._hold(Results(self._known, handed_on))

    def see_blame(self, blame: FailedCheck | None) -> None:
        if blame != self._blame:
            self._blame, self._report = blame, None

    def probe_all(self) -> None:
        self._gpus = {pci: state.due_now() for pci, state in self._gpus.items()}

    def job(self, spec: Spec, now: float) -> Job | None:
        if spec.paused:
            if expired := self._expired(now):
                self._hold(Results(self._known, without=expired))
                self._gpus |= dict.fromkeys(expired, GpuState())
            return None
        if confirming := self._in("confirming"):
            return Job(self._plan(), confirming, Restraint(spare=confirming), self._serving)
        request = spec.probe_request if spec.probe_request not in ("", self._served) else None
        if request is None and now < self.next_probe:
            return None
        states = {pci: state.due_now() if request else state for pci, state in self._gpus.items()}
        due = [pci for pci, state in states.items() if state.next_probe(self._settings) <= now]
        shown = coverage.as_reported(self._known)
        spare = [
            gpu.pci
            for gpu in shown.gpus
            if self._settings.never_open_busy
            or coverage.has_result(shown, gpu)
            or (not request and (self._gpus[gpu.pci].only_if_idle or coverage.had_its_chance(shown, gpu)))
        ]
        spare_exclusive = [
            gpu.pci
            for gpu in shown.gpus
            if not states[gpu.pci].requested
            and states[gpu.pci].kept_since is None
            and coverage.has_nothing_to_gain(shown, gpu)
        ]
        controlled = [
            pci for pci, state in states.items() if now < state.controlled_at + self._settings.retry_max
        ]
        return Job(self._plan(), due, Restraint(spare, spare_exclusive, controlled), request)

    def finish(self, job: Job, fresh: Status, now: float, wall: datetime) -> None:
        """Call `see` first: a probe shows nothing of a GPU whose grounds changed under it."""
        # Wrong bytes need no second result to confirm them, and outlast any change that leaves the boot as it is.
        self._inventory = replace(
            self._inventory, planned=with_new_wrong_bytes(self._inventory.planned, fresh)
        )
        self._hold(Results(self._known))
        known, expired = self._known, self._expired(now)
        if job.planned.fingerprint != known.fingerprint:
            return
        probed = _unchanged_gpus(job.planned, known).intersection(job.gpus)
        merged = Merge(known, fresh, probed, expired)
        failing = newly_failing(known, merged.results.over(self._inventory.planned))
        if unconfirmed := failing.difference(self._in("confirming")):
            self._gpus |= {
                pci: replace(self._gpus[pci], phase="confirming", due=-inf, requested=True)
                for pci in unconfirmed
            }
            merged = Merge(known, fresh, probed := probed - unconfirmed, expired)
        self._serving = job.request or self._served
        self._served = self._served if unconfirmed else self._serving
        self._hold(merged.results)
        if unconfirmed or not probed or merged.spared | merged.reserved != probed:
            self._known = self._known.but(last_probe_time=wall)
            self._container_is_behind = container_is_behind(fresh)
            self._restarts = self._restarts if self._container_is_behind else 0
        self._reschedule(job, probed, merged, now)
        # A port may have come up while the probe ran.
        self._follow_rails(job.planned, probed)

    def should_restart(self, now: float) -> bool:
        """Only the chart sets `gpu_access`, so it also says that a kubelet will start us again."""
        least = least_lifetime(self._restarts, devices_changed=self._devices_changed, settings=self._settings)
        if not (self._settings.gpu_access and self._container_is_behind and now >= self._started + least):
            return False
        snapshot = self._inventory.snapshot
        return snapshot is not None and not may_be_refused(self._known, snapshot.status)

    def report(self, wall: datetime, *, restarting: bool = False) -> Status:
        """The same object as before, while nothing has changed."""
        if self._report is None or restarting:
            kept = {pci: state.kept_since for pci, state in self._gpus.items()}
            memory = AgentMemory(
                drops=self._inventory.drops or None,
                kept=[Kept(gpu=pci, since=int(at)) for pci, at in kept.items() if at is not None] or None,
                spared=self._in("busy") or None,
                restarts=self._restarts + (restarting and not self._devices_changed) or None,
            )
            status = cast(Status, coverage.as_reported(self._known).observed).but(
                agent=memory if memory.to_json() else None,
                observed_probe_request=self._served,
                failed_check=self._blame,
                conditions=self._conditions,
                last_heartbeat_time=wall,
            )
            self._report = shorten(judge(status)).but(last_heartbeat_time=None)
            self._conditions = self._report.conditions
        return self._report

    def _hold(self, results: Results) -> None:
        self._known, self._report = results.over(self._inventory.planned), None

    def _plan(self) -> Status:
        """The probe holds a new rate against the last ones of the other rails."""
        pairs = [without_results(pair).but(bandwidth=pair.bandwidth) for pair in self._known.known_pairs]
        return self._inventory.planned.but(pairs=pairs)

    def _in(self, phase: Phase) -> list[str]:
        return [pci for pci, state in self._gpus.items() if state.phase == phase]

    def _expired(self, now: float) -> set[str]:
        return {pci for pci, state in self._gpus.items() if now >= state.expiry(self._settings)}

    def _tested(self, at: float) -> GpuState:
        """One draw serves all the GPUs of a probe, so that they stay together."""
        return GpuState("tested", at + self._settings.reprobe_interval * self._random.uniform(0.9, 1.1))

    def _reschedule(self, job: Job, probed: set[str], merged: Merge, now: float) -> None:
        machine, shown = Machine(self._known), coverage.as_reported(self._known)
        tested = self._tested(now)
        for gpu, as_shown in zip(machine.gpus, shown.gpus, strict=True):
            state, kept = self._gpus[gpu.pci], gpu.pci in merged.kept
            if gpu.pci in merged.spared:
                controlled = gpu.pci not in job.restraint.controlled
                state = state.busy(now, self._settings, held=bool(gpu.held_by), controlled=controlled)
            elif gpu.pci in merged.reserved:
                has_result = coverage.has_result(shown, as_shown)
                state = tested if has_result else state.retrying(now, self._settings, kept=False)
            elif gpu.pci in probed:
                settled = not kept and coverage.is_settled(machine, gpu)
                state = tested if settled else state.retrying(now, self._settings, kept=kept)
            self._gpus[gpu.pci] = state

    def _follow_rails(self, before: Status, among: set[str]) -> None:
        for pci in coverage.with_a_new_chance(before, self._known) & among:
            self._gpus[pci] = self._gpus[pci].due_now(only_if_idle=True)

    def _resume_schedule(self, now: float, wall: datetime) -> None:
        """A restart may have brought a fix, so whatever did not pass stays due at once."""
        shown = coverage.as_reported(self._known)
        passed = {g.pci: g.probed_at for g in shown.gpus if shown.gpu_outcome(g, "dmabuf").passed}
        times = {pci: at for pci, at in passed.items() if at and self._gpus[pci] == GpuState()}
        age = (wall - min([wall, *times.values()])).total_seconds()
        self._gpus |= dict.fromkeys(times, self._tested(now - age))


def _unchanged_gpus(before: Status, after: Status) -> set[str]:
    """Those that are on the bus in both, under the same kernel driver."""
    old, new = ({(g.pci, g.bound_to) for g in status.known_gpus if not g.lost} for status in (before, after))
    return {pci for pci, _ in old & new}


def _devices(planned: Status) -> object:
    visible = [nic.name for nic in planned.known_nics if not nic.hidden]
    return planned.fingerprint, visible, [(gpu.pci, gpu.bound_to, gpu.lost) for gpu in planned.known_gpus]
