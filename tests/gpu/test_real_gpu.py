"""On a real NVIDIA GPU. These create contexts and fill its memory, so run them on an idle one."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpurdma.model.resource import Status
from tests.lab.rig import findings, gpurdma

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="needs an NVIDIA GPU"),
]

EXPORTS = """
import json, os, sys
from pathlib import Path
from gpurdma.gpu.cuda import Cuda

gpu = Cuda(Path("/"), sys.argv[1])
gpu.usage(), gpu.load(), gpu.start()
seen = []
with gpu.context():
    for allocation in (gpu.allocate(2 << 20), gpu.allocate_vmm(2 << 20)):
        with allocation as memory:
            memory.address += int(sys.argv[2])
            data = os.urandom(65536)
            memory.fill(data)
            with memory.export(65536, "default") as dmabuf:
                info = Path(f"/proc/self/fdinfo/{dmabuf.fd}")
                fields = dict(line.split(":", 1) for line in info.read_text().splitlines())
            closed = not info.exists()
            seen.append([fields["exp_name"].strip(), int(fields["size"]), dmabuf.offset, closed,
                         memory.read_back(65536) == data])
print(json.dumps(seen))
"""

TIMING_BUFFER = """
import json, os, sys
from pathlib import Path
from gpurdma.gpu.cuda import Cuda
from gpurdma.model.vocabulary import TIMED_BYTES

gpu = Cuda(Path("/"), sys.argv[1])
idle = gpu.usage()
gpu.load(), gpu.start()
with gpu.context():
    bare = gpu.usage()
    with gpu.allocate(2 << 20), gpu.allocate_vmm(2 << 20), gpu.allocate(TIMED_BYTES) as memory:
        data = os.urandom(TIMED_BYTES)
        memory.fill(data)
        with memory.export(TIMED_BYTES, "default") as dmabuf:
            size = os.lseek(dmabuf.fd, 0, os.SEEK_END)
            intact, full = memory.read_back(TIMED_BYTES) == data, gpu.usage()
seen = {"size": size, "offset": dmabuf.offset, "intact": intact, "taken": full.used_bytes - bare.used_bytes}
print(json.dumps(seen | {"processes": full.processes, "busy": [idle.busy, gpu.usage().busy]}))
"""

JOB = """
import ctypes, sys
from pathlib import Path
from gpurdma.gpu.cuda import Cuda

gpu = Cuda(Path("/"), sys.argv[1])
gpu.usage(), gpu.load(), gpu.start()
with gpu.context():
    size = gpu.usage().free_bytes - int(sys.argv[2]) if sys.argv[2] != "all" else 1 << 30
    with gpu.allocate(size) as memory:
        memory.fill(b"weights")
        print("running", flush=True)
        sys.stdin.read()
        sys.exit(memory.read_back(7) != b"weights")
"""

PEAKING_JOB = """
import select, sys, time
from pathlib import Path
from gpurdma.gpu.cuda import Cuda
from gpurdma.model.failure import Failure

gpu = Cuda(Path("/"), sys.argv[1])
gpu.usage(), gpu.load(), gpu.start()
steps = refused = 0
with gpu.context(), gpu.allocate(gpu.usage().free_bytes - (8 << 30)):
    peak = gpu.usage().free_bytes - (200 << 20)
    print("running", flush=True)
    while not select.select([sys.stdin], [], [], 0.04)[0]:
        steps += 1
        try:
            with gpu.allocate(peak):
                time.sleep(0.005)
        except Failure:
            refused += 1
print(steps, refused)
"""


def nvidia_smi(fields):
    command = ["nvidia-smi", "--id=0", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip().split(", ")


@pytest.fixture(scope="module")
def pci():
    return nvidia_smi("pci.bus_id")[0].lower()[-12:]


@pytest.fixture
def without_nvml(tmp_path):
    (tmp_path / "libnvidia-ml.so.1").write_text("not a library")
    return {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"}


def probe(pci, *arguments):
    done = gpurdma("probe", "--gpu", pci, "-o", "json", *arguments)
    assert not done.stderr
    return done.returncode, Status.model_validate(json.loads(done.stdout)["status"])


@contextmanager
def job(pci, leaving_free):
    command = [sys.executable, "-c", JOB, pci, str(leaving_free)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "running\n"
        yield
    assert process.returncode == 0


def test_both_allocators_export_and_the_facts_are_the_drivers(pci):
    (gpu,) = probe(pci)[1].gpus
    banner = Path("/proc/driver/nvidia/version").read_text()
    assert [gpu.name, gpu.driver, gpu.uuid, gpu.serial or "[N/A]"] == nvidia_smi(
        "name,driver_version,uuid,serial"
    )
    assert gpu.kernel_module == ("open" if "Open" in banner else "proprietary")
    assert gpu.bar1_mib >= 256
    assert (gpu.busy, gpu.dmabuf_supported, gpu.rdma_supported) == (False, True, True)
    assert gpu.export.to_json() == gpu.vmm_export.to_json() == {"result": "ok", "stage": "export"}


def test_a_sound_gpu_has_no_fault(pci):
    status = probe(pci)[1]
    (gpu,) = status.gpus
    assert (gpu.lost, gpu.nvml_error, gpu.ecc_errors, gpu.needs_reset) == (None,) * 4
    assert gpu.exclusive is False
    assert not [finding.code for finding in status.findings if finding.fault]


def test_the_timing_buffer_exports_whole_and_the_gpu_is_idle_again_at_once(pci):
    """A figure is kept only if the probe counts as one process, and leaves nothing that looks like a job."""
    seen = json.loads(subprocess.check_output([sys.executable, "-c", TIMING_BUFFER, pci]))
    print(seen)
    assert (seen["size"], seen["offset"], seen["intact"], seen["busy"]) == (16 << 20, 0, True, [False, False])
    assert 16 << 20 <= seen["taken"] <= 32 << 20
    assert seen["processes"] <= 1


@pytest.mark.skipif(
    bool(list(Path("/sys/class/infiniband").glob("*"))), reason="this machine has an RDMA device"
)
def test_with_no_nic_the_answer_is_none(pci):
    code, status = probe(pci)
    assert (code, status.path, status.reason) == (1, "none", "NoRdmaDevice")
    assert findings(status) == [("NoRdmaDevice", "error")]


@pytest.mark.parametrize("skew", [0, 256])
def test_the_fd_is_a_real_dmabuf_also_for_an_unaligned_pointer(pci, skew):
    done = subprocess.run([sys.executable, "-c", EXPORTS, pci, str(skew)], capture_output=True, check=True)
    size = 65536 + (os.sysconf("SC_PAGE_SIZE") if skew else 0)
    assert json.loads(done.stdout) == [["nv_dmabuf", size, skew, True, True]] * 2


@pytest.mark.parametrize(("free", "arguments"), [("all", []), (3 << 30, ["--busy-gpus", "when-safe"])])
def test_a_gpu_in_use_is_left_alone(pci, free, arguments):
    import pynvml

    pynvml.nvmlInit()
    device = pynvml.nvmlDeviceGetHandleByPciBusId(pci)
    with job(pci, free):
        before = most = pynvml.nvmlDeviceGetMemoryInfo(device).used
        command = [sys.executable, "-m", "gpurdma", "probe", "--gpu", pci, "-o", "json", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
            while running.poll() is None:
                most = max(most, pynvml.nvmlDeviceGetMemoryInfo(device).used)
            status = Status.model_validate(json.load(running.stdout)["status"])
    assert most == before
    assert status.gpus[0].busy
    assert status.gpus[0].export.to_json() == {"result": "skipped", "error": "GpuBusy"}
    assert "GpuBusy" in dict(findings(status))


def test_with_when_safe_a_gpu_in_use_with_room_is_tested(pci):
    with job(pci, "all"):
        (gpu,) = probe(pci, "--busy-gpus", "when-safe")[1].gpus
    assert (gpu.busy, gpu.export.result) == (True, "ok")


@pytest.mark.parametrize(("probes", "with_nvml"), [(100, True), (20, False)])
def test_a_job_that_needs_nearly_all_memory_at_its_peak_never_runs_out(pci, without_nvml, probes, with_nvml):
    command = [sys.executable, "-c", PEAKING_JOB, pci]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "running\n"
        for _ in range(probes):
            assert gpurdma("probe", "--gpu", pci, env=None if with_nvml else without_nvml).returncode in (
                1,
                3,
            )
        steps, refused = map(int, process.communicate("")[0].split())
    assert steps > probes
    assert refused == 0


def test_a_gpu_that_the_scheduler_withheld_is_not_opened(pci):
    done = gpurdma("probe", "--gpu", pci, "-o", "json", env={"CUDA_VISIBLE_DEVICES": ""})
    assert "GpuHidden" in dict(findings(Status.model_validate(json.loads(done.stdout)["status"])))


def test_without_nvml_procfs_tells_a_job_from_a_monitor(pci, without_nvml):
    import pynvml

    def busy():
        done = gpurdma("probe", "--gpu", pci, "-o", "json", env=without_nvml)
        return json.loads(done.stdout)["status"]["gpus"][0].get("busy")

    pynvml.nvmlInit()
    assert busy() is None
    with job(pci, "all"):
        assert busy() is True
