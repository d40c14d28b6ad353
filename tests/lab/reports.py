"""Observations of imagined nodes, judged by the product's own rules."""

from typing import Literal

from gpurdma.diagnosis.judge import judge
from gpurdma.model.base import now
from gpurdma.model.observations import Attempt, Attempts, Bandwidth, Gpu, Host, Nic, Pair
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import Stage
from tests.lab.sysfs import gpu_address

MOVED = Attempt(result="ok", stage="compare")
REGISTERED = Attempt(result="ok", stage="register")
EXPORTED = Attempt(result="ok", stage="export")
SKIPPED = Attempt(result="skipped")

Example = Literal["dmabuf", "peermem", "broken", "partial", "unknown"]


def failed(stage: Stage, error: str) -> Attempt:
    return Attempt(result="failed", stage=stage, error=error)


def healthy(gpus: int = 1, nics_per_gpu: int = 1, boot_id: str | None = None) -> Status:
    """Not judged: both routes pass on every rail."""
    moment = now()
    host = Host(
        kernel="6.8.0-51-generic",
        arch="x86_64",
        boot_id=boot_id,
        rdma_core="56.1",
        modules=["ib_core", "ib_uverbs", "mlx5_ib", "nvidia_peermem"],
        peer_memory_clients=["nv_mem"],
        p2pdma=True,
        memlock_bytes=-1,
    )
    all_gpus, nics, pairs = [], [], []
    for index in range(gpus):
        address, numa = gpu_address(index), index % 8 // 4
        rails = [f"mlx5_{index * nics_per_gpu + n}" for n in range(nics_per_gpu)]
        gpu = Gpu(pci=address, vendor="nvidia", name="NVIDIA H100 80GB HBM3", driver="580.95.05", numa=numa)
        gpu = gpu.but(kernel_module="open", bar1_mib=131072, dmabuf_supported=True, rdma_supported=True)
        all_gpus.append(
            gpu.but(busy=False, rails=rails, probed_at=moment, export=EXPORTED, vmm_export=EXPORTED)
        )
        for n, name in enumerate(rails):
            nic = Nic(name=name, pci=f"{address[:8]}{n + 1:02x}.0", device_id="15b3:1021", driver="mlx5_core")
            nic = nic.but(link_layer="InfiniBand", active=True, gbps=400, numa=numa, iommu="passthrough")
            nics.append(nic.but(control=MOVED))
            pair = Pair(gpu=address, nic=name, distance="PIX", acs_redirect=[], dmabuf=MOVED, peermem=MOVED)
            pairs.append(pair.but(vmm=Attempts(dmabuf=MOVED, peermem=MOVED) if n == 0 else None))
    return Status(
        host=host, gpus=all_gpus, nics=nics, pairs=pairs, last_probe_time=moment, last_heartbeat_time=moment
    )


def changed(
    status: Status,
    *,
    host: dict[str, object] | None = None,
    gpu: dict[str, object] | None = None,
    nic: dict[str, object] | None = None,
    pair: dict[str, object] | None = None,
    only: int | None = None,
) -> Status:
    """With these fields changed on every device, or on the one at index `only`.

    A changed attempt drops the cuMemCreate result beside it, unless that is given too.
    """

    def each(devices: list[Gpu] | list[Nic] | list[Pair] | None, changes: dict[str, object]) -> list[object]:
        return [d.but(**changes) if only in (None, index) else d for index, d in enumerate(devices or ())]

    return status.but(
        host=status.host.but(**(host or {})),
        gpus=each(status.gpus, {"vmm_export": None, **gpu} if gpu and "export" in gpu else gpu or {}),
        nics=each(status.nics, nic or {}),
        pairs=each(status.pairs, {"vmm": None, **pair} if pair else {}),
    )


def timed(status: Status, gbps: float, only: int | None = None) -> Status:
    """With this rate on every pair, or on the one at index `only`."""
    rate = Bandwidth(write_gbps=gbps + 5, read_gbps=gbps, expected_gbps=400, alone=True)
    return changed(status, pair={"bandwidth": rate}, only=only)


def example(kind: Example, gpus: int = 8, nics_per_gpu: int = 1, boot_id: str | None = None) -> Status:
    """Judged. `broken` has the path `none`, and `partial` needs two GPUs."""
    status = healthy(gpus, nics_per_gpu, boot_id)
    blocked = failed("write", "IBV_WC_LOC_PROT_ERR")
    if kind == "peermem":
        gpu = {"kernel_module": "proprietary", "driver": "535.183.01", "dmabuf_supported": False}
        export = failed("export", "CUDA_ERROR_NOT_SUPPORTED")
        status = changed(status, gpu={**gpu, "export": export}, pair={"dmabuf": SKIPPED})
    elif kind == "broken":
        status = changed(status, nic={"iommu": "translating"}, pair={"dmabuf": blocked, "peermem": blocked})
    elif kind == "partial":
        status = changed(status, nic={"active": False}, only=0)
    elif kind == "unknown":
        untested: dict[str, object] = {"dmabuf": SKIPPED, "peermem": SKIPPED}
        status = changed(status, gpu={"export": failed("load", "LibraryMissing")}, pair=untested)
    return judge(status)
