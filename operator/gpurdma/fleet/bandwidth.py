"""Ranks the slowest rails and nodes within each peer group."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import median

from gpurdma.model.views import RailRate

_MOST_RANKED = 10


@dataclass(frozen=True, order=True)
class RankedRate:
    """A rail's rate in its slower direction, or with no NIC, the median of a node's rails."""

    gbps: float
    node: str
    nic: str | None = None


@dataclass(frozen=True)
class Ranking:
    """The timed rails of one peer group that are expected to reach one rate, with the slowest first."""

    peer_group: str
    expected: float | None
    timed: int
    """How many rails were timed."""
    median: float
    rails: list[RankedRate]
    nodes: list[RankedRate]

    @property
    def slowest_share(self) -> float:
        """The slowest rail's rate, as a share of the median."""
        return self.rails[0].gbps / self.median if self.median else 0


def rank_rates(
    peer_groups: Mapping[str, Iterable[str]], rates: Mapping[str, list[RailRate]]
) -> list[Ranking]:
    """Rank each group's rails. The groups whose slowest rail is farthest below their median come first."""
    rails: defaultdict[tuple[str, float | None], list[RankedRate]] = defaultdict(list)
    for peer_group, nodes in peer_groups.items():
        for node in nodes:
            for rate in rates[node]:
                rails[peer_group, rate.expected_gbps].append(RankedRate(rate.gbps, node, rate.nic))
    rankings = [_ranking(peer_group, expected, alike) for (peer_group, expected), alike in rails.items()]
    return sorted(rankings, key=lambda ranking: ranking.slowest_share)


def _ranking(peer_group: str, expected: float | None, rails: list[RankedRate]) -> Ranking:
    by_node = defaultdict(list)
    for rail in rails:
        by_node[rail.node].append(rail.gbps)
    nodes = [RankedRate(median(figures), node) for node, figures in by_node.items()]
    return Ranking(
        peer_group=peer_group,
        expected=expected,
        timed=len(rails),
        median=median(rail.gbps for rail in rails),
        rails=sorted(rails)[:_MOST_RANKED],
        nodes=sorted(nodes)[:_MOST_RANKED],
    )
