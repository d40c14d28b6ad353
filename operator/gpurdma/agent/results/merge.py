"""Merges a probe into the results. A pair is taken whole, unless the probe could not test what was known."""

from collections.abc import Set

from gpurdma.agent.results import coverage
from gpurdma.agent.results.store import Results, Subject, holder, identity, without_results
from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.model.observations import Attempt, Gpu, Pair
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import GPU_RESERVED, ROUTES, Route

_SKIPPED = Attempt(result="skipped")


class Merge:
    """The results after a probe of the GPUs in `probed`. Those in `expired` may keep no earlier result."""

    def __init__(self, known: Status, fresh: Status, probed: Set[str], expired: Set[str]) -> None:
        # What a GPU's answer means can hang on a sibling that is broken, and that was not probed this time.
        unprobed = {gpu.pci: gpu for gpu in known.known_gpus if gpu.pci not in probed}
        self._before = Machine(known)
        self._after = Machine(fresh.but(gpus=[unprobed.get(gpu.pci, gpu) for gpu in fresh.known_gpus]))
        shown = coverage.as_reported(known)
        self._passing = {gpu.pci for gpu in shown.gpus if coverage.passes(shown, gpu)}
        self.spared: set[str] = set()  # GPUs that were in use, and not opened.
        self.reserved: set[str] = set()  # GPUs that were idle in exclusive mode, and not opened.
        self.kept: set[str] = set()  # GPUs that could not be tested, and whose earlier results stand.
        self._pinned: set[str] = set()  # NICs with the control that a kept result was judged with.
        taken: list[Subject] = []
        gpus = {gpu.pci: gpu for gpu in self._after.gpus}
        for old in (gpu for gpu in self._before.gpus if gpu.pci in probed):
            taken += self._gpu(old, gpus[old.pci], expired=old.pci in expired)
        free = {nic.name for nic in known.known_nics if nic.testable} - self._pinned
        checked = [nic for nic in fresh.known_nics if nic.control and nic.control.result != "skipped"]
        taken += [nic for nic in checked if nic.name in free]
        host = fresh.host.but(rdma_core=fresh.host.rdma_core or known.host.rdma_core)
        if host.kubelet_asked is None:
            host = host.but(kubelet_asked=known.host.kubelet_asked)
        self.results = Results(known.but(host=host), taken)

    def _gpu(self, old: Gpu, new: Gpu, *, expired: bool) -> list[Subject]:
        broken = coverage.is_broken(self._before, old) or coverage.is_broken(self._after, new)
        may_keep, new = not (broken or expired), new.but(**identity(old) | identity(new))
        pairs = [pair for pair in self._before.pairs[old.pci].values() if pair.nic in (new.rail_names)]
        if coverage.was_left_alone(new):
            reserved = new.export is not None and new.export.error == GPU_RESERVED
            (self.reserved if reserved else self.spared).add(new.pci)
            if may_keep and coverage.was_opened(old):
                self._pinned |= {pair.nic for pair in pairs if self._control_stands(pair)}
                return [old.but(**identity(new), **holder(new))]
            if may_keep:
                return [new]
        merged = [self._pair(old, new, without_results(p) if broken else p, may_keep) for p in pairs]
        if may_keep and coverage.export_is_known(old) and not coverage.export_is_known(new):
            self.kept.add(new.pci)
            return [old.but(**holder(new)), *merged]
        return [new, *merged]

    def _control_stands(self, pair: Pair) -> bool:
        """A kept result is judged with the control that passed beside it, unless the NIC has broken since."""
        return _is_ok(self._before.nic(pair).control) and not self._after.refuses_host_memory(
            self._after.nic(pair)
        )

    def _pair(self, old: Gpu, new: Gpu, pair: Pair, may_keep: bool) -> Pair:
        before, after, tried = self._before, self._after, self._after.pairs[new.pci][pair.nic]
        waiting = new.pci in self._passing and coverage.is_new(before, pair)
        if not (before.nic(pair).testable and after.nic(pair).testable):
            # What a probe met on a port that went down or out of sight under it shows nothing.
            missed = pair.but(dmabuf=pair.dmabuf or _SKIPPED, peermem=pair.peermem or _SKIPPED)
            return pair if waiting else missed
        held = _untested(after, new, tried) if may_keep else set()
        if not (waiting and held == set(ROUTES)):
            held -= _untested(before, old, pair)
        if held:
            self.kept.add(new.pci)
            self._pinned.add(pair.nic)
        pair = pair.but(**{r: tried.attempt(r) for r in ROUTES if r not in held}) if held else tried
        # The probe hands back a rate that it did not time again. That stands while the pair passes.
        return pair.but(bandwidth=tried.bandwidth if _is_ok(pair.dmabuf) or _is_ok(pair.peermem) else None)


def newly_failing(known: Status, merged: Status) -> set[str]:
    """GPUs with a rail that passed and now fails, or that lose their verdict to a rail's first test."""
    before, after = coverage.as_reported(known), Machine(merged)

    def worsened(old: Gpu, new: Gpu, route: Route) -> bool:
        changes = [(before.gpu_outcome(old, route), after.gpu_outcome(new, route))]
        for pair in before.rails[old.pci]:
            now = after.pair_grounds(new, after.pairs[new.pci].get(pair.nic, pair), route)
            changes.append((before.pair_grounds(old, pair, route).outcome, now.outcome))
        return not coverage.is_broken(after, new) and any(a.passed and b is Outcome.FAIL for a, b in changes)

    both = zip(before.gpus, after.gpus, strict=True)
    return {new.pci for old, new in both if any(worsened(old, new, route) for route in ROUTES)}


def _untested(machine: Machine, gpu: Gpu, pair: Pair) -> set[Route]:
    return {route for route in ROUTES if machine.pair_grounds(gpu, pair, route).outcome is Outcome.UNKNOWN}


def _is_ok(attempt: Attempt | None) -> bool:
    return attempt is not None and attempt.result == "ok"
