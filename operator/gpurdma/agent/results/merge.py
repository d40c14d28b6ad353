"""Merges a probe into the results. A pair is taken whole, unless the probe could not test what was known."""

from collections.abc import Collection
from typing import NamedTuple

from gpurdma.agent.results import coverage
from gpurdma.agent.results.coverage import export_is_known, gpu_is_broken
from gpurdma.agent.results.store import Results, Subject, identity, without_results
from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.model.observations import Attempt, Gpu, Pair
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import ROUTES, Route

_SKIPPED = Attempt(result="skipped")


class Merged(NamedTuple):
    """The results after a probe, and the GPUs that it got no new word on."""

    results: Results
    spared: set[str]  # They were in use, and not opened.
    kept: set[str]  # They could not be tested, and their earlier results stand.


def merge(known: Status, fresh: Status, probed: Collection[str], expired: Collection[str]) -> Merged:
    """`fresh` holds this probe's attempts alone. GPUs in `expired` take them even where they show nothing."""
    before, after, shown = Machine(known), Machine(fresh), coverage.as_reported(known)
    passing = {gpu.pci for gpu in shown.gpus if coverage.passes(shown, gpu)}
    gpus = {gpu.pci: gpu for gpu in before.gpus}
    taken: list[Subject] = []
    # A result that is kept needs the control that it was judged with, so its NIC is pinned.
    spared, kept, pinned = set(), set(), set()
    for old, new in ((gpus[new.pci], new) for new in after.gpus if new.pci in probed):
        broken = gpu_is_broken(old) or gpu_is_broken(new)
        may_keep = not broken and new.pci not in expired
        new = new.but(**identity(old) | identity(new))
        if coverage.was_left_alone(new):
            spared.add(new.pci)
            if may_keep:
                taken.append(old.but(**identity(new)) if (opened := coverage.was_opened(old)) else new)
                pinned |= {p.nic for p in before.rails[old.pci] if opened and _is_ok(before.nic(p).control)}
                continue
        if may_keep and export_is_known(old) and not export_is_known(new):
            kept.add(new.pci)
        else:
            taken.append(new)
        for pair in (pair for pair in before.pairs[new.pci].values() if pair.nic in (new.rails or ())):
            waiting = new.pci in passing and coverage.is_new(before, pair)
            pair, tried = without_results(pair) if broken else pair, after.pairs[new.pci][pair.nic]
            if not (before.nic(pair).testable and after.nic(pair).testable):
                # What a probe met on a port that went down or out of sight under it shows nothing.
                missed = pair.but(dmabuf=pair.dmabuf or _SKIPPED, peermem=pair.peermem or _SKIPPED)
                taken.append(pair if waiting else missed)
                continue
            held = _untested(after, new, tried) if may_keep else set()
            if not (waiting and held == set(ROUTES)):
                held -= _untested(before, old, pair)
            if held:
                kept.add(new.pci)
                pinned.add(pair.nic)
            taken.append(_merged_pair(pair, tried, held))
    for name in {pair.nic for pair in fresh.pairs or () if pair.gpu in probed} & before.nics.keys() - pinned:
        nic = after.nics[name]
        if nic.control and nic.control.result != "skipped" and before.nics[name].testable:
            taken.append(nic)
    host = fresh.host.but(rdma_core=fresh.host.rdma_core or known.host.rdma_core)
    return Merged(Results(known.but(host=host), taken), spared, kept)


def newly_failing(known: Status, merged: Status) -> set[str]:
    """GPUs with a rail that passed and now fails, or that lose their verdict to a rail's first test."""
    before, after = coverage.as_reported(known), Machine(merged)

    def worsened(old: Gpu, new: Gpu, route: Route) -> bool:
        changes = [(before.gpu_outcome(old, route), after.gpu_outcome(new, route))]
        for pair in before.rails[old.pci]:
            now = after.pair_grounds(new, after.pairs[new.pci].get(pair.nic, pair), route)
            changes.append((before.pair_grounds(old, pair, route).outcome, now.outcome))
        return any(was.passed and now is Outcome.FAIL for was, now in changes)

    both = [(old, new) for old, new in zip(before.gpus, after.gpus, strict=True) if not gpu_is_broken(new)]
    return {new.pci for old, new in both if any(worsened(old, new, route) for route in ROUTES)}


def _untested(machine: Machine, gpu: Gpu, pair: Pair) -> set[Route]:
    return {route for route in ROUTES if machine.pair_grounds(gpu, pair, route).outcome is Outcome.UNKNOWN}


def _merged_pair(old: Pair, tried: Pair, held: Collection[Route]) -> Pair:
    """The probe hands back a rate that it did not time again. It stands while the pair passes."""
    pair = (
        old.but(**{route: tried.attempt(route) for route in ROUTES if route not in held}) if held else tried
    )
    return pair.but(bandwidth=tried.bandwidth if _is_ok(pair.dmabuf) or _is_ok(pair.peermem) else None)


def _is_ok(attempt: Attempt | None) -> bool:
    return attempt is not None and attempt.result == "ok"
