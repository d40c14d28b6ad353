"""Where in a pool a rail that reaches nobody may still have its fabric.

Some rails may join all nodes, and others only those of a rack. So a rail that fails with nodes which its neighbours
reach may be sound, and merely among strangers. So may one that has been moved. Only a search of the pool can tell.
That need not try every node: a *circle* is all nodes that earlier checks have linked on one rail, and any of them that
works answers for the rest.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Final

from gpurdma.check.automatic.candidates import Candidate
from gpurdma.model.text import natural

MOST_SCOUTS: Final = 28
"""With a node and its usual partners, these fill half of the room that automatic checks have."""
_SAMPLE = 8


class Survey:
    """What the records of one pool's nodes show of who reaches whom."""

    def __init__(self, nodes: Sequence[Candidate]) -> None:
        """`nodes` are in their order."""
        self._nodes = nodes
        self._circles: dict[str, dict[str, str]] = {}

    def circles(self, place: str) -> Mapping[str, str]:
        """Give each node that may have a rail at this place the name of the first node of its circle."""
        if place not in self._circles:
            self._circles[place] = _circles(self._nodes, place)
        return self._circles[place]

    def unsearched(self, node: Candidate, places: Collection[str]) -> list[Candidate]:
        """List the like nodes, in their order, that earlier checks have not ruled out for these of a node's rails."""
        search = node.last.search if node.last else None
        resume_at = search.next if search and set(places) <= set(search.places) else ""
        gpus = node.links.gpus
        start = bisect_left(self._nodes, (gpus, natural(resume_at)), key=lambda other: other.order)
        return [
            other for other in self._nodes[start:] if other.links.gpus == gpus and other.name != node.name
        ]

    def scouts(self, node: Candidate) -> list[Candidate]:
        """Choose one node from each of the next circles that a node's search has to try."""
        if not node.last or not node.last.search:
            return []
        places = node.last.search.places
        represented: set[tuple[str, str]] = set()
        scouts = []
        for other in self.unsearched(node, places):
            circles = {(place, first) for place in places if (first := self.circles(place).get(other.name))}
            if circles - represented:
                represented |= circles
                scouts.append(other)
            if len(scouts) == MOST_SCOUTS:
                break
        return scouts

    def sample(self, node: Candidate) -> list[Candidate]:
        """Choose nodes from all over the pool for one that fails, and others after each failure.

        Its fabric may be elsewhere than the records say, as it or its partners may have been moved.
        """
        if not node.last or not node.last.failures:
            return []
        like = [other for other in self._nodes if other.links.gpus == node.links.gpus]
        stride = math.ceil(len(like) / _SAMPLE)
        sample = like[node.last.failures % stride :: stride]
        return [other for other in sample if not other.is_troubled]


def _circles(nodes: Sequence[Candidate], place: str) -> dict[str, str]:
    """Follow the partners that each node has had at a place. A rail that has failed since then stands alone."""
    possible = [node for node in nodes if node.last is None or node.last.may_have(place)]
    working = {node.name: node.last for node in possible if node.last and place not in node.last.failing}
    linked = defaultdict(list)
    for name, last in working.items():
        for partner in last.partners_at(place):
            if partner in working:
                linked[name].append(partner)
                linked[partner].append(name)
    circles: dict[str, str] = {}
    for first in possible:
        frontier = [first.name]
        while frontier:
            name = frontier.pop()
            if name not in circles:
                circles[name] = first.name
                frontier += linked[name]
    return circles
