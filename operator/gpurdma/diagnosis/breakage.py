"""What shows a device to be broken, as against busy, out of reach or built without a feature."""

from collections.abc import Collection, Iterable, Mapping

from gpurdma.model import vocabulary as words
from gpurdma.model.observations import Attempt, Gpu, Host, Nic, Pair
from gpurdma.model.vocabulary import Route

_GRACE_BEARS_PASSTHROUGH_FROM = (6, 11)
_HANGS_OF_A_FAULTY_GPU = 2
_NOT_ALLOWED_TO_READ = ("ENOENT", "EACCES", "EPERM")
_BROKEN_NIC_ERRORS = {
    "open": ("ENOMEM", "EIO", "EFAULT", "EREMOTEIO", "ETIMEDOUT"),
    "register": ("ENOMEM", "EIO", "EFAULT", "EREMOTEIO", "ETIMEDOUT", "ENXIO", "EINVAL"),
}
"""The errors of a host-memory control that only a broken NIC gives, by stage."""


def _export_error(gpu: Gpu) -> str | None:
    return gpu.export.error if gpu.export else None


def why_lost(gpu: Gpu) -> str | None:
    """Say how a GPU is lost, if it is, as the rest of a sentence that starts with the GPU."""
    if gpu.lost:
        return "has fallen off the PCIe bus"
    errors = gpu.maker.errors
    unusable = gpu.export is not None and gpu.export.result == "failed" and gpu.export.stage == "init"
    if gpu.nvml_error in errors.lost or (unusable and gpu.nvml_error in errors.lost_if_unusable):
        return f"no longer answers its driver ({gpu.nvml_error})"
    return None


def why_faulty(gpu: Gpu, pairs: Iterable[Pair] = ()) -> str | None:
    """Say how a GPU is faulty, if it is, as the rest of a sentence that starts with the GPU.

    The errors of its pairs count too, since its own copy engine takes part in their tests.
    """
    faults = gpu.maker.errors.faults
    in_tests = [attempt.error for pair in pairs for attempt in (pair.dmabuf, pair.peermem) if attempt]
    for error in (_export_error(gpu), gpu.nvml_error, *in_tests):
        if error and error in faults:
            return f"{faults[error]} ({error})"
    if gpu.ecc_errors:
        return f"has uncorrectable ECC errors ({gpu.ecc_errors} since its last reset)"
    if gpu.needs_reset:
        return "needs a reset, by its driver's word"
    return None


def refuses_a_context(gpu: Gpu) -> bool:
    """Say whether the GPU refused a context, although it is idle and admits any number of them."""
    refused = _export_error(gpu) in gpu.maker.errors.context_refused
    return refused and gpu.busy is False and not gpu.exclusive and not gpu.mig


def passthrough_stops_cuda(host: Host, gpu: Gpu) -> bool:
    """Say whether IOMMU passthrough would keep this GPU from making any context.

    On Grace, CUDA shares a process's address space with the GPU. Older kernels can do that only while they translate.
    """
    return gpu.on_grace and (host.kernel_version or (0, 0)) < _GRACE_BEARS_PASSTHROUGH_FROM


def stopped_by_passthrough(host: Host, gpu: Gpu, nics: Iterable[Nic]) -> bool:
    """Say whether the GPU refuses a context because the IOMMU does not translate."""
    at_risk = passthrough_stops_cuda(host, gpu) and refuses_a_context(gpu)
    return at_risk and not any(nic.iommu == "translating" for nic in nics)


def faulty_gpus(
    host: Host, gpus: Collection[Gpu], pairs: Mapping[str, Mapping[str, Pair]], nics: Collection[Nic]
) -> dict[str, str]:
    """Say what is wrong with each faulty GPU, as the rest of a sentence that starts with the GPU."""
    bound_models = {(gpu.vendor, gpu.device_id) for gpu in gpus if not gpu.bound_to and not gpu.lost}
    siblings_pass = any(gpu.export and gpu.export.result == "ok" and not gpu.hangs for gpu in gpus)
    faults = {}
    for gpu in gpus:
        siblings_are_bound = (gpu.vendor, gpu.device_id) in bound_models
        if why := why_faulty(gpu, pairs[gpu.pci].values()):
            faults[gpu.pci] = why
        elif gpu.export and refuses_a_context(gpu) and not stopped_by_passthrough(host, gpu, nics):
            error = gpu.export.error
            faults[gpu.pci] = f"is idle and not in an exclusive mode, and yet refuses a context ({error})"
        elif gpu.bound_to == "none" and siblings_are_bound and not (host.starting or gpu.rebinding):
            faults[gpu.pci] = "has no driver, although its siblings have"
        elif (gpu.hangs or 0) >= _HANGS_OF_A_FAULTY_GPU and siblings_pass:
            faults[gpu.pci] = f"has hung in {gpu.hangs} probes in a row, while its siblings pass"
    return faults


def answers_as_after_a_fatal_error(gpu: Gpu) -> bool:
    """Say whether the GPU answers as all do once another one's fatal error has stopped the driver."""
    return _export_error(gpu) in gpu.maker.errors.after_fatal_error


def gpu_is_broken(gpu: Gpu) -> bool:
    """Say whether the GPU's own entry shows it to be lost, faulty or in need of a reboot."""
    return bool(why_lost(gpu) or why_faulty(gpu) or gpu.needs_reboot)


def wrong_bytes(nic: Nic, pair: Pair) -> dict[Route, str]:
    """Find the paths on which bytes arrived wrong, each with a phrase for the test that saw it."""
    seen: dict[Route, str] = dict.fromkeys(pair.wrong_bytes or [], "in a test that no `verify` has cleared")
    if pair.bandwidth and pair.bandwidth.corrupted and not seen:
        # The report does not name the stream's path, which is the first that passed.
        passed = pair.dmabuf is not None and pair.dmabuf.result == "ok"
        seen["dmabuf" if passed else "peermem"] = "in a stream at full speed"
    for route in words.ROUTES:
        tests = {
            "between two host buffers": nic.control,
            "in memory from cuMemCreate": pair.vmm.attempt(route) if pair.vmm else None,
            "with no error reported": pair.attempt(route),
        }
        for phrase, attempt in tests.items():
            if attempt and attempt.error == words.MISMATCH:
                seen[route] = phrase
    return seen


def memlock_refused(host: Host, attempt: Attempt, *, host_memory: bool) -> bool:
    """Say whether the limit on locked memory may be why an attempt failed.

    The kernel checks the limit before anything else, so this hides whatever the real answer is.
    """
    limit = host.memlock_bytes
    is_unlimited = limit is not None and limit < 0
    if is_unlimited or attempt.error not in ("ENOMEM", "EPERM"):
        return False
    is_low = limit is not None and limit < words.PROBE_LOCKS_BYTES
    if attempt.stage == "register":
        return is_low or limit is None or host_memory
    if attempt.stage == "open":
        return is_low and attempt.error == "ENOMEM"
    return is_low and attempt.stage == "connect"


def firmware_is_silent(nic: Nic) -> bool:
    """Say whether the port's state could not be read, although the probe was allowed to."""
    return nic.port_error is not None and nic.port_error not in _NOT_ALLOWED_TO_READ


def refuses_host_memory(host: Host, nic: Nic, gpus: Iterable[Gpu]) -> bool:
    """Say whether it cannot make a queue or a key, and neither a limit of ours nor a job's use is the cause."""
    control = nic.control
    if not control or control.result != "failed" or nic.software:
        return False
    beside_a_job = any(gpu.busy or gpu.held_by for gpu in gpus)
    if beside_a_job and control.error == "ENOMEM":
        return False
    broken = control.error in _BROKEN_NIC_ERRORS.get(control.stage or "", ())
    return broken and not memlock_refused(host, control, host_memory=True)
