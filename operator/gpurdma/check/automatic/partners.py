"""With whom a node is checked.

No label need say which nodes share a fabric. So the best partners are those that a node has passed with, and theirs.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Final

from gpurdma.check.automatic.candidates import Candidate, Pool
from gpurdma.model.last_check import LastCheck

PARTNERS: Final = 3
"""Two must fail with a rail before it is blamed, and each must pass with another. A third makes up for a bad one."""
_MOST_KNOWN = 4 * PARTNERS
_LATELY = 86_400


def acquaintances(node: str, place: str, record_of: Callable[[str], LastCheck | None]) -> list[str]:
    """List the nodes that are known to share the fabric of a node's rail: its earlier partners, and then theirs."""

    def partners_of(name: str) -> list[str]:
        last = record_of(name)
        return last.partners_at(place) if last else []

    own = partners_of(node)
    theirs = [other for partner in own for other in partners_of(partner)]
    return [name for name in dict.fromkeys([*own, *theirs]) if name != node]


def pools_of(candidates: Iterable[Candidate]) -> dict[Pool, list[Candidate]]:
    """Sort nodes into their pools, each in its order."""
    pools = defaultdict(list)
    for node in sorted(candidates, key=lambda node: (node.pool, node.order)):
        pools[node.pool].append(node)
    return dict(pools)


class PartnerPool:
    """The nodes of one pool that are free to be partners."""

    def __init__(self, nodes: Sequence[Candidate], now: float) -> None:
        """`nodes` are in their order."""
        self._nodes = nodes
        self._by_name = {node.name: node for node in nodes}
        self._untroubled = [node for node in nodes if not node.is_troubled]
        self._proven = [node for node in self._untroubled if (node.links.last_passed or 0) > now - _LATELY]
        self._not_joined = [node for node in nodes if node.links.is_not_joined]

    def choose(self, node: Candidate) -> list[Candidate]:
        """Choose a node's partners: those it knows, and the nearest that have passed lately where these are too few."""
        chosen: dict[str, Candidate] = {}
        known_to_rails = [self._known_to(node, place) for place in _places_to_cover(node)]
        # Rails may be on unlike fabrics. Those with few acquaintances choose first, as theirs may serve the others too.
        for known in sorted(known_to_rails, key=len):
            best = sorted(known, key=lambda partner: (partner.is_troubled, partner.name not in chosen))
            if len(chosen) + PARTNERS <= _MOST_KNOWN:
                chosen |= {partner.name: partner for partner in best[:PARTNERS]}
        for candidates in (self._proven, self._untroubled):
            for partner in _nearest(node, candidates):
                if sum(not one.is_troubled for one in chosen.values()) < PARTNERS:
                    chosen[partner.name] = partner
        for partner in _nearest(node, self._nodes):
            if len(chosen) < PARTNERS:
                chosen[partner.name] = partner
        if node.is_in_doubt and min(map(len, known_to_rails), default=0) < PARTNERS:
            chosen |= {partner.name: partner for partner in self._next_to_explore(node)}
        return list(chosen.values())

    def _known_to(self, node: Candidate, place: str) -> list[Candidate]:
        """List the acquaintances of a node's rail that are here."""

        def record_of(name: str) -> LastCheck | None:
            other = node if name == node.name else self._by_name.get(name)
            return other.last if other else None

        known = acquaintances(node.name, place, record_of)
        return [self._by_name[name] for name in known if name in self._by_name]

    def _next_to_explore(self, node: Candidate) -> list[Candidate]:
        """Choose other nodes after each failure, as the node's fabric may lie anywhere in its pool."""
        failures = node.last.failures if node.last else 0
        explored = []
        for nodes in (self._not_joined, self._nodes):
            if others := [other for other in nodes if other.name != node.name]:
                index = _index_of(node, others) + failures - 1
                explored.append(others[index % len(others)])
        return explored


def _places_to_cover(node: Candidate) -> list[str]:
    """Give one place for each set of a node's rails that have had the same partners."""
    return [entry.places[0] for entry in node.last.partners if entry.places] if node.last else []


def _index_of(node: Candidate, nodes: Sequence[Candidate]) -> int:
    return bisect_left(nodes, node.order, key=lambda other: other.order)


def _nearest(node: Candidate, nodes: Sequence[Candidate]) -> list[Candidate]:
    """List the nearest of these nodes on both sides of a node. One with other GPUs could not be paired with it."""
    index = _index_of(node, nodes)
    around = range(max(index - PARTNERS, 0), min(index + PARTNERS + 1, len(nodes)))
    nearest = [nodes[other] for other in sorted(around, key=lambda other: abs(other - index))]
    others = [other for other in nearest if other.name != node.name]
    return sorted(others, key=lambda other: other.links.gpus != node.links.gpus)
