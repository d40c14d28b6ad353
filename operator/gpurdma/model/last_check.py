"""What the operator remembers of a node's checks. It is stored in the node's report, so a new leader has it too."""

from typing import Annotated, Final

from pydantic import Field

from gpurdma.model.base import Count, Line, Model, Time, Word, at_most

MOST_PARTNERS: Final = 4
MOST_SERVED: Final = 8
MOST_PLACES: Final = 64

Places = Annotated[list[Word], at_most(maxItems=MOST_PLACES)]
"""Rails, each as the number of its GPU and its own number among that GPU's rails, as in "3.0"."""


class Served(Model):
    """A check that a node got out of turn."""

    reason: Word = Field(description="Errors that its agent saw, the Return of the node or a rail, or Doubt.")
    time: Time = Field(description="When it was made.")


class Partners(Model):
    """The latest nodes with which some of a node's rails have passed."""

    places: Places = Field(description="The rails, each as the number of its GPU and its own number there.")
    nodes: Annotated[list[Line], at_most(maxItems=MOST_PARTNERS)] = Field(description="The latest first.")


class Search(Model):
    """The search for any node that some failing rails reach."""

    places: Places = Field(description="The rails.")
    next: Line = Field(description="The node at which it goes on. It is empty at the start.")


class LastCheck(Model):
    """When a node was last in a check, and what the checks so far have shown."""

    time: Time = Field(description="When that was.")
    partners: Annotated[list[Partners], at_most(maxItems=MOST_PLACES)] = Field(
        default_factory=list, description="With whom its rails have passed. Like rails share an entry."
    )
    failing: Places = Field(
        default_factory=list, description="The rails that passed with nobody when last tried."
    )
    search: Search | None = Field(
        None, description="How far the search for the fabric of those rails has come."
    )
    misses: Count = Field(
        0, description="Its own checks in a row that have not passed it, or have left it marked."
    )
    failures: Count = Field(
        0,
        description="The checks in a row in which a rail passed with nobody, or failed within its own fabric.",
    )
    request: Word | None = Field(None, description="The id of the last status.checkRequest that got a check.")
    served: Annotated[list[Served], at_most(maxItems=MOST_SERVED)] = Field(
        default_factory=list, description="The checks out of turn that still count against its allowance."
    )

    def partners_at(self, place: str) -> list[str]:
        return next((entry.nodes for entry in self.partners if place in entry.places), [])

    def may_have(self, place: str) -> bool:
        """Say whether the node has a rail at this place, or has had no rail tried so far."""
        is_untried = not self.partners and not self.failing
        return is_untried or place in self.failing or bool(self.partners_at(place))
