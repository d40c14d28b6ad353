"""What to set for RCCL, where its defaults go wrong."""

from gpurdma.diagnosis.libraries.row import (
    BEST_GID,
    HOST_GID,
    HOST_NAMES,
    HOST_PKEY,
    NEEDS_CONFIG,
    OTHER_PARTITION,
    STRAY_NICS,
    TOO_FAR,
    Row,
)

ADVICE = [
    Row("rccl", "all", "amd capable stray-nics", STRAY_NICS, {"NCCL_IB_HCA": "={rails}"}, host_only=HOST_NAMES),
    Row("rccl", "all", "amd capable gid", BEST_GID, {"NCCL_IB_GID_INDEX": "{gid}"}, host_only=HOST_GID),
    Row("rccl", "all", "amd capable pkey", OTHER_PARTITION,
        {"NCCL_IB_PKEY": "{pkey}"}, host_only=HOST_PKEY, blocks=True),
    Row("rccl", "all", "amd capable via-cpu", TOO_FAR, {"NCCL_NET_GDR_LEVEL": "PHB"}, blocks=True),
    Row("rccl", "all", "amd capable between-cpus", TOO_FAR, {"NCCL_NET_GDR_LEVEL": "SYS"}, blocks=True),
    Row("rccl", "ROCm 7.1 and earlier, at least", "amd dmabuf-only",
        f"It leaves dma-buf off by default. {NEEDS_CONFIG} From ROCm 7.1, RCCL_FORCE_ENABLE_DMABUF=1 skips that.",
        {"NCCL_DMABUF_ENABLE": "1"}, blocks=True,
        needs="older versions then crash in a container without /boot/config-$(uname -r)"),
]  # fmt: skip
