"""No job is harmed: the stand-in driver notes every context, and these tests read its notes."""

import pytest

from gpurdma.probe.restraint import Restraint
from tests.lab.pod_resources import StandInKubelet, describe_gpu
from tests.lab.reports import MOVED
from tests.lab.rig import findings
from tests.lab.standins import live_file
from tests.lab.sysfs import gpu_address

pytestmark = pytest.mark.pyverbs

GPU = gpu_address(0)
WHEN_SAFE = ["--busy-gpus", "when-safe"]


@pytest.mark.parametrize(
    ("settings", "arguments", "opened"),
    [
        pytest.param({}, [], True, id="idle"),
        pytest.param({"memory_v2": 0}, [], True, id="idle, with reserved memory counted as used"),
        pytest.param({"exclusive": 1}, [], True, id="idle in exclusive mode"),
        pytest.param({"used_mib": 70000}, WHEN_SAFE, True, id="busy with room"),
        pytest.param({"used_mib": 77000}, WHEN_SAFE, False, id="busy with under 4 GiB free"),
        pytest.param({"used_mib": 1000, "exclusive": 1}, WHEN_SAFE, False, id="busy in exclusive mode"),
        pytest.param({"used_mib": 300}, [], False, id="a job in another PID namespace"),
        pytest.param({"processes": 1}, [], False, id="a job that holds no memory yet"),
        pytest.param({"mps": "named", "used_mib": 29}, [], True, id="an MPS server with no client"),
        pytest.param({"mps": "nameless", "exclusive": 1}, [], True, id="the same, in another PID namespace"),
        pytest.param({"mps": "named", "mps_clients": 1}, [], False, id="an MPS server with a client"),
        pytest.param({"mps": "named", "processes": 1}, [], False, id="an MPS server beside a job"),
        pytest.param({"nvml": 9}, [], False, id="cannot tell"),
        pytest.param({"nvml": 9}, WHEN_SAFE, False, id="cannot tell whether it has room"),
        pytest.param({"nvml_handle": 4}, [], False, id="NVML may not look at it"),
        pytest.param({"used_mib": 70000}, [], False, id="busy with room, by default"),
        pytest.param({"nvml_query": 3, "memory_v2": 0}, [], True, id="no memory of its own, and no process"),
        pytest.param(
            {"nvml_query": 3, "memory_v2": 0, "processes": 1}, [], False, id="the same with a process"
        ),
    ],
)
def test_when_a_gpu_is_opened(rig, settings, arguments, opened):
    rig.standins.set(**settings)
    status = rig.probe(*arguments)
    assert bool(rig.standins.journal("context")) == opened
    assert (status.path, status.reason) == (("dmabuf", "Verified") if opened else ("unknown", "GpuBusy"))
    assert (status.gpus[0].probed_at is not None) == opened


@pytest.mark.parametrize(("held", "busy"), [(["nvidia3", "nvidia-uvm"], True), (["nvidia3"], None)])
def test_without_nvml_procfs_can_show_a_job_and_cannot_rule_one_out(rig, held, busy):
    rig.standins.set(nvml=12)
    rig.tree.file(f"proc/driver/nvidia/gpus/{GPU}/information", f"GPU UUID: \t GPU-{GPU}\nDevice Minor: \t 3")
    rig.tree.file(
        "proc/4242/maps", "\n".join(f"200000-400000 rw-s 0 00:05 7    /dev/{node}" for node in held)
    )
    status = rig.probe()
    assert (status.gpus[0].busy, rig.standins.journal("context")) == (busy, [])
    assert ("NVML_ERROR_LIBRARY_NOT_FOUND" in status.message) == (busy is None)


@pytest.mark.parametrize(
    ("instances", "arguments", "through", "reason"),
    [
        ("w", [], f"MIG-{GPU}-0", "Verified"),
        ("bib", [], None, "GpuBusy"),
        ("bib", WHEN_SAFE, f"MIG-{GPU}-1", "Verified"),
        ("bb", WHEN_SAFE, None, "GpuBusy"),
        ("", [], None, "MigUnavailable"),
    ],
)
def test_mig_is_tested_through_one_idle_instance(rig, instances, arguments, through, reason):
    rig.standins.set(mig=instances)
    status = rig.probe(*arguments)
    assert rig.standins.journal("context") == ([f"context {GPU} {through}"] if through else [])
    assert (status.reason, status.gpus[0].mig) == (reason, True)


@pytest.mark.parametrize(("cached_mib", "busy"), [(60000, False), (59000, True), (None, None)])
def test_on_grace_what_linux_keeps_in_the_gpus_memory_is_no_job(rig, cached_mib, busy):
    rig.standins.set(coherent=1, memory_node=2, used_mib=60100)
    if cached_mib:
        lines = ["MemUsed:        61542400 kB", f"FilePages:      {cached_mib << 10} kB", "Slab:   2048 kB"]
        rig.tree.file("sys/devices/system/node/node2/meminfo", "\n".join(f"Node 2 {line}" for line in lines))
    assert rig.probe().gpus[0].busy is busy
    assert bool(rig.standins.journal("context")) == (busy is False)


def test_a_gpu_that_the_scheduler_withheld_is_not_opened(make_rig):
    rig = make_rig(2)
    rig.env["CUDA_VISIBLE_DEVICES"] = f"GPU-{GPU}"
    status = rig.probe()
    assert (status.path, status.reason, status.findings[0].devices) == (
        "unknown",
        "GpuHidden",
        [gpu_address(1)],
    )
    assert rig.standins.journal("context") == [f"context {GPU} GPU-{GPU}"]


@pytest.mark.parametrize(
    ("used_gib", "queue_on", "arguments", "opened"),
    [
        (0.3, "111", [], True),
        (0.3, "222", [], False),
        (100, "111", WHEN_SAFE, True),
        (190, "111", WHEN_SAFE, False),
    ],
)
def test_an_amd_gpu_in_use(make_rig, used_gib, queue_on, arguments, opened):
    rig = make_rig(vendor="amd")
    rig.tree.file(f"sys/bus/pci/devices/{GPU}/mem_info_vram_total", str(192 << 30))
    rig.tree.file(f"sys/bus/pci/devices/{GPU}/mem_info_vram_used", str(int(used_gib * (1 << 30))))
    for node, (gpu_id, bus) in enumerate([(0, 0), (111, 0x23), (222, 0x13)]):
        rig.tree.file(f"sys/class/kfd/kfd/topology/nodes/{node}/gpu_id", str(gpu_id))
        rig.tree.file(
            f"sys/class/kfd/kfd/topology/nodes/{node}/properties", f"location_id {bus << 8}\ndomain 0"
        )
    rig.tree.file("sys/class/kfd/kfd/proc/4242/queues/0/gpuid", queue_on)
    assert rig.probe(*arguments).reason == ("Verified" if opened else "GpuBusy")
    assert bool(rig.standins.journal("context")) == opened


@pytest.fixture
def kubelet(rig):
    with StandInKubelet(rig.tree.root / "var/lib/kubelet/pod-resources") as kubelet:
        yield kubelet


@pytest.mark.parametrize("rig", [2], indirect=True)
def test_a_gpu_that_is_given_to_a_pod_is_not_opened_and_its_nic_gets_its_control(rig, kubelet):
    kubelet.give("ml/trainer", describe_gpu(rig.tree.root, GPU))
    status = rig.probe()
    assert [entry.split()[1] for entry in rig.standins.journal("context")] == [gpu_address(1)]
    assert (status.gpus[0].held_by, status.host.kubelet_asked) == (["ml/trainer"], True)
    assert findings(status) == [("GpuBusy", "info")]
    assert [nic.control for nic in status.nics] == [MOVED, MOVED]


def test_a_pod_that_gets_the_gpu_while_the_controls_run_keeps_it(rig, kubelet):
    uuid = describe_gpu(rig.tree.root, GPU)
    with live_file(rig.standins.control / "CREATE_QP", lambda: kubelet.give("ml/trainer", uuid) or 0):
        status = rig.probe()
    assert (status.gpus[0].held_by, rig.standins.journal("context")) == (["ml/trainer"], [])


@pytest.mark.parametrize("fault", ["hang", "answer_nonsense"])
def test_a_kubelet_that_cannot_tell_keeps_the_gpu_closed_and_the_report_says_why(rig, kubelet, fault):
    getattr(kubelet, fault)()
    status = rig.probe("--timeout=5s", *WHEN_SAFE)
    assert (findings(status), rig.standins.journal("context")) == ([("GpuBusy", "error")], [])
    assert "the kubelet" in status.message


def test_without_a_socket_the_report_says_that_only_the_driver_was_asked(rig):
    status = rig.probe()
    assert (status.path, status.host.kubelet_asked) == ("dmabuf", False)


@pytest.mark.parametrize("exclusive", [0, 1])
def test_a_gpu_that_would_refuse_a_job_meanwhile_can_be_spared(rig, prober, planned, exclusive):
    rig.standins.set(exclusive=exclusive)
    (gpu,) = prober.run(planned, restraint=Restraint(spare_exclusive={GPU})).gpus
    assert gpu.export.error == ("GpuReserved" if exclusive else None)
    assert bool(rig.standins.journal("context")) != exclusive
