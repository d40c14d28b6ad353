"""The slowest rails and nodes, beside their like."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import median

from gpurdma.kube.api import Json

_LISTED = 10


@dataclass(frozen=True, order=True)
class Rate:
    """A rail's rate in its slower direction, or with no NIC, the median of a node's rails."""

    gbps: float
    node: str
    nic: str | None = None


@dataclass(frozen=True)
class Bandwidth:
    """The `timed` rails of like nodes that are expected to reach one rate, with the slowest first."""

    like: str
    expected: float | None
    timed: int
    median: float
    rails: list[Rate]
    nodes: list[Rate]


def rates_of(node: str, status: Json) -> list[tuple[float | None, Rate]]:
    """Each timed rail, with the rate that is expected of it."""
    return [
        (timed.get("expectedGbps"), Rate(min(rates), node, pair["nic"]))
        for pair in status.get("pairs", [])
        if (timed := pair.get("bandwidth"))
        and (rates := [timed[key] for key in ("writeGbps", "readGbps") if key in timed])
    ]


def slowest(
    likes: Mapping[str, Iterable[str]], rates: Mapping[str, list[tuple[float | None, Rate]]]
) -> list[Bandwidth]:
    """The groups whose slowest rail is farthest below their median come first."""
    groups: defaultdict[tuple[str, float | None], list[Rate]] = defaultdict(list)
    for like, names in likes.items():
        for expected, rate in (each for name in names for each in rates[name]):
            groups[like, expected].append(rate)
    found = [_ranked(like, expected, rails) for (like, expected), rails in groups.items()]
    return sorted(found, key=lambda group: group.rails[0].gbps / group.median if group.median else 0)


def _ranked(like: str, expected: float | None, rails: list[Rate]) -> Bandwidth:
    by_node = defaultdict(list)
    for rail in rails:
        by_node[rail.node].append(rail.gbps)
    nodes = sorted(Rate(median(own), node) for node, own in by_node.items())
    middle = median(rail.gbps for rail in rails)
    return Bandwidth(like, expected, len(rails), middle, sorted(rails)[:_LISTED], nodes[:_LISTED])
