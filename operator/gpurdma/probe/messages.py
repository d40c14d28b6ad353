"""What the prober and a worker tell each other, as JSON. Free of pydantic: a worker imports it."""

from typing import Any, Literal, NotRequired, TypedDict

from gpurdma.model.vocabulary import Mapping, Result, Stage

Test = Literal["export", "vmm-export", "control", "import", "dmabuf", "peermem", "vmm-dmabuf", "vmm-peermem"]


def slot(test: Test, nic: str = "") -> str:
    """Names one attempt of one GPU's worker."""
    return f"{test} {nic}".strip()


class Answer(TypedDict):
    """The fields of an `Attempt`."""

    result: Result
    stage: NotRequired[Stage]
    error: NotRequired[str]
    mapping: NotRequired[Mapping]


class Target(TypedDict):
    nic: str
    shares_switch: bool
    data_direct: bool


class GpuTask(TypedDict):
    kind: Literal["gpu"]
    root: str
    pci: str
    vendor: str
    targets: list[Target]
    spare: bool
    """Open it only if it is known to be idle."""
    patience: float
    """Seconds to wait for a transfer to complete."""
    settled: dict[str, Answer]
    """By slot, from a worker that died on the way. These are not tried again."""


class SurveyTask(TypedDict):
    kind: Literal["survey"]
    gpus: bool
    data_direct: list[str]


class Event(TypedDict, total=False):
    """A slot with the stage that now starts, a slot with its answer, or facts."""

    slot: str
    stage: Stage
    answer: Answer
    gpu: dict[str, Any]
    host: dict[str, Any]
    survey: dict[str, Any]
