"""Merges a probe into what is known, pair by pair."""

from collections.abc import Collection
from dataclasses import dataclass

from gpurdma.agent.inventory import with_checks_of, without_attempts
from gpurdma.agent.results.coverage import (
    export_is_known,
    is_new,
    passes,
    was_left_alone,
    was_opened,
    without_waiting_rails,
)
from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.model.observations import Attempt, Gpu, Nic, Pair
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import ROUTES, Route


@dataclass(frozen=True)
class Merged:
    status: Status
    spared: set[str]
    """GPUs that were in use, and not opened."""
    kept: set[str]
    """GPUs that could not be tested, and whose earlier results stand."""


def merge(known: Status, fresh: Status, probed: Collection[str], expired: Collection[str] = ()) -> Merged:
    """`fresh` holds this probe's attempts alone. GPUs in `expired` take them even where they show nothing."""
    before, after, shown = Machine(known), Machine(fresh), Machine(without_waiting_rails(known))
    passing = {gpu.pci for gpu in shown.gpus if passes(shown, gpu)}
    gpus = {gpu.pci: gpu for gpu in known.gpus or ()}
    pairs = {(pair.gpu, pair.nic): pair for pair in known.pairs or ()}
    spared, kept, guarded_nics = set(), set(), set()
    for new in (gpu for gpu in after.gpus if gpu.pci in probed and gpu.pci in gpus):
        old = gpus[new.pci]
        if was_left_alone(new):
            spared.add(new.pci)
            gpus[new.pci] = old if was_opened(old) else _as_planned(new, old)
            if was_opened(old):
                guarded_nics |= {p.nic for p in before.rails[old.pci] if _works(before.nic(p))}
            continue
        may_keep = new.pci not in expired
        if may_keep and export_is_known(old) and not export_is_known(new):
            kept.add(new.pci)
        else:
            gpus[new.pci] = _as_planned(new, old)
        for pair in (pair for pair in before.pairs[new.pci].values() if pair.nic in (new.rails or ())):
            waiting = new.pci in passing and is_new(before, pair)
            tried = after.pairs[new.pci][pair.nic]
            if not (_reachable(before.nic(pair)) and _reachable(after.nic(pair))):
                pairs[new.pci, pair.nic] = pair if waiting else _marked_as_missed(pair)
                continue
            held = _routes(after, new, tried, shown=False) if may_keep else set()
            if waiting:
                held = held if held == set(ROUTES) else set()
            else:
                held &= _routes(before, old, pair, shown=True)
            if held:
                kept.add(new.pci)
                guarded_nics.add(pair.nic)
            pairs[new.pci, pair.nic] = _merged_pair(pair, tried, held)
    host = known.host.but(
        rdma_core=fresh.host.rdma_core or known.host.rdma_core, memlock_bytes=fresh.host.memlock_bytes
    )
    # A result that is kept needs the control that it was judged with.
    checked = {pair.nic for pair in fresh.pairs or () if pair.gpu in probed} - guarded_nics
    nics = [
        _merged_nic(nic, after.nics[nic.name]) if nic.name in checked else nic for nic in known.nics or ()
    ]
    status = known.but(host=host, gpus=list(gpus.values()), nics=nics, pairs=list(pairs.values()))
    return Merged(status, spared, kept)


def newly_failing(known: Status, merged: Status) -> list[str]:
    """GPUs with a rail that passed and now fails, or that loses its verdict to a rail's first test."""
    before, after = Machine(without_waiting_rails(known)), Machine(merged)

    def worsened(old: Gpu, new: Gpu, route: Route) -> bool:
        if before.gpu_outcome(old, route).passed and after.gpu_outcome(new, route) is Outcome.FAIL:
            return True
        return any(
            before.pair_grounds(old, pair, route).outcome.passed
            and after.pair_grounds(new, after.pairs[new.pci].get(pair.nic, pair), route).outcome
            is Outcome.FAIL
            for pair in before.rails[old.pci]
        )

    both = zip(before.gpus, after.gpus, strict=True)
    return [new.pci for old, new in both if any(worsened(old, new, route) for route in ROUTES)]


def forget(known: Status, gpus: Collection[str]) -> Status:
    def untried(gpu: Gpu) -> Gpu:
        return gpu.but(export=None, vmm_export=None) if gpu.pci in gpus else gpu

    return known.but(
        gpus=[untried(gpu) for gpu in known.gpus or ()],
        pairs=[without_attempts(p) if p.gpu in gpus else p for p in known.pairs or ()],
    )


def _reachable(nic: Nic) -> bool:
    """What a probe met on a port that went down or out of snapshot under it is not kept."""
    return not nic.down and not nic.hidden


def _routes(machine: Machine, gpu: Gpu, pair: Pair, *, shown: bool) -> set[Route]:
    """Those on which the pair is shown to pass or fail, or those on which it is not."""
    unknown = {r for r in ROUTES if machine.pair_grounds(gpu, pair, r).outcome is Outcome.UNKNOWN}
    return set(ROUTES) - unknown if shown else unknown


def _marked_as_missed(pair: Pair) -> Pair:
    skipped = Attempt(result="skipped")
    return pair.but(dmabuf=pair.dmabuf or skipped, peermem=pair.peermem or skipped)


def _as_planned(new: Gpu, old: Gpu) -> Gpu:
    return new.but(rails=old.rails, name=new.name or old.name)


def _merged_pair(pair: Pair, tried: Pair, held: Collection[Route]) -> Pair:
    attempts = {route: (pair if route in held else tried).attempt(route) for route in ROUTES}
    return pair.but(dmabuf=attempts["dmabuf"], peermem=attempts["peermem"], vmm=(pair if held else tried).vmm)


def _merged_nic(nic: Nic, tried: Nic) -> Nic:
    answered = tried.control is not None and tried.control.result != "skipped"
    return with_checks_of(tried, nic) if answered and _reachable(nic) else nic


def _works(nic: Nic) -> bool:
    return nic.control is not None and nic.control.result == "ok"
