"""What the probe has seen reaches the label, and the fix for it makes nothing worse."""

import pytest

from gpurdma.diagnosis.judge import judge
from gpurdma.model.observations import Attempt, Attempts, Bandwidth
from tests.lab.reports import MOVED, SKIPPED, changed, failed, healthy
from tests.lab.sysfs import gpu_address

WRONG = failed("compare", "Mismatch")
UNTRIED = {"dmabuf": SKIPPED, "peermem": SKIPPED}
LEFT_ALONE = Attempt(result="skipped", error="GpuBusy")
GRACE = {"coherent": True}


def faults(status):
    return [finding.code for finding in status.findings if finding.fault]


def busy(gpus=8, **gpu):
    return changed(healthy(gpus), gpu={"export": LEFT_ALONE, "busy": True, **gpu}, pair=UNTRIED)


@pytest.mark.parametrize(
    ("changes", "dmabuf", "peermem"),
    [
        pytest.param({"pair": {"vmm": Attempts(dmabuf=WRONG, peermem=MOVED)}}, False, True, id="cuMemCreate"),
        pytest.param(
            {"pair": {"vmm": Attempts(dmabuf=WRONG, peermem=WRONG)}}, False, False, id="on both paths"
        ),
        pytest.param({"pair": {"bandwidth": Bandwidth(corrupted=True)}}, False, True, id="a stream"),
        pytest.param({"pair": {"wrong_bytes": ["peermem"]}}, True, False, id="an earlier probe"),
        pytest.param({"nic": {"control": WRONG}}, False, False, id="the control"),
        pytest.param(
            {"pair": {"dmabuf": WRONG, "peermem": WRONG}, "nic": {"iommu": "translating"}},
            False,
            False,
            id="with a likely cause",
        ),
        pytest.param(
            {
                "pair": {"dmabuf": MOVED.but(mapping="pcie"), "wrong_bytes": ["dmabuf"]},
                "nic": {"data_direct": "0000:15:00.0"},
            },
            False,
            False,
            id="Data Direct, which no other path may hide",
        ),
    ],
)
def test_wrong_bytes_fail_the_pair_on_that_path_whichever_test_saw_them(changes, dmabuf, peermem):
    status = judge(changed(healthy(), **changes).but(accept_registration=True))
    assert (status.dmabuf, status.peermem, status.healthy) == (dmabuf, peermem, False)
    assert faults(status) == ["DataCorrupted"]


def test_wrong_bytes_stand_while_the_gpu_cannot_be_tested():
    status = judge(changed(busy(1), pair={"wrong_bytes": ["dmabuf", "peermem"]}))
    assert (status.path, status.healthy, status.reason) == ("none", False, "DataCorrupted")


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"nic": {"active": False}}, "RailPortDown"),
        ({"nic": {"gbps": 100}}, "SlowRail"),
        ({"gpu": {"lost": True}}, "GpuLost"),
        ({"nic": {"control": failed("register", "EIO")}}, "NicFaulty"),
    ],
)
def test_a_fault_makes_a_node_unhealthy_before_any_gpu_is_tested(changes, code):
    status = judge(changed(busy(), **changes, only=3))
    assert (status.path, status.healthy, faults(status)) == ("unknown", False, [code])


@pytest.mark.parametrize(
    ("changes", "is_healthy"), [({"nic": {"active": False}}, None), ({"gpu": {"lost": True}}, False)]
)
def test_in_the_wait_after_boot_a_port_may_yet_come_up_and_a_gpu_may_not(changes, is_healthy):
    status = judge(changed(busy(), **changes, host={"starting": True}, only=3))
    assert (status.path, status.healthy, bool(faults(status))) == ("unknown", is_healthy, is_healthy is False)


def test_a_nic_that_breaks_under_a_job_is_a_fault_although_its_pair_once_passed():
    status = judge(changed(healthy(), nic={"control": failed("open", "EIO")}))
    assert (status.healthy, faults(status)) == (False, ["NicFaulty"])


def test_a_nic_whose_resources_a_job_has_used_up_is_no_fault():
    assert faults(judge(changed(busy(), nic={"control": failed("open", "ENOMEM")}))) == []


def test_a_gpu_in_use_is_information_that_names_its_pod():
    status = judge(busy(held_by=["training/worker-0"]))
    (finding,) = status.findings
    assert (status.reason, status.healthy, finding.severity) == ("GpuBusy", None, "info")
    assert "training/worker-0" in finding.message


def test_a_gpu_of_which_nobody_can_tell_is_an_error_that_says_why():
    (finding,) = judge(busy(busy=None, usage_error="the kubelet did not answer")).findings
    assert (finding.code, finding.severity) == ("GpuBusy", "error")
    assert "the kubelet did not answer" in finding.message


def test_a_control_that_fails_on_a_busy_node_is_reported():
    status = judge(changed(busy(), nic={"control": failed("connect", "NoGid")}, only=3))
    assert [(f.code, f.devices) for f in status.findings if f.severity != "info"] == [
        ("LoopbackUnavailable", ["mlx5_3"])
    ]


@pytest.mark.parametrize("access", [None, "default"])
def test_only_an_agent_misses_the_kubelet(access):
    status = judge(changed(healthy(), host={"kubelet_asked": False, "gpu_access": access}))
    assert [(f.code, f.severity) for f in status.findings] == (
        [("KubeletNotAsked", "info")] if access else []
    )


@pytest.mark.parametrize(
    "sibling",
    [
        {"export": failed("init", "CUDA_ERROR_UNKNOWN")},
        {"export": failed("init", "CUDA_ERROR_SYSTEM_NOT_READY")},
        {"export": Attempt(result="skipped", error="GpuFaulty"), "needs_reboot": True},
    ],
)
def test_the_siblings_of_a_gpu_with_a_fatal_error_need_a_reboot_and_nothing_else(sibling):
    status = judge(changed(changed(healthy(8), gpu=sibling, pair=UNTRIED), gpu={"lost": True}, only=0))
    lost, reboot = status.findings
    assert (status.path, status.healthy) == ("none", False)
    assert (lost.code, lost.devices) == ("GpuLost", [gpu_address(0)])
    assert (reboot.code, len(reboot.devices)) == ("RebootRequired", 7)


@pytest.mark.parametrize(
    ("gpu", "kernel", "advised"),
    [
        (GRACE, "6.8.0-1010-nvidia-64k", False),
        (GRACE, None, False),
        (GRACE, "6.11.0", True),
        ({}, "6.8.0", True),
    ],
)
def test_passthrough_is_not_advised_where_it_would_stop_cuda(gpu, kernel, advised):
    blocked = failed("write", "IBV_WC_LOC_PROT_ERR")
    pair = {"dmabuf": blocked, "peermem": blocked}
    status = judge(
        changed(healthy(), host={"kernel": kernel}, gpu=gpu, nic={"iommu": "translating"}, pair=pair)
    )
    assert status.reason == "IommuTranslation"
    assert status.findings[0].fix.startswith("Boot with iommu=pt") == advised


@pytest.mark.parametrize(("kernel", "code"), [("6.8.0", "IommuPassthrough"), ("6.11.0", "GpuFaulty")])
def test_gpus_that_passthrough_has_stopped_are_not_to_be_replaced(kernel, code):
    refused = {"export": failed("init", "CUDA_ERROR_DEVICE_UNAVAILABLE"), "exclusive": False, **GRACE}
    status = judge(changed(healthy(4), host={"kernel": kernel}, gpu=refused, pair=UNTRIED))
    assert ([finding.code for finding in status.findings], status.healthy) == ([code], False)
