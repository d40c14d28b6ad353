"""No job is harmed: the stand-in driver notes every context, and these tests read its notes."""

import pytest

from tests.lab.sysfs import gpu_address

GPU = gpu_address(0)
NEVER = ["--busy-gpus", "never"]


@pytest.mark.parametrize(
    ("settings", "arguments", "opened"),
    [
        pytest.param({}, NEVER, True, id="idle"),
        pytest.param({"memory_v2": 0}, NEVER, True, id="idle, with reserved memory counted as used"),
        pytest.param({"exclusive": 1}, NEVER, True, id="idle in exclusive mode"),
        pytest.param({"used_mib": 70000}, [], True, id="busy with room"),
        pytest.param({"used_mib": 77000}, [], False, id="busy with under 4 GiB free"),
        pytest.param({"used_mib": 1000, "exclusive": 1}, [], False, id="busy in exclusive mode"),
        pytest.param({"used_mib": 300}, NEVER, False, id="a job in another PID namespace"),
        pytest.param({"processes": 1}, NEVER, False, id="a job that holds no memory yet"),
        pytest.param({"mps": "named", "used_mib": 29}, NEVER, True, id="an MPS server with no client"),
        pytest.param(
            {"mps": "nameless", "exclusive": 1}, NEVER, True, id="the same, in another PID namespace"
        ),
        pytest.param({"mps": "named", "mps_clients": 1}, NEVER, False, id="an MPS server with a client"),
        pytest.param({"mps": "named", "processes": 1}, NEVER, False, id="an MPS server beside a job"),
        pytest.param({"nvml": 9}, NEVER, False, id="cannot tell"),
    ],
)
def test_when_a_gpu_is_opened(rig, settings, arguments, opened):
    rig.standins.set(**settings)
    status = rig.probe(*arguments)
    assert bool(rig.standins.journal("context")) == opened
    assert (status.path, status.reason) == (("dmabuf", "Verified") if opened else ("unknown", "GpuBusy"))
    assert (status.gpus[0].probed_at is not None) == opened


@pytest.mark.parametrize(("held", "opened"), [(["nvidia3", "nvidia-uvm"], False), (["nvidia3"], True)])
def test_without_nvml_procfs_tells_a_job_from_a_monitor(rig, held, opened):
    rig.standins.set(nvml=12)
    rig.tree.file(f"proc/driver/nvidia/gpus/{GPU}/information", f"GPU UUID: \t GPU-{GPU}\nDevice Minor: \t 3")
    rig.tree.file(
        "proc/4242/maps", "\n".join(f"200000-400000 rw-s 0 00:05 7    /dev/{node}" for node in held)
    )
    rig.probe()
    assert rig.standins.journal("context") == [f"context {GPU} GPU-{GPU}"] * opened


@pytest.mark.parametrize(
    ("instances", "through"), [("bib", f"MIG-{GPU}-1"), ("w", f"MIG-{GPU}-0"), ("bb", None), ("", None)]
)
def test_mig_is_tested_through_one_idle_instance(rig, instances, through):
    rig.standins.set(mig=instances)
    status = rig.probe()
    assert rig.standins.journal("context") == ([f"context {GPU} {through}"] if through else [])
    assert (status.reason, status.gpus[0].mig) == ("Verified" if through else "MigUnavailable", True)


@pytest.mark.parametrize(("cached_mib", "busy"), [(60000, False), (59000, True), (None, None)])
def test_on_grace_what_linux_keeps_in_the_gpus_memory_is_no_job(rig, cached_mib, busy):
    rig.standins.set(coherent=1, memory_node=2, used_mib=60100)
    if cached_mib:
        lines = ["MemUsed:        61542400 kB", f"FilePages:      {cached_mib << 10} kB", "Slab:   2048 kB"]
        rig.tree.file("sys/devices/system/node/node2/meminfo", "\n".join(f"Node 2 {line}" for line in lines))
    assert rig.probe(*NEVER).gpus[0].busy is busy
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
    [(0.3, "111", NEVER, True), (0.3, "222", NEVER, False), (100, "111", [], True), (190, "111", [], False)],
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
