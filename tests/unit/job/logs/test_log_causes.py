"""A line has several possible causes, and the log or a node's report chooses among them."""

import inspect
import re
from datetime import UTC, datetime, timedelta

import pytest

from gpurdma.diagnosis.findings.catalog import GROUPS
from gpurdma.diagnosis.judge import judge
from gpurdma.job.logs import known_causes
from gpurdma.model.conclusions import Advice
from gpurdma.model.history import Entry
from tests.lab.job_logs import completion, explained, glog, nccl_job, nccl_warning, origin, ucx
from tests.lab.reports import changed, example, failed, healthy

NODE = healthy(2)
MOMENT = datetime(2026, 9, 21, 14, 13, 20, tzinfo=UTC)
BLOCKED = failed("write", "IBV_WC_LOC_PROT_ERR")
ROCE = changed(NODE, nic={"link_layer": "Ethernet", "gid_index": 3})
ONLY_DMABUF = changed(
    NODE, host={"modules": [], "peer_memory_clients": []}, pair={"peermem": failed("register", "EFAULT")}
)

BAD_ADDRESS = [glog("Failed to register memory 0x7f3a00000000: Bad address [14]")]
NO_MEMORY = [nccl_warning(0, "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory")]
RETRIES = [f"2026-09-21T14:13:20Z {completion(1, 12)}"]
LINK_LOCAL = [
    nccl_warning(
        0,
        "Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_1:1, curr state INIT, next state RTR, "
        "local GID index 1, local GID fe80::1, remote GID fe80::2",
    )
]


def dropped(device, minutes_before):
    boot = Entry(time=MOMENT - timedelta(days=9), kind="Boot")
    drop = Entry(time=MOMENT - timedelta(minutes=minutes_before), kind="LinkDown", device=device)
    return NODE.but(history=[boot, drop], last_heartbeat_time=MOMENT + timedelta(hours=1))


def info(message):
    return f"{origin(0)} NCCL INFO {message}"


def standings(lines, **nodes):
    explanation = explained(lines, {name: judge(status) for name, status in nodes.items()})
    return {
        cause.name: cause.standing
        for cause in explanation.causes
        if cause.code == explanation.findings[0].code
    }


def holding(lines, **nodes):
    return [name for name, standing in standings(lines, **nodes).items() if standing == "holds"]


BY_THE_NODE = {
    "NoPeerMemory": (BAD_ADDRESS, ONLY_DMABUF),
    "Bar1Full": (BAD_ADDRESS, changed(NODE, gpu={"bar1_mib": 256})),
    "KexecHandover": (NO_MEMORY, changed(NODE, host={"kexec_handover": True})),
    "Memlock": (
        NO_MEMORY,
        changed(
            NODE,
            host={"memlock_bytes": 65536},
            nic={"control": failed("register", "ENOMEM")},
            pair={"dmabuf": failed("register", "ENOMEM"), "peermem": failed("register", "ENOMEM")},
        ),
    ),
    "Acs": (
        [completion(1, 4)],
        changed(NODE, pair={"acs_redirect": ["0000:17:00.0"], "dmabuf": BLOCKED, "peermem": BLOCKED}),
    ),
    "Iommu": ([completion(1, 4)], example("broken", 2)),
    "LinkDropped": (RETRIES, dropped("mlx5_1", 1)),
    "WrongPartition": (
        [nccl_warning(1, "NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129")],
        changed(NODE, nic={"pkey_index": 1}),
    ),
    "NodeNotCapable": (nccl_job(16, "IB/0"), example("broken", 2)),
    "NicTooFar": (nccl_job(16, "IB/0"), changed(NODE, pair={"distance": "SYS"})),
    "NodeLacksRdma": (nccl_job(16, "Socket/0"), changed(NODE, nic={"active": False})),
}


@pytest.mark.parametrize("cause", BY_THE_NODE)
def test_the_report_chooses_among_the_causes(cause):
    lines, node = BY_THE_NODE[cause]
    assert standings(lines)[cause] == "possible"
    assert holding(lines, sound=NODE) == []
    assert holding(lines, node=node) == [cause]


BY_THE_LOG = {
    "WrongGid": LINK_LOCAL,
    "LinkDropped": [nccl_warning(9, "NET/IB : mlx5_4:1 Got async event : port error"), *RETRIES],
    "RdmaTurnedOff": [info("NCCL_IB_DISABLE set by environment to 1."), *nccl_job(16, "Socket/0")],
    "NoDeviceInPod": [
        ucx("network device 'mlx5_0:1' is not available, please use one or more of: 'eth0'(tcp)", "WARN"),
        ucx("ucp_context_0 inter-node cfg#1 rma_am(tcp/eth0)"),
    ],
    "DeviceDoesNotOpen": [
        "libfabric:100:1790000000::efa:ep_data:efa_device_construct_gid():47<warn> ibv_open_device failed! errno: 1",
        *nccl_job(16, "Socket/0"),
    ],
    "NoWayToRegister": [info("NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'"), *nccl_job(16, "IB/0")],
    "NicTooFar": [
        info("NET/IB : GPU Direct RDMA Disabled for HCA 7 'mlx5_7'"),
        info("GPU Direct RDMA Disabled for GPU 0 / HCA 0 (distance 9 > 5)"),
        *nccl_job(16, "IB/0"),
    ],
    "UcxLacksGpuSupport": [
        glog(
            "VRAM memory is detected as host by UCX. UCX is likely not configured with CUDA/ROCm support. "
            "VRAM registration cannot proceed."
        )
    ],
    "Memlock": [
        ucx(
            "ibv_reg_mr(address=0x1, length=9, access=0xf) failed: Cannot allocate memory : Please set max locked "
            "memory (ulimit -l) to 'unlimited' (current: 64 kbytes)",
            "ERROR",
        )
    ],
    "NoInterfaceInPod": [
        glog("No suitable GID found on mlx5_0/1", "W"),
        glog("RdmaTransport: No available RNIC"),
    ],
}


@pytest.mark.parametrize("cause", BY_THE_LOG)
def test_the_log_itself_can_show_the_cause(cause):
    assert holding(BY_THE_LOG[cause]) == [cause]


@pytest.mark.parametrize(
    ("line", "likeliest"),
    [
        (
            nccl_warning(0, "NET/OFI Request 0x1 completed with error. RC: 103. Error: 4126 (x)"),
            "SecurityGroup",
        ),
        (nccl_warning(0, "NET/OFI Request 0x1 completed with error. RC: 103. Error: 9 (x)"), "PeerEnded"),
        (
            nccl_warning(0, "NET/OFI Unable to register memory (type = 2). Error: Invalid argument"),
            "LibfabricTooOld",
        ),
        (nccl_warning(0, "NET/IB : Got async event : local access violation work queue error"), "MtuDiffers"),
        (nccl_warning(0, "Call to ibv_modify_qp failed with error No such device"), "NoInterfaceInPod"),
        (nccl_warning(0, "Call to ibv_create_cq failed"), "Memlock"),
        (
            glog("Failed to register memory 0x7f3a00: Resource temporarily unavailable [11]"),
            "NicOutOfResources",
        ),
        (completion(0, 1), "MtuDiffers"),
    ],
)
def test_the_error_says_which_cause_is_likeliest(line, likeliest):
    assert next(iter(standings([line]))) == likeliest


def test_a_sound_node_rules_out_what_it_can():
    assert standings([completion(1, 4)], node=NODE) == {
        "MemoryFreed": "possible",
        "DeviceFaulty": "possible",
        "Acs": "ruled-out",
        "Iommu": "ruled-out",
    }


@pytest.mark.parametrize(
    ("lines", "node", "standing"),
    [
        (RETRIES, dropped("mlx5_0", 1), "ruled-out"),
        (RETRIES, dropped("mlx5_1", 300), "ruled-out"),
        (RETRIES, dropped("mlx5_1", 300).but(last_heartbeat_time=MOMENT - timedelta(hours=1)), "possible"),
        ([f"[2026-09-21 14:13:20] {completion(1, 12)}"], dropped("mlx5_1", 300), "possible"),
        ([completion(1, 12)], dropped("mlx5_1", 1), "possible"),
        ([completion(1, 12)], changed(NODE, nic={"active": False}, only=1), "holds"),
    ],
    ids=["another rail", "another time", "an older report", "no zone", "no time", "still down"],
)
def test_a_drop_counts_on_that_rail_and_at_that_time(lines, node, standing):
    assert standings(lines, node=node)["LinkDropped"] == standing


@pytest.mark.parametrize(("kernel", "standing"), [("6.8.0", "ruled-out"), ("7.0.0-1019-nvidia", "possible")])
def test_kexec_handover_needs_a_kernel_that_has_it(kernel, standing):
    assert standings(NO_MEMORY, node=changed(NODE, host={"kernel": kernel}))["KexecHandover"] == standing


def test_two_reports_show_that_their_mtus_differ():
    nodes = {"a": changed(ROCE, nic={"mtu": 1024}), "b": changed(ROCE, nic={"mtu": 4096})}
    assert holding([completion(1, 1)], **nodes) == ["MtuDiffers"]
    assert holding([completion(1, 1)], a=nodes["a"], b=nodes["a"]) == []


def test_only_the_report_of_the_failed_rank_counts_where_its_host_has_one():
    assert holding([completion(1, 4)], **{"train-0": NODE, "train-1": example("broken", 2)}) == []


def test_the_report_gives_the_gid_index_that_works():
    cause = explained(LINK_LOCAL, {"node": judge(ROCE)}).causes[0]
    assert "at index 3, and the job used 1" in cause.evidence


def test_the_fix_is_the_setting_that_makes_this_library_use_dmabuf():
    advice = [
        Advice(library="mooncake", env={"WITH_NVIDIA_PEERMEM": "0", "MC_GID_INDEX": "3"}),
        Advice(library="nccl", env={"NCCL_DMABUF_ENABLE": "1"}),
    ]
    (finding,) = explained(BAD_ADDRESS, {"node": judge(ONLY_DMABUF).but(advice=advice)}).findings
    assert finding.fix.startswith("Set WITH_NVIDIA_PEERMEM=0, so that")
    assert "--env mooncake" in explained(BAD_ADDRESS).findings[0].fix


def test_every_code_that_a_cause_looks_for_exists():
    calls = re.findall(r"found\(([^)]*)\)", inspect.getsource(known_causes))
    wanted = {code for call in calls for code in re.findall(r'"(\w+)"', call)}
    assert "AcsRedirect" in wanted
    assert wanted <= {rule.code for rules in GROUPS.values() for rule in rules}
