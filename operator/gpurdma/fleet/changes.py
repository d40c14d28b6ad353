"""Finds what changed in a fleet between two moments."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpurdma.fleet.builds import GPU_COUNT, Build, phrase
from gpurdma.fleet.digests import ReportDigest
from gpurdma.fleet.summary import UNREPORTED

_RANKS = {"dmabuf": 3, "peermem": 2, "partial": 1}
"""Every other path keeps all jobs off the node."""
_WORSE_FROM_PERCENT = 20
_TOLD_FROM_PERCENT = 10


class _Difference(NamedTuple):
    """One thing that changed on one node."""

    text: str
    worse: bool = False


@dataclass(frozen=True)
class Change:
    """The nodes on which one thing changed in the same way."""

    change: str
    worse: bool
    nodes: list[str]


@dataclass(frozen=True)
class Comparison:
    """All that `diff` shows. Its fields are the keys of the command's JSON."""

    nodes: int
    changed: list[str]
    worse: list[str]
    changes: list[Change]


def compare(old: Mapping[str, ReportDigest], new: Mapping[str, ReportDigest]) -> Comparison:
    """Compare two fleets by node. Changes for the worse come first, and then the most widespread."""
    reporting = {name for name, report in new.items() if report.path}
    names = sorted(old.keys() | reporting)
    nodes_with: defaultdict[_Difference, list[str]] = defaultdict(list)
    for name in names:
        for difference in _differences(old.get(name), new.get(name)):
            nodes_with[difference].append(name)
    changes = [Change(difference.text, difference.worse, nodes) for difference, nodes in nodes_with.items()]
    return Comparison(
        nodes=len(names),
        changed=sorted({name for change in changes for name in change.nodes}),
        worse=sorted({name for change in changes if change.worse for name in change.nodes}),
        changes=sorted(changes, key=lambda each: (not each.worse, -len(each.nodes), each.change)),
    )


def _differences(old: ReportDigest | None, new: ReportDigest | None) -> Iterator[_Difference]:
    """Yield what changed on one node. Nodes come and go on purpose, so neither is for the worse."""
    if new is None:
        yield _Difference("gone")
    elif old is None:
        health = " and unhealthy" if new.unhealthy else ""
        yield _Difference(f"new, {new.path}{health}")
    else:
        yield from _in_path(old, new)
        yield from _in_health(old, new)
        yield from _in_findings(old, new)
        if old.path is not None and new.path is not None:
            yield from _in_build(old.build, new.build)
            yield from _in_port_rates(old.build, new.build)
            yield from _in_measured_rates(old, new)


def _in_path(old: ReportDigest, new: ReportDigest) -> Iterator[_Difference]:
    before = old.path or UNREPORTED
    after = new.path or UNREPORTED
    if before != after:
        yield _Difference(f"path {before} to {after}", worse=_RANKS.get(after, 0) < _RANKS.get(before, 0))
    elif before == "partial" and old.gpus_capable != new.gpus_capable:
        fewer = (new.gpus_capable or 0) < (old.gpus_capable or 0)
        yield _Difference(f"{old.gpus_capable} to {new.gpus_capable} GPUs pass", worse=fewer)


def _in_health(old: ReportDigest, new: ReportDigest) -> Iterator[_Difference]:
    if old.healthy and new.unhealthy:
        yield _Difference("healthy to unhealthy", worse=True)
    elif new.unhealthy and new.path == "unknown" and not (old.unhealthy or old.faults):
        yield _Difference("became unhealthy", worse=True)
    elif old.unhealthy and new.healthy:
        yield _Difference("unhealthy to healthy")


def _in_findings(old: ReportDigest, new: ReportDigest) -> Iterator[_Difference]:
    before = {finding["code"] for finding in old.findings}
    after = {finding["code"] for finding in new.findings}
    faults = new.faults
    for code in after - before:
        yield _Difference(f"{code} appeared", worse=code in faults)
    for code in old.faults & faults:
        if _devices_of(new, code) > _devices_of(old, code):
            yield _Difference(f"{code} spread to more devices", worse=True)
    # A node that could not be tested has not shown that a fault is mended.
    if new.path not in (None, "unknown"):
        for code in before - after:
            yield _Difference(f"{code} cleared")


def _devices_of(report: ReportDigest, code: str) -> int:
    return sum(len(finding.get("devices", [])) for finding in report.findings if finding["code"] == code)


def _in_port_rates(old: Build, new: Build) -> Iterator[_Difference]:
    rates = {(old.port_rates.get(port, after), after) for port, after in new.port_rates.items()}
    for before, after in rates:
        if after < before:
            yield _Difference(f"a rail's port fell from {before:g} to {after:g} Gb/s", worse=True)


def _in_measured_rates(old: ReportDigest, new: ReportDigest) -> Iterator[_Difference]:
    """Tell by how much the GPU that lost most has slowed, in steps of ten percent, so that like nodes are grouped."""
    before = _slowest_by_gpu(old)
    shares = [gbps / before[gpu] for gpu, gbps in _slowest_by_gpu(new).items() if before.get(gpu)]
    lost_percent = 100 * (1 - min(shares, default=1))
    if lost_percent >= _TOLD_FROM_PERCENT:
        step = int(lost_percent // 10) * 10
        yield _Difference(f"a measured rate fell by {step}% or more", worse=step >= _WORSE_FROM_PERCENT)


def _slowest_by_gpu(report: ReportDigest) -> dict[str, float]:
    slowest: dict[str, float] = {}
    for rate in report.rates:
        slowest[rate.gpu] = min(rate.gbps, slowest.get(rate.gpu, rate.gbps))
    return slowest


def _in_build(old: Build, new: Build) -> Iterator[_Difference]:
    for trait, after in new.traits.items():
        before = old.traits.get(trait, after)
        if before != after:
            lost_a_gpu = trait == GPU_COUNT and new.gpu_count < old.gpu_count
            yield _Difference(phrase(trait, f"{before} to {after}"), worse=lost_a_gpu)
