"""All that the agent remembers. The report is made from this, and a new agent starts from it.

Its times are the wall clock's. Rails and pairs name their NICs by `DeviceId`, so a rename loses nothing.
"""

from collections.abc import Iterable
from typing import Literal, Self, TypeVar

from pydantic import Field

from gpurdma.agent.identity import DeviceId
from gpurdma.agent.watching.memory import WatchMemory
from gpurdma.diagnosis.bandwidth import expected_gbps
from gpurdma.model.base import Count, Mark, Model, Time
from gpurdma.model.baseline import Baseline, BaselineGpu, SetAside
from gpurdma.model.observations import Bandwidth, Gpu, Host, Nic, Pair
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import Route

Subject = Gpu | Nic | Pair
"""What a probe has results for."""
S = TypeVar("S", Gpu, Nic, Pair)

Ownership = Literal["ours", "likely", "undecided", "foreign"]
"""Whose the baseline is. One that is `likely` ours is judged by and learns nothing, and an `undecided` one waits."""
PortState = Literal["up", "down", "off", "hidden", "retraining", "unbound", "gone"]


def without_results(subject: S) -> S:
    """Keep only what a scan fills."""
    scanned = subject.marked(Mark.SCANNED)
    return type(subject)(**{name: value for name, value in subject if name in scanned})


def with_results_of(scanned: S, tested: S) -> S:
    """Lay all that a probe has found, whatever it is, over what a scan has."""
    own = scanned.marked(Mark.SCANNED)
    results = {name: value for name, value in tested if value is not None and name not in own}
    return scanned.model_copy(update=results)


def with_host_results_of(scanned: Host, tested: Host) -> Host:
    """Do the same for the host. An attempt is judged by the limit on locked memory that it ran under."""
    return scanned.but(
        rdma_core=tested.rdma_core, memlock_bytes=tested.memlock_bytes, kubelet_asked=tested.kubelet_asked
    )


def without_outdated_rate(pair: Pair, nic: Nic) -> Pair:
    """Drop a figure that says nothing any more, since the port or a PCIe link has changed its rate."""
    outdated = pair.bandwidth and nic.testable and pair.bandwidth.expected_gbps != expected_gbps(nic, pair)
    return pair.but(bandwidth=None) if outdated else pair


def nameplate(gpu: Gpu | BaselineGpu) -> dict[str, str]:
    """Give what a vendor asks for when the GPU breaks. It outlasts the GPU's results."""
    return gpu.model_dump(include={"name", "uuid", "serial"}, exclude_none=True)


class PortPast(Model):
    """How a port came to be as it is."""

    state: PortState
    since: Time
    had_interface: bool = False
    """It has had a network interface on the host, so a pod has it when that is gone."""
    lent: bool = False
    """A pod has it, or has handed it back switched off."""
    left_off: bool = False
    """It was switched off on the host, so long ago that its results no longer stand."""
    unproven: bool = False
    """It has come back, and its control has not passed since."""


class NicRecord(Model):
    """One port, as the last look and the last probe found it."""

    id: DeviceId
    seen: Nic
    past: PortPast | None = None

    @property
    def is_unproven(self) -> bool:
        return self.past is not None and self.past.unproven

    @property
    def is_in_doubt(self) -> bool:
        """Whether its pairs' passes do not count for now: it is left off, or it came back and its control fails."""
        control = self.seen.control
        fails = self.is_unproven and control is not None and control.result == "failed"
        return fails or (self.past is not None and self.past.left_off)


class PairRecord(Model):
    """One GPU with one port."""

    nic: DeviceId
    seen: Pair


class GpuRecord(Model):
    """One GPU, as the last look and the last probe found it."""

    seen: Gpu
    pairs: list[PairRecord] = Field(default_factory=list)
    unbound_since: Time | None = None
    """When a look first saw it without a driver."""


class PendingGpu(Model):
    """A GPU that is not tested as it should be, so that a new agent must carry on with it."""

    gpu: str
    in_use: bool = False
    kept_since: Time | None = None
    """When a probe first failed to test what its earlier results show."""


class PairFault(Model):
    """What stands against a pair through reboots."""

    gpu: DeviceId
    nic: DeviceId
    wrong_bytes: list[Route] = Field(default_factory=list)
    setup: dict[str, str] = Field(default_factory=dict)
    """The parts, drivers and settings with which bytes last arrived wrong."""
    has_passed: bool = False
    """It has moved bytes intact since."""
    slow: Bandwidth | None = None
    """Its last timed stream, if that was slow or failed."""


class FaultRecord(Model):
    """A fault that stands, or has stood within the last hour."""

    code: str
    since: Time
    message: str = ""
    devices: list[str] = Field(default_factory=list)
    gone_since: Time | None = None
    has_returned: bool = False
    is_unseen: bool = False
    """The node is settling, and does not show yet whether it is still there."""


class BootMemory(Model):
    """The part of the memory that ends with the boot."""

    host: Host = Field(default_factory=Host)
    ownership: Ownership = "undecided"
    fingerprint: str | None = None
    last_probe_time: Time | None = None
    gpus: list[GpuRecord] = Field(default_factory=list)
    nics: list[NicRecord] = Field(default_factory=list)

    def observed(self) -> Status:
        """Give the devices with their results, under the names that they had at the last look."""
        return Status(
            host=self.host,
            gpus=[record.seen for record in self.gpus],
            nics=[record.seen for record in self.nics],
            pairs=[pair.seen for record in self.gpus for pair in record.pairs],
            fingerprint=self.fingerprint,
            last_probe_time=self.last_probe_time,
        )

    def with_results(self, subjects: Iterable[Subject]) -> Self:
        """Replace the results of these GPUs, NICs and pairs."""
        found = list(subjects)
        gpus = {gpu.pci: gpu for gpu in found if isinstance(gpu, Gpu)}
        nics = {nic.name: nic for nic in found if isinstance(nic, Nic)}
        pairs = {(pair.gpu, pair.nic): pair for pair in found if isinstance(pair, Pair)}
        ports = {record.id: record.seen for record in self.nics}

        def renew_pair(record: PairRecord) -> PairRecord:
            pair = _renewed(record.seen, pairs.get((record.seen.gpu, record.seen.nic)))
            # Wrong bytes outlast the boot, and are kept in `pair_faults`.
            pair = pair.but(wrong_bytes=None)
            port = ports.get(record.nic)
            return record.but(seen=without_outdated_rate(pair, port) if port else pair)

        def renew_gpu(record: GpuRecord) -> GpuRecord:
            gpu = _renewed(record.seen, gpus.get(record.seen.pci))
            return record.but(seen=gpu, pairs=[renew_pair(pair) for pair in record.pairs])

        def renew_nic(record: NicRecord) -> NicRecord:
            nic = _renewed(record.seen, nics.get(record.seen.name))
            if record.past and nic.control and nic.control.result == "ok":
                record = record.but(past=record.past.but(unproven=False))
            return record.but(seen=nic)

        return self.but(gpus=list(map(renew_gpu, self.gpus)), nics=list(map(renew_nic, self.nics)))


def _renewed(old: S, new: S | None) -> S:
    return old if new is None else with_results_of(without_results(old), new)


class AgentMemory(Model):
    """The whole memory. Only `boot` ends with a reboot."""

    baseline: Baseline | None = None
    set_aside: SetAside | None = None
    pair_faults: list[PairFault] = Field(default_factory=list)
    faults: list[FaultRecord] = Field(default_factory=list)
    served_relearn: str | None = None
    served_request: str | None = None
    restarts: Count = 0
    """How often the agent has ended itself in vain, to be given the driver's libraries."""
    waiting: list[PendingGpu] = Field(default_factory=list)
    watching: WatchMemory = Field(default_factory=WatchMemory)
    boot: BootMemory = Field(default_factory=BootMemory)

    @property
    def baseline_in_force(self) -> Baseline | None:
        """The baseline, unless it waits for a probe to show whether it is this machine's."""
        return None if self.boot.ownership == "undecided" else self.baseline
