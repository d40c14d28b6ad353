"""What shows a device to be broken, and what only looks so. The expected answers are model-labelled."""

import pytest

from gpurdma.diagnosis.judge import judge
from tests.lab.cases.causes import both, control_fails, gpu_fails, left_alone, node
from tests.lab.reports import SKIPPED, changed, failed
from tests.lab.sysfs import gpu_address

HUNG = failed("init", "Timeout")
UNLISTED = {"export": failed("init", "NotVisible"), "nvml_error": "NVML_ERROR_NOT_FOUND"}
IN_CHART = {"gpu_access": "default"}


def faults(status):
    return {finding.code: finding.devices for finding in judge(status).findings if finding.fault}


def codes(status):
    return [finding.code for finding in judge(status).findings]


@pytest.mark.parametrize("error", ["EAGAIN", "ENOSPC", "EBUSY", "ENOMEM"])
def test_an_idle_nic_that_cannot_register_host_memory_is_faulty_and_no_gpu_is_blamed(error):
    refused = failed("register", error)
    assert codes(control_fails(refused, then=refused)) == ["NicFaulty"]


@pytest.mark.parametrize("error", ["EMFILE", "EOPNOTSUPP", "EACCES", "Timeout"])
def test_what_is_the_probes_own_trouble_is_no_fault_of_the_nic(error):
    assert faults(control_fails(failed("register", error))) == {}


@pytest.mark.parametrize("error", ["ENOMEM", "EAGAIN"])
@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"gpu": {"busy": True}, "only": 7}, id="a job on one GPU"),
        pytest.param({"gpu": {"busy": None, "usage_error": "NVML does not start"}}, id="use is not known"),
        pytest.param({"host": {"excluded_gpus": ["0000:93:00.0"]}}, id="a GPU that is not looked at"),
        pytest.param({"nic": {"driver": "efa"}}, id="an EFA, which a job without a GPU can use up"),
    ],
)
def test_a_nic_that_a_job_may_have_used_up_is_no_fault_and_no_gpu_is_blamed(error, changes):
    refused = failed("register", error)
    found = codes(changed(control_fails(refused, then=refused), **changes))
    assert [code for code in found if code != "GpuBusy"] == ["LoopbackUnavailable"]


def test_a_gpu_that_hangs_twice_beside_siblings_that_pass_is_faulty():
    assert faults(node(gpu={"retest": HUNG, "hangs": 1}, only=0)) == {}
    assert faults(node(gpu={"retest": HUNG, "hangs": 2}, only=0)) == {"GpuFaulty": [gpu_address(0)]}


@pytest.mark.parametrize(
    "siblings",
    [
        pytest.param({"gpu": {"retest": HUNG, "hangs": 2}}, id="as often"),
        pytest.param({"gpu": {"retest": HUNG, "hangs": 1}}, id="once so far"),
        pytest.param({"gpu": {"export": HUNG}}, id="with no earlier result"),
        pytest.param({"gpu": {"retest": failed("load", "WorkerStuck")}}, id="behind a stuck worker"),
        pytest.param({"pair": both(failed("register", "Timeout"))}, id="after their export"),
        pytest.param({"gpu": {"export": left_alone("GpuBusy"), "busy": True}}, id="or were never tried"),
    ],
)
def test_no_gpu_is_blamed_for_a_hang_where_its_siblings_hang_too(siblings):
    assert faults(changed(node(**siblings), gpu={"retest": HUNG, "hangs": 2}, only=0)) == {}


def test_a_hang_in_a_nics_control_is_not_the_gpus():
    status = node(gpu={"hangs": 2}, nic={"control": failed("open", "Timeout")}, pair=both(SKIPPED), only=0)
    assert codes(status) == ["ProbeTimeout"]


@pytest.mark.parametrize(
    ("host", "gpu", "code"),
    [
        pytest.param({}, {"device_node_error": "EIO"}, "GpuFaulty", id="its device node answers EIO"),
        pytest.param(IN_CHART, {}, "GpuFaulty", id="the agent is given every GPU, and has its siblings"),
        pytest.param({}, {}, "GpuHidden", id="a job's pod is given only some"),
        pytest.param(
            IN_CHART, {"device_node_error": "ENOENT"}, "GpuHidden", id="a container without its node"
        ),
        pytest.param(IN_CHART | {"starting": True}, {}, "GpuHidden", id="just after a boot"),
    ],
)
def test_a_bound_gpu_that_its_driver_does_not_list(host, gpu, code):
    assert codes(node(host=host, gpu=UNLISTED | gpu, pair=both(SKIPPED), only=0)) == [code]


def test_where_the_driver_lists_no_gpu_none_is_blamed():
    status = gpu_fails(UNLISTED["export"], nvml_error=UNLISTED["nvml_error"])
    assert codes(changed(status, host=IN_CHART)) == ["GpuHidden"]
