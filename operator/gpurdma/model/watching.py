"""What the agent learns by watching a node between probes, and what it asks of the operator in turn."""

from typing import Annotated, Final, Literal

from pydantic import Field

from gpurdma.model.base import Line, Model, Time, Word, at_most

DROPS_OF_A_FLAPPING_LINK: Final = 3

CheckReason = Literal["Boot", "RailUp", "LinkErrors", "TransportErrors"]


class Watched(Model):
    """What counters and the kernel log hold against one rail."""

    nic: Word = Field(description="The NIC.")
    flapping: bool | None = Field(
        None, description="Its link has dropped three times within the flap window, and not stayed up since."
    )
    fatal_pcie_error: Word | None = Field(
        None, description="The PCI function on its way that had a fatal error. No probe has passed since."
    )
    firmware_failed: bool | None = Field(
        None, description="Its firmware failed and did not recover. No probe has passed since."
    )
    growing_counter: Word | None = Field(
        None, description="A counter of the link's own errors that grows far faster than its siblings'."
    )
    saturated_counter: Word | None = Field(
        None, description="A counter of the link's own errors or drops that stands at its maximum."
    )


class CheckRequest(Model):
    """The agent's wish for a link check. It is withdrawn once a check has tried these rails."""

    id: Word = Field(description="Each new request has another.")
    time: Time = Field(description="When it was made.")
    reason: CheckReason = Field(description="What makes the agent ask.")
    nics: Annotated[list[Word], at_most(maxItems=256)] = Field(
        default_factory=list, description="The rails that it is about."
    )


class ClearRequest(Model):
    """Asks the agent to end the faults that outlast their cause."""

    id: Line = Field(description="Any new value is a new request.")
    force: bool = Field(False, description="They end although no test has passed.")
