import pytest

from gpurdma.diagnosis.advice import TABLE, TRAITS
from gpurdma.diagnosis.judge import judge
from tests.lab.reports import MOVED, SKIPPED, changed, failed, healthy

AMD = {"vendor": "amd"}
EFA = {"driver": "efa", "device_id": "1d0f:efa3"}
NO_PEERMEM = {"peermem": failed("register", "EFAULT")}
NO_EXPORT = {"export": failed("export", "CUDA_ERROR_NOT_SUPPORTED")}
BREAKS_LATE = {"dmabuf": failed("write", "IBV_WC_REM_OP_ERR")}

# What differs from a healthy node; then each piece of advice as library, versions and settings.
CASES = {
    "healthy": ({}, []),
    "dma-buf alone is what NVIDIA's libraries expect": ({"pair": NO_PEERMEM}, []),
    "AMD with both": ({"gpu": AMD}, []),
    "not capable, so no setting helps": ({"pair": {**BREAKS_LATE, **NO_PEERMEM, "distance": "SYS"}}, []),
    "AWS gives NCCL its own topology": ({"nic": EFA, "pair": {"distance": "PHB"}}, []),
    "AMD with dma-buf alone": (
        {"gpu": AMD, "pair": NO_PEERMEM},
        [
            "rccl ROCm 7.1 and earlier, at least NCCL_DMABUF_ENABLE=1",
            "ucx 1.15 to 1.22 UCX_ROCM_COPY_DMABUF=y",
            "libfabric 1.21 to 2.4 FI_HMEM_ROCR_USE_DMABUF=1",
            "mscclpp all",
        ],
    ),
    "AMD whose dma-buf misleads": (
        {"gpu": AMD, "pair": BREAKS_LATE},
        ["ucx 1.23 and later UCX_ROCM_COPY_DMABUF=n"],
    ),
    "no switch": ({"pair": {"distance": "NODE"}}, ["nccl all NCCL_NET_GDR_LEVEL=PHB"]),
    "another CPU": ({"pair": {"distance": "SYS"}}, ["nccl all NCCL_NET_GDR_LEVEL=SYS"]),
    "AMD, no switch": ({"gpu": AMD, "pair": {"distance": "PHB"}}, ["rccl all NCCL_NET_GDR_LEVEL=PHB"]),
    "AMD, another CPU": ({"gpu": AMD, "pair": {"distance": "SYS"}}, ["rccl all NCCL_NET_GDR_LEVEL=SYS"]),
    "Grace, known by name": (
        {"gpu": {"name": "NVIDIA GH200 480GB"}, "pair": {"distance": "NODE"}},
        ["nccl before 2.27 NCCL_NET_GDR_LEVEL=SYS"],
    ),
    "Data Direct": (
        {"nic": {"data_direct": "0000:15:00.0"}, "pair": {"dmabuf": MOVED.but(mapping="pcie")}},
        ["nccl before 2.27"],
    ),
    "peer memory without its marker": (
        {"host": {"peer_memory_clients": []}, "gpu": NO_EXPORT, "pair": {"dmabuf": SKIPPED}},
        ["nccl before 2.23", "mscclpp 0.7 and later"],
    ),
    "the same beside dma-buf": ({"host": {"peer_memory_clients": []}}, ["nccl before 2.23"]),
    "a marker that was not looked for": ({"host": {"peer_memory_clients": None}}, []),
    "a NIC without dma-buf": (
        {"pair": {"dmabuf": failed("register", "EOPNOTSUPP")}},
        ["nccl 2.13 NCCL_DMABUF_ENABLE=0", "mscclpp 0.7 and later"],
    ),
    "a dma-buf that registers and fails, on EFA": (
        {"nic": EFA, "pair": BREAKS_LATE},
        [
            "nccl 2.13 and later NCCL_DMABUF_ENABLE=0",
            "ucx 1.16 and later UCX_CUDA_COPY_DMABUF=no",
            "libfabric 2.0 and later FI_HMEM_CUDA_USE_DMABUF=0",
            "aws-ofi-nccl 1.13.0, 1.13.1, and 1.14.2 and later OFI_NCCL_DISABLE_DMABUF=1",
            "mscclpp 0.7 and later",
        ],
    ),
    "EFA with dma-buf alone, on a backported kernel": (
        {"host": {"kernel": "5.10.230"}, "nic": EFA, "pair": NO_PEERMEM},
        [
            "libfabric 2.4 and earlier, at least",
            "aws-ofi-nccl 1.13.2 to 1.14.1 OFI_NCCL_DISABLE_DMABUF=0",
            "aws-ofi-nccl all",
        ],
    ),
    "an early EFA": ({"nic": {**EFA, "device_id": "1d0f:efa1"}}, ["aws-ofi-nccl 1.14.2 to 1.19.1"]),
    "no GPUDirect attribute": ({"gpu": {"rdma_supported": False}}, ["nccl all"]),
    "GDRCopy": ({"host": {"modules": ["gdrdrv"]}}, ["gdrcopy all"]),
}


def advice(changes):
    return judge(changed(healthy(2), **changes)).advice


@pytest.mark.parametrize(("changes", "expected"), CASES.values(), ids=CASES)
def test_advice_only_where_a_default_goes_wrong(changes, expected):
    given = [
        [a.library, a.versions, *(f"{name}={value}" for name, value in a.env.items())]
        for a in advice(changes)
    ]
    assert list(map(" ".join, given)) == expected


def test_every_row_has_a_case_and_names_known_traits():
    given = {
        (a.library, a.versions, a.message, *a.env.values()) for c, _ in CASES.values() for a in advice(c)
    }
    assert given == {(row.library, row.versions, row.message, *row.env.values()) for row in TABLE}
    assert {word.lstrip("!") for row in TABLE for word in row.when.split()} == set(TRAITS)
