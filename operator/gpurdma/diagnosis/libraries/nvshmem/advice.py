"""What to set for NVSHMEM, where its defaults go wrong."""

from gpurdma.diagnosis.libraries.row import ESCAPES_CLASS, HOST_NAMES, NO_FALLBACK, STRAY_NICS, Row

ADVICE = [
    Row("nvshmem", "all", "nvidia capable mlx5 no-peer-mapping",
        "IBGDA, which DeepEP uses, wants the nvidia module loaded with NVreg_EnableStreamMemOPs=1 and "
        'NVreg_RegistryDwords="PeerMappingOverride=1;".'),
    Row("nvshmem", "all", "nvidia capable other-nic",
        "IBGDA, which DeepEP uses, works only on mlx5. Use NCCL on these NICs."),
    Row("nvshmem", "all", "nvidia capable efa", "Its default transport needs reliable connections, which EFA lacks.",
        {"NVSHMEM_REMOTE_TRANSPORT": "libfabric", "NVSHMEM_LIBFABRIC_PROVIDER": "efa"}, blocks=True),
    Row("nvshmem", "all", "nvidia peermem-only import-misleads !efa", NO_FALLBACK,
        {"NVSHMEM_IB_DISABLE_DMABUF": "1"}, blocks=True),
    Row("nvshmem", "all", "nvidia capable stray-nics !efa", STRAY_NICS,
        {"NVSHMEM_HCA_LIST": "{rail_ports}"}, host_only=HOST_NAMES),
    Row("nvshmem", "3.4.5, at least", "nvidia capable pkey",
        "It always uses the partition key at index 0, which is no full member here, so it cannot reach another node."),
    Row("nvshmem", "all", "nvidia capable mlx5 forced-class", ESCAPES_CLASS,
        {"NVSHMEM_IB_TRAFFIC_CLASS": "{traffic_class}"}),
]  # fmt: skip
