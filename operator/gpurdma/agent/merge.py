"""Merges a probe into the results. A pair is taken whole, unless the probe could not test what was known."""

from collections.abc import Set

from gpurdma.agent import coverage
from gpurdma.agent.memory import BootMemory, Subject, nameplate, with_host_results_of, without_results
from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.model.observations import Attempt, Gpu, Pair, has_worked
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import GPU_RESERVED, ROUTES, TIMEOUT, WORKER_STUCK, Route

_SKIPPED = Attempt(result="skipped")
_MOST_HANGS_COUNTED = 2
"""Two make a GPU faulty. To count on would be a write at each retry."""


class Merge:
    """What a probe of the GPUs in `probed` changes. Those in `expired` may keep no earlier result."""

    def __init__(self, known: Status, fresh: Status, probed: Set[str], expired: Set[str]) -> None:
        self.probed = probed
        self.spared: set[str] = set()
        """The GPUs that were in use, and not opened."""
        self.reserved: set[str] = set()
        """The GPUs that were idle in exclusive mode, and not opened."""
        self.kept: set[str] = set()
        """The GPUs that could not be tested, and whose earlier results stand."""
        self._pinned: set[str] = set()
        """The NICs that keep the control which a kept result was judged with."""
        self._before = Machine(known)
        # What a GPU's answer means can hang on a sibling that is broken, and that was not probed this time.
        unprobed = {gpu.pci: gpu for gpu in known.known_gpus if gpu.pci not in probed}
        self._after = Machine(fresh.but(gpus=[unprobed.get(gpu.pci, gpu) for gpu in fresh.known_gpus]))
        shown = coverage.as_reported(known)
        self._passing = {gpu.pci for gpu in shown.gpus if coverage.passes(shown, gpu)}

        self._taken: list[Subject] = []
        fresh_gpus = {gpu.pci: gpu for gpu in fresh.known_gpus}
        for old in self._before.gpus:
            if old.pci in probed:
                self._taken += self._gpu(old, fresh_gpus[old.pci], expired=old.pci in expired)
        free = {nic.name for nic in known.known_nics if nic.testable} - self._pinned
        controlled = [nic for nic in fresh.known_nics if nic.control and nic.control.result != "skipped"]
        self._taken += [nic for nic in controlled if nic.name in free]

    def into(self, memory: BootMemory) -> BootMemory:
        """Give the memory with this probe's results."""
        told = self._after.host
        told = told.but(rdma_core=told.rdma_core or memory.host.rdma_core)
        if told.kubelet_asked is None:
            told = told.but(kubelet_asked=memory.host.kubelet_asked)
        return memory.with_results(self._taken).but(host=with_host_results_of(memory.host, told))

    def _gpu(self, old: Gpu, new: Gpu, *, expired: bool) -> list[Subject]:
        """Choose the results that count for one GPU and its rails."""
        hangs = self._hangs(old, new)
        is_broken = coverage.is_broken(self._before, old) or coverage.is_broken(self._after, new)
        may_keep = not (is_broken or expired)
        new = new.but(**nameplate(old) | nameplate(new), hangs=hangs)
        # What keeps a GPU from being tested now is newer than any results that it keeps.
        kept = old.but(
            **nameplate(new), held_by=new.held_by, usage_error=new.usage_error, retest=new.export, hangs=hangs
        )
        pairs = [pair for pair in self._before.pairs[old.pci].values() if pair.nic in new.rail_names]
        if coverage.was_left_alone(new):
            if new.export and new.export.error == GPU_RESERVED:
                self.reserved.add(new.pci)
            else:
                self.spared.add(new.pci)
            if may_keep and coverage.was_opened(old):
                self._pinned |= {pair.nic for pair in pairs if self._control_stands(pair)}
                return [kept]
            if may_keep:
                return [new]
        if is_broken:
            pairs = list(map(without_results, pairs))
        merged = [self._pair(old, new, pair, may_keep=may_keep) for pair in pairs]
        if may_keep and coverage.export_is_known(old) and not coverage.export_is_known(new):
            self.kept.add(new.pci)
            return [kept, *merged]
        if new.pci in self.kept:
            new = new.but(retest=self._first_failure(new), probed_at=old.probed_at or new.probed_at)
        return [new, *merged]

    def _first_failure(self, gpu: Gpu) -> Attempt:
        """Find what kept a GPU's rails from being tested again."""
        pairs = self._after.rails[gpu.pci]
        attempts = [
            one for pair in pairs for one in (self._after.nic(pair).control, pair.dmabuf, pair.peermem)
        ]
        return next((attempt for attempt in attempts if attempt and attempt.result == "failed"), _SKIPPED)

    def _hangs(self, old: Gpu, new: Gpu) -> int | None:
        """Count the probes in a row that have hung on a GPU.

        A hang on a rail counts where the NIC moved host memory, and no rail moved the GPU's.
        """
        if coverage.was_left_alone(new):
            return old.hangs
        pairs = self._after.rails[new.pci]
        controlled = [pair for pair in pairs if has_worked(self._after.nic(pair).control)]
        attempts = [new.export, *(pair.attempt(route) for pair in controlled for route in ROUTES)]
        has_hung = any(attempt and attempt.error in (TIMEOUT, WORKER_STUCK) for attempt in attempts)
        if not has_hung or any(pair.moved_bytes for pair in pairs):
            return None
        return min((old.hangs or 0) + 1, _MOST_HANGS_COUNTED)

    def _control_stands(self, pair: Pair) -> bool:
        """Say whether a kept result keeps its NIC's control. Only a newer pass or a fault replaces that."""
        nic = self._after.nic(pair)
        is_outdated = has_worked(nic.control) or self._after.refuses_host_memory(nic)
        return has_worked(self._before.nic(pair).control) and not is_outdated

    def _pair(self, old: Gpu, new: Gpu, pair: Pair, *, may_keep: bool) -> Pair:
        """Choose the attempts that count for one rail."""
        tried = self._after.pairs[new.pci][pair.nic]
        is_waiting = new.pci in self._passing and coverage.is_new(self._before, pair)
        if not (self._before.nic(pair).testable and self._after.nic(pair).testable):
            # What a probe met on a port that went down or out of sight under it shows nothing.
            missed = pair.but(dmabuf=pair.dmabuf or _SKIPPED, peermem=pair.peermem or _SKIPPED)
            return pair if is_waiting else missed
        held = _untested_routes(self._after, new, tried) if may_keep else set()
        if not (is_waiting and held == set(ROUTES)):
            held -= _untested_routes(self._before, old, pair)
        if held:
            self.kept.add(new.pci)
            self._pinned.add(pair.nic)
            pair = pair.but(**{route: tried.attempt(route) for route in ROUTES if route not in held})
        else:
            pair = tried
        # The probe hands back a rate that it did not time again. That stands while the pair passes.
        passes = has_worked(pair.dmabuf) or has_worked(pair.peermem)
        return pair.but(bandwidth=tried.bandwidth if passes else None)


def newly_failing(known: Status, merged: Status) -> set[str]:
    """Find the GPUs with a rail that passed and now fails, or that lose their verdict to a rail's first test."""
    before = coverage.as_reported(known)
    after = Machine(merged)

    def has_worsened(old: Gpu, new: Gpu, route: Route) -> bool:
        changes = [(before.gpu_outcome(old, route), after.gpu_outcome(new, route))]
        for pair in before.rails[old.pci]:
            earlier = before.pair_grounds(old, pair, route)
            later = after.pair_grounds(new, after.pairs[new.pci].get(pair.nic, pair), route)
            changes.append((earlier.outcome, later.outcome))
        return any(was.passed and now is Outcome.FAIL for was, now in changes)

    return {
        new.pci
        for old, new in zip(before.gpus, after.gpus, strict=True)
        if not coverage.is_broken(after, new) and any(has_worsened(old, new, route) for route in ROUTES)
    }


def _untested_routes(machine: Machine, gpu: Gpu, pair: Pair) -> set[Route]:
    return {route for route in ROUTES if machine.pair_grounds(gpu, pair, route).outcome is Outcome.UNKNOWN}
