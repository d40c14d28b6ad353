"""Whether a failure in an automatic check may mark its node, and which further rounds can make that clear.

Only a partner that is within a rail's reach speaks against it. `reach.py` says which those are.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator

from gpurdma.check import pairing
from gpurdma.check.automatic.due import Reason
from gpurdma.check.automatic.partners import PARTNERS
from gpurdma.check.automatic.reach import Past, Reach
from gpurdma.check.evidence import PARTNERS_TO_BLAME, FabricLink, LinkEvidence, RailId
from gpurdma.check.members import CheckedNode

_MOST_ROUNDS = 8


class Grounds:
    """Weighs the failures of one check."""

    def __init__(self, evidence: LinkEvidence, past: Past) -> None:
        self._evidence = evidence
        self._past = past
        self.reach = Reach(evidence, past)
        self._islands = self.reach.islands

    def sure_nics(self) -> dict[str, set[str]]:
        """Give each node's NICs that may be marked."""
        sure = defaultdict(set)
        for rail in self._evidence.at_fault:
            if self._has_witnesses(rail) and not self._needs_second_check(rail):
                sure[rail.node].add(self._evidence.rail(rail).nic)
        return dict(sure)

    def strangers(self) -> set[RailId]:
        """Give the rails that may have failed only because nobody of their own fabric is here."""
        return set(filter(self.reach.is_among_strangers, self._evidence.failures))

    def next_round(self) -> pairing.Round:
        """Give each node that has something to show or to learn its best free partner, and join all their rails."""
        evidence = self._evidence
        suspects = [rail for rail in sorted(evidence.failures) if rail not in evidence.good]
        # A node that merely had a bad partner goes first: it cannot speak against that one until it has passed.
        # Strangers go last, as many of them would use up every partner in every round.
        strangers = self.strangers()
        suspects.sort(key=lambda rail: (rail in strangers, rail in evidence.at_fault))
        wishes = [(rail, self._partners_for(rail)) for rail in suspects]
        wishes += [
            (rail, self._other_islands(rail)) for rail in sorted(evidence.good) if self._is_lonely(rail)
        ]
        paired: set[str] = set()
        pairs = []
        for rail, partners in wishes:
            node = evidence.nodes[rail.node]
            if rail.node in paired or not node.offers(rail.place):
                continue
            if partner := next((name for name in partners if name not in paired), None):
                paired |= {rail.node, partner}
                pairs.append(_all_rails(node, evidence.nodes[partner]))
        return pairs

    def _like_rails(self, rail: RailId) -> list[RailId]:
        """List the rails of other nodes with which this one can be tried."""
        build = self._evidence.nodes[rail.node].build
        return [
            RailId(other.name, rail.place)
            for other in self._evidence.nodes.values()
            if other.name != rail.node and other.build == build and other.offers(rail.place)
        ]

    def _is_lonely(self, rail: RailId) -> bool:
        """Say whether a good rail is known to reach too few nodes for them to blame it, should it fail one day."""
        return len(self._islands.around(rail)) <= PARTNERS and len(self.reach.acquaintances(rail)) < PARTNERS

    def _other_islands(self, rail: RailId) -> Iterator[str]:
        """Name the nodes on islands that a good rail's own has not tried. Two may be parts of one fabric."""
        evidence = self._evidence
        tried = [partner for member in self._islands.around(rail) for partner in evidence.tried_with(member)]
        for other in self._like_rails(rail):
            if other in evidence.good and not self._islands.joins(other, tried):
                yield other.node

    def _partners_for(self, rail: RailId) -> Iterator[str]:
        """Name the partners that could still clear a failing rail or speak against it, the best first."""
        evidence = self._evidence
        able = self._like_rails(rail)
        untried = [other for other in able if other not in evidence.tried_with(rail)]
        witnesses = self._witnesses(rail)
        # An earlier partner that it has not met may be all that is left of its own fabric.
        earlier = self.reach.earlier_partners(rail)
        yield from (
            other.node
            for other in untried
            if other.node in earlier and not self._islands.joins(other, witnesses)
        )
        tried = list(evidence.tried_with(rail))
        on_other_islands = [other for other in untried if not self._islands.joins(other, tried)]
        # One that reaches nobody here either is the likeliest to share another fabric with it.
        on_other_islands.sort(key=lambda other: other in evidence.good)
        if self._has_witnesses(rail):
            # Another island may be its fabric even so. A node that reaches nobody gets a round only in a later check.
            is_thorough = self._has_failed_before(rail.node)
            yield from (other.node for other in on_other_islands if is_thorough or other in evidence.good)
            return
        yield from (other.node for other in untried if self.reach.includes(rail, other))
        at_hand = {other.node for other in untried}
        yield from (name for name in self.reach.left_to_search(rail) if name in at_hand)
        if len(witnesses) >= PARTNERS_TO_BLAME:
            yield from (other.node for other in witnesses if other in able)
            return
        yield from (other.node for other in on_other_islands)

    def _has_failed_before(self, node: str) -> bool:
        """Say whether a node has failed its last check, so that this one has nodes from all over its pool."""
        last = self._past.records.get(node)
        return bool(last and last.failures)

    def _has_witnesses(self, rail: RailId) -> bool:
        """Say whether a rail fails with enough partners within its reach, and has done so again in a repeat."""
        witnesses = self._witnesses(rail)
        failures = self._evidence.failed_with(rail)
        is_repeated = any(failures[witness].link.purpose == "repeat" for witness in witnesses)
        return rail in self._evidence.at_fault and len(witnesses) >= PARTNERS_TO_BLAME and is_repeated

    def _needs_second_check(self, rail: RailId) -> bool:
        """Say whether a rail may fail only because it or its partners have been moved to another fabric.

        A first failure brings a second check at once, with nodes from all over the pool. A rail does without it only
        where its own agent has seen errors, and its own partners are here.
        """
        if self._past.is_final or self._has_failed_before(rail.node):
            return False
        last = self._past.records.get(rail.node)
        has_seen_errors = last and any(one.reason == Reason.ERRORS for one in last.served)
        earlier = self.reach.earlier_partners(rail)
        present = [name for name in earlier if name in self._evidence.nodes]
        return not has_seen_errors or len(present) < min(len(earlier), PARTNERS)

    def _witnesses(self, rail: RailId) -> list[RailId]:
        return [other for other in self._evidence.failed_partners(rail) if self.reach.includes(rail, other)]


def rounds(
    evidence: Callable[[], LinkEvidence], past: Past
) -> Generator[tuple[str, pairing.Round], None, None]:
    """Give the rounds of any check, and then those that confirm or clear what has failed."""
    yield from pairing.rounds(evidence)
    for _ in range(_MOST_ROUNDS):
        pairs = Grounds(evidence(), past).next_round()
        if not pairs:
            return
        yield "making sure of what failed", pairs


def _all_rails(near: CheckedNode, far: CheckedNode) -> pairing.NodePair:
    places = [place for place in near.offered if far.offers(place)]
    return [FabricLink(RailId(near.name, place), RailId(far.name, place), "repeat") for place in places]
