"""A device is lost or broken."""

from collections.abc import Iterator

from gpurdma.diagnosis import breakage
from gpurdma.diagnosis.findings.rule import (
    Notice,
    RouteProblem,
    Rule,
    error_at_stage,
    gpus_concerned,
    nics_concerned,
)
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.observations import Gpu


def _named(gpu: Gpu) -> str:
    """Name a GPU with what its vendor would ask for."""
    if gpu.serial:
        return f"GPU {gpu.pci} (serial {gpu.serial})"
    if gpu.uuid:
        return f"GPU {gpu.pci} ({gpu.uuid})"
    return f"GPU {gpu.pci}"


def _gpu_lost(problem: RouteProblem) -> str | None:
    why = breakage.why_lost(problem.gpu) if problem.grounds.source == "gpu" else None
    return f"{_named(problem.gpu)} {why}." if why else None


def _empty_gpu_slots(machine: Machine) -> Iterator[Notice]:
    ports = machine.host.empty_gpu_slots or []
    for port in ports:
        where = "" if port == "unknown" else f": PCIe port {port} is empty"
        yield Notice("error", f"The baseboard lacks {len(ports)} of its GPUs{where}.", [port])


def _gpu_faulty(problem: RouteProblem) -> str | None:
    why = problem.machine.faulty_gpus.get(problem.gpu.pci) if problem.grounds.source == "gpu" else None
    return f"{_named(problem.gpu)} {why}." if why else None


def _reboot_required(problem: RouteProblem) -> str | None:
    if problem.grounds.source != "gpu" or problem.gpu.pci not in problem.machine.gpus_awaiting_reboot:
        return None
    if problem.gpu.needs_reboot:
        return "The GPU driver has met a fatal error, and asks for a reboot of the node."
    return (
        f"Another GPU's fatal error has stopped the driver, "
        f"so GPU {problem.gpu.pci} fails too ({error_at_stage(problem.gpu.export)})."
    )


def _stopped_by_passthrough(problem: RouteProblem) -> str | None:
    if problem.grounds.source != "gpu" or not problem.machine.stopped_by_passthrough(problem.gpu):
        return None
    return (
        f"GPU {problem.gpu.pci} refuses a context ({problem.error}), "
        f"as on a Grace with IOMMU passthrough before Linux 6.11."
    )


def _nic_faults(machine: Machine, name: str) -> str | None:
    """Say how a NIC is broken, if it is."""
    nic = machine.nics.get(name)
    if nic and breakage.firmware_is_silent(nic):
        return f"{name} does not answer: its port's state cannot be read ({nic.port_error})."
    if nic and machine.refuses_host_memory(nic):
        return f"{name} cannot make a queue or a key even for host memory ({error_at_stage(nic.control)})."
    return None


def _nic_faulty(problem: RouteProblem) -> str | None:
    return _nic_faults(problem.machine, problem.nic_name) if problem.grounds.source == "nic" else None


def _faulty_nics_that_pass(machine: Machine) -> Iterator[Notice]:
    for pair in machine.rail_pairs:
        if not machine.nic(pair).down and (message := _nic_faults(machine, pair.nic)):
            yield Notice("warning", message, [pair.nic])


DEVICE_RULES = [
    Rule(
        "GpuLost",
        "A GPU does not answer, or it is in the node's baseline and not on the bus. An empty place on a whole "
        "baseboard is a guess at one, which does not change the path.",
        "Power-cycle the node, once. If that does not bring the GPU back, have it reseated or replaced. "
        "`kubectl gpurdma reprobe NODE --relearn` accepts a GPU that was taken out on purpose, and "
        "--gpu '^ADDRESS' (the chart's agent.gpus) leaves out one that is still there, or an empty place.",
        cause=_gpu_lost,
        notices=_empty_gpu_slots,
        devices=gpus_concerned,
        fault=True,
    ),
    Rule(
        "GpuFaulty",
        "A GPU has uncorrectable ECC errors, needs a reset, refuses a context although it is idle and shared, or "
        "has no driver beside siblings that have one.",
        "Drain the node, and reset the GPU (`nvidia-smi --gpu-reset`) or reboot. If the fault comes back, replace "
        "the GPU: send its vendor this report and the Xid lines of the kernel log.",
        cause=_gpu_faulty,
        devices=gpus_concerned,
        fault=True,
    ),
    Rule(
        "RebootRequired",
        "The GPU driver asks for a reboot, or it has stopped working for the siblings of a lost or faulty GPU.",
        "Drain the node, and reboot it. These GPUs need no repair, and the driver no new installation.",
        cause=_reboot_required,
        devices=gpus_concerned,
        fault=True,
    ),
    Rule(
        "IommuPassthrough",
        "On Grace, with a kernel before 6.11 whose IOMMU does not translate, an idle GPU refuses a context.",
        "Boot with iommu.passthrough=0, or boot Linux 6.11 or later. The GPUs need no repair.",
        cause=_stopped_by_passthrough,
        devices=gpus_concerned,
        fault=True,
    ),
    Rule(
        "NicFaulty",
        "A rail's firmware does not answer, or it cannot make a queue or a key for host memory, memlock aside.",
        "Read the NIC's lines in the kernel log and `devlink health`. Reset its firmware or reboot, and replace it "
        "if the fault comes back. Where every NIC fails alike, suspect the driver or an old rdma-core.",
        cause=_nic_faulty,
        notices=_faulty_nics_that_pass,
        devices=nics_concerned,
        fault=True,
        settles_after_boot=True,
    ),
]
