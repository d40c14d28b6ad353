import pytest

from gpurdma.diagnosis.advice import TABLE, row_of
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.traits import TRAITS
from gpurdma.model.conclusions import Advice
from gpurdma.model.observations import Nic
from tests.lab.reports import MOVED, SKIPPED, changed, failed, healthy

AMD = {"vendor": "amd"}
EFA = {"driver": "efa", "device_id": "1d0f:efa3"}
NO_PEERMEM = {"peermem": failed("register", "EFAULT")}
NO_EXPORT = {"export": failed("export", "CUDA_ERROR_NOT_SUPPORTED")}
STRAY = Nic(name="mlx5_8", active=True, gbps=25)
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
        ["nccl before 2.27", "verbs all"],
    ),
    "Data Direct that fails": (
        {"nic": {"data_direct": "0000:15:00.0"}, "pair": {"dmabuf": MOVED.but(mapping="default")}},
        ["nccl 2.27 and later NCCL_IB_DATA_DIRECT=0"],
    ),
    "Data Direct on NICs that are left out": (
        {"beside": Nic(name="sibling", active=False, excluded=True, data_direct="0000:15:00.0")},
        ["ucx 1.20 and 1.21 UCX_IB_DIRECT_NIC=n"],
    ),
    "a stray NIC": ({"beside": STRAY}, ["nccl all NCCL_IB_HCA==mlx5_0,mlx5_1", "mooncake all"]),
    "a stray NIC beside AMD": (
        {"beside": STRAY, "gpu": AMD},
        ["rccl all NCCL_IB_HCA==mlx5_0,mlx5_1", "mooncake all"],
    ),
    "a stray NIC that is down": ({"beside": STRAY.but(active=False)}, []),
    "a flat VM": (
        {"host": {"virtual_topology": True}, "pair": {"distance": "NODE"}},
        ["nccl all NCCL_NET_GDR_LEVEL=PHB", "nccl all"],
    ),
    "NVLink to a GPU with a near rail": ({"gpu": {"nvlink": True}, "far": 0}, []),
    "a GID other than 0": (
        {"nic": {"gid_index": 3}},
        ["nccl before 2.21 NCCL_IB_GID_INDEX=3", "mooncake all MC_GID_INDEX=3"],
    ),
    "GIDs that differ between rails": ({"nic": {"gid_index": 3}, "only": 0}, []),
    "a partition at index 1": ({"nic": {"pkey_index": 1}}, ["nccl all NCCL_IB_PKEY=1"]),
    "the default indexes": ({"nic": {"gid_index": 0, "pkey_index": 0}}, []),
    "AMD with both indexes": (
        {"gpu": AMD, "nic": {"gid_index": 3, "pkey_index": 1}},
        ["rccl all NCCL_IB_GID_INDEX=3", "rccl all NCCL_IB_PKEY=1", "mooncake all MC_GID_INDEX=3"],
    ),
    "strict ordering in the NIC": ({"nic": {"relaxed_ordering": False}}, ["nccl all"]),
    "Emerald Rapids": (
        {"host": {"cpu": "GenuineIntel-6-207"}},
        ["ucx 1.20 and earlier, at least UCX_IB_PCI_RELAXED_ORDERING=try"],
    ),
    "no driver options for IBGDA": ({"host": {"peer_mapping_override": False}}, ["nvshmem all"]),
    "no NIC for IBGDA": ({"nic": {"driver": "erdma"}}, ["nvshmem all"]),
    "no atomics": ({"gpu": AMD, "nic": {"driver": "ionic", "atomics": False}}, ["mori 1.2.1, at least"]),
    "no ib_umad": ({"host": {"unloaded_modules": ["ib_umad"]}}, ["rdma-shared-device-plugin all"]),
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
    def node(beside=None, far=None, **changes):
        status = changed(healthy(2), **changes)
        status = status if far is None else changed(status, pair={"distance": "SYS"}, only=far)
        return status.but(nics=[*status.nics, beside]) if beside else status

    return judge(node(**changes)).advice


@pytest.mark.parametrize(("changes", "expected"), CASES.values(), ids=CASES)
def test_advice_only_where_a_default_goes_wrong(changes, expected):
    given = [
        [a.library, a.versions, *(f"{name}={value}" for name, value in a.env.items())]
        for a in advice(changes)
    ]
    assert list(map(" ".join, given)) == expected


def test_a_value_of_the_host_is_marked_so_and_advice_leads_back_to_its_conditions():
    for row in filter(lambda row: row.env, TABLE):
        assert bool(row.host_only) == any("{" in value for value in row.env.values())
        found = row_of(Advice(library=row.library, versions=row.versions, env=dict(row.env)))
        assert (found.host_only, found.condition) == (row.host_only, row.condition)


def test_every_row_has_a_case_and_names_known_traits():
    def start(piece):
        return piece.library, piece.versions, piece.message.partition("{")[0][:60], *piece.env

    assert {start(a) for changes, _ in CASES.values() for a in advice(changes)} == set(map(start, TABLE))
    assert {word.lstrip("!") for row in TABLE for word in row.when.split()} == set(TRAITS)


def test_only_advice_with_settings_for_a_librarys_latest_release_blocks_a_job():
    blocking = [row for row in TABLE if row.blocks]
    assert {row.library for row in blocking} == {"nccl", "rccl"}
    for row in blocking:
        assert row.env
        assert row.versions.endswith(("all", "and later", "at least"))
