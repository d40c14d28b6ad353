"""What the operator remembers of a node's checks. It is stored in the node's report, so a new leader has it too."""

from typing import Annotated, Final

from pydantic import Field

from gpurdma.model.base import Count, Line, Model, Time, Word, at_most

MOST_PARTNERS: Final = 4
MOST_SERVED: Final = 8


class Served(Model):
    """A check that a node got out of turn."""

    reason: Word = Field(description="Errors that its agent saw, the Return of the node or a rail, or Doubt.")
    time: Time = Field(description="When it was made.")


class LastCheck(Model):
    """When a node was last in a check, and what the checks so far have shown."""

    time: Time = Field(description="When that was.")
    partners: Annotated[list[Line], at_most(maxItems=MOST_PARTNERS)] = Field(
        default_factory=list, description="The latest nodes with which it has passed."
    )
    misses: Count = Field(
        0, description="The checks in a row that have not passed it, or have left it marked."
    )
    failures: Count = Field(
        0, description="The checks in a row in which one of its rails passed with nobody."
    )
    request: Word | None = Field(None, description="The id of the last status.checkRequest that got a check.")
    served: Annotated[list[Served], at_most(maxItems=MOST_SERVED)] = Field(
        default_factory=list, description="The checks out of turn that still count against its allowance."
    )
