"""The probe's own surroundings kept it from testing."""

from collections.abc import Iterator

from gpurdma.diagnosis.breakage import CONTEXT_REFUSED, memlock_refused
from gpurdma.diagnosis.findings.rule import (
    ROUTE_NAMES,
    Notice,
    RouteProblem,
    Rule,
    gpus_concerned,
    nics_concerned,
)
from gpurdma.diagnosis.outcomes import OUT_OF_MEMORY, Machine, Outcome, interrupted
from gpurdma.model import vocabulary as words

_MISMATCHES = (
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
    "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
    "NVML_ERROR_LIB_RM_VERSION_MISMATCH",
)
_TAKEN = (words.GPU_BUSY, *CONTEXT_REFUSED, *OUT_OF_MEMORY)
_OUT_OF_REACH = (words.NOT_VISIBLE, "ENOENT", "EPERM", "EACCES", "ENODEV", "ENXIO")


def _activity(p: RouteProblem) -> str:
    if p.grounds.source == "control":
        return f"the host-memory control on {p.nic_name}"
    if p.grounds.source == "gpu":
        return f"GPU {p.gpu.pci}"
    return f"{ROUTE_NAMES[p.route]} between GPU {p.gpu.pci} and {p.nic_name}"


def _access(p: RouteProblem) -> str:
    access = p.machine.host.gpu_access
    return f" The chart's agent.gpuAccess is {access}." if access else ""


def _starting(machine: Machine) -> Iterator[Notice]:
    if machine.awaits_nics:
        yield Notice(
            "warning", "The node has just booted, and a NIC is missing or down: there is no verdict yet."
        )


def _nothing_selected(machine: Machine) -> Iterator[Notice]:
    if not machine.gpus and machine.host.excluded_gpus:
        yield Notice("error", "The --gpu setting leaves out every GPU.", machine.host.excluded_gpus)
    elif machine.gpus and machine.nics and not machine.candidates:
        yield Notice("error", "The --nic setting leaves out every NIC.", list(machine.nics))


def _timeout(p: RouteProblem) -> str | None:
    if p.error == words.WORKER_STUCK:
        return f"GPU {p.gpu.pci} was not tested: an earlier worker is stuck in the kernel beyond SIGKILL."
    if p.error == words.TIMEOUT and p.grounds.outcome is Outcome.UNKNOWN:
        return f"The test of {_activity(p)} hung at {p.stage or 'an unknown stage'}, and was killed."
    return None


def _crashed(p: RouteProblem) -> str | None:
    if p.grounds.attempt and interrupted(p.grounds.attempt):
        return f"The test of {_activity(p)} crashed ({p.raw})."
    return None


def _mismatch(p: RouteProblem) -> str | None:
    if p.gpu_unusable and p.error in _MISMATCHES:
        return f"The driver's libraries do not match the kernel module of GPU {p.gpu.pci} ({p.error})."
    return None


def _fabric_manager(p: RouteProblem) -> str | None:
    if p.gpu_unusable and p.error == "CUDA_ERROR_SYSTEM_NOT_READY":
        return f"GPU {p.gpu.pci} is waiting for its NVLink fabric ({p.error})."
    return None


def _gpu_hidden(p: RouteProblem) -> str | None:
    unlisted = p.error in (words.NOT_VISIBLE, "CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_INVALID_DEVICE")
    if p.gpu_unusable and unlisted and not p.gpu.bound_to:
        return f"GPU {p.gpu.pci} is in the machine, and the probe is not let see it ({p.error}).{_access(p)}"
    return None


def _how_it_is_used(p: RouteProblem) -> str:
    if holders := p.gpu.held_by:
        return (
            f"is given to the pod{'s' if len(holders) > 1 else ''} {', '.join(holders)}, and was left alone"
        )
    if p.error == words.GPU_BUSY and p.gpu.busy is None:
        why = f": {p.gpu.usage_error}" if p.gpu.usage_error else ""
        return f"may be in use, and was left alone{why}"
    return "is in use, and was left alone"


def _use_is_not_known(machine: Machine) -> bool:
    return any(gpu.usage_error for gpu in machine.gpus)


def _use_not_known_with_result(machine: Machine) -> Iterator[Notice]:
    """A GPU that keeps its result would otherwise go untested for good, without a word."""
    for gpu in machine.gpus:
        if gpu.usage_error and gpu.export and gpu.export.stage == "export":
            message = f"GPU {gpu.pci} may be in use, and keeps its last result: {gpu.usage_error}."
            yield Notice("warning", message, [gpu.pci])


def _kubelet_not_asked(machine: Machine) -> Iterator[Notice]:
    if machine.gpus and machine.host.kubelet_asked is False and _in_chart(machine):
        message = "There is no kubelet's socket, so only the driver was asked whether a GPU is in use."
        yield Notice("info", message, [gpu.pci for gpu in machine.gpus])


def _busy(p: RouteProblem) -> str | None:
    # HSA says "out of resources" also when it cannot open /dev/kfd.
    no_kfd = p.error.startswith("HSA_") and p.stage in ("load", "init")
    if p.gpu_unusable and (p.error in _TAKEN or (p.gpu.busy and not p.error)) and not no_kfd:
        return None if p.gpu.bound_to else f"GPU {p.gpu.pci} {_how_it_is_used(p)}."
    if p.grounds.source == "pair" and p.error == "ENOMEM" and p.gpu.busy:
        return f"GPU {p.gpu.pci} is in use, and had no room to map memory for {p.nic_name} (ENOMEM)."
    return None


def _mig(p: RouteProblem) -> str | None:
    if p.gpu_unusable and p.error == words.MIG_UNAVAILABLE:
        return f"GPU {p.gpu.pci} is in MIG mode, and has no idle instance to test through."
    return None


def _driver_unavailable(p: RouteProblem) -> str | None:
    if not p.gpu_unusable:
        return None
    if p.gpu.bound_to:
        holder = "no kernel driver" if p.gpu.bound_to == "none" else p.gpu.bound_to
        return f"GPU {p.gpu.pci} is bound to {holder}."
    if p.grounds.attempt and p.grounds.attempt.result == "skipped":
        return None
    if p.error == words.LIBRARY_MISSING:
        return f"{p.gpu.maker.library} could not be loaded, so GPU {p.gpu.pci} was not tested.{_access(p)}"
    return f"The driver of GPU {p.gpu.pci} could not be used ({p.raw}).{_access(p)}"


def _pyverbs_missing(p: RouteProblem) -> str | None:
    if p.grounds.source == "control" and p.stage == "load":
        return f"pyverbs could not be imported ({p.error}), so no NIC was tested."
    return None


def _memlock(p: RouteProblem) -> str | None:
    host, attempt = p.machine.host, p.grounds.attempt
    if not attempt or p.grounds.outcome is not Outcome.UNKNOWN:
        return None
    if not memlock_refused(host, attempt, host_memory=p.grounds.source == "control"):
        return None
    limit = "" if host.memlock_bytes is None else f" is {host.memlock_bytes >> 10} KiB, and"
    return f"The probe's limit on locked memory{limit} kept it from using {p.nic_name} ({p.raw})."


def _provider_mismatch(p: RouteProblem) -> str | None:
    if p.grounds.source == "control" and p.error == words.NO_PROVIDER:
        version = f" {p.machine.host.rdma_core}" if p.machine.host.rdma_core else ""
        nic = p.nic
        abi = f", whose driver {nic.driver} has verbs ABI {nic.verbs_abi}" if nic and nic.verbs_abi else ""
        return f"The probe's rdma-core{version} has no provider that accepts {p.nic_name}{abi}."
    return None


def _nic_hidden(p: RouteProblem) -> str | None:
    if p.grounds.source == "untested" and p.nic and p.nic.hidden:
        return f"The driver of {p.nic.name} is bound, and its RDMA device is out of the probe's sight."
    if p.grounds.source == "control" and p.stage == "open" and p.error in _OUT_OF_REACH:
        return f"{p.nic_name} is listed in sysfs, and its device node cannot be opened ({p.error})."
    return None


def _hidden_with_result(machine: Machine) -> Iterator[Notice]:
    for pair in machine.rail_pairs:
        if machine.nic(pair).hidden and (pair.dmabuf or pair.peermem):
            yield Notice(
                "info", f"{pair.nic} is out of the probe's sight, and keeps its last result.", [pair.nic]
            )


def _switched_off(p: RouteProblem) -> str | None:
    if p.grounds.source == "untested" and p.nic and p.nic.admin_down:
        return f"The network interface of {p.nic.name} is switched off, so the port was not tested."
    return None


def _switched_off_with_result(machine: Machine) -> Iterator[Notice]:
    for pair in machine.rail_pairs:
        if machine.nic(pair).admin_down and (pair.dmabuf or pair.peermem):
            yield Notice("info", f"{pair.nic} is switched off, and keeps its last result.", [pair.nic])


def _port_unreadable(p: RouteProblem) -> str | None:
    if p.grounds.source == "untested" and p.nic and p.nic.port_error:
        return f"The state of {p.nic.name} cannot be read ({p.nic.port_error}), so its link may be down."
    return None


def _functions_unreadable(machine: Machine) -> Iterator[Notice]:
    for address in machine.host.unreadable_functions or ():
        message = f"sysfs does not tell what PCI function {address} is for, and the verdict may hang on it."
        yield Notice("error", message, [address])


def _not_probed(p: RouteProblem) -> str | None:
    if p.grounds.source == "untested" or p.gpu_unusable:
        return f"GPU {p.gpu.pci} has not been tested" + (f" with {p.nic.name}." if p.nic else ".")
    return None


def _in_chart(machine: Machine) -> bool:
    """Only the chart's agent records a way of access. Any other pod is a job's, and has the GPUs that it asked for."""
    return machine.host.gpu_access is not None


_GPU_ACCESS = "Set the chart's agent.gpuAccess to the way in which this cluster hands out GPUs."
_INSTALL_DRIVER = "Install the GPU driver, and for AMD the HSA runtime."

RULES = [
    Rule(
        "NodeStarting",
        "A NIC is missing or down within the agent's wait after boot.",
        "Wait: the verdict comes when the NIC does, or when the wait after boot is over.",
        notices=_starting,
    ),
    Rule(
        "NothingSelected",
        "`--gpu` or `--nic` leaves out every device of its kind.",
        "Change the flag (the chart's agent.gpus or agent.nics) to match the devices that `gpurdma topo` lists.",
        notices=_nothing_selected,
    ),
    Rule(
        "ProbeTimeout",
        "A call did not return in time, and the worker was killed.",
        "Look in the kernel log for Xid, AER or NIC firmware errors. If the machine is only slow, raise "
        "--timeout (the chart's agent.timeout). A worker that outlives SIGKILL needs a reboot.",
        cause=_timeout,
        always_warn=True,
    ),
    Rule(
        "ProbeCrashed",
        "The worker died in a call.",
        "Run `gpurdma probe --verbose` on the node for the worker's own output, and read the kernel log. "
        "SIGKILL usually means the container's memory limit.",
        cause=_crashed,
        always_warn=True,
    ),
    Rule(
        "GpuDriverMismatch",
        "libcuda or NVML is from another driver than the kernel module.",
        "Put the host driver's library directory first in LD_LIBRARY_PATH, before any CUDA compat directory. "
        "After a driver upgrade, restart the container or reboot.",
        cause=_mismatch,
        devices=gpus_concerned,
    ),
    Rule(
        "FabricManagerNotReady",
        "CUDA answers that the system is not ready.",
        "Start nvidia-fabricmanager, in the driver's own version, and let it finish setting up the NVSwitches. "
        "From B200 on it also needs the kernel module ib_umad.",
        cause=_fabric_manager,
        devices=gpus_concerned,
    ),
    Rule(
        "GpuHidden",
        "sysfs lists the GPU and its runtime does not.",
        "A job's pod sees only the GPUs that it was given: test just those with --gpu, or run "
        "`kubectl gpurdma explain pod/NAME`. Elsewhere, unset CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES.",
        special_fix=(_in_chart, f"{_GPU_ACCESS} Or leave the GPU out with agent.gpus."),
        cause=_gpu_hidden,
        devices=gpus_concerned,
    ),
    Rule(
        "MigUnavailable",
        "The GPU is in MIG mode with no idle instance.",
        "Wait for an instance to fall idle, or create one with a compute instance in it.",
        cause=_mig,
        devices=gpus_concerned,
    ),
    Rule(
        "GpuBusy",
        "The GPU is in use or given to a pod, which is information. Or that could not be told, which is not.",
        "Probe again when the GPU is free; the agent does so by itself.",
        special_fix=(
            _use_is_not_known,
            "Mend what the message names: until then no such GPU is opened. NVML needs the driver capability "
            "`utility`, and the kubelet's socket needs root (its folder is the chart's agent.podResourcesPath).",
        ),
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
        f"{_INSTALL_DRIVER} A job's pod gets the driver's libraries only if it asks for a GPU.",
        special_fix=(_in_chart, f"{_INSTALL_DRIVER} {_GPU_ACCESS}"),
        cause=_driver_unavailable,
        devices=gpus_concerned,
    ),
    Rule(
        "PyverbsMissing",
        "pyverbs cannot be imported.",
        "Install the OS's python3-pyverbs, not pip's, and run gpurdma with that Python "
        "(`python3 -m venv --system-site-packages`).",
        cause=_pyverbs_missing,
        devices=nics_concerned,
    ),
    Rule(
        "MemlockTooLow",
        "The limit on locked memory stopped a registration or a queue.",
        "Raise the limit (`ulimit -l unlimited`, or LimitMEMLOCK=infinity for the container runtime), "
        "or grant IPC_LOCK.",
        cause=_memlock,
        devices=nics_concerned,
        always_warn=True,
    ),
    Rule(
        "RdmaProviderMismatch",
        "The device node opens, and libibverbs lists no such device.",
        "Install ibverbs-providers, rebuild the image on an rdma-core as new as the host's NIC driver, or "
        "mount the host's provider library and its libibverbs.d entry (the chart's agent.extraVolumes). Broadcom's "
        "and AMD's own bnxt_re and ionic modules work only with the library that comes with them.",
        cause=_provider_mismatch,
        devices=nics_concerned,
    ),
    Rule(
        "RdmaDevicesHidden",
        "The NIC's driver is bound, and its device is in another namespace or not mapped into the container.",
        "Load ib_uverbs, and run privileged on the host's network with /dev/infiniband mapped. A NIC that was "
        "moved into a pod is tested when it returns. Leave out one whose RDMA is off with --nic '^NAME' (the "
        "chart's agent.nics).",
        cause=_nic_hidden,
        notices=_hidden_with_result,
        devices=nics_concerned,
    ),
    Rule(
        "PortAdminDown",
        "A RoCE rail's network interface is administratively down, as a CNI hands it back. That is no dead cable.",
        "Bring it up with `ip link set NAME up`, and it is tested. If it is unused on purpose, leave it out with "
        "--nic '^NAME' (the chart's agent.nics).",
        cause=_switched_off,
        notices=_switched_off_with_result,
        devices=nics_concerned,
    ),
    Rule(
        "SysfsUnreadable",
        "The probe may not read a rail's state, what kind a PCI function is, or which NIC a Data Direct function serves.",
        "Run as root, with the host's own /sys: only root may read a card's `vpd`.",
        cause=_port_unreadable,
        notices=_functions_unreadable,
        devices=nics_concerned,
    ),
    Rule(
        "NotProbed",
        "The report holds no attempt for a rail.",
        "Run `gpurdma probe`, or `kubectl gpurdma reprobe NODE`.",
        cause=_not_probed,
    ),
]
