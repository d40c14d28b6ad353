"""What to set for Mooncake, where its defaults go wrong. The versions are from its releases 0.3.5 to 0.3.12."""

from gpurdma.diagnosis.libraries.row import (
    BEST_GID,
    HOST_GID,
    HOST_NAMES,
    HOST_PKEY,
    NO_FALLBACK,
    OTHER_PARTITION,
    STRAY_NICS,
    Row,
)

ADVICE = [
    Row("mooncake", "0.3.11 and later", "nvidia dmabuf-only !efa",
        'By default it calls ibv_reg_mr, which fails here with "Bad address". Before 0.3.11 this switch is an option '
        "of its build.", {"WITH_NVIDIA_PEERMEM": "0"}, any_version=True, blocks=True),
    Row("mooncake", "0.3.12 and later", "amd peermem-only exports", NO_FALLBACK,
        {"MOONCAKE_DISABLE_HIP_DMABUF": "1"}, any_version=True),
    Row("mooncake", "before 0.3.12", "amd dmabuf-only",
        'On ROCm it calls ibv_reg_mr, which fails here with "Bad address". Use 0.3.12 or later.'),
    Row("mooncake", "0.3.12 and later", "capable stray-nics !efa", STRAY_NICS,
        {"MC_TE_FILTERS": "{rails}"}, host_only=HOST_NAMES),
    Row("mooncake", "before 0.3.8", "capable gid", BEST_GID,
        {"MC_GID_INDEX": "{gid}"}, host_only=HOST_GID, settled_by=("NCCL_IB_GID_INDEX",)),
    Row("mooncake", "0.3.11 and later", "capable pkey", f"{OTHER_PARTITION} Older versions cannot use another index.",
        {"MC_PKEY_INDEX": "{pkey}"}, host_only=HOST_PKEY, blocks=True),
    Row("mooncake", "0.3.8 to 0.3.12", "capable mlx5 roce",
        "It registers memory with strict PCIe ordering, so bursts are slow and set off PFC pauses. `ethtool -S` then "
        "shows the rail's pause counters rising.",
        {"MC_IB_PCI_RELAXED_ORDERING": "1"}, any_version=True),
    Row("mooncake", "all", "capable efa",
        "Its RDMA transport needs reliable connections, which EFA lacks. Use a build for EFA, and have the engine ask "
        "for that protocol. SGLang reads it from this variable.", {"MOONCAKE_PROTOCOL": "efa"},
        needs="it needs a build of Mooncake for EFA"),
]  # fmt: skip
