"""What the operator remembers of a node's checks. It is stored in the node's report, so a new leader has it too."""

from typing import Annotated, Final

from pydantic import Field

from gpurdma.model.base import Count, Line, Model, Time, Word, at_most

MOST_PARTNERS: Final = 4
MOST_RETURNS: Final = 2


class LastCheck(Model):
    """When a node was last in a check, and what the checks so far have shown."""

    time: Time = Field(description="When that check ended.")
    partners: Annotated[list[Line], at_most(maxItems=MOST_PARTNERS)] = Field(
        default_factory=list, description="The latest nodes with which all of its rails have passed."
    )
    misses: Count = Field(
        0, description="The checks in a row that have not passed it, or have left it marked."
    )
    failures: Count = Field(
        0, description="The checks in a row in which one of its rails passed with nobody."
    )
    request: Word | None = Field(None, description="The id of the last status.checkRequest that got a check.")
    errors_served: Time | None = Field(None, description="When errors that its agent saw last got a check.")
    returns_served: Annotated[list[Time], at_most(maxItems=MOST_RETURNS)] = Field(
        default_factory=list, description="The last times at which a boot or a rail's return got one."
    )
