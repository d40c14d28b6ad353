"""What follows from the observations."""

from typing import Annotated, Literal

from pydantic import Field

from gpurdma.model.base import Count, Line, Model, Text, Time, Word, at_most
from gpurdma.model.vocabulary import Distance, Evidence, Network, NodePath, Severity

MOST_ADVICE = 32


class Finding(Model):
    """One cause, with the devices that it concerns and its fix."""

    code: Word = Field(description="A stable name for the cause.")
    severity: Severity = Field(description="A healthy node has no error and no warning.")
    fault: bool | None = Field(
        None, description="It says that something is broken, so the node is not healthy."
    )
    since: Time | None = Field(None, description="When a fault began, where an agent has followed it.")
    message: Text = Field("", description="The cause.")
    fix: Text = Field("", description="What to do about it.")
    devices: Annotated[list[Word], at_most(maxItems=384)] = Field(
        default_factory=list, description="The GPUs, NICs or bridges concerned."
    )


class Advice(Model):
    """What a communication library needs on this node."""

    library: Word = Field(description="The communication library.")
    versions: Line = Field("", description="The versions that this holds for.")
    env: Annotated[dict[str, Line], at_most(maxProperties=16)] = Field(
        default_factory=dict, description="Environment variables to set."
    )
    message: Text = Field("", description="What goes wrong otherwise.")


class Condition(Model):
    """A condition in Kubernetes' standard form."""

    type: Word = Field(description="Ready is True while the node has a verdict.")
    status: Literal["True", "False", "Unknown"] = Field(description="Whether the condition holds.")
    reason: Word = Field("", description="Why, in one word.")
    message: Text = Field("", description="Why, in a sentence.")
    last_transition_time: Time | None = Field(None, description="When the status last changed.")
    observed_generation: int | None = Field(None, description="The generation that this was set for.")


class Verdict(Model):
    """All that the labels are made from."""

    path: NodePath = Field("unknown", description="The path through which every GPU passes.")
    reason: Word | None = Field(None, description="Verified, or the finding that keeps the node from dmabuf.")
    message: Text | None = Field(None, description="The reason, in a sentence.")
    dmabuf: bool | None = Field(None, description="Every GPU passes through dma-buf. Absent if not tested.")
    peermem: bool | None = Field(
        None, description="Every GPU passes through ibv_reg_mr. Absent if not tested."
    )
    evidence: Evidence | None = Field(None, description="The weakest evidence among the passing GPUs.")
    distance: Distance | None = Field(None, description="The distance of the farthest rail.")
    gpus_capable: Count | None = Field(None, description="How many GPUs pass.")
    healthy: bool | None = Field(
        None, description="True on a capable node with no fault, and false with a fault. Otherwise absent."
    )
    fault: Word | None = Field(None, description="The code of the first fault of a node that is not healthy.")
    network: Network | None = Field(
        None, description="The kind of the node's rails, where they are of one kind."
    )


class Conclusions(Verdict):
    """The verdict, with its causes and advice."""

    findings: Annotated[list[Finding], at_most(maxItems=64)] = Field(
        default_factory=list, description="What is wrong or worth knowing, the root cause first."
    )
    advice: Annotated[list[Advice], at_most(maxItems=MOST_ADVICE)] = Field(
        default_factory=list, description="Settings for libraries whose defaults would go wrong here."
    )
    conditions: Annotated[list[Condition], at_most(maxItems=8)] = Field(
        default_factory=list, description="Conditions in the standard form."
    )
