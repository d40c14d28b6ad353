"""Every library that is known here."""

from gpurdma.diagnosis.libraries import (
    aws_ofi_nccl,
    libfabric,
    mooncake,
    nccl,
    nixl,
    nvshmem,
    others,
    rccl,
    sglang,
    ucx,
    vllm,
)

LIBRARIES = {
    library.name: library
    for library in (
        nccl.LIBRARY,
        rccl.LIBRARY,
        ucx.LIBRARY,
        nixl.LIBRARY,
        libfabric.LIBRARY,
        aws_ofi_nccl.LIBRARY,
        mooncake.LIBRARY,
        nvshmem.LIBRARY,
        vllm.LIBRARY,
        sglang.LIBRARY,
        *others.LIBRARIES,
    )
}
