"""The answer for a whole job, in the form in which it is printed."""

from typing import Final, Literal, Self

from pydantic import Field

from gpurdma.job.explanation import Explanation, JobAnswer
from gpurdma.job.logs.causes import WeighedCause
from gpurdma.model.base import Model
from gpurdma.model.conclusions import Advice, Finding
from gpurdma.model.history import Entry

JobTransport = Literal["gpudirect", "host", "tcp", "mixed", "local", "unknown"]

BETWEEN_NODES: Final = ("gpudirect", "host", "tcp", "mixed")
"""The transports that show bytes to go from one node to another."""
SYMPTOMS: Final = ("JobUsesTcp", "JobStagesThroughHost")
"""The codes that say how a job's bytes go, and not why."""


class JobFinding(Finding):
    """One cause, with the pods and the nodes that it lies in."""

    pods: list[str] = Field(default_factory=list)
    nodes: list[str] = Field(default_factory=list)
    victims: list[str] | None = None
    """The pods that only suffered from it."""
    causes: list[WeighedCause] | None = None
    """What can lead to an error in a log, and whether it holds here."""

    def with_causes_told(self) -> Self:
        """End the message with the cause that holds, or else with those that are not ruled out."""
        causes = self.causes or []
        holding = next((cause for cause in causes if cause.standing == "holds"), None)
        possible = [cause.message for cause in causes if cause.standing == "possible"]
        sentences = [self.message]
        if holding:
            sentences += ["The cause:", holding.message, holding.evidence or ""]
        elif possible:
            sentences += ["Possible causes:", *possible]
        return self.but(message=" ".join(filter(None, sentences)))


class NodeEntry(Entry):
    """An entry of a node's history."""

    node: str


class PodGroup(Model):
    """Pods of which the same is known."""

    pods: list[str]
    nodes: list[str]
    state: str
    """running, not placed, or how they ended."""
    has_gpu: bool
    transport: JobTransport
    findings: list[str]
    """The codes of the findings that lie in them."""


class PodExplanation(Explanation):
    """One container's explanation, with what its log and its node's past add."""

    transport: JobTransport
    transport_evidence: str
    history: list[NodeEntry]


class JobExplanation(Model):
    """What is wrong with a job, and how its bytes go between nodes."""

    answer: JobAnswer
    transport: JobTransport
    transport_evidence: str
    """What shows the transport, or what would."""
    findings: list[JobFinding]
    """The root cause first."""
    libraries: dict[str, str]
    groups: list[PodGroup]
    history: list[NodeEntry]
    """What happened to the pods' nodes and devices during their lives, oldest first."""
    unseen: list[str]
    advice: list[Advice]
