"""What the links between unlike rails show.

Rails may be isolated by design, wholly or in planes. So such a link speaks against a rail only where the same two
places reach each other between other nodes.
"""

from collections import defaultdict
from collections.abc import Sequence

from gpurdma.check import causes
from gpurdma.check.evidence import PARTNERS_TO_BLAME, FabricLink, LinkEvidence, LinkFailure, RailId
from gpurdma.check.members import Build, RailPosition

_Way = tuple[Build, RailPosition, RailPosition]


class Crossings:
    """The results between unlike rails, by rail. Both ends of each have passed with a like rail."""

    def __init__(self, evidence: LinkEvidence) -> None:
        self._evidence = evidence
        self._open_ways: set[_Way] = set()
        self.passed: set[RailId] = set()
        self.failures: dict[RailId, list[LinkFailure]] = defaultdict(list)
        self.untested: dict[FabricLink, str] = {}
        """Why each link that neither passed nor failed showed nothing."""
        failed = []
        for result in evidence.crossings:
            link = result.link
            failure = result.breakdown
            if errors := result.local_errors:
                self.untested[link] = f"an end could not be made or kept ({min(errors.values())})"
            elif failure and (why := evidence.barrier(result)):
                self.untested[link] = why
            elif failure:
                failed.append(failure)
                self.failures[link.near].append(failure)
                self.failures[link.far].append(failure)
            elif result.moved_bytes:
                self.passed.update((link.near, link.far))
                self._open_ways.add(self._way(link))
        self.why_untested = {
            rail: why for link, why in self.untested.items() for rail in (link.near, link.far)
        }
        self.at_fault = {rail for rail in self.failures if self._is_at_fault(rail)}
        self.unexplained: Sequence[LinkFailure] = [
            failure for failure in failed if self.at_fault.isdisjoint((failure.link.near, failure.link.far))
        ]
        """The failures that no rail at fault accounts for."""

    def is_isolation(self, failure: LinkFailure) -> bool:
        """Say whether the two places of a failed link reach each other on no pair of nodes."""
        return failure.cause is causes.UNREACHABLE and self._way(failure.link) not in self._open_ways

    def _way(self, link: FabricLink) -> _Way:
        return self._evidence.nodes[link.near.node].build, link.near.place, link.far.place

    def _is_at_fault(self, rail: RailId) -> bool:
        """Say whether a rail crosses to nobody, and fails with enough partners on ways that are open to others."""
        if rail in self.passed:
            return False
        witnesses = {
            failure.link.other_end(rail).node
            for failure in self.failures[rail]
            if failure.link.other_end(rail) in self.passed and self._way(failure.link) in self._open_ways
        }
        return len(witnesses) >= PARTNERS_TO_BLAME
