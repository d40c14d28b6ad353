"""What each library's lines mean."""

import random
from datetime import UTC, datetime

import pytest

from tests.lab.job_logs import (
    completion,
    explained,
    glog,
    nccl_job,
    nccl_rank,
    nccl_warning,
    origin,
    processes,
    ucx,
    ucx_table,
)


def info(*messages, rank=0):
    return [f"{origin(rank)} NCCL INFO {message}" for message in messages]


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


def warning(message):
    return nccl_warning(0, message)


MODIFY = "Call to ibv_modify_qp failed with {}, on dev mlx5_1:1, curr state INIT, next state RTR, local GID index 1, "
SLICE = (
    "Worker: Process failed for slice (opcode: 1, source_addr: 0x7f20fe0f1680, length: 65536, dest_addr: 0x7f3d820f3a80,"
    " local_nic: mlx5_7, peer_nic: 192.0.2.7:15729@mlx5_0, dest_rkey: 2116517, retry_cnt: 0): "
)
RETRIES = "PeerStoppedAnswering"
REGISTER = "JobRegistrationFailed"
CONNECT = "JobConnectionFailed"

ERRORS = {
    "NCCL 2.7": (
        warning("NET/IB : Got completion with error 4, opcode 8983, len 0, vendor err 81"),
        {"code": "GpuMemoryAccessFailed", "message": "local protection error (status 4, vendor error 81)"},
    ),
    "NCCL 2.18": (
        warning(
            "NET/IB : Got completion from peer fe80::1%ib0<33397> with error 12, opcode 0, len 0, vendor err 129"
        ),
        {"code": RETRIES, "peer": "fe80::1%ib0"},
    ),
    "NCCL 2.22": (
        completion(0, 12),
        {
            "code": RETRIES,
            "nic": "mlx5_1",
            "peer": "192.0.2.7",
            "gid": "::ffff:198.51.100.1",
            "peerGid": "::ffff:198.51.100.7",
        },
    ),
    "NCCL 2.30": (
        "[2026-09-21 14:13:20] "
        + warning(
            "NET/IB: Got completion from peer n2<1> with status=IBV_WC_LOC_LEN_ERR(1) "
            "opcode=IBV_WC_SEND(0) vendor_err=1  hca bnxt_re0"
        ),
        {"code": "JobTransferFailed", "nic": "bnxt_re0", "time": "2026-09-21T14:13:20"},
    ),
    "PyTorch's last error": (
        "[rank3]: " + completion(0, 12).partition("WARN ")[2],
        {"code": RETRIES, "nic": "mlx5_1"},
    ),
    "an event": (
        warning(
            "NET/IB : mlx5_2:1 async fatal event on QP (0x7f1200aa): local access violation work queue error"
        ),
        {"code": "JobTransferFailed", "nic": "mlx5_2"},
    ),
    "NCCL registers": (
        warning("Call to ibv_reg_mr_iova2 failed with error Bad address"),
        {"code": REGISTER, "errno": "EFAULT"},
    ),
    "NCCL connects": (
        warning(MODIFY.format("110 Connection timed out") + "local GID fe80::1, remote GID fe80::2"),
        {"code": CONNECT, "errno": "ETIMEDOUT", "nic": "mlx5_1", "gidIndex": 1, "peerGid": "fe80::2"},
    ),
    "NCCL has no GID": (
        warning(MODIFY.format("61 No data available") + "local GID ::, remote GID ::"),
        {"code": "PodLacksRoceAddress"},
    ),
    "aws-ofi-nccl": (
        warning(
            "NET/OFI Request 0x7f5512 completed with error. RC: 103. Flags: 0. Error: 4126 (Unresponsive receiver)."
        ),
        {"code": RETRIES},
    ),
    "aws-ofi-nccl registers": (
        warning(
            "NET/OFI Unable to register memory (type = 2) for device 0. RC: -22, Error: Invalid argument"
        ),
        {"code": REGISTER, "errno": "EINVAL"},
    ),
    "libfabric": (
        "libfabric:45:1790000000::efa:cq:efa_rdm_txe_handle_error():737<warn> err: 5, message: Unresponsive remote "
        "My EFA addr: fi_addr_efa://[fe80::1]:0:10 Peer EFA addr: fi_addr_efa://[fe80::2]:0:9 Peer host id: N/A (13)",
        {"code": RETRIES, "peerGid": "fe80::2", "time": "2026-09-21T14:13:20Z"},
    ),
    "libfabric registers": (
        "libfabric:45:1790000000::efa:mr:efa_mr_reg_impl():8<warn> "
        "Unable to register MR of 4096 bytes: Bad address, flags 0",
        {"code": REGISTER, "errno": "EFAULT"},
    ),
    "UCX aborts": (
        "[decode-0:77   :0:77] ib_mlx5_log.c:179  Transport retry count exceeded on mlx5_4:1/RoCE "
        "(synd 0x15 vend 0x81 hw_synd 0/0)",
        {"code": RETRIES, "nic": "mlx5_4"},
    ),
    "UCX over verbs": (
        ucx("send completion with error: local protection error [qpn 0x11 wrid 0x3 vendor_err 0x51]", "DIAG"),
        {"code": "GpuMemoryAccessFailed", "time": "2026-09-21T14:13:20Z"},
    ),
    "UCX registers": (
        ucx("ibv_reg_mr(address=0x7f3a00000000, length=4096, access=0xf) failed: Bad address", "ERROR"),
        {"code": REGISTER, "errno": "EFAULT"},
    ),
    "UCX connects": (
        ucx(
            "ibv_create_ah(dlid=49152 sl=0 port=1 src_path_bits=0 dgid=::ffff:198.51.100.7 flow_label=0xffffffff "
            "sgid_index=3 traffic_class=0) for RC DEVX QP connect on mlx5_0 failed: Connection timed out",
            "ERROR",
        ),
        {"code": CONNECT, "nic": "mlx5_0", "gidIndex": 3, "peerGid": "::ffff:198.51.100.7"},
    ),
    "UCX has no way": (
        ucx("no active messages transport to decode-1:9: self/memory - ...", "ERROR"),
        {"code": CONNECT},
    ),
    "UCX times out": (
        ucx("ep 0x7f705ace7000: error 'Endpoint timeout' on rc_verbs/rxe0:1 will not be handled", "DIAG"),
        {"code": RETRIES, "nic": "rxe0"},
    ),
    "UCX aborts on a timeout": (
        "[(none):213  :0:213]       ud_ep.c:276  Fatal: UD endpoint 0x55fb1e2efef0 to <no debug data>: "
        "unhandled timeout error",
        {"code": RETRIES},
    ),
    "UCX has no device": (
        ucx("no usable transports/devices (asked dc on all devices)", "ERROR"),
        {"code": CONNECT},
    ),
    "NIXL": (
        glog("registerMem: registration failed for the specified or all potential backends"),
        {"code": REGISTER},
    ),
    "NIXL on libfabric": (
        glog("CQ read failed on rail 2 with error: x prov_errno: 13 len: 0"),
        {"code": RETRIES},
    ),
    "Mooncake": (
        glog(SLICE + "transport retry counter exceeded").replace("E0921", "E20260921"),
        {
            "code": RETRIES,
            "nic": "mlx5_7",
            "peer": "192.0.2.7",
            "peerNic": "mlx5_0",
            "time": "2026-09-21T14:13:20",
        },
    ),
    "Mooncake registers": (
        glog("Failed to register memory 0x7f3a00000000: Bad address [14]"),
        {"code": REGISTER, "errno": "EFAULT"},
    ),
    "Mooncake connects": (
        glog(
            "[Handshake] Failed to modify QP to RTR, check mtu, gid, peer lid, peer qp num: local=192.0.2.1:1@mlx5_1, "
            "peer=192.0.2.7:2@mlx5_2, qp_index=0, local_qp=1, peer_qp=2, local_gid=00:01, local_gid_index=3, "
            "peer_gid=00:02, peer_lid=0, path_mtu=5, port_num=1: Connection timed out"
        ),
        {"code": CONNECT, "errno": "ETIMEDOUT", "nic": "mlx5_1", "peer": "192.0.2.7", "gidIndex": 3},
    ),
    "NVSHMEM": ("ibrc.cpp:962: non-zero status: 12 ibv_poll_cq failed, status: 12", {"code": RETRIES}),
    "NVSHMEM connects": (
        "ibrc.cpp:417: non-zero status: 101 ibv_modify_qp failed ",
        {"code": CONNECT, "errno": "ENETUNREACH"},
    ),
    "NVSHMEM registers": ("ib_common.cpp:84: NULL value mem registration failed ", {"code": REGISTER}),
}


@pytest.mark.parametrize(("line", "expected"), ERRORS.values(), ids=ERRORS)
def test_an_error_is_read_and_no_address_of_memory_is_repeated(line, expected):
    explanation = explained([line])
    assert [finding.code for finding in explanation.findings] == [expected["code"]]
    assert explanation.processes[0].error.to_json().items() >= expected.items()
    assert "0x" not in explanation.model_dump_json()


@pytest.mark.parametrize(
    "line",
    [
        *info(
            "Call to ibv_set_ece failed with error Operation not supported errno 95",
            MODIFY.format("110 Connection timed out")
            + "local GID ::1, remote GID ::2, retrying 1/35 after 100 msec",
        ),
        warning("NET/IB : mlx5_0:1 Got non-fatal async event: client reregistration(17)"),
        warning("NET/IB : mlx5_9:1 Got async event : port error"),
        ucx("ibv_reg_mr(address=0x7f3a00000000, length=4096, access=0xf) failed: Bad address", "DIAG"),
        "libfabric:45:1790000000::efa:core:f():8<warn> Unable to register CUDA device buffer via dmabuf: x. Fall back",
        glog("No suitable GID found on mlx5_8/1", "W"),
        "transport.cpp:nvshmemi_transport_init:275: init failed for transport: IBGDA",
    ],
)
def test_what_a_library_gets_over_is_no_finding(line):
    assert explained([*nccl_job(16), line]).answer == "clear"


def test_a_port_that_dropped_is_worth_a_remark():
    explanation = explained([*nccl_job(16), warning("NET/IB : mlx5_9:1 Got async event : port error")])
    assert explanation.remarks == ["rank 0 on train-0 saw a port go down (mlx5_9)"]


def test_status_5_is_an_echo_of_the_real_error():
    lines = [
        *nccl_job(16),
        completion(2, 5),
        completion(9, 5),
        completion(9, 12),
        completion(9, 4),
        completion(9, 5),
    ]
    (finding,) = explained(lines).findings
    assert finding.code == RETRIES
    assert "rank 9 on train-1" in finding.message
    assert "rank 2" not in finding.message


def test_an_echo_alone_sends_the_reader_to_the_other_logs():
    (finding,) = explained([completion(2, 5)]).findings
    assert "echo of an earlier error" in finding.message


def test_a_closed_socket_is_neither_a_fault_nor_a_pass():
    explanation = explained(
        [*nccl_job(16), warning("socketProgress: Connection closed by remote peer train-9<4>")]
    )
    assert (explanation.answer, explanation.findings) == ("unknown", [])
    assert "train-9" in explanation.unseen[0]


def test_pytorch_repeating_an_error_makes_no_second_process():
    lines = [*nccl_job(16), completion(3, 12), "[rank3]: " + completion(3, 12).partition("WARN ")[2]]
    assert sum(bool(process.failure) for process in processes(lines)) == 1


def test_the_earliest_error_comes_first_whatever_the_order_of_the_lines():
    lines = [f"2026-09-21T16:00:05+02:00 {completion(1, 12)}", f"2026-09-21T14:00:01.5Z {completion(9, 12)}"]
    assert processes(lines)[0].failure.time == datetime(2026, 9, 21, 14, 0, 5, tzinfo=UTC)
    assert "train-1 got" in explained(lines).findings[0].message


@pytest.mark.parametrize(
    ("line", "named", "not_named"),
    [
        ("NCCL version 2.28.9+cuda13.0", "NCCL_DEBUG=INFO", "UCX_"),
        ("Initializing NIXL wrapper", "UCX_PROTO_INFO=y", "NCCL_"),
        ("import deep_ep", "NVSHMEM_DEBUG=INFO", "NCCL_"),
        ("Mooncake is starting", "MC_LOG_LEVEL=INFO", "NCCL_"),
        ("step 1, loss 9.1", "NCCL_DEBUG=INFO for NCCL and RCCL; UCX_LOG_LEVEL=info", "DEBUG_FILE"),
    ],
)
def test_a_log_with_no_known_line_names_the_variable_that_makes_it_speak(line, named, not_named):
    explanation = explained([line])
    assert explanation.answer == "unknown"
    assert named in explanation.unseen[0]
    assert not_named not in explanation.unseen[0]


def test_damaged_lines_never_crash_the_reader():
    chance = random.Random(1)
    lines = [line for line, _ in ERRORS.values()] + [
        line for lines, _ in TRANSPORTS.values() for line in lines[-3:]
    ]
    pieces = [
        "",
        "9" * 30,
        "٣",
        "\r",
        "\\u0000",
        "[",
        "@",
        ":",
        "9999-99-99T99:99:99Z ",
        "0001-01-01T00:00:00+23:00 ",
    ]
    for line in lines * 8:
        start = chance.randrange(len(line))
        damaged = line[:start] + chance.choice(pieces) + line[start + chance.randrange(4) :]
        assert explained([damaged]).answer in ("clear", "blocked", "unknown")
