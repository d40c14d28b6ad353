"""With whom a node is checked.

No label need say which nodes share a fabric. So the best partners are those that a node has passed with, and theirs.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Final

from gpurdma.check.automatic.candidates import Candidate, Pool

PARTNERS: Final = 3
"""Two must fail with a rail before it is blamed, and each must pass with another. A third makes up for a bad one."""
_LATELY = 86_400

PartnersOf = Callable[[str], Sequence[str]]
"""Gives the latest nodes with which a node has passed."""


def acquaintances(node: str, partners_of: PartnersOf) -> list[str]:
    """List the nodes that are known to share a node's fabric: its earlier partners, and then theirs."""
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
        known = self._known_to(node)
        chosen = {partner.name: partner for partner in known[:PARTNERS]}
        for strangers in (self._proven, self._untroubled):
            for partner in _nearest(node, strangers):
                if sum(not one.is_troubled for one in chosen.values()) < PARTNERS:
                    chosen[partner.name] = partner
        for partner in _nearest(node, self._nodes):
            if len(chosen) < PARTNERS:
                chosen[partner.name] = partner
        if node.is_in_doubt and len(known) < PARTNERS:
            chosen |= {partner.name: partner for partner in self._next_to_explore(node)}
        return list(chosen.values())

    def _known_to(self, node: Candidate) -> list[Candidate]:
        """List a node's acquaintances that are here, the untroubled first."""

        def partners_of(name: str) -> Sequence[str]:
            other = node if name == node.name else self._by_name.get(name)
            return other.last.partners if other and other.last else []

        known = [
            self._by_name[name] for name in acquaintances(node.name, partners_of) if name in self._by_name
        ]
        return sorted(known, key=lambda partner: partner.is_troubled)

    def _next_to_explore(self, node: Candidate) -> list[Candidate]:
        """Choose other nodes after each failure, as the node's fabric may lie anywhere in its pool."""
        failures = node.last.failures if node.last else 0
        explored = []
        for nodes in (self._not_joined, self._nodes):
            if others := [other for other in nodes if other.name != node.name]:
                index = _index_of(node, others) + failures - 1
                explored.append(others[index % len(others)])
        return explored


def _index_of(node: Candidate, nodes: Sequence[Candidate]) -> int:
    return bisect_left(nodes, node.order, key=lambda other: other.order)


def _nearest(node: Candidate, nodes: Sequence[Candidate]) -> list[Candidate]:
    """List the nearest of these nodes on both sides of a node. One with other GPUs could not be paired with it."""
    index = _index_of(node, nodes)
    around = range(max(index - PARTNERS, 0), min(index + PARTNERS + 1, len(nodes)))
    nearest = [nodes[other] for other in sorted(around, key=lambda other: abs(other - index))]
    others = [other for other in nearest if other.name != node.name]
    return sorted(others, key=lambda other: other.links.gpus != node.links.gpus)
