"""What to set for NVSHMEM, where its defaults go wrong."""

from gpurdma.diagnosis.libraries.row import Row

ADVICE = [
    Row("nvshmem", "all", "nvidia capable mlx5 no-peer-mapping",
        "IBGDA, which DeepEP uses, wants the nvidia module loaded with NVreg_EnableStreamMemOPs=1 and "
        'NVreg_RegistryDwords="PeerMappingOverride=1;".'),
    Row("nvshmem", "all", "nvidia capable other-nic",
        "IBGDA, which DeepEP uses, works only on mlx5. Use NCCL on these NICs."),
]  # fmt: skip
