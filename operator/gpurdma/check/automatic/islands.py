"""Which rails one check has joined. An *island* is all rails between which a chain of passed links runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpurdma.check.evidence import LinkEvidence, RailId


class Islands:
    """The islands of one check. A rail that has passed with nobody is an island of its own."""

    def __init__(self, evidence: LinkEvidence) -> None:
        self._first: dict[RailId, RailId] = {}
        self._members: dict[RailId, list[RailId]] = defaultdict(list)
        for first in sorted(evidence.good):
            frontier = [first]
            while frontier:
                rail = frontier.pop()
                if rail not in self._first:
                    self._first[rail] = first
                    self._members[first].append(rail)
                    frontier += evidence.passed_with(rail)

    def around(self, rail: RailId) -> Sequence[RailId]:
        """List the rails of this one's island, itself among them."""
        return self._members[self._first[rail]] if rail in self._first else [rail]

    def joins(self, rail: RailId, others: Iterable[RailId]) -> bool:
        """Say whether any of the others is on this rail's island."""
        first = self._first.get(rail, rail)
        return any(self._first.get(other, other) == first for other in others)
