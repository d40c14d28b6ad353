"""All that the agent remembers. The report is made from this, and a new agent starts from it.

Its times are the wall clock's. Rails and pairs name their NICs by `DeviceId`, so a rename loses nothing.
"""

from collections.abc import Iterable
from typing import Self, TypeVar

from pydantic import Field

from gpurdma.agent.identity import DeviceId
from gpurdma.diagnosis.bandwidth import expected_gbps
from gpurdma.model.base import Count, Mark, Model, Time
from gpurdma.model.observations import Gpu, Host, Nic, Pair
from gpurdma.model.resource import Status

Subject = Gpu | Nic | Pair
"""What a probe has results for."""
S = TypeVar("S", Gpu, Nic, Pair)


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


def nameplate(gpu: Gpu) -> dict[str, str]:
    """Give what a vendor asks for when the GPU breaks. It outlasts the GPU's results."""
    return gpu.model_dump(include={"name", "uuid", "serial"}, exclude_none=True)


class LinkDrop(Model):
    """The last time that a port went down."""

    at: Time
    up_since: Time | None = None
    repeated: bool = False
    """The port is flapping, and must stay up before it counts."""


class NicRecord(Model):
    """One port, as the last look and the last probe found it."""

    id: DeviceId
    seen: Nic
    drop: LinkDrop | None = None


class PairRecord(Model):
    """One GPU with one port."""

    nic: DeviceId
    seen: Pair


class GpuRecord(Model):
    """One GPU, as the last look and the last probe found it."""

    seen: Gpu
    rails: list[DeviceId] = Field(default_factory=list)
    pairs: list[PairRecord] = Field(default_factory=list)


class PendingGpu(Model):
    """A GPU that is not tested as it should be, so that a new agent must carry on with it."""

    gpu: str
    in_use: bool = False
    kept_since: Time | None = None
    """When a probe first failed to test what its earlier results show."""


class BootMemory(Model):
    """The part of the memory that ends with the boot."""

    host: Host = Field(default_factory=Host)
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
        """Replace the results of these GPUs, NICs and pairs. Wrong bytes that a pair has once had stay."""
        found = list(subjects)
        gpus = {gpu.pci: gpu for gpu in found if isinstance(gpu, Gpu)}
        nics = {nic.name: nic for nic in found if isinstance(nic, Nic)}
        pairs = {(pair.gpu, pair.nic): pair for pair in found if isinstance(pair, Pair)}
        ports = {record.id: record.seen for record in self.nics}

        def renew_pair(record: PairRecord) -> PairRecord:
            pair = _renewed(record.seen, pairs.get((record.seen.gpu, record.seen.nic)))
            wrong_bytes = sorted({*(pair.wrong_bytes or ()), *(record.seen.wrong_bytes or ())})
            pair = pair.but(wrong_bytes=wrong_bytes or None)
            port = ports.get(record.nic)
            return record.but(seen=without_outdated_rate(pair, port) if port else pair)

        def renew_gpu(record: GpuRecord) -> GpuRecord:
            gpu = _renewed(record.seen, gpus.get(record.seen.pci))
            return record.but(seen=gpu, pairs=[renew_pair(pair) for pair in record.pairs])

        def renew_nic(record: NicRecord) -> NicRecord:
            return record.but(seen=_renewed(record.seen, nics.get(record.seen.name)))

        return self.but(gpus=list(map(renew_gpu, self.gpus)), nics=list(map(renew_nic, self.nics)))


def _renewed(old: S, new: S | None) -> S:
    return old if new is None else with_results_of(without_results(old), new)


class AgentMemory(Model):
    """The whole memory. Only `boot` ends with a reboot."""

    nameplates: list[Gpu] = Field(default_factory=list)
    """The GPU that was last identified at each address, so that one which a reboot does not bring back has a name."""
    served_request: str | None = None
    restarts: Count = 0
    """How often the agent has ended itself in vain, to be given the driver's libraries."""
    waiting: list[PendingGpu] = Field(default_factory=list)
    boot: BootMemory = Field(default_factory=BootMemory)

    def with_boot(self, boot: BootMemory) -> Self:
        """Replace this boot's part, and note which GPUs it has identified."""
        nameplates = {gpu.pci: gpu for gpu in self.nameplates}
        for record in boot.gpus:
            if record.seen.uuid:
                nameplates[record.seen.pci] = Gpu(pci=record.seen.pci).but(**nameplate(record.seen))
        return self.but(boot=boot, nameplates=[nameplates[pci] for pci in sorted(nameplates)])
