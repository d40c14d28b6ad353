"""The probe's own surroundings kept it from testing."""

from collections.abc import Iterator, Sequence

from gpurdma.diagnosis.breakage import memlock_refused
from gpurdma.diagnosis.findings.rule import (
    ROUTE_NAMES,
    Notice,
    RouteProblem,
    Rule,
    gpus_concerned,
    nics_concerned,
)
from gpurdma.diagnosis.outcomes import Machine, Outcome, interrupted
from gpurdma.model import vocabulary as words
from gpurdma.model.text import plural


def _activity(problem: RouteProblem) -> str:
    """Say what was being tested, as a part of a sentence."""
    if problem.grounds.source == "control":
        return f"the host-memory control on {problem.nic_name}"
    if problem.grounds.source == "gpu":
        return f"GPU {problem.gpu.pci}"
    return f"{ROUTE_NAMES[problem.route]} between GPU {problem.gpu.pci} and {problem.nic_name}"


def _access(problem: RouteProblem) -> str:
    """Add a sentence on how the agent is given its GPUs, where the report says so."""
    access = problem.machine.host.gpu_access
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


def _timeout(problem: RouteProblem) -> str | None:
    if problem.error == words.WORKER_STUCK:
        return (
            f"GPU {problem.gpu.pci} was not tested: an earlier worker is stuck in the kernel beyond SIGKILL."
        )
    if problem.error == words.TIMEOUT and problem.grounds.outcome is Outcome.UNKNOWN:
        return (
            f"The test of {_activity(problem)} hung at {problem.stage or 'an unknown stage'}, and was killed."
        )
    return None


def _crashed(problem: RouteProblem) -> str | None:
    if problem.grounds.attempt and interrupted(problem.grounds.attempt):
        return f"The test of {_activity(problem)} crashed ({problem.error_at_stage})."
    return None


def _mismatch(problem: RouteProblem) -> str | None:
    if problem.gpu_unusable and problem.error in problem.vendor_errors.driver_mismatch:
        return f"The driver's libraries do not match the kernel module of GPU {problem.gpu.pci} ({problem.error})."
    return None


def _fabric_manager(problem: RouteProblem) -> str | None:
    if problem.gpu_unusable and problem.error in problem.vendor_errors.fabric_not_ready:
        return f"GPU {problem.gpu.pci} is waiting for its NVLink fabric ({problem.error})."
    return None


def _gpu_hidden(problem: RouteProblem) -> str | None:
    unlisted = problem.error in (words.NOT_VISIBLE, *problem.vendor_errors.not_listed)
    if problem.gpu_unusable and unlisted and not problem.gpu.bound_to:
        return (
            f"GPU {problem.gpu.pci} is in the machine, and the probe is not let see it "
            f"({problem.error}).{_access(problem)}"
        )
    return None


def _how_it_is_used(problem: RouteProblem) -> str:
    """Say why a GPU was left alone, as the rest of a sentence that starts with the GPU."""
    if holders := problem.gpu.held_by:
        return f"is given to the {plural(len(holders), 'pod')} {', '.join(holders)}, and was left alone"
    if problem.error == words.GPU_BUSY and problem.gpu.busy is None:
        why = f": {problem.gpu.usage_error}" if problem.gpu.usage_error else ""
        return f"may be in use, and was left alone{why}"
    return "is in use, and was left alone"


def _use_is_not_known(machine: Machine) -> bool:
    return any(gpu.usage_error for gpu in machine.gpus)


def _use_not_known_with_result(machine: Machine) -> Iterator[Notice]:
    """Note each GPU that keeps its result as its use is not known. It would else go untested without a word."""
    for gpu in machine.gpus:
        if gpu.usage_error and gpu.export and gpu.export.stage == "export":
            message = f"GPU {gpu.pci} may be in use, and keeps its last result: {gpu.usage_error}."
            yield Notice("warning", message, [gpu.pci])


def _kubelet_not_asked(machine: Machine) -> Iterator[Notice]:
    if machine.gpus and machine.host.kubelet_asked is False and _in_chart(machine):
        message = "There is no kubelet's socket, so only the driver was asked whether a GPU is in use."
        yield Notice("info", message, [gpu.pci for gpu in machine.gpus])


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


def _mig(problem: RouteProblem) -> str | None:
    if problem.gpu_unusable and problem.error == words.MIG_UNAVAILABLE:
        return f"GPU {problem.gpu.pci} is in MIG mode, and has no idle instance to test through."
    return None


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


def _pyverbs_missing(problem: RouteProblem) -> str | None:
    if problem.grounds.source == "control" and problem.stage == "load":
        return f"pyverbs could not be imported ({problem.error}), so no NIC was tested."
    return None


def _memlock(problem: RouteProblem) -> str | None:
    host = problem.machine.host
    attempt = problem.grounds.attempt
    if not attempt or problem.grounds.outcome is not Outcome.UNKNOWN:
        return None
    if not memlock_refused(host, attempt, host_memory=problem.grounds.source == "control"):
        return None
    limit = "" if host.memlock_bytes is None else f" is {host.memlock_bytes >> 10} KiB, and"
    return f"The probe's limit on locked memory{limit} kept it from using {problem.nic_name} ({problem.error_at_stage})."


def _provider_mismatch(problem: RouteProblem) -> str | None:
    if problem.grounds.source == "control" and problem.error == words.NO_PROVIDER:
        version = f" {problem.machine.host.rdma_core}" if problem.machine.host.rdma_core else ""
        nic = problem.nic
        abi = f", whose driver {nic.driver} has verbs ABI {nic.verbs_abi}" if nic and nic.verbs_abi else ""
        return f"The probe's rdma-core{version} has no provider that accepts {problem.nic_name}{abi}."
    return None


def _nic_hidden(problem: RouteProblem) -> str | None:
    if problem.grounds.source == "untested" and problem.nic and problem.nic.hidden:
        return f"The driver of {problem.nic.name} is bound, and its RDMA device is out of the probe's sight."
    if (
        problem.grounds.source == "control"
        and problem.stage == "open"
        and problem.error in words.NO_DEVICE_NODE
    ):
        return (
            f"{problem.nic_name} is listed in sysfs, and its device node cannot be opened ({problem.error})."
        )
    return None


def _hidden_with_result(machine: Machine) -> Iterator[Notice]:
    for pair in machine.rail_pairs:
        if machine.nic(pair).hidden and (pair.dmabuf or pair.peermem):
            yield Notice(
                "info", f"{pair.nic} is out of the probe's sight, and keeps its last result.", [pair.nic]
            )


def _switched_off(problem: RouteProblem) -> str | None:
    if problem.grounds.source == "untested" and problem.nic and problem.nic.admin_down:
        return f"The network interface of {problem.nic.name} is switched off, so the port was not tested."
    return None


def _switched_off_with_result(machine: Machine) -> Iterator[Notice]:
    for pair in machine.rail_pairs:
        if machine.nic(pair).admin_down and (pair.dmabuf or pair.peermem):
            yield Notice("info", f"{pair.nic} is switched off, and keeps its last result.", [pair.nic])


def _port_unreadable(problem: RouteProblem) -> str | None:
    if problem.grounds.source == "untested" and problem.nic and problem.nic.port_error:
        return f"The state of {problem.nic.name} cannot be read ({problem.nic.port_error}), so its link may be down."
    return None


def _functions_unreadable(machine: Machine) -> Iterator[Notice]:
    for address in machine.host.unreadable_functions or []:
        message = f"sysfs does not tell what PCI function {address} is for, and the verdict may hang on it."
        yield Notice("error", message, [address])


def _not_probed(problem: RouteProblem) -> str | None:
    if problem.grounds.source != "untested" and not problem.gpu_unusable:
        return None
    if problem.nic:
        return f"GPU {problem.gpu.pci} has not been tested with {problem.nic.name}."
    return f"GPU {problem.gpu.pci} has not been tested."


def _in_chart(machine: Machine) -> bool:
    """Say whether the chart's agent made the report. Any other pod is a job's, and has the GPUs that it asked for."""
    return machine.host.gpu_access is not None


_GPU_ACCESS = "Set the chart's agent.gpuAccess to the way in which this cluster hands out GPUs."
_INSTALL_DRIVER = "Install the GPU driver, and for AMD the HSA runtime."


def _show_gpu(machine: Machine, _: Sequence[str]) -> str | None:
    if not _in_chart(machine):
        return None
    return f"{_GPU_ACCESS} Or leave the GPU out with agent.gpus."


def _tell_use(machine: Machine, _: Sequence[str]) -> str | None:
    if not _use_is_not_known(machine):
        return None
    return (
        "Mend what the message names: until then no such GPU is opened. NVML needs the driver capability "
        "`utility`, and the kubelet's socket needs root (its folder is the chart's agent.podResourcesPath)."
    )


def _provide_driver(machine: Machine, _: Sequence[str]) -> str | None:
    if not _in_chart(machine):
        return None
    return f"{_INSTALL_DRIVER} {_GPU_ACCESS}"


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
        first_step=_show_gpu,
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
        first_step=_tell_use,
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
        first_step=_provide_driver,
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
