"""What has happened on a node, as its agent saw it."""

from typing import Final, Literal

from pydantic import Field

from gpurdma.model.base import Count, Line, Model, Time, Word

MOST_ENTRIES: Final = 100

Kind = Literal[
    "Boot",
    "Changed",
    "FaultBegan",
    "FaultEnded",
    "LinkDown",
    "LinkErrors",
    "TransportErrors",
    "Kernel",
    "Check",
    "Cleared",
]


class Entry(Model):
    """One thing that happened, with its repeats."""

    time: Time = Field(description="When it happened.")
    kind: Kind = Field(description="What kind of thing it was.")
    device: Word | None = Field(None, description="The GPU or the NIC concerned.")
    count: Count | None = Field(None, description="How often it happened, if more than once.")
    message: Line = Field("", description="What happened.")
