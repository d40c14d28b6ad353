"""What shows a device to be broken, as against busy, out of reach or built without a feature."""

from collections.abc import Iterable

from gpurdma.model import vocabulary as words
from gpurdma.model.observations import Attempt, Gpu, Host, Nic, Pair

_BROKEN_GPU_ERRORS = {
    "CUDA_ERROR_ECC_UNCORRECTABLE": "has uncorrectable ECC errors",
    "CUDA_ERROR_NVLINK_UNCORRECTABLE": "has an uncorrectable NVLink error",
    "NVML_ERROR_RESET_REQUIRED": "needs a reset",
}
CONTEXT_REFUSED = ("CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDA_ERROR_DEVICES_UNAVAILABLE")
_NOT_ALLOWED_TO_READ = ("ENOENT", "EACCES", "EPERM")
_BROKEN_NIC_ERRORS = {
    "open": ("ENOMEM", "EIO", "EFAULT", "EREMOTEIO", "ETIMEDOUT"),
    "register": ("ENOMEM", "EIO", "EFAULT", "EREMOTEIO", "ETIMEDOUT", "ENXIO", "EINVAL"),
    # Agents of version 0.1.0 made their queues at this stage.
    "connect": ("ENOMEM", "EIO"),
}


def why_lost(gpu: Gpu) -> str | None:
    """The rest of a sentence that starts with the GPU."""
    if gpu.lost:
        return "has fallen off the PCIe bus"
    # Some drivers say no more than "unknown" of a lost GPU. One that works is not lost, whatever NVML says.
    unusable = gpu.export is not None and gpu.export.result == "failed" and gpu.export.stage == "init"
    if gpu.nvml_error == "NVML_ERROR_GPU_IS_LOST" or (gpu.nvml_error == "NVML_ERROR_UNKNOWN" and unusable):
        return f"no longer answers its driver ({gpu.nvml_error})"
    return None


def why_faulty(gpu: Gpu, pairs: Iterable[Pair] = ()) -> str | None:
    """The rest of a sentence that starts with the GPU. Its own copy engine takes part in each pair's test."""
    error = gpu.export.error if gpu.export else None
    in_tests = [attempt.error for pair in pairs for attempt in (pair.dmabuf, pair.peermem) if attempt]
    for said in (error, gpu.nvml_error, *in_tests):
        if said in _BROKEN_GPU_ERRORS:
            return f"{_BROKEN_GPU_ERRORS[said]} ({said})"
    if gpu.ecc_errors:
        return f"has uncorrectable ECC errors ({gpu.ecc_errors} since its last reset)"
    if gpu.needs_reset:
        return "needs a reset, by its driver's word"
    if error in CONTEXT_REFUSED and gpu.busy is False and not gpu.exclusive and not gpu.mig:
        return f"is idle and not in an exclusive mode, and yet refuses a context ({error})"
    return None


def gpu_is_broken(gpu: Gpu) -> bool:
    return bool(why_lost(gpu) or why_faulty(gpu))


def memlock_refused(host: Host, attempt: Attempt, *, host_memory: bool) -> bool:
    """The kernel checks the limit before anything else, so this hides whatever the real answer is."""
    limit = host.memlock_bytes
    if attempt.error not in ("ENOMEM", "EPERM") or (limit is not None and limit < 0):
        return False
    low = limit is not None and limit < words.PROBE_LOCKS_BYTES
    if attempt.stage == "register":
        return low or limit is None or host_memory
    return low and (attempt.stage == "connect" or (attempt.stage == "open" and attempt.error == "ENOMEM"))


def firmware_is_silent(nic: Nic) -> bool:
    return nic.port_error is not None and nic.port_error not in _NOT_ALLOWED_TO_READ


def refuses_host_memory(host: Host, nic: Nic) -> bool:
    """It cannot make a queue or a key, and no limit of ours is the cause."""
    control = nic.control
    if not control or control.result != "failed" or nic.software:
        return False
    broken = control.error in _BROKEN_NIC_ERRORS.get(control.stage or "", ())
    return broken and not memlock_refused(host, control, host_memory=True)
