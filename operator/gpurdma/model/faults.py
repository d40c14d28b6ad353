"""The past of a node's faults, which the agent follows from one report to the next."""

from datetime import timedelta
from typing import Annotated, Final

from pydantic import Field

from gpurdma.model.base import Model, Text, Time, Word, at_most

RETURN_WINDOW: Final = timedelta(hours=1)
HOLD: Final = timedelta(minutes=10)
"""A fault that returns within the window counts until it has stayed away for this long."""


class StandingFault(Model):
    """A fault that is there, or that keeps returning and so still counts."""

    code: Word = Field(description="The finding's code.")
    since: Time = Field(description="When it began.")
    gone_since: Time | None = Field(None, description="When it last went away. Absent while it is there.")
    message: Text | None = Field(None, description="What it said last, while it is gone.")
    devices: Annotated[list[Word], at_most(maxItems=384)] | None = Field(
        None, description="What it concerned last, while it is gone."
    )
