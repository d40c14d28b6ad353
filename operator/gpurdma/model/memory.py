"""What a report says of the agent's own progress. Its times are seconds since the node booted."""

from typing import Annotated, Final

from pydantic import Field

from gpurdma.model.base import Count, Model, Word, at_most

MOST_MEMORY_BYTES: Final = 64_000


class Drop(Model):
    """The last time that a port went down."""

    nic: Word = Field(description="The NIC whose port went down.")
    at: int = Field(description="When it last went down, in seconds since boot.")
    up_since: int | None = Field(None, description="When it came back. Absent while it is down.")
    repeated: bool | None = Field(None, description="It is flapping, and must stay up before it counts.")


class Kept(Model):
    """A GPU whose results stand for a while, although probes cannot test it."""

    gpu: Word = Field(description="The GPU whose earlier results stand.")
    since: int = Field(description="When a probe first could not test it, in seconds since boot.")


class AgentState(Model):
    """The GPUs that wait for a test. A report without `status.memory` has the agent's other clocks here too."""

    drops: Annotated[list[Drop], at_most(maxItems=256)] | None = Field(
        None, description="Ports that went down lately."
    )
    kept: Annotated[list[Kept], at_most(maxItems=128)] | None = Field(
        None, description="GPUs that the last probe could not test, and whose earlier results stand for now."
    )
    spared: Annotated[list[Word], at_most(maxItems=128)] | None = Field(
        None, description="GPUs that the last probe left alone, as they were in use."
    )
    restarts: Count | None = Field(
        None, description="How often the agent has ended itself in vain, to be given the driver's libraries."
    )
