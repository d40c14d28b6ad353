"""What to set for UCX, where its defaults go wrong."""

from gpurdma.diagnosis.libraries.row import NEEDS_CONFIG, NO_FALLBACK, Row

ADVICE = [
    Row("ucx", "1.15 to 1.22", "amd dmabuf-only",
        f"It leaves dma-buf off for ROCm, and fails with \"Bad address\". {NEEDS_CONFIG}",
        {"UCX_ROCM_COPY_DMABUF": "y"}, needs="UCX then fails in a container without /boot/config-$(uname -r)"),
    Row("ucx", "1.23 and later", "amd peermem-only import-misleads", NO_FALLBACK,
        {"UCX_ROCM_COPY_DMABUF": "n"}, any_version=True),
    Row("ucx", "1.16 and later", "nvidia peermem-only import-misleads", NO_FALLBACK,
        {"UCX_CUDA_COPY_DMABUF": "no"}, any_version=True),
    Row("ucx", "1.20 and earlier, at least", "capable emerald-rapids",
        "It uses strict PCIe ordering on this CPU, at under half the rate.", {"UCX_IB_PCI_RELAXED_ORDERING": "try"}),
    Row("ucx", "1.20 and 1.21", "capable data-direct-unused",
        "It can export GPU memory for Data Direct and then pick a NIC without it (errno 524). Use 1.22 or later.",
        {"UCX_IB_DIRECT_NIC": "n"}),
]  # fmt: skip
