"""A capable node is no use to a library that will not use it: what to set, where a default goes wrong."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpurdma.diagnosis.findings.registration import UNSUPPORTED
from gpurdma.diagnosis.outcomes import TRANSFER_STAGES, Machine
from gpurdma.model.conclusions import Advice, Verdict
from gpurdma.model.vocabulary import CAPABLE_PATHS

TRAITS = {
    "nvidia": "an NVIDIA GPU",
    "amd": "an AMD GPU",
    "capable": "a capable node",
    "dmabuf": "dma-buf passes",
    "dmabuf-only": "dma-buf passes and peer memory fails",
    "peermem-only": "peer memory passes and dma-buf fails",
    "exports": "the GPU exports a dma-buf",
    "import-misleads": "the NIC knows dma-buf and yet fails with it",
    "import-breaks-late": "a dma-buf registers and its transfers fail",
    "via-cpu": "the farthest rail is at PHB or NODE",
    "between-cpus": "the farthest rail is at SYS",
    "grace": "the GPU is joined to its CPU by NVLink-C2C",
    "efa": "an EFA rail",
    "early-efa": "an EFA of the first three generations",
    "old-uname": "the kernel calls itself older than 5.12",
    "unmarked-peermem": "peer memory passes through nvidia_peermem, which has no entry under memory_peers",
    "no-rdma-attribute": "the driver denies GPUDirect RDMA",
    "data-direct": "a rail passes only through Data Direct",
    "gdrdrv": "GDRCopy's driver is loaded",
}


@dataclass(frozen=True)
class Row:
    library: str
    versions: str
    when: str
    """Traits that must all hold; one with a leading ! must not."""
    message: str
    env: Mapping[str, str] = field(default_factory=dict)


_TOO_FAR = "By default it uses GPUDirect only within PCIe switches. Measure both ways: this far, it may be no faster."
_NO_FALLBACK = "It prefers dma-buf, which fails here, and does not fall back to peer memory."
_NEEDS_CONFIG = "It also looks for /boot/config-$(uname -r), so mount that into the container."

TABLE = [
    Row("nccl", "all", "nvidia capable via-cpu !grace !efa", _TOO_FAR, {"NCCL_NET_GDR_LEVEL": "PHB"}),
    Row("nccl", "all", "nvidia capable between-cpus", _TOO_FAR, {"NCCL_NET_GDR_LEVEL": "SYS"}),
    Row("nccl", "before 2.27", "nvidia capable via-cpu grace",
        "It skips GPUDirect for a NIC that hangs off the Grace CPU.", {"NCCL_NET_GDR_LEVEL": "SYS"}),
    Row("nccl", "2.13 and later", "nvidia peermem-only import-misleads", _NO_FALLBACK, {"NCCL_DMABUF_ENABLE": "0"}),
    Row("nccl", "2.13", "nvidia peermem-only exports !import-misleads",
        "It can try dma-buf on a NIC that lacks it, and fail.", {"NCCL_DMABUF_ENABLE": "0"}),
    Row("nccl", "before 2.23", "nvidia unmarked-peermem !efa",
        "It overlooks nvidia_peermem here, and can silently stage through host memory. Use 2.23.4 or later."),
    Row("nccl", "all", "nvidia dmabuf no-rdma-attribute",
        "It wants the driver's GPUDirect RDMA attribute even for dma-buf, so it stages through host memory."),
    Row("nccl", "before 2.27", "nvidia dmabuf data-direct",
        "It does not know Data Direct, which these rails need. Use 2.27 or later."),
    Row("rccl", "all", "amd capable via-cpu", _TOO_FAR, {"NCCL_NET_GDR_LEVEL": "PHB"}),
    Row("rccl", "all", "amd capable between-cpus", _TOO_FAR, {"NCCL_NET_GDR_LEVEL": "SYS"}),
    Row("rccl", "ROCm 7.1 and earlier, at least", "amd dmabuf-only",
        f"It leaves dma-buf off by default. {_NEEDS_CONFIG} From ROCm 7.1, RCCL_FORCE_ENABLE_DMABUF=1 skips that.",
        {"NCCL_DMABUF_ENABLE": "1"}),
    Row("ucx", "1.15 to 1.22", "amd dmabuf-only",
        f"It leaves dma-buf off for ROCm, and fails with \"Bad address\". {_NEEDS_CONFIG}",
        {"UCX_ROCM_COPY_DMABUF": "y"}),
    Row("ucx", "1.23 and later", "amd peermem-only import-misleads", _NO_FALLBACK, {"UCX_ROCM_COPY_DMABUF": "n"}),
    Row("ucx", "1.16 and later", "nvidia peermem-only import-misleads", _NO_FALLBACK, {"UCX_CUDA_COPY_DMABUF": "no"}),
    Row("libfabric", "1.21 to 2.4", "amd dmabuf-only",
        f"It leaves dma-buf off for ROCm. {_NEEDS_CONFIG}", {"FI_HMEM_ROCR_USE_DMABUF": "1"}),
    Row("libfabric", "2.0 and later", "nvidia peermem-only import-breaks-late",
        "It takes a dma-buf that registers for one that works.", {"FI_HMEM_CUDA_USE_DMABUF": "0"}),
    Row("libfabric", "2.4 and earlier, at least", "nvidia dmabuf-only efa",
        "A library that registers CUDA memory only the legacy way fails here with EFAULT, and the EFA provider "
        "does so unless its caller passes a dma-buf (FI_MR_DMABUF)."),
    Row("aws-ofi-nccl", "1.13.2 to 1.14.1", "nvidia dmabuf-only efa",
        "It leaves dma-buf off by default.", {"OFI_NCCL_DISABLE_DMABUF": "0"}),
    Row("aws-ofi-nccl", "1.14.2 to 1.19.1", "nvidia dmabuf early-efa",
        "It will not use dma-buf on these EFA devices, and needs peer memory. Use 1.19.2 or later."),
    Row("aws-ofi-nccl", "all", "nvidia dmabuf-only efa old-uname",
        "It refuses dma-buf on a kernel numbered below 5.12, whatever was backported."),
    Row("aws-ofi-nccl", "1.13.0, 1.13.1, and 1.14.2 and later", "nvidia peermem-only efa import-misleads",
        _NO_FALLBACK, {"OFI_NCCL_DISABLE_DMABUF": "1"}),
    Row("mscclpp", "0.7 and later", "nvidia peermem-only exports",
        f"{_NO_FALLBACK} It has no switch for that: mend dma-buf."),
    Row("mscclpp", "0.7 and later", "nvidia peermem-only !exports",
        "Without dma-buf it refuses buffers from cuMemCreate; those from cudaMalloc work."),
    Row("mscclpp", "all", "amd dmabuf-only", "On ROCm it uses only ibv_reg_mr, which fails here. It needs peer memory."),
    Row("gdrcopy", "all", "gdrdrv",
        "GDRCopy's driver is loaded. Its CPU mapping of GPU memory cannot be registered with a NIC (EFAULT): "
        "register the device pointer or a dma-buf."),
]  # fmt: skip

LIBRARIES = list(dict.fromkeys(row.library for row in TABLE))


def _traits(machine: Machine, verdict: Verdict) -> set[str]:
    host, gpus = machine.host, machine.gpus
    pairs = [pair for rails in machine.rails.values() for pair in rails]
    nics = [machine.nic(pair) for pair in pairs]
    failures = [pair.dmabuf for pair in pairs if pair.dmabuf and pair.dmabuf.result == "failed"]
    # These two are what libraries ask a NIC for at start-up, so they see them coming.
    unforeseen = [attempt for attempt in failures if attempt.error not in (*UNSUPPORTED, "EPROTONOSUPPORT")]
    release = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", host.kernel or "")
    clients = host.peer_memory_clients
    # Where the report does not say, it is worth a word only if peer memory is all that the node has.
    unmarked = not verdict.dmabuf if clients is None else not {"nv_mem", "nv_mem_nc"}.intersection(clients)
    holds = {
        "nvidia": any(gpu.vendor == "nvidia" for gpu in gpus),
        "amd": any(gpu.vendor == "amd" for gpu in gpus),
        "capable": verdict.path in CAPABLE_PATHS,
        "dmabuf": verdict.dmabuf,
        "dmabuf-only": verdict.dmabuf and verdict.peermem is False,
        "peermem-only": verdict.peermem and verdict.dmabuf is False,
        "exports": any(gpu.export and gpu.export.result == "ok" for gpu in gpus),
        "import-misleads": unforeseen,
        "import-breaks-late": any(attempt.stage in TRANSFER_STAGES for attempt in failures),
        "via-cpu": verdict.distance in ("PHB", "NODE"),
        "between-cpus": verdict.distance == "SYS",
        "grace": any(gpu.on_grace for gpu in gpus),
        "efa": any(nic.driver == "efa" for nic in nics),
        "early-efa": any(nic.device_id in ("1d0f:efa0", "1d0f:efa1", "1d0f:efa2") for nic in nics),
        "old-uname": release and (int(release[1]), int(release[2])) < (5, 12),
        "unmarked-peermem": verdict.peermem and "nvidia_peermem" in (host.modules or ()) and unmarked,
        "no-rdma-attribute": any(gpu.rdma_supported is False for gpu in gpus),
        "data-direct": any(
            pair.dmabuf and pair.dmabuf.mapping == "pcie" and machine.nic(pair).data_direct for pair in pairs
        ),
        "gdrdrv": "gdrdrv" in (host.modules or ()),
    }
    return {trait for trait in TRAITS if holds[trait]}


def advice(machine: Machine, verdict: Verdict) -> list[Advice]:
    traits = _traits(machine, verdict)
    return [
        Advice(library=row.library, versions=row.versions, env=dict(row.env), message=row.message)
        for row in TABLE
        if all((word.lstrip("!") in traits) != word.startswith("!") for word in row.when.split())
    ]
