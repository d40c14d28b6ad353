"""The agent's decisions: when to probe, and what to report. It is told the time, and does no I/O."""

from collections.abc import Collection, Iterable
from datetime import datetime
from math import inf
from random import Random
from typing import NamedTuple

from gpurdma.agent import coverage, faults, past, ports, reporting, restarts
from gpurdma.agent.inventory import is_starting, take_stock, unchanged_gpus
from gpurdma.agent.memory import AgentMemory, BootMemory, without_results
from gpurdma.agent.merge import Merge, newly_failing
from gpurdma.agent.reporting import Report
from gpurdma.agent.schedule import Schedule
from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.snapshot import Snapshot
from gpurdma.agent.watching.clock import Moment
from gpurdma.agent.watching.pacing import Pace
from gpurdma.agent.watching.readings import rails_of
from gpurdma.agent.watching.watcher import Watcher
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.allocations import Allocations
from gpurdma.model.conclusions import Condition
from gpurdma.model.observations import Bandwidth, Gpu, Host, Pair
from gpurdma.model.resource import Spec, Status
from gpurdma.model.task import FailedCheck
from gpurdma.model.watching import ClearRequest
from gpurdma.probe.restraint import Restraint


class DueProbe(NamedTuple):
    """A probe that should start now."""

    planned: Status
    gpus: list[str]
    restraint: Restraint
    request: str | None

    @property
    def nics(self) -> list[str]:
        """The rails of its GPUs."""
        return [nic for gpu in self.planned.known_gpus if gpu.pci in self.gpus for nic in gpu.rail_names]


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
        last_heard: datetime | None = None,
    ) -> None:
        """`conditions` and `last_heard` are the stored report's. Their times of transition go on."""
        self.watcher = Watcher(settings, memory.watching, now, last_heard)
        self._pace = Pace(self.watcher)
        self._watched_at = now
        self._settings = settings
        self._started = now
        self._conditions = conditions
        self._memory = past.resumed(memory, times_rails=settings.bandwidth)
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
        self._must_restock = False

    @property
    def _known(self) -> Status:
        return self._as_known(self._memory.boot)

    def _as_known(self, boot: BootMemory) -> Status:
        """Give a memory's devices and results, with the past and the settings that they are judged by."""
        return past.known(self._memory.but(boot=boot)).but(
            accept_registration=self._planned.accept_registration,
            expect=self._planned.expect,
            ignored_findings=self._planned.ignored_findings,
        )

    def _become(self, memory: AgentMemory) -> None:
        """Replace the memory, which outdates the report."""
        self._memory = memory
        self._report = None

    def _remember(self, boot: BootMemory) -> None:
        self._become(self._memory.but(boot=boot))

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
        if self._report and faults.standing(self._memory.faults, wall) != (self._report.status.faults or []):
            self._report = None
        if (set_aside := past.set_aside_at(self._memory, wall)) != self._memory.set_aside:
            self._become(self._memory.but(set_aside=set_aside))
        if not self.sees_the_node or snapshot is not self._snapshot or self._may_differ(snapshot, now):
            self._restock(snapshot, now, wall)

    def _restock(self, snapshot: Snapshot, now: float, wall: datetime) -> None:
        self._must_restock = False
        is_first_look = self._snapshot is None
        before = self._known
        inventory = take_stock(snapshot, self._memory, now, wall, self._settings)
        self._snapshot = snapshot
        self._scan_error = None
        self._planned = inventory.planned
        self._become(self._memory.but(boot=inventory.memory, baseline=inventory.baseline))
        if inventory.was_foreign:
            self._become(past.on_another_machine(self._memory, wall))
            self.watcher.forget_the_rails()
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
        known = self._known
        ids = {record.seen.name: record.id for record in inventory.memory.nics}
        self.watcher.see_look(snapshot, known, rails_of(known, ids), Moment(now, wall))
        self.follow_the_watcher(Moment(now, wall))

    def follow_the_watcher(self, at: Moment) -> None:
        """Act on what the watcher has been told. Call this after each of its readings."""
        self._watched_at = at.seconds
        self.watcher.pass_time(at)
        self._schedule.request(self.watcher.take_gpus_to_probe(at.seconds), only_if_idle=True)
        if self._pace.has_news(at.seconds):
            self._report = None

    def see_clear_request(self, request: ClearRequest | None, at: Moment) -> None:
        """End the lasting faults, if this is a new request. It waits while there is no verdict to answer with."""
        if request and self.sees_the_node and request.id != self.watcher.memory.served_clear_request:
            self.watcher.clear(request, at)
            self.clear_lasting_faults(force=request.force)
            self.follow_the_watcher(at)

    def _may_differ(self, snapshot: Snapshot, now: float) -> bool:
        """Say whether the same snapshot could give another inventory now."""
        boot = self._memory.boot
        if self._must_restock or bool(boot.host.starting) != is_starting(snapshot, now, self._settings):
            return True
        return any(gpu.seen.rebinding for gpu in boot.gpus) or any(map(ports.is_waited_for, boot.nics))

    def see_relearn_request(self, request: str | None) -> None:
        """Start the baseline anew at the next look, if this is a new request. Wrong bytes stay."""
        if request and request != self._memory.served_relearn:
            self._become(past.relearnt(self._memory, request))
            self._must_restock = True

    def see_link_results(self, results: Iterable[tuple[str, bool]], wall: datetime) -> None:
        self._become(past.after_links(self._memory, results, wall))

    def clear_lasting_faults(self, *, force: bool) -> None:
        """End what `verify` ends. After `force`, a pair that had wrong bytes is tested again."""
        if force:
            self._schedule.request(
                {pair.gpu for pair in past.with_wrong_bytes(self._known)}, only_if_idle=True
            )
        self._become(past.cleared(self._memory, force=force))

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
        known = self._known
        pairs = [without_results(pair).but(bandwidth=_sound_rate(pair)) for pair in known.known_pairs]
        return self._planned.but(pairs=pairs, baseline=known.baseline)

    def finish(self, probe: DueProbe, fresh: Status, now: float, wall: datetime) -> None:
        """Take in a probe's results. Call `see` first: a probe shows nothing of a GPU that changed under it."""
        self.watcher.see_probe(fresh)
        is_overtaken = probe.planned.fingerprint != self._memory.boot.fingerprint
        versions = self._snapshot.driver_versions if self._snapshot else {}
        self._become(past.after_tests(self._memory, fresh, versions, passes_count=not is_overtaken))
        if is_overtaken:
            return
        known = self._known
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
        left_alone = merged.spared | merged.reserved
        if not probed or left_alone | merged.kept != probed:
            self._remember(self._memory.boot.but(last_probe_time=wall))
        if not probed or left_alone != probed:
            self._container_is_behind = restarts.container_is_behind(fresh)
            if not self._container_is_behind:
                self._memory = self._memory.but(restarts=0)
        self._schedule.after_probe(self._known, merged, probe.restraint, now)
        # A port may have come up while the probe ran.
        self._follow_rails(probe.planned, set(merged.probed))
        self._ask_siblings_of_hung_gpus(known, probed)
        if self._snapshot and self.sees_the_node:
            # The probe may have told the GPUs' UUIDs, and with those whose the baseline is.
            self._restock(self._snapshot, now, wall)
        self._become(past.after_timing(self._memory, known))

    def _ask_siblings_of_hung_gpus(self, before: Status, probed: Collection[str]) -> None:
        """Have the other GPUs probed when one first hangs. Their passes may be old, and the driver may hang for all."""
        had_hung = {gpu.pci for gpu in before.known_gpus if gpu.hangs}
        hung = {record.seen.pci for record in self._memory.boot.gpus if record.seen.hangs}
        if hung - had_hung:
            self._schedule.request((gpu.pci for gpu in self.gpus if gpu.pci not in probed), only_if_idle=True)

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
            judged = self._judge(wall)
            memory = self._memory.but(
                waiting=self._schedule.waiting(), watching=self._pace.show(self._watched_at)
            )
            if restarting and not self._devices_changed:
                memory = memory.but(restarts=memory.restarts + 1)
            booted_at = (self._snapshot and self._snapshot.booted_at) or 0
            self._report = reporting.report_of(judged, memory, booted_at)
            self._conditions = self._report.status.conditions
        return self._report

    def _judge(self, wall: datetime) -> Status:
        """Judge the node, and note which faults begin and end with that."""
        observed = Status(host=Host(scan_error=self._scan_error))
        if not self._scan_error:
            observed = reporting.observations(self._known, self._memory, self.watcher, self._watched_at)
        observed = observed.but(
            failed_check=self._blame, conditions=self._conditions, last_heartbeat_time=wall
        )
        awaits_a_probe = bool(self._schedule.in_phase("new")) or not self.sees_the_node
        judged, records = reporting.judge_with_past(
            observed, self._memory.faults, wall, awaits_a_probe=awaits_a_probe
        )
        self._become(self._memory.but(faults=records))
        self.watcher.see_verdict(judged, [record.code for record in records if record.is_unseen], wall)
        return judged


def _sound_rate(pair: Pair) -> Bandwidth | None:
    """Give a pair's last rate, unless that stream's bytes were wrong: handed back, they would count as new."""
    return None if pair.bandwidth and pair.bandwidth.corrupted else pair.bandwidth
