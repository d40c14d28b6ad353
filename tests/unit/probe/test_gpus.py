"""The GPU's side of the probe, on stand-in drivers."""

import ctypes.util
import fcntl
import os
import shutil
import struct

import pytest

from gpurdma.diagnosis.judge import judge
from gpurdma.probe.restraint import Restraint
from tests.lab.reports import EXPORTED, MOVED, SKIPPED, failed
from tests.lab.rig import findings
from tests.lab.standins import libraries
from tests.lab.sysfs import gpu_address

pytestmark = pytest.mark.pyverbs

GPU = gpu_address(0)
TIOCSPTLCK = 0x40045431


def test_every_gpu_is_tested_in_a_worker_that_sees_only_that_one(make_rig):
    rig = make_rig(10)
    status = rig.probe()
    assert (status.path, status.gpus_capable, status.evidence, status.findings) == (
        "dmabuf",
        10,
        "transfer",
        [],
    )
    assert sorted(rig.standins.journal("context")) == [
        f"context {a} GPU-{a}" for a in map(gpu_address, range(10))
    ]
    assert len(rig.standins.process_ids()) == 10


def test_the_facts_come_from_nvml_procfs_and_the_driver(rig):
    rig.standins.set(name="NVIDIA L40S", bar1_mib=65536)
    (gpu,) = rig.probe().gpus
    assert (gpu.name, gpu.driver, gpu.kernel_module, gpu.bar1_mib) == (
        "NVIDIA L40S",
        "580.95.05",
        "open",
        65536,
    )
    assert (gpu.dmabuf_supported, gpu.rdma_supported, gpu.busy, gpu.exclusive) == (True, True, False, False)
    assert (gpu.serial, gpu.nvlink, gpu.ecc_errors, gpu.needs_reset, gpu.nvml_error) == (None,) * 5
    assert gpu.export == gpu.vmm_export == EXPORTED


def test_a_gpu_that_is_left_alone_is_still_described(rig):
    rig.standins.set(serial="1654922006536", nvlinks="0011", used_mib=80000)
    (gpu,) = rig.probe().gpus
    assert (gpu.export.error, gpu.uuid, gpu.serial, gpu.nvlink) == (
        "GpuBusy",
        f"GPU-{GPU}",
        "1654922006536",
        True,
    )


@pytest.mark.parametrize(
    ("settings", "seen", "opened"),
    [
        ({"ecc_errors": 2}, {"eccErrors": 2}, False),
        ({"ecc_errors": 2, "used_mib": 80000}, {"eccErrors": 2}, False),
        ({"remap": "pending"}, {"needsReset": True}, False),
        ({"remap": "failed"}, {"needsReset": True, "remapFailed": True}, False),
        ({"sram": "failed"}, {"sramFailed": True}, False),
        ({"sram": 3}, {}, True),
        ({"recovery": 1}, {"needsReset": True}, False),
        ({"recovery": 2}, {"needsReboot": True}, False),
        ({"recovery": 0}, {}, True),
        ({"nvml_handle": 15}, {"nvmlError": "NVML_ERROR_GPU_IS_LOST"}, False),
        ({"nvml_query": 16}, {"nvmlError": "NVML_ERROR_RESET_REQUIRED"}, False),
        ({"nvml_query": 3}, {}, True),
    ],
)
def test_a_gpu_that_nvml_calls_broken_is_not_opened(rig, settings, seen, opened):
    rig.standins.set(**settings)
    gpu = rig.probe().gpus[0].to_json()
    signs = {"eccErrors", "needsReset", "needsReboot", "nvmlError", "remapFailed", "sramFailed"}
    assert {name: gpu[name] for name in gpu.keys() & signs} == seen
    assert gpu["export"].get("error") == (None if opened else "GpuFaulty")
    assert bool(rig.standins.journal("context")) == opened


@pytest.fixture
def answers_eio():
    """A device node whose opening fails as a GPU's does after "RmInitAdapter failed": a locked terminal of our own."""
    master, terminal = os.openpty()
    name = os.ttyname(terminal)
    os.close(terminal)
    fcntl.ioctl(master, TIOCSPTLCK, struct.pack("i", 1))
    yield name
    os.close(master)


@pytest.mark.parametrize("rig", [2], indirect=True)
@pytest.mark.parametrize("in_procfs", [True, False])
def test_a_gpu_that_its_driver_cannot_start_is_faulty(rig, answers_eio, in_procfs):
    rig.standins.set(gpus=[GPU])
    if in_procfs:
        rig.tree.file(f"proc/driver/nvidia/gpus/{gpu_address(1)}/information", "Device Minor: \t 1")
    rig.tree.file("dev/nvidia0", "")
    (rig.tree.root / "dev/nvidia1").symlink_to(answers_eio)
    status = rig.probe()
    assert [gpu.device_node_error for gpu in status.gpus] == [None, "EIO"]
    assert (status.path, findings(status)) == ("partial", [("GpuFaulty", "error")])


@pytest.mark.parametrize("rig", [2], indirect=True)
def test_a_gpu_whose_device_node_the_container_lacks_is_hidden(rig):
    rig.standins.set(gpus=[GPU])
    rig.tree.file("dev/nvidia0", "")
    for address in (GPU, gpu_address(1)):
        rig.tree.file(f"sys/bus/pci/drivers/nvidia/{address}", "")
    status = rig.probe()
    assert (status.gpus[1].device_node_error, status.reason) == ("ENOENT", "GpuHidden")


@pytest.mark.parametrize(
    ("render_node", "visible", "reason"),
    [(True, None, "GpuRuntimeTooOld"), (False, None, "GpuHidden"), (True, "1", "GpuHidden")],
)
def test_an_amd_gpu_that_kfd_lists_and_hsa_does_not(make_rig, render_node, visible, reason):
    rig = make_rig(vendor="amd")
    rig.standins.set(gpus=[gpu_address(5)])
    node = "sys/class/kfd/kfd/topology/nodes/1"
    rig.tree.file(f"{node}/properties", f"location_id {0x13 << 8}\ndomain 0\ndrm_render_minor 128")
    rig.tree.file(f"{node}/gpu_id", "4660")
    if render_node:
        rig.tree.file("dev/dri/renderD128", "")
    if visible:
        rig.env["ROCR_VISIBLE_DEVICES"] = visible
    assert rig.probe().reason == reason


def test_a_rocm_that_is_named_wins_over_the_systems_runtime(make_rig, tmp_path):
    rig = make_rig(old_driver=True, vendor="amd")
    (tmp_path / "lib").symlink_to(libraries() / "gpu")
    rig.env["ROCM_PATH"] = str(tmp_path)
    assert rig.probe().path == "dmabuf"


@pytest.mark.parametrize("change", [{"lost": True}, {"vendor": "intel"}])
def test_a_gpu_that_is_lost_or_has_no_runtime_gets_no_worker(rig, prober, planned, change):
    gpus = [planned.gpus[0].but(**change)]
    assert prober.run(planned.but(gpus=gpus)).gpus == gpus
    assert not rig.standins.journal()


@pytest.mark.parametrize(
    ("page", "skew", "size"), [(4096, 0, 262144), (4096, 4352, 266240), (65536, 4352, 327680)]
)
def test_the_range_is_aligned_to_the_hosts_page_and_the_offset_counted_from_there(rig, page, skew, size):
    rig.env["STANDIN_PAGE_SIZE"] = str(page)
    rig.standins.set(skew=skew)
    assert rig.probe().pairs[0].dmabuf == MOVED
    assert rig.standins.journal("export")[0] == f"export {GPU} default {size}"


@pytest.mark.parametrize(("ordering", "flushes"), [(0, True), (100, False)])
def test_inbound_writes_are_flushed_where_the_gpu_does_not_order_them(rig, ordering, flushes):
    rig.standins.set(ordering=ordering)
    assert rig.probe().path == "dmabuf"
    assert bool(rig.standins.journal("flush")) == flushes


def test_the_proprietary_module(rig):
    rig.tree.nvidia_driver("535.183.01", open_module=False)
    rig.standins.set(export=801)
    status = rig.probe()
    assert (status.path, findings(status)) == ("peermem", [("ProprietaryKernelModule", "warning")])
    assert (status.gpus[0].export, status.pairs[0].dmabuf) == (
        failed("export", "CUDA_ERROR_NOT_SUPPORTED"),
        SKIPPED,
    )


def test_with_no_dmabuf_to_offer_the_nic_is_still_asked(rig):
    rig.standins.set(export=801, dmabuf=93)
    assert findings(rig.probe()) == [("KernelLacksDmabuf", "warning")]


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_a_driver_without_the_symbol(make_rig, vendor):
    status = make_rig(old_driver=True, vendor=vendor).probe()
    assert (status.path, status.reason) == ("peermem", "GpuDriverTooOld")
    assert status.gpus[0].export == failed("export", "SymbolMissing")


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a libcuda of its own")
def test_a_missing_library(rig):
    rig.env["LD_LIBRARY_PATH"] = ""
    status = rig.probe()
    assert (status.reason, status.gpus[0].export) == (
        "GpuDriverUnavailable",
        failed("load", "LibraryMissing"),
    )


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a libcuda of its own")
def test_a_missing_library_is_not_taken_for_a_job_when_a_port_comes_back(prober, planned, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "")
    assert judge(prober.run(planned, restraint=Restraint(spare={GPU}))).reason == "GpuDriverUnavailable"


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"init": 803, "nvml": 18}, "GpuDriverMismatch"),
        ({"init": 802}, "FabricManagerNotReady"),
        ({"init": 34}, "GpuDriverUnavailable"),
        ({"gpus": [gpu_address(5)]}, "GpuHidden"),
        ({"context": 2}, "GpuBusy"),
        ({"nvml": "crash"}, "ProbeCrashed"),
        ({"copy": 999}, "TransferFailed"),
    ],
)
def test_a_driver_that_cannot_be_used_shows_nothing(rig, settings, reason):
    rig.standins.set(**settings)
    status = rig.probe()
    assert (status.path, findings(status)) == ("unknown", [(reason, "error")])


@pytest.mark.parametrize(
    "settings", [{"context": 46}, {"copy": 214}], ids=["refuses when idle", "ECC in a copy"]
)
def test_a_gpu_that_shows_itself_broken_fails(rig, settings):
    rig.standins.set(**settings)
    status = rig.probe()
    assert (status.path, findings(status)) == ("none", [("GpuFaulty", "error")])


def test_an_integrated_gpu(rig):
    rig.standins.set(integrated=1, rdma_supported=0, export=801, peermem=14)
    status = rig.probe()
    assert (status.path, findings(status)) == ("none", [("GpuUnsupported", "error")])


@pytest.mark.parametrize("settings", [{"vmm_export": 1}, {"vmm_peermem": 14}])
def test_a_warning_where_only_one_allocator_passes(rig, settings):
    rig.standins.set(**settings)
    status = rig.probe()
    assert (status.path, findings(status)) == ("dmabuf", [("AllocatorsDiffer", "warning")])


def test_wrong_bytes_in_the_memory_that_nccl_uses_fail_every_rail_that_has_them(make_rig):
    rig = make_rig(1, 2)
    rig.standins.set(vmm_dmabuf="corrupt", vmm_peermem="corrupt")
    status = rig.probe()
    assert (status.path, status.healthy, findings(status)) == ("none", False, [("DataCorrupted", "error")])
    assert status.findings[0].devices == [GPU, "mlx5_0", "mlx5_1"]


def test_a_gpu_with_one_allocator_is_healthy(rig):
    rig.standins.set(vmm=0)
    status = rig.probe()
    assert (status.findings, status.gpus[0].vmm_export, status.pairs[0].vmm) == ([], None, None)


def test_a_gpu_that_only_the_driver_knows_of(rig):
    shutil.rmtree(rig.tree.sys / "bus")
    status = rig.probe()
    assert ([gpu.pci for gpu in status.gpus], status.path) == ([GPU], "dmabuf")


@pytest.mark.parametrize("how", ["pool", "allocation"])
def test_host_memory_mapped_into_an_amd_gpu_is_no_pass(make_rig, how):
    rig = make_rig(vendor="amd")
    rig.standins.set(host_memory=how)
    status = rig.probe()
    assert (status.path, status.reason, status.gpus[0].export) == (
        "none",
        "GpuUnsupported",
        failed("allocate", "NotVram"),
    )


def test_each_amd_gpu_is_found_by_its_address(make_rig):
    rig = make_rig(9, vendor="amd")
    rig.standins.set(gpu_address(8), export=0x1004)
    exports = [gpu.export for gpu in rig.probe().gpus]
    assert exports == [EXPORTED] * 8 + [failed("export", "HSA_STATUS_ERROR_INVALID_AGENT")]


@pytest.mark.parametrize(("unique_id", "uuid"), [(0x0ABCDEF012345678, "GPU-0abcdef012345678"), (0, None)])
def test_an_amd_gpus_uuid(make_rig, unique_id, uuid):
    rig = make_rig(vendor="amd")
    properties = f"location_id {0x13 << 8}\ndomain 0\nunique_id {unique_id}"
    rig.tree.file("sys/class/kfd/kfd/topology/nodes/1/properties", properties)
    assert rig.probe().gpus[0].uuid == uuid


@pytest.mark.parametrize(
    ("moves", "first"),
    [
        pytest.param(9, failed("register", "MovedToHost"), id="always"),
        pytest.param(1, MOVED, id="evicted once"),
    ],
)
def test_an_amd_buffer_that_the_kernel_moves_at_registration(make_rig, moves, first):
    rig = make_rig(1, 2, vendor="amd")
    rig.tree.file(
        "proc/self/fdinfo/5", f"drm-pdev:\t{GPU}\ndrm-memory-vram:\t65536 KiB\ndrm-memory-gtt: \t0 KiB"
    )
    rig.standins.set(fdinfo=str(rig.tree.root / "proc/self/fdinfo/5"))
    rig.standins.set("mlx5_0", moves=moves)
    assert [pair.dmabuf for pair in rig.probe().pairs] == [first, MOVED]
    assert len(rig.standins.journal("allocate")) == 1 + min(moves, 2)
