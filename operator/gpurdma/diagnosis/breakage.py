"""What shows a device to be broken, as against busy, out of reach or built without a feature."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple

from gpurdma.model import vocabulary as words
from gpurdma.model.observations import Attempt, Gpu, Host, Nic, Pair, has_worked
from gpurdma.model.vocabulary import Route

_GRACE_BEARS_PASSTHROUGH_FROM = (6, 11)
_HANGS_OF_A_FAULTY_GPU = 2
_NOT_ALLOWED_TO_READ = ("ENOENT", "EACCES", "EPERM")
NIC_SHORTAGES = ("ENOMEM", "EAGAIN", "ENOSPC")
"""What a NIC answers when it has no queue, key or address handle left."""
_BROKEN_AT_OPEN = (*NIC_SHORTAGES, "EIO", "EFAULT", "EREMOTEIO", "ETIMEDOUT")
_NOT_THE_NICS = (
    *_NOT_ALLOWED_TO_READ,
    "EMFILE",
    "ENFILE",
    "EINTR",
    "EOPNOTSUPP",
    "ENOTSUP",
    "ENOSYS",
    "ENODEV",
)
"""What a sound NIC can answer to host memory: the probe lacks a right or a file, or the device a feature, or it left."""

Remedy = Literal["replace", "reset", "start", "bind"]


class GpuFault(NamedTuple):
    """What is wrong with a GPU, and what that calls for first."""

    why: str
    """The rest of a sentence that starts with the GPU."""
    remedy: Remedy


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


def _own_fault(gpu: Gpu, pairs: Iterable[Pair] = ()) -> GpuFault | None:
    """Find the gravest fault that a GPU shows by itself.

    The errors of its pairs count too, since its own copy engine takes part in their tests.
    """
    if gpu.remap_failed:
        return GpuFault("could not remap a bad row of its memory", "replace")
    if gpu.sram_failed:
        return GpuFault("has had more uncorrectable SRAM errors than its maker allows", "replace")
    if gpu.device_node_error == "EIO":
        return GpuFault("could not be started by its driver (EIO from its device node)", "start")
    faults = gpu.maker.errors.faults
    in_tests = [attempt.error for pair in pairs for attempt in (pair.dmabuf, pair.peermem) if attempt]
    for error in (_export_error(gpu), gpu.nvml_error, *in_tests):
        if error and error in faults:
            return GpuFault(f"{faults[error]} ({error})", "reset")
    if gpu.ecc_errors:
        return GpuFault(f"has uncorrectable ECC errors ({gpu.ecc_errors} since its last reset)", "reset")
    if gpu.needs_reset:
        return GpuFault("needs a reset, by its driver's word", "reset")
    return None


def is_unlisted(gpu: Gpu) -> bool:
    """Say whether the GPU is bound to its driver, and its runtime does not list it."""
    return _export_error(gpu) in (words.NOT_VISIBLE, *gpu.maker.errors.not_listed) and not gpu.bound_to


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


def _was_cut_short(attempts: Iterable[Attempt | None]) -> bool:
    """Say whether a worker hung or died in any of these attempts."""
    return any(attempt and words.is_interruption(attempt.error) for attempt in attempts)


def _runs_through(gpu: Gpu, pairs: Iterable[Pair]) -> bool:
    """Say whether a GPU has been opened, and nothing has hung on it since."""
    attempts = [gpu.retest, *(pair.attempt(route) for pair in pairs for route in words.ROUTES)]
    return has_worked(gpu.export) and not gpu.hangs and not _was_cut_short(attempts)


def _did_not_start(host: Host, gpu: Gpu) -> bool:
    """Say whether neither NVML nor CUDA lists a GPU to the agent, which is given every GPU and lacks no device node."""
    is_given = host.gpu_access is not None and gpu.device_node_error is None
    return is_given and gpu.nvml_error is not None and is_unlisted(gpu) and not host.starting


def gpu_faults(
    host: Host, gpus: Collection[Gpu], pairs: Mapping[str, Mapping[str, Pair]], nics: Collection[Nic]
) -> dict[str, GpuFault]:
    """Find the fault of each faulty GPU. What all GPUs show alike is no fault of one, unless its driver says so."""
    bound_models = {(gpu.vendor, gpu.device_id) for gpu in gpus if not gpu.bound_to and not gpu.lost}
    working = [gpu for gpu in gpus if _runs_through(gpu, pairs[gpu.pci].values())]
    working_models = {(gpu.vendor, gpu.device_id) for gpu in working}
    hung_nics = {nic.name for nic in nics if _was_cut_short([nic.control])}
    faults = {}
    for gpu in gpus:
        model = gpu.vendor, gpu.device_id
        keeps_hanging = (gpu.hangs or 0) >= _HANGS_OF_A_FAULTY_GPU and hung_nics.isdisjoint(gpu.rail_names)
        if own := _own_fault(gpu, pairs[gpu.pci].values()):
            faults[gpu.pci] = own
        elif refuses_a_context(gpu) and not stopped_by_passthrough(host, gpu, nics):
            why = f"is idle and not in an exclusive mode, and yet refuses a context ({_export_error(gpu)})"
            faults[gpu.pci] = GpuFault(why, "reset")
        elif gpu.bound_to == "none" and model in bound_models and not (host.starting or gpu.rebinding):
            faults[gpu.pci] = GpuFault("has no driver, although its siblings have", "bind")
        elif _did_not_start(host, gpu) and model in working_models:
            why = f"is bound to its driver, which lists only its siblings ({gpu.nvml_error})"
            faults[gpu.pci] = GpuFault(why, "start")
        elif keeps_hanging and working:
            why = f"has hung in {gpu.hangs} probes in a row, while its siblings pass"
            faults[gpu.pci] = GpuFault(why, "reset")
    return faults


def faulty_gpus(
    host: Host, gpus: Collection[Gpu], pairs: Mapping[str, Mapping[str, Pair]], nics: Collection[Nic]
) -> dict[str, str]:
    """Say what is wrong with each faulty GPU, as the rest of a sentence that starts with the GPU."""
    return {pci: fault.why for pci, fault in gpu_faults(host, gpus, pairs, nics).items()}


def answers_as_after_a_fatal_error(gpu: Gpu) -> bool:
    """Say whether the GPU answers as all do once another one's fatal error has stopped the driver."""
    return _export_error(gpu) in gpu.maker.errors.after_fatal_error


def gpu_is_broken(gpu: Gpu) -> bool:
    """Say whether the GPU's own entry shows it to be lost, faulty or in need of a reboot."""
    return bool(why_lost(gpu) or _own_fault(gpu) or gpu.needs_reboot)


def wrong_bytes(nic: Nic, pair: Pair) -> dict[Route, str]:
    """Find the paths on which bytes arrived wrong, each with a phrase for the test that saw it."""
    seen: dict[Route, str] = dict.fromkeys(pair.wrong_bytes or [], "in a test that no `verify` has cleared")
    if pair.bandwidth and pair.bandwidth.corrupted and not seen:
        # The report does not name the stream's path, which is the first that passed.
        passed = has_worked(pair.dmabuf)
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


def may_be_used_up(host: Host, nic: Nic, gpus: Iterable[Gpu]) -> bool:
    """Say whether a NIC's control found no resources, and a job may hold them.

    An EFA has so few that a job without a GPU can take them all.
    """
    if nic.control is None or nic.control.error not in NIC_SHORTAGES:
        return False
    may_have_a_job = any(gpu.busy or gpu.held_by or gpu.usage_error for gpu in gpus)
    return may_have_a_job or bool(host.excluded_gpus) or nic.network == "efa"


def refuses_host_memory(host: Host, nic: Nic, gpus: Iterable[Gpu]) -> bool:
    """Say whether it cannot make a queue or a key, and neither a limit of ours nor a job's use is the cause."""
    control = nic.control
    if not control or control.result != "failed" or nic.software:
        return False
    error = control.error or ""
    if control.stage == "register":
        is_errno = error.startswith("E") and error.isupper()
        broken = is_errno and error not in _NOT_THE_NICS
    else:
        broken = control.stage == "open" and error in _BROKEN_AT_OPEN
    is_excused = may_be_used_up(host, nic, gpus) or memlock_refused(host, control, host_memory=True)
    return broken and not is_excused
