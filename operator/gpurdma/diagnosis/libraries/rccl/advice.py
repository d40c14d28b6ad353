"""What to set for RCCL, where its defaults go wrong."""

from gpurdma.diagnosis.libraries.nccl.variables import OWN_LEVEL
from gpurdma.diagnosis.libraries.row import (
    ACROSS_RAILS,
    BEST_GID,
    HOST_GID,
    HOST_NAMES,
    HOST_PKEY,
    NEEDS_CONFIG,
    NO_RELAXED_ORDERING,
    NOT_ROUTED,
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
    Row("rccl", "all", "amd capable via-cpu", TOO_FAR, {"NCCL_NET_GDR_LEVEL": "PHB"},
        settled_by=OWN_LEVEL, blocks=True),
    Row("rccl", "all", "amd capable between-cpus", TOO_FAR, {"NCCL_NET_GDR_LEVEL": "SYS"},
        settled_by=OWN_LEVEL, blocks=True),
    Row("rccl", "ROCm 7.1 and earlier, at least", "amd dmabuf-only",
        f"It leaves dma-buf off by default. {NEEDS_CONFIG} From ROCm 7.1, RCCL_FORCE_ENABLE_DMABUF=1 skips that.",
        {"NCCL_DMABUF_ENABLE": "1"}, settled_by=("RCCL_FORCE_ENABLE_DMABUF",), blocks=True,
        needs="older versions then crash in a container without /boot/config-$(uname -r)"),
    Row("rccl", "all", "amd capable virtual",
        "It cannot see which NIC is near which GPU. Mount the provider's topology file, and name it in NCCL_TOPO_FILE.",
        settled_by=("NCCL_TOPO_FILE",)),
    Row("rccl", "all", "amd capable strict-ordering", NO_RELAXED_ORDERING),
    Row("rccl", "all", "amd capable rail-subnets", f"{ACROSS_RAILS} PXN keeps each connection on one rail.",
        {"NCCL_CROSS_NIC": "0", "NCCL_PXN_DISABLE": "0"}, needs=NOT_ROUTED),
]  # fmt: skip
