import pytest

from gpurdma.diagnosis.advice import TABLE, node_rows
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.traits import TRAITS
from gpurdma.model.observations import Nic
from tests.lab.reports import MOVED, SKIPPED, changed, failed, healthy

AMD = {"vendor": "amd"}
EFA = {"driver": "efa", "device_id": "1d0f:efa3"}
NO_PEERMEM = {"peermem": failed("register", "EFAULT")}
NO_EXPORT = {"export": failed("export", "CUDA_ERROR_NOT_SUPPORTED")}
STRAY = Nic(name="mlx5_8", active=True, gbps=25)
BREAKS_LATE = {"dmabuf": failed("write", "IBV_WC_REM_OP_ERR")}
OFF_RC = [
    "mooncake all MOONCAKE_PROTOCOL=efa",
    "nvshmem all NVSHMEM_REMOTE_TRANSPORT=libfabric NVSHMEM_LIBFABRIC_PROVIDER=efa",
]
"""What the libraries that expect reliable connections need on EFA."""
ROCE = {"link_layer": "Ethernet"}
STRICT_MOONCAKE = "mooncake 0.3.8 to 0.3.12 MC_IB_PCI_RELAXED_ORDERING=1"
ONLY_RAILS = [
    "ucx all UCX_NET_DEVICES=mlx5_0:1,mlx5_1:1",
    "mooncake 0.3.12 and later MC_TE_FILTERS=mlx5_0,mlx5_1",
]

# What differs from a healthy node; then each piece of advice as library, versions and settings.
CASES = {
    "healthy": ({}, []),
    "dma-buf alone is what NVIDIA's libraries expect, and Mooncake does not": (
        {"pair": NO_PEERMEM},
        ["mooncake 0.3.11 and later WITH_NVIDIA_PEERMEM=0"],
    ),
    "AMD with both": ({"gpu": AMD}, []),
    "not capable, so no setting helps": ({"pair": {**BREAKS_LATE, **NO_PEERMEM, "distance": "SYS"}}, []),
    "AWS gives NCCL its own topology": ({"nic": EFA, "pair": {"distance": "PHB"}}, OFF_RC),
    "AMD with dma-buf alone": (
        {"gpu": AMD, "pair": NO_PEERMEM},
        [
            "rccl ROCm 7.1 and earlier, at least NCCL_DMABUF_ENABLE=1",
            "ucx 1.15 to 1.22 UCX_ROCM_COPY_DMABUF=y",
            "libfabric 1.21 to 2.4 FI_HMEM_ROCR_USE_DMABUF=1",
            "mooncake before 0.3.12",
            "mscclpp all",
        ],
    ),
    "AMD whose dma-buf misleads": (
        {"gpu": AMD, "pair": BREAKS_LATE},
        [
            "ucx 1.23 and later UCX_ROCM_COPY_DMABUF=n",
            "mooncake 0.3.12 and later MOONCAKE_DISABLE_HIP_DMABUF=1",
        ],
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
    "a stray NIC": (
        {"beside": STRAY},
        [
            "nccl all NCCL_IB_HCA==mlx5_0,mlx5_1",
            *ONLY_RAILS,
            "nvshmem all NVSHMEM_HCA_LIST=mlx5_0:1,mlx5_1:1",
        ],
    ),
    "a stray NIC beside AMD": (
        {"beside": STRAY, "gpu": AMD},
        ["rccl all NCCL_IB_HCA==mlx5_0,mlx5_1", *ONLY_RAILS],
    ),
    "a stray NIC that is down": ({"beside": STRAY.but(active=False)}, []),
    "a flat VM": (
        {"host": {"virtual_topology": True}, "pair": {"distance": "NODE"}},
        ["nccl all NCCL_NET_GDR_LEVEL=PHB", "nccl all"],
    ),
    "NVLink to a GPU with a near rail": ({"gpu": {"nvlink": True}, "far": 0}, []),
    "a GID other than 0": (
        {"nic": {"gid_index": 3}},
        ["nccl before 2.21 NCCL_IB_GID_INDEX=3", "mooncake before 0.3.8 MC_GID_INDEX=3"],
    ),
    "GIDs that differ between rails": ({"nic": {"gid_index": 3}, "only": 0}, []),
    "a partition at index 1": (
        {"nic": {"pkey_index": 1}},
        ["nccl all NCCL_IB_PKEY=1", "mooncake 0.3.11 and later MC_PKEY_INDEX=1", "nvshmem 3.4.5, at least"],
    ),
    "the default indexes": ({"nic": {"gid_index": 0, "pkey_index": 0}}, []),
    "AMD with both indexes": (
        {"gpu": AMD, "nic": {"gid_index": 3, "pkey_index": 1}},
        [
            "rccl all NCCL_IB_GID_INDEX=3",
            "rccl all NCCL_IB_PKEY=1",
            "mooncake before 0.3.8 MC_GID_INDEX=3",
            "mooncake 0.3.11 and later MC_PKEY_INDEX=1",
        ],
    ),
    "strict ordering in the NIC": ({"nic": {"relaxed_ordering": False}}, ["nccl all", "ucx all"]),
    "the same beside AMD": ({"gpu": AMD, "nic": {"relaxed_ordering": False}}, ["rccl all", "ucx all"]),
    "EPYC": ({"host": {"cpu": "AuthenticAMD-25-1"}}, ["ucx before 1.18 UCX_IB_PCI_RELAXED_ORDERING=on"]),
    "RoCE in one subnet": ({"nic": {**ROCE, "subnet": "10.0.0.0/16"}}, [STRICT_MOONCAKE]),
    "a subnet for each rail": (
        {"nic": ROCE, "subnets": True},
        ["nccl all NCCL_CROSS_NIC=0", STRICT_MOONCAKE],
    ),
    "a subnet for each of AMD's rails": (
        {"gpu": AMD, "nic": ROCE, "subnets": True},
        ["rccl all NCCL_CROSS_NIC=0 NCCL_PXN_DISABLE=0", STRICT_MOONCAKE],
    ),
    "a forced traffic class": (
        {"nic": {**ROCE, "forced_traffic_class": 236}},
        ["nccl 2.28 and later NCCL_IB_TC=236", STRICT_MOONCAKE, "nvshmem all NVSHMEM_IB_TRAFFIC_CLASS=236"],
    ),
    "no shared receive queues": (
        {"gpu": AMD, "nic": {"driver": "ionic", "shared_receive_queues": False}},
        ["ucx 1.22 and earlier, at least"],
    ),
    "AMD in a flat VM": ({"gpu": AMD, "host": {"virtual_topology": True}}, ["rccl all"]),
    "a dma-buf that registers and fails": (
        {"pair": BREAKS_LATE},
        [
            "nccl 2.13 and later NCCL_DMABUF_ENABLE=0",
            "ucx 1.16 and later UCX_CUDA_COPY_DMABUF=no",
            "libfabric 2.0 and later FI_HMEM_CUDA_USE_DMABUF=0",
            "nvshmem all NVSHMEM_IB_DISABLE_DMABUF=1",
            "mscclpp 0.7 and later",
        ],
    ),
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
            *OFF_RC,
            "mscclpp 0.7 and later",
        ],
    ),
    "EFA with dma-buf alone, on a backported kernel": (
        {"host": {"kernel": "5.10.230"}, "nic": EFA, "pair": NO_PEERMEM},
        [
            "libfabric 2.4 and earlier, at least",
            "aws-ofi-nccl 1.13.2 to 1.14.1 OFI_NCCL_DISABLE_DMABUF=0",
            "aws-ofi-nccl all",
            *OFF_RC,
        ],
    ),
    "an early EFA": ({"nic": {**EFA, "device_id": "1d0f:efa1"}}, ["aws-ofi-nccl 1.14.2 to 1.19.1", *OFF_RC]),
    "no GPUDirect attribute": ({"gpu": {"rdma_supported": False}}, ["nccl all"]),
    "GDRCopy": ({"host": {"modules": ["gdrdrv"]}}, ["gdrcopy all"]),
}


def advice(changes):
    def node(beside=None, far=None, subnets=False, **changes):
        status = changed(healthy(2), **changes)
        for index in range(2 if subnets else 0):
            status = changed(status, nic={"subnet": f"10.0.{index}.0/24"}, only=index)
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


def test_a_name_or_an_index_of_the_host_is_marked_so():
    for row in TABLE:
        own = [value for value in row.env.values() if "{" in value and value != "{traffic_class}"]
        assert bool(row.host_only) == bool(own)


def test_the_advice_of_a_report_without_observations_keeps_its_conditions():
    whole = judge(changed(healthy(2), nic={"gid_index": 3}, pair={"distance": "SYS"}))
    refused = whole.but(gpus=None, nics=None, pairs=None, refusal="too large")
    assert [(row.env, row.host_only) for row in node_rows(refused)] == [
        (row.env, row.host_only) for row in node_rows(whole)
    ]
    assert [bool(row.host_only) for row in node_rows(refused)] == [False, True, True]


def test_every_row_has_a_case_and_names_known_traits():
    def start(piece):
        return piece.library, piece.versions, piece.message.partition("{")[0][:60], *piece.env

    assert {start(a) for changes, _ in CASES.values() for a in advice(changes)} == set(map(start, TABLE))
    assert {word.lstrip("!") for row in TABLE for word in row.when.split()} == set(TRAITS)


def test_only_advice_with_settings_for_a_librarys_latest_release_blocks_a_job():
    for row in filter(lambda row: row.blocks, TABLE):
        assert row.env
        assert row.versions.endswith(("all", "and later", "at least"))
