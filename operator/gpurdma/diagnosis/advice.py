"""A capable node is no use to a library that will not use it: what to set, where a default goes wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.traits import traits, values
from gpurdma.model.conclusions import Advice, Finding, Verdict


@dataclass(frozen=True)
class Row:
    """One piece of advice. Its message and its settings may hold a {value} of the node."""

    library: str
    versions: str
    when: str
    """Traits that must all hold; one with a leading ! must not."""
    message: str
    env: Mapping[str, str] = field(default_factory=dict)
    host_only: str = ""
    """Why its settings may be wrong in a pod, whatever the job's owner does."""
    needs: str = ""
    """What its settings need of a container, and what they break without it."""
    any_version: bool = False
    """The other versions ignore its settings, or have them as their default."""
    blocks: bool = False
    """Without its settings the library's latest release gets no GPUDirect here, so a job that lacks them is blocked.

    A job's versions are not known, so advice for older ones alone blocks nothing. Nor does tuning.
    """

    def applies(self, node_traits: set[str]) -> bool:
        """Say whether a node with these traits needs this advice."""
        return node_traits.issuperset(self.required_traits) and node_traits.isdisjoint(self.excluded_traits)

    @property
    def required_traits(self) -> list[str]:
        """The traits that a node must have."""
        return [word for word in self.when.split() if not word.startswith("!")]

    @property
    def excluded_traits(self) -> list[str]:
        """The traits that it must not have."""
        return [word.removeprefix("!") for word in self.when.split() if word.startswith("!")]

    @property
    def condition(self) -> str:
        """Why its settings do not suit every job on the node, or nothing."""
        if self.needs or self.versions == "all" or self.any_version:
            return self.needs
        return f"it is right only for some versions of {self.library}: {self.versions}"


_TOO_FAR = "By default it uses GPUDirect only within PCIe switches. Measure both ways: this far, it may be no faster."
_NO_FALLBACK = "It prefers dma-buf, which fails here, and does not fall back to peer memory."
_NEEDS_CONFIG = "It also looks for /boot/config-$(uname -r), so mount that into the container."
_HOST_NAMES = "these are the host's names, and a pod with virtual functions has others"
_HOST_PKEY = "this is the host's index, and a pod with virtual functions has its own partition keys"
_HOST_GID = "this index holds on the host's network, and may differ in a pod's own"
_STRAY_NICS = (
    "It takes every active RDMA device that it finds, and this node has some that are no rails."
    f" But {_HOST_NAMES}."
)
_OTHER_PARTITION = f"It uses the partition key at index 0, which is no full member here. But {_HOST_PKEY}."
_GID = f"This is the rails' best GID. But {_HOST_GID}."

TABLE = [
    Row("nccl", "all", "nvidia capable via-cpu !grace !efa", _TOO_FAR, {"NCCL_NET_GDR_LEVEL": "PHB"}, blocks=True),
    Row("nccl", "all", "nvidia capable between-cpus", _TOO_FAR, {"NCCL_NET_GDR_LEVEL": "SYS"}, blocks=True),
    Row("nccl", "before 2.27", "nvidia capable via-cpu grace",
        "It skips GPUDirect for a NIC that hangs off the Grace CPU.", {"NCCL_NET_GDR_LEVEL": "SYS"}),
    Row("nccl", "2.13 and later", "nvidia peermem-only import-misleads", _NO_FALLBACK,
        {"NCCL_DMABUF_ENABLE": "0"}, any_version=True, blocks=True),
    Row("nccl", "2.13", "nvidia peermem-only exports !import-misleads",
        "It can try dma-buf on a NIC that lacks it, and fail.", {"NCCL_DMABUF_ENABLE": "0"}, any_version=True),
    Row("nccl", "before 2.23", "nvidia unmarked-peermem !efa",
        "It overlooks nvidia_peermem here, and can silently stage through host memory. Use 2.23.4 or later."),
    Row("nccl", "all", "nvidia dmabuf no-rdma-attribute",
        "It wants the driver's GPUDirect RDMA attribute even for dma-buf, so it stages through host memory."),
    Row("nccl", "before 2.27", "nvidia dmabuf data-direct",
        "It does not know Data Direct, which these rails need. Use 2.27 or later."),
    Row("nccl", "all", "nvidia capable virtual !efa",
        "It cannot see which NIC is near which GPU. Mount the provider's topology file, and name it in NCCL_TOPO_FILE."),
    Row("nccl", "all", "nvidia capable stray-nics !efa", _STRAY_NICS,
        {"NCCL_IB_HCA": "={rails}"}, host_only=_HOST_NAMES),
    Row("nccl", "before 2.21", "nvidia capable gid", _GID, {"NCCL_IB_GID_INDEX": "{gid}"}, host_only=_HOST_GID),
    Row("nccl", "all", "nvidia capable pkey", _OTHER_PARTITION,
        {"NCCL_IB_PKEY": "{pkey}"}, host_only=_HOST_PKEY, blocks=True),
    Row("nccl", "2.27 and later", "data-direct-fails",
        "It fails where Data Direct does. Until that is mended, this sends traffic through the CPU, which is slower.",
        {"NCCL_IB_DATA_DIRECT": "0"}, any_version=True, blocks=True),
    Row("nccl", "all", "nvidia capable strict-ordering",
        "It asks for relaxed ordering in vain, which can halve the rate. Allow it in the NIC's and the host's firmware."),
    Row("rccl", "all", "amd capable stray-nics", _STRAY_NICS, {"NCCL_IB_HCA": "={rails}"}, host_only=_HOST_NAMES),
    Row("rccl", "all", "amd capable gid", _GID, {"NCCL_IB_GID_INDEX": "{gid}"}, host_only=_HOST_GID),
    Row("rccl", "all", "amd capable pkey", _OTHER_PARTITION,
        {"NCCL_IB_PKEY": "{pkey}"}, host_only=_HOST_PKEY, blocks=True),
    Row("rccl", "all", "amd capable via-cpu", _TOO_FAR, {"NCCL_NET_GDR_LEVEL": "PHB"}, blocks=True),
    Row("rccl", "all", "amd capable between-cpus", _TOO_FAR, {"NCCL_NET_GDR_LEVEL": "SYS"}, blocks=True),
    Row("rccl", "ROCm 7.1 and earlier, at least", "amd dmabuf-only",
        f"It leaves dma-buf off by default. {_NEEDS_CONFIG} From ROCm 7.1, RCCL_FORCE_ENABLE_DMABUF=1 skips that.",
        {"NCCL_DMABUF_ENABLE": "1"}, blocks=True,
        needs="older versions then crash in a container without /boot/config-$(uname -r)"),
    Row("ucx", "1.15 to 1.22", "amd dmabuf-only",
        f"It leaves dma-buf off for ROCm, and fails with \"Bad address\". {_NEEDS_CONFIG}",
        {"UCX_ROCM_COPY_DMABUF": "y"}, needs="UCX then fails in a container without /boot/config-$(uname -r)"),
    Row("ucx", "1.23 and later", "amd peermem-only import-misleads", _NO_FALLBACK,
        {"UCX_ROCM_COPY_DMABUF": "n"}, any_version=True),
    Row("ucx", "1.16 and later", "nvidia peermem-only import-misleads", _NO_FALLBACK,
        {"UCX_CUDA_COPY_DMABUF": "no"}, any_version=True),
    Row("ucx", "1.20 and earlier, at least", "capable emerald-rapids",
        "It uses strict PCIe ordering on this CPU, at under half the rate.", {"UCX_IB_PCI_RELAXED_ORDERING": "try"}),
    Row("ucx", "1.20 and 1.21", "capable data-direct-unused",
        "It can export GPU memory for Data Direct and then pick a NIC without it (errno 524). Use 1.22 or later.",
        {"UCX_IB_DIRECT_NIC": "n"}),
    Row("libfabric", "1.21 to 2.4", "amd dmabuf-only",
        f"It leaves dma-buf off for ROCm. {_NEEDS_CONFIG}", {"FI_HMEM_ROCR_USE_DMABUF": "1"}, any_version=True),
    Row("libfabric", "2.0 and later", "nvidia peermem-only import-breaks-late",
        "It takes a dma-buf that registers for one that works.", {"FI_HMEM_CUDA_USE_DMABUF": "0"}, any_version=True),
    Row("libfabric", "2.4 and earlier, at least", "nvidia dmabuf-only efa",
        "A library that registers CUDA memory only the legacy way fails here with EFAULT, and the EFA provider "
        "does so unless its caller passes a dma-buf (FI_MR_DMABUF)."),
    Row("aws-ofi-nccl", "1.13.2 to 1.14.1", "nvidia dmabuf-only efa",
        "It leaves dma-buf off by default.", {"OFI_NCCL_DISABLE_DMABUF": "0"}, any_version=True),
    Row("aws-ofi-nccl", "1.14.2 to 1.19.1", "nvidia dmabuf early-efa",
        "It will not use dma-buf on these EFA devices, and needs peer memory. Use 1.19.2 or later."),
    Row("aws-ofi-nccl", "all", "nvidia dmabuf-only efa old-uname",
        "It refuses dma-buf on a kernel numbered below 5.12, whatever was backported."),
    Row("aws-ofi-nccl", "1.13.0, 1.13.1, and 1.14.2 and later", "nvidia peermem-only efa import-misleads",
        _NO_FALLBACK, {"OFI_NCCL_DISABLE_DMABUF": "1"}, any_version=True),
    Row("mscclpp", "0.7 and later", "nvidia peermem-only exports",
        f"{_NO_FALLBACK} It has no switch for that: mend dma-buf."),
    Row("mscclpp", "0.7 and later", "nvidia peermem-only !exports",
        "Without dma-buf it refuses buffers from cuMemCreate; those from cudaMalloc work."),
    Row("mscclpp", "all", "amd dmabuf-only", "On ROCm it uses only ibv_reg_mr, which fails here. It needs peer memory."),
    Row("mooncake", "all", "capable stray-nics !efa",
        "It uses all NICs evenly, so the farthest sets the pace. Give each GPU its own rails: {rails_by_gpu}."),
    Row("mooncake", "all", "capable gid", _GID, {"MC_GID_INDEX": "{gid}"}, host_only=_HOST_GID),
    Row("nvshmem", "all", "nvidia capable mlx5 no-peer-mapping",
        "IBGDA, which DeepEP uses, wants the nvidia module loaded with NVreg_EnableStreamMemOPs=1 and "
        'NVreg_RegistryDwords="PeerMappingOverride=1;".'),
    Row("nvshmem", "all", "nvidia capable other-nic",
        "IBGDA, which DeepEP uses, works only on mlx5. Use NCCL on these NICs."),
    Row("mori", "1.2.1, at least", "amd capable no-atomics",
        "It asks for remote atomic access, which these NICs lack, so its registrations fail with EINVAL."),
    Row("verbs", "all", "dmabuf data-direct",
        "Data Direct takes a dma-buf only from offset 0, and else answers EOPNOTSUPP. Align buffers to 2 MiB."),
    Row("rdma-shared-device-plugin", "all", "capable mlx5 lacks-modules",
        "It hands a NIC to pods only when all of its device files exist. Load {modules} before it starts."),
    Row("gdrcopy", "all", "gdrdrv",
        "GDRCopy's driver is loaded. Its CPU mapping of GPU memory cannot be registered with a NIC (EFAULT): "
        "register the device pointer or a dma-buf."),
]  # fmt: skip

LIBRARIES = list(dict.fromkeys(row.library for row in TABLE))


def row_of(given: Advice) -> Row:
    """Find the row that a piece of advice with settings was made from. Rows that differ only in values are alike."""
    key = (given.library, given.versions, given.env.keys())
    return next(row for row in TABLE if (row.library, row.versions, row.env.keys()) == key)


def advice(machine: Machine, verdict: Verdict, findings: list[Finding]) -> list[Advice]:
    """List the advice that this node needs, with its own values filled in."""
    known = values(machine)
    node_traits = traits(machine, verdict, findings, known)
    return [
        Advice(
            library=row.library,
            versions=row.versions,
            env={name: value.format_map(known) for name, value in row.env.items()},
            message=row.message.format_map(known),
        )
        for row in TABLE
        if row.applies(node_traits)
    ]
