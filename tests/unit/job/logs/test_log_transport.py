"""What each library's lines show of its transport and its processes."""

import pytest

from tests.lab.job_logs import (
    damaged,
    explained,
    glog,
    info,
    nccl_job,
    nccl_rank,
    origin,
    processes,
    ucx,
    ucx_table,
)


def channel(way, via, rank=0):
    return info(f"Channel 00/0 : 8[0] -> 0[0] [{way}] via NET/{via}", rank=rank)


PUT = "remote memory write by ucp_put* from cuda/GPU0 to cuda/dev[0]"
SMALL = "0..220 | software emulation | rc_mlx5/mlx5_2:1"
TCP_LANES = ucx("ucp_context_0 inter-node cfg#2 tag(tcp/eth0)  rma_am(tcp/eth0)  ka(ud_mlx5/mlx5_0:1)")
MOONCAKE_NIC = glog("RDMA device: mlx5_3, LID: 31, GID: (GID_Index 0) fe:80:00:00", "I")
IBGDA = "NVSHMEM INFO Successfully initialized the transport: IBGDA. It will be used for device-side APIs over IB."
REPLICAS = [f"{host}-{line}" for host in ("first", "second") for line in nccl_job(8, "Socket/0")]

TRANSPORTS = {
    "GPUDirect": (nccl_job(16), "gpudirect"),
    "staged, although the rings say GDR 1": (nccl_job(16, "IB/{gpu}"), "host"),
    "sockets": (nccl_job(16, "Socket/0"), "tcp"),
    "one node": (nccl_job(8), "local"),
    "one node with sockets and no device": (
        [*nccl_job(8, "Socket/0"), *info("NET/IB : No device found.")],
        "local",
    ),
    "replicas on two nodes": (REPLICAS, "local"),
    "replicas on two nodes, before 2.20": ([line for line in REPLICAS if "nNodes" not in line], "local"),
    "one node, before 2.20": ([line for line in nccl_job(8, "Socket/0") if "nNodes" not in line], "local"),
    "a communicator within a node": (
        nccl_job(16, "IB/0") + info("comm 0x1 rank 0 nRanks 8 nNodes 1 localRanks 8 localRank 0 MNNVL 0"),
        "host",
    ),
    "RDMA, with no channel yet": ([line for line in nccl_job(16) if "Channel" not in line], "unknown"),
    "sockets, with no channel yet": (
        [line for line in nccl_job(16, "Socket/0") if "Channel" not in line],
        "tcp",
    ),
    "sockets, on who knows how many nodes": (info("Using network Socket"), "unknown"),
    "what could be done": (info("NET/IB : GPU Direct RDMA Enabled for HCA 0 'mlx5_0'"), "unknown"),
    "sends before Ampere": (channel("receive", "IB/0/GDRDMA") + channel("send", "IB/1"), "gpudirect"),
    "such sends, from a rank that only sends": (
        channel("receive", "IB/0/GDRDMA") + channel("send", "IB/0") + channel("send", "IB/1", rank=1),
        "gpudirect",
    ),
    "one of a rank's NICs staged": (channel("receive", "IB/0/GDRDMA") + channel("receive", "IB/1"), "mixed"),
    "a proxy rank": (channel("send", "IB/3(5)/GDRDMA(PCI)/Shared"), "gpudirect"),
    "shared buffers": (channel("receive", "IB/3/Shared"), "host"),
    "2.3": (info("Ring 00 : 1 -> 0 via NET/IB/0/GDRDMA"), "gpudirect"),
    "2.7": (info("Channel 00 : 1[3b000] -> 0[af000] [receive] via NET/IBext/0"), "host"),
    "RCCL": (channel("receive", "IB/0/GDRDMA comm 0x7f00aa nRanks 16"), "gpudirect"),
    "a name with a space": (channel("receive", "AWS Libfabric/2/GDRDMA"), "gpudirect"),
    "libfabric's TCP provider": (
        info("NET/OFI Selected provider is tcp, fabric is eth (found 1 nics)")
        + channel("receive", "Libfabric/0"),
        "tcp",
    ),
    "FastSocket": (channel("receive", "FastSocket/0"), "tcp"),
    "UCX without copies": (
        ucx_table(PUT, SMALL, "221..inf | zero-copy | 50% on rc_mlx5/mlx5_2:1"),
        "gpudirect",
    ),
    "UCX with a title in two lines": (
        [
            f"[1790000000.250000] [d:7    :0]   | {cell} |"
            for cell in ("x inter-node cfg#1", PUT, "0..inf | zero-copy | srd/efa0:1")
        ],
        "gpudirect",
    ),
    "UCX emulates": (ucx_table(PUT, "0..inf | software emulation | rc_mlx5/mlx5_2:1"), "host"),
    "UCX stages": (
        ucx_table(
            "tagged message by ucp_tag_send* from cuda/GPU0",
            "8K..inf | (?) rendezvous cuda_copy, zero-copy fenced write to remote, frag host | rc_verbs/mlx5_0:1",
        ),
        "host",
    ),
    "UCX over TCP": (ucx_table(PUT, "0..inf | software emulation | tcp/eth0"), "tcp"),
    "UCX within a node": (
        ucx_table(PUT, "0..inf | software emulation | tcp/eth0", scope="intra-node"),
        "unknown",
    ),
    "UCX with host memory": (
        ucx_table(
            "remote memory write by ucp_put* from host memory to host", "0..inf | zero-copy | rc_verbs/rxe0:1"
        ),
        "unknown",
    ),
    "UCX's lanes": ([TCP_LANES], "tcp"),
    "UCX's lanes with RDMA": (
        [TCP_LANES, ucx("c inter-node cfg#3 tag(tcp/eth0 rc_mlx5/mlx5_0:1)")],
        "unknown",
    ),
    "MPI's start-up beside NCCL": ([*nccl_job(16), TCP_LANES], "gpudirect"),
    "NIXL over TCP beside NCCL": ([*nccl_job(8), "NIXL is available", TCP_LANES], "tcp"),
    "NIXL that says nothing beside NCCL": ([*nccl_job(8), "Initializing NIXL wrapper"], "unknown"),
    "Mooncake over TCP": ([glog("TcpTransport: listen on port 15995", "I")], "tcp"),
    "Mooncake over RDMA, beside NCCL on one node": ([*nccl_job(8), MOONCAKE_NIC], "unknown"),
    "NVSHMEM on two nodes": ([f"{origin(rank)} {IBGDA}" for rank in (0, 8)], "gpudirect"),
    "NVSHMEM on who knows how many": ([f"{origin(0)} {IBGDA}"], "unknown"),
}


@pytest.mark.parametrize(("lines", "transport"), TRANSPORTS.values(), ids=TRANSPORTS)
def test_the_transport_and_its_answer(lines, transport):
    explanation = explained(lines)
    assert explanation.transport == transport
    answers = {"gpudirect": "clear", "local": "clear", "unknown": "unknown"}
    assert explanation.answer == answers.get(transport, "blocked")
    assert bool(explanation.unseen) == (transport == "unknown")


def test_mixed_names_the_ranks_that_differ():
    lines = [
        line
        for rank in range(32)
        for line in nccl_rank(rank, 32, "IB/0" if rank in (8, 9, 10, 13) else "IB/0/GDRDMA")
    ]
    explanation = explained(lines)
    assert explanation.transport == "mixed"
    (finding,) = explanation.findings
    assert finding.code == "JobStagesThroughHost"
    assert finding.message.endswith(": ranks 8-10, 13 on train-1.")


def test_a_process_has_its_host_rank_gpu_and_nic():
    process = processes(nccl_job(16))[11]
    assert (process.host, process.pid, process.rank, process.gpu) == ("train-1", 103, 11, 3)
    assert process.nics == ("mlx5_3",)


def test_a_rank_is_that_in_the_largest_communicator():
    small = "comm 0x1 rank 1 nRanks 2 nNodes 2 localRanks 1 localRank 0 MNNVL 0"
    assert [
        each.rank for each in processes(info(small, rank=11) + nccl_rank(11, 16) + info(small, rank=11))
    ] == [11]


def test_one_process_with_two_gpus_is_two_ranks():
    lines = [line.replace(":101:", ":100:") for line in nccl_rank(0, 16) + nccl_rank(1, 16, "IB/1")]
    assert [(each.rank, each.transport) for each in processes(lines)] == [(0, "gpudirect"), (1, "host")]


@pytest.mark.parametrize(
    "messages",
    [
        ["NET/IB : Using [0]mlx5_0:1/IB [1]={[1] mlx5_2:1/IB, [0] mlx5_3:1/IB} [RO]; OOB eth0:192.0.2.1<0>"],
        [
            "NET/IB : Using [0]mlx5_2:1:0:1/IB [1]mlx5_3:1/IB [RO]; OOB eth0:192.0.2.1<0>",
            "NET/IB : Made virtual device [1] name=mlx5_2+mlx5_3 speed=800000 ndevs=2",
        ],
    ],
)
def test_a_fused_device_names_its_ports(messages):
    (process,) = processes(info(*messages) + channel("receive", "IB/1/GDRDMA"))
    assert process.nics == ("mlx5_2", "mlx5_3")


def test_a_host_without_a_name_still_has_its_processes():
    (process,) = processes([TCP_LANES.replace("decode-0", "(none)")])
    assert (process.host, process.pid) == ("(none)", 77)


def test_tcp_on_who_knows_how_many_nodes_is_said():
    assert "has chosen TCP" in explained([ucx("  ep_cfg[0]: tag(tcp/eth0)")]).unseen[0]


def test_rccl_is_told_by_its_version():
    assert explained(["RCCL version : 2.22.3-HEAD:9a0e6a1", *nccl_job(16)]).libraries == ["rccl"]


def test_damaged_lines_never_crash_the_reader():
    for line in damaged([line for lines, _ in TRANSPORTS.values() for line in lines[-3:]]):
        assert explained([line]).answer in ("clear", "blocked", "unknown")
