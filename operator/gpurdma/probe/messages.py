"""What the prober and a worker tell each other, as JSON. Free of pydantic: a worker imports it."""

from typing import Any, Literal, NotRequired, TypedDict

from gpurdma.model.vocabulary import Mapping, Result, Route, Stage

Test = Literal[
    "export", "vmm-export", "control", "import", "dmabuf", "peermem", "vmm-dmabuf", "vmm-peermem", "bandwidth"
]
Allocation = Literal["free", "held", "unknown"]
"""What the kubelet says of one GPU."""


def slot(test: Test, nic: str = "") -> str:
    """Name one attempt of one GPU's worker."""
    return f"{test} {nic}".strip()


class Answer(TypedDict):
    """The fields of an `Attempt`."""

    result: Result
    stage: NotRequired[Stage]
    error: NotRequired[str]
    mapping: NotRequired[Mapping]


class Target(TypedDict):
    """A NIC that a GPU is tried with."""

    nic: str
    shares_switch: bool
    data_direct: bool
    gid_index: int
    """The GID with which an earlier worker's control passed."""
    timed_routes: list[Route]
    """It is timed by the first of these that passes. Empty for a NIC that is not to be timed."""


class GpuTask(TypedDict):
    """Try one GPU with these NICs."""

    kind: Literal["gpu"]
    root: str
    pci: str
    runtime: str
    """Its vendor's module in `gpurdma.gpu`."""
    targets: list[Target]
    spare: bool
    """Open it only if it is known to be idle."""
    spare_exclusive: bool
    """Do not open it in exclusive mode, where a job that starts meanwhile would be refused."""
    control_in_use: bool
    """Run its NICs' controls even if the GPU is left alone."""
    allocation: Allocation
    timeout: float
    """Seconds to wait for a transfer to complete."""
    settled: dict[str, Answer]
    """By slot, from a worker that died on the way. These are not tried again."""


class SurveyTask(TypedDict):
    """Ask CUDA for its GPUs, where sysfs shows none."""

    kind: Literal["survey"]


class UsageTask(TypedDict):
    """Tell which of these GPUs their driver shows idle and which faulty, and open none."""

    kind: Literal["usage"]
    root: str
    runtimes: dict[str, str]
    """By the GPU's address."""


class TimedGpu(TypedDict):
    """The GPU that holds a link's buffer, and the way in which its memory has passed on that NIC."""

    pci: str
    runtime: str
    route: Route
    mapping: Mapping


class LinkTask(TypedDict):
    """Be one end of a link to another node. Each request for a turn is answered with the next step."""

    kind: Literal["link"]
    root: str
    target: Target
    """A `gid_index` of -1 stands for the port's best."""
    gpu: TimedGpu | None
    traffic_class: int
    service_level: NotRequired[int]
    own_seed: str
    peer_seed: str
    timeout: float


class EndReport(TypedDict, total=False):
    """The fields of an `EndResult`."""

    card: str
    """Its endpoint's address, under the name that the resource has for it."""
    stage: str
    error: str
    sent: bool
    gbps: float
    starved: bool
    resent_ppm: int
    mtu: int
    link_local: bool
    link_errors: dict[str, int]


class Rates(TypedDict):
    """Of one rail, in Gb/s. An early EFA has no writes, and a stream that failed has neither."""

    write: float | None
    read: float | None
    error: NotRequired[str]
    degraded_links: NotRequired[list[dict[str, Any]]]
    """The fields of a `Link`, for each link of the GPU's card that was degraded as the stream ended."""


class Event(TypedDict, total=False):
    """A slot with the stage that now starts, a slot with its answer, facts, or a question."""

    slot: str
    stage: Stage
    answer: Answer
    gpu: dict[str, Any]
    host: dict[str, Any]
    nics: dict[str, dict[str, Any]]
    gpus: list[str]
    idle: str
    faulty: str
    turn: list[str]
    """The NICs that remain to be timed. The prober answers with a line: the one to time now, or null."""
    may_open: bool
    """The GPU is about to be opened. The prober answers with its `Allocation`."""
    may_time: str
    """A stream is about to start on this NIC. The prober answers whether every GPU that it serves is free."""
    wrong_bytes: dict[str, Route]
    """The NIC and the route of a stream that arrived wrong."""
    failed_connections: dict[str, int]
    """The NIC of a transfer that has failed, and how many connections may have run out of retries with it."""
    end: EndReport
    free: bool
    """The task is done and nothing is held. The worker waits for another, or to be ended."""
    rates: dict[str, Rates]
    untimed: dict[str, str]
    """Why a NIC has no figure."""


Task = GpuTask | LinkTask | SurveyTask | UsageTask
QUESTIONS = ("turn", "may_open", "may_time")
"""The keys of an event after which the worker waits for a line."""
