"""Which nodes a failing rail should reach.

A person who names nodes says that they should reach each other. Nobody says so of the operator's partners, and a sound
rail on another fabric fails just as one with a dead cable does. So a partner is within a rail's reach only if:

- the rail has passed before, and the partner is one of that rail's acquaintances or reaches one in this check, or
- the node's other rails reach the partner, and a search has found no node in the pool that this rail reaches.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from gpurdma.check.automatic.candidates import Candidate, Pool
from gpurdma.check.automatic.islands import Islands
from gpurdma.check.automatic.partners import acquaintances, pools_of
from gpurdma.check.automatic.survey import Survey
from gpurdma.check.evidence import PARTNERS_TO_BLAME, LinkEvidence, RailId
from gpurdma.model.last_check import MOST_PLACES, LastCheck, Search


class Past(NamedTuple):
    """What is known of the nodes from before a check."""

    records: Mapping[str, LastCheck]
    """These are also of nodes that cannot take part now."""
    passed: Mapping[str, Collection[str]]
    """Each node's NICs that have ever passed with another node."""
    list_candidates: Callable[[], Iterable[Candidate]]
    """There may be thousands, so they are listed only for a search."""
    are_more_coming: bool = False
    """Further nodes are about to take part, so no search is at its end."""
    is_final: bool = False
    """Somebody waits for this check's answer, so nothing is left to a second one."""


class Reach:
    """Holds the evidence of one check against what is known of the fabric."""

    def __init__(self, evidence: LinkEvidence, past: Past) -> None:
        self._evidence = evidence
        self._past = past
        self.islands = Islands(evidence)
        self._left: dict[RailId, list[str]] = {}

    def earlier_partners(self, rail: RailId) -> list[str]:
        """List the latest nodes with which a rail has passed, as far as they still exist."""
        last = self._past.records.get(rail.node)
        partners = last.partners_at(rail.place.key) if last else []
        return [name for name in partners if name in self._past.records]

    def acquaintances(self, rail: RailId) -> list[str]:
        return acquaintances(rail.node, rail.place.key, self._past.records.get)

    def is_inconsistent(self, rail: RailId) -> bool:
        """Say whether a rail has failed with one that it reaches through others, as when it broke during the check."""
        return self.islands.joins(rail, self._evidence.failed_with(rail))

    def includes(self, rail: RailId, other: RailId) -> bool:
        """Say whether a rail should reach another."""
        if self._has_passed_before(rail) and self._is_known_to(rail, other):
            return True
        if self._past.are_more_coming or not self._searches(rail) or self.left_to_search(rail):
            return False
        return self._are_joined(rail.node, other.node)

    def is_among_strangers(self, rail: RailId) -> bool:
        """Say whether nothing shows that a rail should reach any of those that it has failed with."""
        others = self._evidence.failed_with(rail)
        if self._has_passed_before(rail):
            return not any(self._is_known_to(rail, other) for other in others) and not self._searches(rail)
        return not any(self._are_joined(rail.node, other.node) for other in others)

    def left_to_search(self, rail: RailId) -> list[str]:
        """List the nodes, in their order, that a rail might still reach. It is empty for a rail that does not search."""
        if rail not in self._left:
            self._left[rail] = self._not_ruled_out(rail) if self._searches(rail) else []
        return self._left[rail]

    def search_of(self, node: str) -> Search | None:
        """Say where the search of a node's rails goes on. One that has ended starts again, as nodes come and go."""
        rails = [RailId(node, place) for place in self._evidence.nodes[node].rails]
        searching = [rail for rail in rails if self._searches(rail)]
        if not searching:
            return None
        upcoming = [left[0] for rail in searching if (left := self.left_to_search(rail))]
        first = min(upcoming, key=lambda name: self._candidates[name].order, default="")
        return Search(places=[rail.place.key for rail in searching][:MOST_PLACES], next=first)

    @cached_property
    def _candidates(self) -> dict[str, Candidate]:
        return {node.name: node for node in self._past.list_candidates()}

    @cached_property
    def _surveys(self) -> dict[Pool, Survey]:
        return {pool: Survey(nodes) for pool, nodes in pools_of(self._candidates.values()).items()}

    def _has_passed_before(self, rail: RailId) -> bool:
        return self._evidence.rail(rail).nic in self._past.passed.get(rail.node, ())

    def _is_known_to(self, rail: RailId, other: RailId) -> bool:
        """Say whether another rail is one of this one's acquaintances, or reaches one in this check."""
        return self.islands.joins(other, (RailId(name, rail.place) for name in self.acquaintances(rail)))

    def _are_joined(self, node: str, other: str) -> bool:
        """Say whether any rail leads from one node to another in this check."""
        places = self._evidence.nodes[node].rails
        return any(self.islands.joins(RailId(other, place), [RailId(node, place)]) for place in places)

    def _searches(self, rail: RailId) -> bool:
        """Say whether a rail has lost its own partners, or has had none and fails where its node's other rails pass.

        Where its partners are merely away, or its only one has broken, it is sound although it reaches nobody.
        """
        evidence = self._evidence
        if rail not in evidence.at_fault:
            return False
        if self._has_passed_before(rail) and self.earlier_partners(rail):
            lost = {other.node for other in evidence.failed_with(rail)}.intersection(self.acquaintances(rail))
            is_astray = len(lost) >= PARTNERS_TO_BLAME
        else:
            is_astray = any(
                self._are_joined(rail.node, other.node) for other in evidence.failed_partners(rail)
            )
        return is_astray and rail.node in self._candidates

    def _not_ruled_out(self, rail: RailId) -> list[str]:
        """Take from a rail's search the nodes that it has tried, and the circles of those that work and fail with it."""
        evidence = self._evidence
        survey = self._surveys[self._candidates[rail.node].pool]
        circles = survey.circles(rail.place.key)
        tried = evidence.tried_with(rail)
        apart = [other for other, history in tried.items() if history.failure or history.barrier]
        settled = set()
        settled_circles = set()
        for node in evidence.nodes.values():
            other = RailId(node.name, rail.place)
            is_unlike = not node.absent and node.build != evidence.nodes[rail.node].build
            if is_unlike or (other in evidence.good and self.islands.joins(other, apart)):
                settled_circles.add(circles.get(node.name))
            elif other in tried or not node.offers(rail.place):
                settled.add(node.name)
        unsearched = survey.unsearched(self._candidates[rail.node], [rail.place.key])
        possible = (node.name for node in unsearched if node.name in circles and node.name not in settled)
        return [name for name in possible if circles[name] not in settled_circles]
