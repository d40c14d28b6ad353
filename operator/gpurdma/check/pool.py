"""Finds a node the nearest free partner among candidates, without a search through the fleet."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from gpurdma.check.evidence import FabricLink, RailId
from gpurdma.check.members import CheckedNode, RailPosition

NodeSet = int
"""A set of like nodes, with one bit for each. One `&` then asks all of them a question, and none is searched for."""


class PartnerPool:
    """The like nodes of one build while a round is chosen, and which of them have no partner yet."""

    def __init__(self, nodes: Sequence[CheckedNode]) -> None:
        self._nodes = nodes
        self._index = {node.name: index for index, node in enumerate(nodes)}
        self._free: NodeSet = (1 << len(nodes)) - 1
        self._groups: dict[str, NodeSet] = defaultdict(int)
        for index, node in enumerate(nodes):
            self._groups[node.group] |= 1 << index

    def set_of(self, names: Iterable[str]) -> NodeSet:
        """Make the set of these nodes, without those that have left the check."""
        nodes = 0
        for name in names:
            if name in self._index:
                nodes |= 1 << self._index[name]
        return nodes

    def offering(self, suits: Callable[[RailId], bool]) -> dict[RailPosition, NodeSet]:
        """Find, for each place, the nodes that offer a rail there which suits."""
        nodes: dict[RailPosition, NodeSet] = defaultdict(int)
        for index, node in enumerate(self._nodes):
            bit = 1 << index
            for place in node.offered:
                if suits(RailId(node.name, place)):
                    nodes[place] |= bit
        return nodes

    def nearest_free(self, node: CheckedNode, candidates: NodeSet) -> CheckedNode | None:
        """Choose the next free candidate round the ring, and one in the node's own group before any other."""
        index = self._index[node.name]
        candidates &= self._free & ~(1 << index)
        candidates = (candidates & self._groups[node.group]) or candidates
        if not candidates:
            return None
        after_the_node = candidates >> index << index
        candidates = after_the_node or candidates
        lowest_bit = candidates & -candidates
        return self._nodes[lowest_bit.bit_length() - 1]

    def pair_up(self, choose: Callable[[CheckedNode], list[FabricLink]]) -> list[list[FabricLink]]:
        """Let each node that is still free choose its links, in turn."""
        pairs = []
        for index, node in enumerate(self._nodes):
            is_free = self._free & (1 << index)
            if is_free and (links := choose(node)):
                pairs.append(links)
                self._free &= ~self.set_of([node.name, links[0].far.node])
        return pairs
