"""What to set for aws-ofi-nccl, where its defaults go wrong."""

from gpurdma.diagnosis.libraries.row import NO_FALLBACK, Row

ADVICE = [
    Row("aws-ofi-nccl", "1.13.2 to 1.14.1", "nvidia dmabuf-only efa",
        "It leaves dma-buf off by default.", {"OFI_NCCL_DISABLE_DMABUF": "0"}, any_version=True),
    Row("aws-ofi-nccl", "1.14.2 to 1.19.1", "nvidia dmabuf early-efa",
        "It will not use dma-buf on these EFA devices, and needs peer memory. Use 1.19.2 or later."),
    Row("aws-ofi-nccl", "all", "nvidia dmabuf-only efa old-uname",
        "It refuses dma-buf on a kernel numbered below 5.12, whatever was backported."),
    Row("aws-ofi-nccl", "1.13.0, 1.13.1, and 1.14.2 and later", "nvidia peermem-only efa import-misleads",
        NO_FALLBACK, {"OFI_NCCL_DISABLE_DMABUF": "1"}, any_version=True, blocks=True),
]  # fmt: skip
