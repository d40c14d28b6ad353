"""The GPU's driver, or a job that uses the GPU, kept the probe from testing it."""

from collections.abc import Iterator, Sequence

from gpurdma.diagnosis import breakage
from gpurdma.diagnosis.findings import steps
from gpurdma.diagnosis.findings.rule import (
    Notice,
    RouteProblem,
    Rule,
    command,
    gpus_concerned,
    quoted,
)
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model import vocabulary as words
from gpurdma.model.text import MOST_LISTED, plural

_GPU_ACCESS = "Set the chart's agent.gpuAccess to the way in which this cluster hands out GPUs."
_ASK_FOR_A_GPU = "A job's pod gets the driver's libraries only if it asks for a GPU."


def _access(problem: RouteProblem) -> str:
    """Add a sentence on how the agent is given its GPUs, where the report says so."""
    access = problem.machine.host.gpu_access
    return f" The chart's agent.gpuAccess is {access}." if access else ""


def _mismatch(problem: RouteProblem) -> str | None:
    if problem.gpu_unusable and problem.error in problem.vendor_errors.driver_mismatch:
        return f"The driver's libraries do not match the kernel module of GPU {problem.gpu.pci} ({problem.error})."
    return None


def _match_libraries(machine: Machine, devices: Sequence[str]) -> str:
    gpu = steps.gpus_among(machine, devices)[0]
    driver = f"driver {quoted(gpu.driver)}" if gpu.driver else "the host's driver"
    if steps.in_chart(machine):
        return f"Delete the agent's pod, so that the next gets the libraries of {driver}. If that does not help, reboot."
    return (
        f"Put the libraries of {driver} first in LD_LIBRARY_PATH, before any CUDA compat directory. "
        "If an upgrade has replaced them, reboot."
    )


def _fabric_manager(problem: RouteProblem) -> str | None:
    if problem.gpu_unusable and problem.error in problem.vendor_errors.fabric_not_ready:
        return f"GPU {problem.gpu.pci} is waiting for its NVLink fabric ({problem.error})."
    return None


def _start_fabric_manager(machine: Machine, devices: Sequence[str]) -> str:
    host = machine.host
    # Where the NVSwitches are managed through RDMA devices, the fabric manager reaches them through ib_umad.
    if host.other_rdma_devices and "ib_umad" in (host.unloaded_modules or []):
        return "Run `modprobe ib_umad`, which nvidia-fabricmanager needs on this board, and restart that service."
    version = steps.gpus_among(machine, devices)[0].driver or "in the driver's own version"
    return f"Start nvidia-fabricmanager {quoted(version)}. If it runs already, its log says what it awaits."


def _runtime_too_old(problem: RouteProblem) -> str | None:
    gpu = problem.gpu
    if problem.gpu_unusable and problem.error in problem.vendor_errors.runtime_too_old:
        model = f" ({gpu.device_id})" if gpu.device_id else ""
        return f"The kernel offers GPU {gpu.pci}{model}, and {gpu.maker.library} does not know it ({problem.error})."
    return None


def _renew_runtime(machine: Machine, _: Sequence[str]) -> str:
    return (
        f"Set {steps.setting(machine, 'ROCM_PATH', 'rocmPath')} to a ROCm on the host that supports this GPU."
    )


def _gpu_hidden(problem: RouteProblem) -> str | None:
    if problem.gpu_unusable and breakage.is_unlisted(problem.gpu):
        return (
            f"GPU {problem.gpu.pci} is in the machine, and the probe is not let see it "
            f"({problem.error}).{_access(problem)}"
        )
    return None


def _show_gpu(machine: Machine, devices: Sequence[str]) -> str:
    if steps.in_chart(machine):
        return f"{_GPU_ACCESS} If a GPU is hidden on purpose, {steps.leaving_out(machine, 'gpu', devices)}."
    hidden = set(devices)
    seen = [gpu.pci for gpu in machine.gpus if gpu.pci not in hidden]
    if 0 < len(seen) <= MOST_LISTED:
        step = f"test just those with {command('--gpu', ','.join(seen))}"
    else:
        step = "ask for those that it needs"
    return (
        f"A job's pod sees only the GPUs that it was given: {step}. "
        "Elsewhere, unset CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES."
    )


def _mig(problem: RouteProblem) -> str | None:
    if problem.gpu_unusable and problem.error == words.MIG_UNAVAILABLE:
        return f"GPU {problem.gpu.pci} is in MIG mode, and has no idle instance to test through."
    return None


def _make_instance(machine: Machine, devices: Sequence[str]) -> str:
    gpu = steps.gpus_among(machine, devices)[0]
    if gpu.busy:
        return "Wait for an instance to fall idle."
    profiles = command("nvidia-smi", "mig", "-lgip", "-i", gpu.pci)
    return f"Create a GPU instance with a compute instance in it, from a profile that {profiles} lists."


def _how_it_is_used(problem: RouteProblem) -> str:
    """Say why a GPU was left alone, as the rest of a sentence that starts with the GPU."""
    if holders := problem.gpu.held_by:
        return f"is given to the {plural(len(holders), 'pod')} {', '.join(holders)}, and was left alone"
    if problem.error == words.GPU_BUSY and problem.gpu.busy is None:
        why = f": {problem.gpu.usage_error}" if problem.gpu.usage_error else ""
        return f"may be in use, and was left alone{why}"
    return "is in use, and was left alone"


def _use_not_known_with_result(machine: Machine) -> Iterator[Notice]:
    """Note each GPU that keeps its result as its use is not known. It would else go untested without a word."""
    for gpu in machine.gpus:
        if gpu.usage_error and gpu.export and gpu.export.stage == "export":
            message = f"GPU {gpu.pci} may be in use, and keeps its last result: {gpu.usage_error}."
            yield Notice("warning", message, [gpu.pci])


def _busy(problem: RouteProblem) -> str | None:
    errors = problem.vendor_errors
    # A runtime that cannot open its device node may call that a lack of memory.
    lacks_device_node = problem.stage in ("load", "init") and problem.error in errors.stale_container
    is_taken = problem.error in (words.GPU_BUSY, *errors.context_refused, *errors.out_of_memory)
    is_in_use = is_taken or (problem.gpu.busy and not problem.error)
    if problem.gpu_unusable and is_in_use and not lacks_device_node:
        return None if problem.gpu.bound_to else f"GPU {problem.gpu.pci} {_how_it_is_used(problem)}."
    if problem.grounds.source == "pair" and problem.error == "ENOMEM" and problem.gpu.busy:
        return (
            f"GPU {problem.gpu.pci} is in use, and had no room to map memory for {problem.nic_name} (ENOMEM)."
        )
    return None


def _await_or_ask(machine: Machine, devices: Sequence[str]) -> str:
    doubts = [gpu.usage_error for gpu in steps.gpus_among(machine, devices) if gpu.usage_error]
    if not doubts:
        return (
            "Wait: the agent tests a GPU when it is free."
            if steps.in_chart(machine)
            else "Probe again when the GPU is free."
        )
    if doubts[0].startswith("NVML"):
        step = (
            "Make `nvidia-smi` work where the probe runs: a container needs the driver capability `utility`."
        )
    elif doubts[0].startswith("amdgpu"):
        step = "Give the probe the host's own /sys."
    else:
        folder = steps.setting(machine, "--pod-resources-path", "podResourcesPath")
        step = f"Check that the kubelet runs, and that the probe may open its socket (see {folder})."
    return f"{step} Until then no such GPU is opened."


def _kubelet_not_asked(machine: Machine) -> Iterator[Notice]:
    if machine.gpus and machine.host.kubelet_asked is False and steps.in_chart(machine):
        message = "There is no kubelet's socket, so only the driver was asked whether a GPU is in use."
        yield Notice("info", message, [gpu.pci for gpu in machine.gpus])


def _driver_unavailable(problem: RouteProblem) -> str | None:
    if not problem.gpu_unusable:
        return None
    if problem.gpu.bound_to:
        holder = "no kernel driver" if problem.gpu.bound_to == "none" else problem.gpu.bound_to
        return f"GPU {problem.gpu.pci} is bound to {holder}."
    if problem.grounds.attempt and problem.grounds.attempt.result == "skipped":
        return None
    if problem.error == words.LIBRARY_MISSING:
        return (
            f"{problem.gpu.maker.library} could not be loaded, "
            f"so GPU {problem.gpu.pci} was not tested.{_access(problem)}"
        )
    return (
        f"The driver of GPU {problem.gpu.pci} could not be used ({problem.error_at_stage}).{_access(problem)}"
    )


def _provide_driver(machine: Machine, devices: Sequence[str]) -> str | None:
    gpu = steps.gpus_among(machine, devices)[0]
    vendor = gpu.maker
    if not vendor.runtime:
        return None
    module = vendor.kernel_drivers[0]
    if gpu.bound_to == "none":
        return (
            f"Run {command('modprobe', module)}. If there is no such module, install {vendor.title}'s driver."
        )
    if gpu.bound_to:
        return f"Blacklist the module {quoted(gpu.bound_to)} and reboot, so that {module} gets the GPU."
    lacks_library = gpu.export is not None and gpu.export.error == words.LIBRARY_MISSING
    if vendor.runtime == "rocm" and lacks_library:
        return f"Set {steps.setting(machine, 'ROCM_PATH', 'rocmPath')} to the host's ROCm, or install the HSA runtime."
    if vendor.runtime == "rocm":
        return "Give the probe /dev/kfd and /dev/dri, and the right to open them."
    if steps.in_chart(machine):
        return f"{_GPU_ACCESS} If it is right, check that `nvidia-smi` works on the host."
    return f"Check that `nvidia-smi` works where the probe runs. {_ASK_FOR_A_GPU}"


RULES = [
    Rule(
        "GpuDriverMismatch",
        "libcuda or NVML is from another driver than the kernel module.",
        "Put the host driver's library directory first in LD_LIBRARY_PATH, before any CUDA compat directory. "
        "After a driver upgrade, restart the container or reboot.",
        first_step=_match_libraries,
        cause=_mismatch,
        devices=gpus_concerned,
    ),
    Rule(
        "FabricManagerNotReady",
        "CUDA answers that the system is not ready.",
        "Start nvidia-fabricmanager, in the driver's own version, and let it finish setting up the NVSwitches. "
        "From B200 on it also needs the kernel module ib_umad.",
        first_step=_start_fabric_manager,
        cause=_fabric_manager,
        devices=gpus_concerned,
    ),
    Rule(
        "GpuRuntimeTooOld",
        "KFD offers an AMD GPU to the probe, and the HSA runtime does not list it.",
        "Set ROCM_PATH (the chart's agent.rocmPath) to a ROCm on the host that supports this GPU.",
        first_step=_renew_runtime,
        cause=_runtime_too_old,
        devices=gpus_concerned,
    ),
    Rule(
        "GpuHidden",
        "sysfs lists the GPU and its runtime does not.",
        "A job's pod sees only the GPUs that it was given: test just those with --gpu, or run "
        "`kubectl gpurdma explain pod/NAME`. Elsewhere, unset CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES.",
        first_step=_show_gpu,
        cause=_gpu_hidden,
        devices=gpus_concerned,
    ),
    Rule(
        "MigUnavailable",
        "The GPU is in MIG mode with no idle instance.",
        "Wait for an instance to fall idle, or create one with a compute instance in it.",
        first_step=_make_instance,
        cause=_mig,
        devices=gpus_concerned,
    ),
    Rule(
        "GpuBusy",
        "The GPU is in use or given to a pod, which is information. Or that could not be told, which is not.",
        "Probe again when the GPU is free; the agent does so by itself.",
        first_step=_await_or_ask,
        cause=_busy,
        notices=_use_not_known_with_result,
        informs=lambda problem: bool(problem.gpu.busy),
        devices=gpus_concerned,
    ),
    Rule(
        "KubeletNotAsked",
        "The agent finds no socket of the kubelet's PodResources API.",
        "Set the chart's agent.podResourcesPath to the folder pod-resources in the kubelet's --root-dir. Until then, a "
        "GPU whose pod has not opened it yet looks idle.",
        notices=_kubelet_not_asked,
    ),
    Rule(
        "GpuDriverUnavailable",
        "The GPU's driver is not bound, or its library cannot be loaded or started.",
        f"Install the GPU driver, and for AMD the HSA runtime. {_ASK_FOR_A_GPU}",
        first_step=_provide_driver,
        cause=_driver_unavailable,
        devices=gpus_concerned,
    ),
]
