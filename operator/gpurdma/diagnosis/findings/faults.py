"""A device is lost or broken."""

import shlex
from collections.abc import Iterator, Sequence

from gpurdma.diagnosis import breakage
from gpurdma.diagnosis.findings import steps
from gpurdma.diagnosis.findings.rule import (
    Notice,
    RouteProblem,
    Rule,
    command,
    error_at_stage,
    gpus_concerned,
    nics_concerned,
)
from gpurdma.diagnosis.findings.watching import failed_firmware
from gpurdma.diagnosis.outcomes import Machine


def _gpu_lost(problem: RouteProblem) -> str | None:
    why = breakage.why_lost(problem.gpu) if problem.grounds.source == "gpu" else None
    return f"{steps.gpu_for_vendor(problem.gpu)} {why}." if why else None


def _empty_gpu_slots(machine: Machine) -> Iterator[Notice]:
    ports = machine.host.empty_gpu_slots or []
    for port in ports:
        where = "" if port == "unknown" else f": PCIe port {port} is empty"
        yield Notice("warning", f"The baseboard lacks {len(ports)} of its GPUs{where}.", [port])


def _bring_back(machine: Machine, devices: Sequence[str]) -> str:
    lost = steps.gpus_among(machine, devices)
    what = steps.name_gpus(lost) if lost else "the GPU"
    if steps.in_virtual_machine(machine):
        step = f"Stop the virtual machine and start it again. If that does not bring back {what}, tell its provider."
    else:
        step = f"Power-cycle the node, once. If that does not help, have {what} reseated or replaced."
    if not lost:
        return f"{step} If the place is empty on purpose, {steps.leaving_out(machine, 'gpu', devices)}."
    if machine.observed.baseline:
        relearn = steps.on_node(machine, "reprobe", "--relearn")
        return f"{step} {relearn} accepts a GPU that was taken out on purpose."
    return step


def _gpu_faulty(problem: RouteProblem) -> str | None:
    why = problem.machine.faulty_gpus.get(problem.gpu.pci) if problem.grounds.source == "gpu" else None
    return f"{steps.gpu_for_vendor(problem.gpu)} {why}." if why else None


def _mend_gpu(machine: Machine, devices: Sequence[str]) -> str | None:
    """Give the step for the first GPU's fault, and for the GPUs that need the same."""
    faults = breakage.gpu_faults(machine.host, machine.gpus, machine.pairs, machine.nics.values())
    faulty = [gpu for gpu in steps.gpus_among(machine, devices) if gpu.pci in faults]
    if not faulty:
        return None
    first = faulty[0]
    remedy = faults[first.pci].remedy
    alike = [gpu for gpu in faulty if faults[gpu.pci].remedy == remedy]
    named = steps.name_gpus(alike)
    log = steps.kernel_log(machine, [first.pci])
    if remedy == "replace":
        return f"Have {named} replaced: no reset mends this. Send its vendor this report and the output of {log}."
    if remedy == "bind":
        bind = f"`echo {shlex.quote(first.pci)} > /sys/bus/pci/drivers_probe`"
        return f"Offer the GPU to its driver with {bind}. If that does not take it, {log} says why."
    if remedy == "start" and len(alike) == len(machine.gpus) > 1:
        return f"Suspect the driver or its firmware files, as no GPU starts: see `RmInitAdapter failed` in {log}."
    if remedy == "start":
        step = "Power-cycle the node, once."
    elif reset := first.maker.reset_command:
        step = f"Drain the node, and run {command(*reset, ','.join(gpu.pci for gpu in alike))}."
    else:
        step = "Drain the node, and reboot it."
    return f"{step} If the fault comes back, have {named} replaced, and send its vendor the output of {log}."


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
    yield from failed_firmware(machine)


def _mend_nic(machine: Machine, devices: Sequence[str]) -> str | None:
    nics = steps.nics_among(machine, devices)
    if not nics:
        return None
    log = steps.kernel_log(machine, devices)
    if steps.are_all_rails(machine, nics):
        return (
            f"Suspect the NICs' driver or {steps.probes_rdma_core(machine)}, as every rail fails: {log} shows what "
            "the driver says. If it shows failed firmware, drain the node and reboot it."
        )
    health = command("devlink", "health", "show", f"pci/{nics[0].pci}") if nics[0].pci else log
    return (
        "Drain the node and reboot it, which resets the firmware. If the fault comes back, "
        f"have {steps.name_nics(nics)} replaced, and send its vendor the output of {health}."
    )


DEVICE_RULES = [
    Rule(
        "GpuLost",
        "A GPU does not answer, or it is in the node's baseline and not on the bus. An empty place on a whole "
        "baseboard is a guess at one, which does not change the path.",
        "Power-cycle the node, once. If that does not bring the GPU back, have it reseated or replaced. "
        "`kubectl gpurdma reprobe NODE --relearn` accepts a GPU that was taken out on purpose, and "
        "--gpu '^ADDRESS' (the chart's agent.gpus) leaves out one that is still there, or an empty place.",
        first_step=_bring_back,
        cause=_gpu_lost,
        notices=_empty_gpu_slots,
        devices=gpus_concerned,
        fault=True,
    ),
    Rule(
        "GpuFaulty",
        "A GPU has uncorrectable ECC errors, needs a reset, failed to remap a row, is over its limit of SRAM errors, "
        "does not start (`RmInitAdapter failed`), or refuses a context although it is idle and shared. Or, beside "
        "siblings that work, it has no driver or hangs twice in a row.",
        "Drain the node, and reset the GPU (`nvidia-smi --gpu-reset`) or reboot. If the fault comes back, replace "
        "the GPU. A failed remap and too many SRAM errors need a new GPU at once.",
        first_step=_mend_gpu,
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
        "A rail's firmware does not answer, or has failed and not recovered. Or it cannot make a queue or a key for "
        "host memory, and neither memlock nor a job's use can be the cause.",
        "Read the NIC's lines in the kernel log and `devlink health`. Reset its firmware or reboot, and replace it "
        "if the fault comes back. Where every NIC fails alike, suspect the driver or an old rdma-core.",
        first_step=_mend_nic,
        cause=_nic_faulty,
        notices=_faulty_nics_that_pass,
        devices=nics_concerned,
        fault=True,
        settles_after_boot=True,
    ),
]
