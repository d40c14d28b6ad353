"""The GpuRdmaCheck resource: one test between nodes, and its result."""

from typing import Annotated, Any, Final, Literal

from pydantic import Field

from gpurdma.model.base import Count, Line, Model, Text, Time, Word, at_most
from gpurdma.model.conclusions import Finding
from gpurdma.model.expectations import Expect
from gpurdma.model.task import Mode
from gpurdma.model.vocabulary import API_VERSION

Phase = Literal["Pending", "Running", "Passed", "Failed", "Incomplete"]
NodeOutcome = Literal["Passed", "Failed", "Untested"]

FINISHED: Final[tuple[Phase, ...]] = ("Passed", "Failed", "Incomplete")
PASSED: Final = "Passed"
UNDECIDED: Final = "Undecided"
"""The result of a rail that failed, and may only have had bad partners."""
MOST_NODES: Final = 5000
MOST_RAILS: Final = 256
MOST_FINDINGS: Final = 64
MOST_NAMED: Final = 32
"""The nodes, or the devices, that one finding names."""
MOST_RECORDED_GPUS: Final = 8

_OfEachGpu = Annotated[list[Word], at_most(maxItems=MOST_RECORDED_GPUS)]
_Counters = Annotated[dict[str, int], at_most(maxProperties=32)]


class Requirement(Model):
    """One of a label selector's expressions."""

    key: Annotated[str, at_most(maxLength=320)] = Field(description="A label.")
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = Field(description="How it is compared.")
    values: Annotated[list[Word], at_most(maxItems=256)] | None = Field(None, description="For In and NotIn.")


class LabelSelector(Model):
    """Kubernetes' usual one."""

    match_labels: Annotated[dict[str, Word], at_most(maxProperties=32)] | None = Field(
        None, description="Labels that a node must have."
    )
    match_expressions: Annotated[list[Requirement], at_most(maxItems=32)] | None = Field(
        None, description="Expressions that must all hold."
    )


class CheckSpec(Model):
    """Which nodes to test, and how."""

    node_selector: LabelSelector | None = Field(None, description="Selects the nodes, once, at the start.")
    node_names: Annotated[list[Line], at_most(minItems=1, maxItems=MOST_NODES)] | None = Field(
        None, description="The nodes, in place of a selector."
    )
    mode: Mode = Field(
        "bandwidth",
        description="bandwidth times GPU memory to GPU memory on idle nodes. reach moves a few KiB between host "
        "buffers, opens no GPU and is safe beside jobs.",
    )
    expect: Expect | None = Field(None, description="What each node must have, over its agent's own setting.")
    traffic_class: int = Field(
        0, ge=0, le=255, description="The jobs' traffic class: DSCP times 4, plus ECN."
    )
    service_level: int = Field(
        0, ge=0, le=15, description="The jobs' service level on InfiniBand (NCCL_IB_SL)."
    )
    cross_rails: bool = Field(False, description="Unlike rails are joined too, as prefill and decode do.")
    parallel: int | None = Field(
        None,
        ge=1,
        le=MOST_NODES,
        description="The most pairs that a bandwidth check loads at once. "
        "Without it, 16 while other nodes are busy, and else all.",
    )
    group_by: Annotated[str, at_most(maxLength=320)] | None = Field(
        None, description="A node label. Nodes are paired within each of its values, and then across them."
    )
    mark_nodes: bool = Field(
        True, description="A node whose links are blamed is not healthy until as strict a check passes them."
    )
    timeout_seconds: int = Field(
        300,
        ge=10,
        le=86_400,
        description="How long it may run, not counting the wait for its turn. "
        "Pairs that run a few at a time count as if all ran at once.",
    )
    ttl_seconds_after_finished: int = Field(
        604_800, ge=0, le=10 * 365 * 86_400, description="How long it is kept afterwards."
    )


class NodeCounts(Model):
    """How many nodes ended in each way."""

    selected: Count = Field(0, description="The nodes in the check.")
    passed: Count | None = Field(None, description="Those that have no fault, and whose every rail passed.")
    failed: Count | None = Field(None, description="Those that are blamed, or have a fault of their own.")
    untested: Count | None = Field(None, description="Those that were shown neither to pass nor to fail.")
    undecided: Count | None = Field(
        None, description="Those of the untested whose links failed, and that could not be blamed for it."
    )


class CheckFinding(Finding):
    """One cause, with the nodes that it concerns."""

    nodes: Annotated[list[Line], at_most(maxItems=MOST_NAMED)] = Field(
        default_factory=list, description="The first of the nodes concerned."
    )


class RailRecord(Model):
    """A rail's parts as they were during the check, with what its streams showed and were held to."""

    pci: Word | None = Field(None, description="The NIC's PCI address.")
    guid: Word | None = Field(None, description="Its node GUID.")
    serial: Word | None = Field(None, description="The card's serial number.")
    part_number: Word | None = Field(None, description="The card's part number.")
    slot: Word | None = Field(None, description="The name of its PCIe slot.")
    firmware: Word | None = Field(None, description="The firmware's version.")
    driver: Word | None = Field(None, description="The kernel driver.")
    port_gbps: int | float | None = Field(None, description="The port's rate.")
    gpus: _OfEachGpu = Field(
        default_factory=list, description="The PCI addresses of the GPUs that it serves."
    )
    gpu_serials: _OfEachGpu = Field(default_factory=list, description="The serial number or UUID of each.")
    gpu_driver: Word | None = Field(None, description="The version of their driver.")
    chassis_serial: Word | None = Field(None, description="The chassis' serial number.")
    kernel: Line | None = Field(None, description="The kernel's release.")
    rdma_core: Word | None = Field(None, description="The version of rdma-core that the agent used.")
    error_counters: _Counters | None = Field(None, description="The port's error counters before the check.")
    link_errors: _Counters | None = Field(None, description="Their growth during its worst stream.")
    link_errors_to_fail: int | None = Field(None, description="The sum of those that fails a stream.")
    resent_ppm: int | None = Field(
        None, description="Retransmissions in a million packets, on its worst link."
    )
    resent_ppm_to_fail: int | None = Field(None, description="How many of those fail a stream at full rate.")
    least_gbps: int | float | None = Field(None, description="The lowest rate that would have passed.")


class RailResult(Model):
    """What a check showed of one rail."""

    nic: Word = Field(description="The NIC.")
    result: Word = Field(
        description="Passed, Undecided, or the code that its links blame it with. Where they showed nothing, "
        "its own fault or NotTested."
    )
    gbps: int | float | None = Field(None, description="The slower direction with its best partner.")
    own_fault: Word | None = Field(
        None, description="The first fault in the node's own report that names it."
    )
    record: RailRecord | None = Field(None, description="What a vendor asks for. Only a blamed rail has it.")


class NodeResult(Model):
    """What a check showed of one node."""

    name: Line = Field(description="The node.")
    result: NodeOutcome = Field(description="Whether it passed.")
    reason: Word | None = Field(None, description="The code of the first finding that concerns it.")
    rails: Annotated[list[RailResult], at_most(maxItems=MOST_RAILS)] | None = Field(
        None, description="Its rails, in the order of their places."
    )

    @property
    def known_rails(self) -> list[RailResult]:
        """Its rails, or none where they were left out."""
        return self.rails or []

    @property
    def outcome(self) -> str:
        """Its result in the words of a summary, in which a node whose links failed is not called untested."""
        if self.result == "Untested" and any(rail.result == UNDECIDED for rail in self.known_rails):
            return UNDECIDED
        return self.result


class CheckStatus(Model):
    """How far a check is, and what it found."""

    phase: Phase = Field(
        "Pending", description="Incomplete means that nothing failed, and that something was not tested."
    )
    message: Text = Field("", description="What it is doing, or how it ended.")
    start_time: Time | None = Field(None, description="When it got its turn.")
    progress_time: Time | None = Field(None, description="When it last went on, while it runs.")
    completion_time: Time | None = Field(None, description="When it ended.")
    rounds: Count = Field(0, description="The rounds of pairs that have begun.")
    nodes: NodeCounts = Field(default_factory=NodeCounts, description="The nodes, counted by their results.")
    findings: Annotated[list[CheckFinding], at_most(maxItems=MOST_FINDINGS)] = Field(
        default_factory=list, description="The causes, faults first."
    )
    results: Annotated[list[NodeResult], at_most(maxItems=MOST_NODES)] = Field(
        default_factory=list, description="Each node and its rails."
    )
    shortened: bool | None = Field(None, description="Detail was left out, first that of what passed.")


class Check(Model):
    """A GpuRdmaCheck."""

    api_version: str = API_VERSION
    kind: Literal["GpuRdmaCheck"] = "GpuRdmaCheck"
    metadata: dict[str, Any] = Field(default_factory=dict)
    spec: CheckSpec = Field(description="Which nodes to test, and how. It cannot be changed.")
    status: CheckStatus | None = Field(None, description="Its progress and its result.")

    @property
    def name(self) -> str:
        return str(self.metadata.get("name", ""))
