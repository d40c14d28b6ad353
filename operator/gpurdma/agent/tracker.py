"""The agent's decisions: when to probe, and what to report. It is told the time, and does no I/O."""

from collections.abc import Collection
from datetime import datetime
from math import inf
from random import Random
from typing import NamedTuple, cast

from gpurdma.agent import coverage, restarts
from gpurdma.agent.inventory import is_starting, take_stock, unchanged_gpus
from gpurdma.agent.memory import AgentMemory, BootMemory, without_results
from gpurdma.agent.merge import Merge, newly_failing, with_wrong_bytes
from gpurdma.agent.schedule import Schedule
from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.snapshot import Snapshot
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.shortening import shorten
from gpurdma.model.allocations import Allocations
from gpurdma.model.conclusions import Condition
from gpurdma.model.memory import AgentState, Kept
from gpurdma.model.observations import Gpu, Host
from gpurdma.model.resource import Spec, Status
from gpurdma.model.task import FailedCheck
from gpurdma.probe.restraint import Restraint


class DueProbe(NamedTuple):
    """A probe that should start now."""

    planned: Status
    gpus: list[str]
    restraint: Restraint
    request: str | None


class Report(NamedTuple):
    """A status, with the memory that it was made from."""

    status: Status
    memory: AgentMemory


class Tracker:
    """Follows the node through looks and probes.

    `now` is in seconds since 1970, and never jumps while the agent runs. `wall` is the node's clock, for people to read.
    """

    def __init__(
        self,
        settings: AgentSettings,
        memory: AgentMemory,
        conditions: list[Condition],
        now: float,
        random: Random,
    ) -> None:
        """`conditions` are those of the stored report, whose times of transition go on."""
        self._settings = settings
        self._started = now
        self._conditions = conditions
        self._memory = memory
        self._schedule = Schedule(
            settings, [gpu.seen.pci for gpu in memory.boot.gpus], memory.waiting, random
        )
        self._serving = memory.served_request
        self._snapshot: Snapshot | None = None
        self._planned = Status()
        self._scan_error: str | None = None
        self._blame: FailedCheck | None = None
        self._devices_changed = False
        self._container_is_behind = False
        self._report: Report | None = None
        if not settings.bandwidth:
            # Nothing would renew these figures.
            self._remember(
                memory.boot.with_results(pair.but(bandwidth=None) for pair in self._known.known_pairs)
            )

    @property
    def _known(self) -> Status:
        return self._as_known(self._memory.boot)

    def _as_known(self, boot: BootMemory) -> Status:
        """Give a memory's devices and results, with the settings that they are judged by."""
        return boot.observed().but(
            accept_registration=self._planned.accept_registration,
            expect=self._planned.expect,
            ignored_findings=self._planned.ignored_findings,
        )

    def _remember(self, boot: BootMemory) -> None:
        self._memory = self._memory.with_boot(boot)
        self._report = None

    @property
    def sees_the_node(self) -> bool:
        """Whether the last look has shown the node's devices."""
        return self._snapshot is not None and self._scan_error is None

    @property
    def next_probe(self) -> float:
        """When a probe is next due. A node with no GPU is probed once too, so that its report has a time."""
        if not self._memory.boot.gpus and self._memory.boot.last_probe_time is None:
            return -inf
        return self._schedule.next_probe

    @property
    def gpus(self) -> list[Gpu]:
        """The GPUs of the last look."""
        return self._planned.known_gpus

    @property
    def held_gpus(self) -> list[str]:
        """The GPUs that wait for a test until their pods end."""
        busy = self._schedule.in_phase("busy")
        return [gpu.seen.pci for gpu in self._memory.boot.gpus if gpu.seen.held_by and gpu.seen.pci in busy]

    def see(self, snapshot: Snapshot, now: float, wall: datetime) -> None:
        """Take in a look at the machine."""
        if self.sees_the_node and snapshot is self._snapshot and not self._time_matters(snapshot, now):
            return
        is_first_look = self._snapshot is None
        before = self._known
        inventory = take_stock(snapshot, self._memory, now, self._settings)
        self._snapshot = snapshot
        self._scan_error = None
        self._planned = inventory.planned
        self._remember(inventory.memory)
        self._schedule.follow(inventory.planned.known_gpus, inventory.unchanged_gpus)
        if is_first_look:
            self._schedule.resume(self._known, now, wall)
        elif restarts.devices_differ(before, inventory.planned):
            self._devices_changed = True
        if not inventory.software_holds:
            self._memory = self._memory.but(restarts=0)
            self._container_is_behind = False
        elif snapshot.has_modules_beyond(before):
            self._schedule.request(inventory.unchanged_gpus, only_if_idle=True)
        self._follow_rails(before, inventory.unchanged_gpus)

    def _time_matters(self, snapshot: Snapshot, now: float) -> bool:
        """Say whether the same snapshot could give another inventory now."""
        boot = self._memory.boot
        wait_has_ended = bool(boot.host.starting) != is_starting(snapshot, now, self._settings)
        return wait_has_ended or any(nic.drop and nic.drop.up_since for nic in boot.nics)

    def see_nothing(self, why: str) -> None:
        """Take in a look that failed. Until one works there is no verdict, and the memory stays as it is."""
        self._scan_error = why
        self._report = None

    def see_blame(self, blame: FailedCheck | None) -> None:
        if blame != self._blame:
            self._blame = blame
            self._report = None

    def see_allocations(self, allocations: Allocations) -> None:
        """Make each held GPU due that no pod is shown to hold any more, and follow the others to their new pods."""
        held = self.held_gpus
        handed_on = []
        for gpu in (record.seen for record in self._memory.boot.gpus if record.seen.pci in held):
            holders = allocations.first_holders(gpu.pci)
            if not holders:
                self._schedule.release(gpu.pci)
            elif holders != gpu.held_by:
                handed_on.append(gpu.but(held_by=holders))
        if handed_on:
            self._remember(self._memory.boot.with_results(handed_on))

    def see_faulty_gpus(self, faulty: Collection[str]) -> None:
        """Have a probe record each fault that the driver shows and the memory does not."""
        machine = Machine(self._known)
        news = [gpu.pci for gpu in machine.gpus if gpu.pci in faulty and not coverage.is_broken(machine, gpu)]
        self._schedule.request(news, only_if_idle=True)

    def probe_all(self) -> None:
        self._schedule.request(gpu.seen.pci for gpu in self._memory.boot.gpus)

    def due_probe(self, spec: Spec, now: float) -> DueProbe | None:
        """Give the probe that should start now, if there is one. Asking starts nothing."""
        if spec.paused:
            self._forget_expired(now)
        if spec.paused or not self.sees_the_node:
            return None
        if confirming := self._schedule.in_phase("confirming"):
            return DueProbe(self._plan(), confirming, Restraint(spare=set(confirming)), self._serving)
        is_requested = spec.probe_request not in ("", self._memory.served_request)
        if not is_requested and now < self.next_probe:
            return None
        restraint = self._schedule.restraint(self._known, now, is_requested=is_requested)
        if is_requested:
            gpus = [gpu.pci for gpu in self._planned.known_gpus if not gpu.lost]
            return DueProbe(self._plan(), gpus, restraint, spec.probe_request)
        return DueProbe(self._plan(), self._schedule.due(now), restraint, None)

    def _forget_expired(self, now: float) -> None:
        """Drop the kept results that have run out, since no probe will come to replace them."""
        if expired := self._schedule.expired(now):
            gpus = [gpu for gpu in self._planned.known_gpus if gpu.pci in expired]
            pairs = [pair for pair in self._planned.known_pairs if pair.gpu in expired]
            self._remember(self._memory.boot.with_results([*gpus, *pairs]))
            self._schedule.start_anew(expired)

    def _plan(self) -> Status:
        """Give what a probe starts from. It has the last rates, to hold a new one against."""
        pairs = [without_results(pair).but(bandwidth=pair.bandwidth) for pair in self._known.known_pairs]
        return self._planned.but(pairs=pairs)

    def finish(self, probe: DueProbe, fresh: Status, now: float, wall: datetime) -> None:
        """Take in a probe's results. Call `see` first: a probe shows nothing of a GPU that changed under it."""
        self._remember(with_wrong_bytes(self._memory.boot, fresh))
        known = self._known
        if probe.planned.fingerprint != known.fingerprint:
            return
        probed = unchanged_gpus(probe.planned, known).intersection(probe.gpus)
        expired = self._schedule.expired(now)
        merged = Merge(known, fresh, probed, expired)
        failing = newly_failing(known, self._as_known(merged.into(self._memory.boot)))
        unconfirmed = failing.difference(self._schedule.in_phase("confirming"))
        self._serving = probe.request or self._memory.served_request
        if unconfirmed:
            self._schedule.confirm(unconfirmed)
            merged = Merge(known, fresh, probed - unconfirmed, expired)
        else:
            self._memory = self._memory.but(served_request=self._serving)
        self._remember(merged.into(self._memory.boot))
        all_were_left_alone = bool(probed) and merged.spared | merged.reserved == probed
        if not all_were_left_alone:
            self._remember(self._memory.boot.but(last_probe_time=wall))
            self._container_is_behind = restarts.container_is_behind(fresh)
            if not self._container_is_behind:
                self._memory = self._memory.but(restarts=0)
        self._schedule.after_probe(self._known, merged, probe.restraint, now)
        # A port may have come up while the probe ran.
        self._follow_rails(probe.planned, set(merged.probed))

    def _follow_rails(self, before: Status, among: set[str]) -> None:
        self._schedule.request(coverage.with_a_new_chance(before, self._known) & among, only_if_idle=True)

    def should_restart(self, now: float) -> bool:
        """Say whether a new container would do better. Only the chart sets `gpu_access`, so a kubelet will start one."""
        if not (self._settings.gpu_access and self._container_is_behind and self._snapshot):
            return False
        least = restarts.least_lifetime(
            self._memory.restarts, devices_changed=self._devices_changed, settings=self._settings
        )
        return now >= self._started + least and not restarts.may_be_refused(
            self._known, self._snapshot.status
        )

    def report(self, wall: datetime, *, restarting: bool = False) -> Report:
        """Make the report from the memory. It is the same object as before, while nothing has changed."""
        if self._report is None or restarting:
            memory = self._memory.but(waiting=self._schedule.waiting())
            if restarting and not self._devices_changed:
                memory = memory.but(restarts=memory.restarts + 1)
            status = self._observations().but(
                agent=self._state(memory),
                observed_probe_request=memory.served_request,
                failed_check=self._blame,
                conditions=self._conditions,
                last_heartbeat_time=wall,
            )
            status = shorten(judge(status)).but(last_heartbeat_time=None)
            self._conditions = status.conditions
            self._report = Report(status, memory)
        return self._report

    def _observations(self) -> Status:
        if self._scan_error:
            return Status(host=Host(scan_error=self._scan_error))
        return cast(Status, coverage.as_reported(self._known).observed)

    def _state(self, memory: AgentMemory) -> AgentState | None:
        """Say which GPUs wait for a test, for the checks and the commands that must know."""
        if not memory.waiting:
            return None
        booted_at = (self._snapshot and self._snapshot.booted_at) or 0
        spared = [gpu.gpu for gpu in memory.waiting if gpu.in_use]
        kept = [
            Kept(gpu=gpu.gpu, since=round(gpu.kept_since.timestamp() - booted_at))
            for gpu in memory.waiting
            if gpu.kept_since
        ]
        return AgentState(spared=spared or None, kept=kept or None)
