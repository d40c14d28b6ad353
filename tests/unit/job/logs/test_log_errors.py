"""What each library's errors mean, and what a log without known lines gets."""

from datetime import UTC, datetime

import pytest

from tests.lab.job_logs import (
    completion,
    damaged,
    explained,
    glog,
    info,
    nccl_job,
    nccl_warning,
    processes,
    ucx,
)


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


def test_damaged_errors_never_crash_the_reader():
    for line in damaged([line for line, _ in ERRORS.values()]):
        assert explained([line]).answer in ("clear", "blocked", "unknown")
