"""What has happened on a node, as its agent saw it."""

from datetime import datetime
from typing import Final, Literal

from pydantic import Field

from gpurdma.model.base import Count, Line, Model, Time, Unimportant, Word

MOST_ENTRIES: Final = 100
MOST_BYTES: Final = 8000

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

    time: Time = Field(description="When it happened first.")
    last_time: Unimportant[Time | None] = Field(None, description="When it happened last, if that was later.")
    kind: Kind = Field(description="What kind of thing it was.")
    device: Word | None = Field(None, description="The GPU or the NIC concerned.")
    count: Unimportant[Count | None] = Field(None, description="How often it happened, if more than once.")
    message: Line = Field("", description="What happened.")

    @property
    def end(self) -> datetime:
        """When it happened last."""
        return self.last_time or self.time
