"""What to set for UCX, where its defaults go wrong."""

from gpurdma.diagnosis.libraries.row import (
    HOST_NAMES,
    NEEDS_CONFIG,
    NO_FALLBACK,
    NO_RELAXED_ORDERING,
    STRAY_NICS,
    Row,
)

ADVICE = [
    Row("ucx", "1.15 to 1.22", "amd dmabuf-only",
        f"It leaves dma-buf off for ROCm, and fails with \"Bad address\". {NEEDS_CONFIG}",
        {"UCX_ROCM_COPY_DMABUF": "y"}, needs="UCX then fails in a container without /boot/config-$(uname -r)"),
    Row("ucx", "1.23 and later", "amd peermem-only import-misleads", NO_FALLBACK,
        {"UCX_ROCM_COPY_DMABUF": "n"}, any_version=True, blocks=True),
    Row("ucx", "1.16 and later", "nvidia peermem-only import-misleads", NO_FALLBACK,
        {"UCX_CUDA_COPY_DMABUF": "no"}, any_version=True, blocks=True),
    Row("ucx", "1.20 and earlier, at least", "capable emerald-rapids",
        "It uses strict PCIe ordering on this CPU, at under half the rate.", {"UCX_IB_PCI_RELAXED_ORDERING": "try"}),
    Row("ucx", "1.20 and 1.21", "capable data-direct-unused",
        "It can export GPU memory for Data Direct and then pick a NIC without it (errno 524). Use 1.22 or later.",
        {"UCX_IB_DIRECT_NIC": "n"}),
    Row("ucx", "before 1.18", "capable mlx5 epyc",
        "It uses strict PCIe ordering on an EPYC that it does not know, which can cost a quarter of the rate. It knows "
        "Milan from 1.13, Genoa from 1.16 and Turin from 1.18.",
        {"UCX_IB_PCI_RELAXED_ORDERING": "on"}),
    Row("ucx", "all", "capable strict-ordering", NO_RELAXED_ORDERING),
    Row("ucx", "all", "capable stray-nics !efa", STRAY_NICS, {"UCX_NET_DEVICES": "{rail_ports}"}, host_only=HOST_NAMES),
    Row("ucx", "1.22 and earlier, at least", "capable no-srq !efa",
        "Its reliable transport needs shared receive queues, which these NICs lack, so it has no GPUDirect between "
        "nodes. Use a library that does without them, such as MORI or Mooncake."),
]  # fmt: skip
