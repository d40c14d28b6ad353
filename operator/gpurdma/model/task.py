"""What the operator and an agent tell each other during a check, through the node's own GpuRdmaCapability.

The operator writes a task into `spec.check`, and the agent answers in `status.check`. One task joins some of the
node's rails with a partner's. Each step costs two writes, so it does all that needs no word from the partner:

| Step | Node | The agent |
| --- | --- | --- |
| `open` | first | makes a buffer and queue pairs for each end, and gives their endpoint addresses. |
| `accept` | second | does the same, and connects each end to the first node's. |
| `send` | first | connects each end, and moves and compares bytes. |
| `reply` | second | moves and compares bytes, frees everything, and so vouches that it served to the last. |
| `close` | first | frees everything, and vouches too. Where untimed bytes have passed both ways, it is left out. |

`attend` is a task of its own, which the agent only answers. It goes with a request for a probe.
"""

from collections.abc import Sequence
from typing import Annotated, Final, Literal, Self

from pydantic import Field

from gpurdma.model.base import Line, Model, Text, Unimportant, Word, at_most
from gpurdma.model.expectations import Expect
from gpurdma.model.vocabulary import Mapping, Route

Mode = Literal["bandwidth", "reach"]
Step = Literal["attend", "open", "accept", "send", "reply", "close"]

PROTOCOL: Final = 2
"""An agent that knows other steps takes no part, as its partner would seem to have a dead cable."""
MOST_ENDS: Final = 8
"""Each is a worker, and the agent's memory limit has room for this many."""
MOST_BLAMES: Final = 8
MOST_BLAMED_DEVICES: Final = 64

_EndpointAddress = Annotated[str, at_most(maxLength=320)]


class End(Model):
    """This node's end of one link."""

    nic: Word = Field(description="The NIC.")
    gpu: Word | None = Field(None, description="The GPU that holds the buffer. Without one, the host does.")
    route: Route | None = Field(None, description="How the GPU's memory is registered.")
    mapping: Mapping | None = Field(None, description="The dma-buf mapping type.")
    traffic_class: int = Field(0, ge=0, le=255, description="The traffic class of its packets.")
    service_level: int = Field(0, ge=0, le=15, description="Their service level, on InfiniBand.")
    explains: bool | None = Field(None, description="It is tried only to find why another link fails.")
    peer: _EndpointAddress | None = Field(
        None, description="The other end's card. It is left out once that end has trouble of its own."
    )
    peer_error: Word | None = Field(
        None, description="The error with which the link failed at the other end."
    )


class Task(Model):
    """What a check asks of one node now."""

    id: Word = Field(description="Names the task through all of its steps, and seeds the bytes.")
    check: Line = Field("", description="The GpuRdmaCheck.")
    step: Word = Field(description="attend, open, accept, send, reply or close.")
    first: bool = Field(True, description="This node sends before its partner.")
    seconds: int = Field(60, ge=1, le=86_400, description="Without a next step in this time, it is dropped.")
    ends: Annotated[list[End], at_most(maxItems=MOST_ENDS)] = Field(
        default_factory=list, description="One for each link, in the partner's order."
    )


class EndResult(Model):
    """How far one end got."""

    card: _EndpointAddress | None = Field(
        None, description="Its address, queue pairs and key, good for this task alone."
    )
    stage: Word | None = Field(
        None,
        description="Where it failed: connect, small, large, stream, compare, or local for its own trouble.",
    )
    error: Word | None = Field(None, description="An errno, a completion's status or a reason to stop.")
    sent: bool | None = Field(None, description="Bytes went both ways, and were the same.")
    gbps: int | float | None = Field(None, description="The rate at which it sent.")
    starved: bool | None = Field(None, description="It lost the CPU, so the link may be faster than that.")
    mtu: int | None = Field(None, description="Its port's active RDMA MTU, in bytes.")
    link_local: bool | None = Field(None, description="Its RoCE address cannot be routed.")
    resent_ppm: int | None = Field(None, description="Retransmissions in a million packets of that stream.")
    link_errors: Annotated[dict[str, int], at_most(maxProperties=16)] | None = Field(
        None, description="How much each of the link's own error counters grew during that stream."
    )

    @property
    def has_own_trouble(self) -> bool:
        """Whether it has failed for a reason that says nothing of the link."""
        return bool(self.error) and self.stage in ("local", None)


class TaskAnswer(Model):
    """How far an agent has got with its task."""

    protocol: int | None = Field(None, description="The version of the steps that the agent knows.")
    task: Word | None = Field(None, description="The task that this answers.")
    step: Word | None = Field(None, description="The last step that was done.")
    dropped: Line | None = Field(None, description="Why the agent gave the task up.")
    ends: Unimportant[Annotated[list[EndResult], at_most(maxItems=MOST_ENDS)] | None] = Field(
        None, description="In the task's order. They go with the first write after the task is withdrawn."
    )


class Blame(Model):
    """What one check has found against a node's links. Only a check that is at least as strict lifts it."""

    check: Line = Field(description="The GpuRdmaCheck.")
    mode: Word = Field(description="Its mode. A check in reach does not lift the blame of one in bandwidth.")
    traffic_class: int | None = Field(
        None, ge=0, le=255, description="Its traffic class. Where that is given, no other lifts the blame."
    )
    service_level: int | None = Field(
        None, ge=0, le=15, description="Its service level, unless that was 0. No other lifts the blame."
    )
    cross_rails: bool | None = Field(None, description="It joined unlike rails, as one that lifts it must.")
    automatic: bool | None = Field(None, description="The operator made it, and checks the node again.")
    expect: Expect | None = Field(None, description="Its expectations. Lower ones do not lift the blame.")
    code: Word = Field(description="The first cause.")
    message: Text = Field("", description="That cause, in a sentence.")
    devices: Annotated[list[Word], at_most(maxItems=MOST_BLAMED_DEVICES)] = Field(
        default_factory=list, description="The devices that it blamed."
    )

    @property
    def options(self) -> str:
        """Gives the options of `gpurdma check` that make a check as strict."""
        options = [f"--mode {self.mode}"]
        if self.traffic_class:
            options.append(f"--traffic-class {self.traffic_class}")
        if self.service_level:
            options.append(f"--service-level {self.service_level}")
        if self.cross_rails:
            options.append("--cross-rails")
        expected = self.expect.to_json() if self.expect else {}
        if expected:
            options.append("--expect " + ",".join(f"{key}={value}" for key, value in expected.items()))
        return " ".join(options)


class FailedCheck(Blame):
    """A node's mark: the oldest blame that is on it, with any others."""

    others: Annotated[list[Blame], at_most(maxItems=MOST_BLAMES - 1)] | None = Field(
        None, description="The blame of later checks that were not as strict, such as in another class."
    )

    @classmethod
    def of(cls, blames: Sequence[Blame]) -> Self | None:
        """Makes the mark that holds these blames, or None if there are none."""
        if not blames:
            return None
        first, *others = blames
        return cls.model_validate(first.to_json()).but(others=others or None)

    @property
    def blames(self) -> list[Blame]:
        """Gives every blame of the mark, the oldest first."""
        first = Blame.model_validate(self.but(others=None).to_json())
        return [first, *(self.others or [])]
