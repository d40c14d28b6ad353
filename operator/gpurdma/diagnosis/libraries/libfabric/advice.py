"""What to set for libfabric, where its defaults go wrong."""

from gpurdma.diagnosis.libraries.row import NEEDS_CONFIG, Row

ADVICE = [
    Row("libfabric", "1.21 to 2.4", "amd dmabuf-only",
        f"It leaves dma-buf off for ROCm. {NEEDS_CONFIG}", {"FI_HMEM_ROCR_USE_DMABUF": "1"}, any_version=True),
    Row("libfabric", "2.0 and later", "nvidia peermem-only import-breaks-late",
        "It takes a dma-buf that registers for one that works.", {"FI_HMEM_CUDA_USE_DMABUF": "0"},
        any_version=True, blocks=True),
    Row("libfabric", "2.4 and earlier, at least", "nvidia dmabuf-only efa",
        "A library that registers CUDA memory only the legacy way fails here with EFAULT, and the EFA provider "
        "does so unless its caller passes a dma-buf (FI_MR_DMABUF)."),
]  # fmt: skip
