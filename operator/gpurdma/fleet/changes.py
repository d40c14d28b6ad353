"""What changed in a fleet between two moments. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpurdma.fleet.builds import phrase
from gpurdma.fleet.digests import ReportDigest
from gpurdma.fleet.summary import NO_REPORT

_RANKS = {"dmabuf": 3, "peermem": 2, "partial": 1}
"""Every other path keeps all jobs off the node."""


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
    """Changes for the worse come first, and then the most widespread."""
    names = sorted(old.keys() | {name for name, report in new.items() if report.path})
    groups: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)
    for name in names:
        for change in _changes(old.get(name), new.get(name)):
            groups[change].append(name)
    changes = [Change(text, worse, nodes) for (text, worse), nodes in groups.items()]
    return Comparison(
        nodes=len(names),
        changed=sorted({name for change in changes for name in change.nodes}),
        worse=sorted({name for change in changes if change.worse for name in change.nodes}),
        changes=sorted(changes, key=lambda each: (not each.worse, -len(each.nodes), each.change)),
    )


def _changes(old: ReportDigest | None, new: ReportDigest | None) -> Iterator[tuple[str, bool]]:
    """Each change, and whether it is for the worse. Nodes come and go on purpose, so that is not."""
    if old is None or new is None:
        yield f"new, {new.path}{' and unhealthy' * new.unhealthy}" if new else "gone", False
        return
    before, after = old.path or NO_REPORT, new.path or NO_REPORT
    if before != after:
        yield f"path {before} to {after}", _RANKS.get(after, 0) < _RANKS.get(before, 0)
    elif before == "partial" and old.gpus_capable != new.gpus_capable:
        fewer = (new.gpus_capable or 0) < (old.gpus_capable or 0)
        yield f"{old.gpus_capable} to {new.gpus_capable} GPUs pass", fewer
    yield from _health(old, new)
    if new.path is None or old.path is None:
        return
    for trait, value in new.build.traits.items():
        if old.build.traits.get(trait, value) != value:
            lost = trait == "{} GPUs" and new.build.gpu_count < old.build.gpu_count
            yield phrase(trait, f"{old.build.traits[trait]} to {value}"), lost


def _health(old: ReportDigest, new: ReportDigest) -> Iterator[tuple[str, bool]]:
    if old.healthy and new.unhealthy:
        yield "healthy to unhealthy", True
    elif new.unhealthy and new.path == "unknown" and not (old.unhealthy or old.faults):
        yield "became unhealthy", True
    elif old.unhealthy and new.healthy:
        yield "unhealthy to healthy", False
    before, after = ({finding["code"] for finding in report.findings} for report in (old, new))
    yield from ((f"{code} appeared", code in new.faults) for code in after - before)
    # A node that could not be tested has not shown that a fault is mended.
    if new.path not in (None, "unknown"):
        yield from ((f"{code} cleared", False) for code in before - after)
