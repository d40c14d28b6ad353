"""A device is lost or broken, or falls short of its siblings."""

from collections.abc import Iterator

from gpurdma.diagnosis import bandwidth, breakage, siblings
from gpurdma.diagnosis.findings.rule import (
    Notice,
    RouteProblem,
    Rule,
    error_at_stage,
    gpus_concerned,
    nics_concerned,
)
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.observations import Gpu, Link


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


def _missing_rails(machine: Machine) -> Iterator[Notice]:
    for shortage in siblings.shortages(machine):
        gpu = shortage.gpu
        devices = [nic.name for nic in shortage.down + shortage.slower]
        if gpu.empty_nic_slots:
            why = f"PCIe port {', '.join(gpu.empty_nic_slots)} has no NIC"
            devices = gpu.empty_nic_slots
        elif shortage.down and not shortage.has:
            continue  # RailPortDown says it all.
        elif shortage.down:
            why = f"{', '.join(nic.name for nic in shortage.down)} is down"
        elif shortage.slower:
            why = f"{shortage.slower[0].name} is slower, at {shortage.slower[0].gbps:g} Gb/s"
        else:
            why = "a NIC is not on the bus"
        message = (
            f"GPU {gpu.pci} has {shortage.has} of the {shortage.usual} rails that its siblings have: {why}."
        )
        yield Notice("error" if gpu.empty_nic_slots else "warning", message, [gpu.pci, *devices])


def _slow_ports(machine: Machine) -> Iterator[Notice]:
    for nic, usual in siblings.slow_ports(machine):
        yield Notice(
            "warning", f"{nic.name} runs at {nic.gbps:g} Gb/s, and its siblings at {usual:g}.", [nic.name]
        )


def _link_notice(link: Link, what: str, devices: list[str]) -> Notice:
    message = (
        f"The PCIe link {what} runs at {link.speed:g} GT/s x{link.width}, "
        f"and could do {link.max_speed:g} GT/s x{link.max_width}."
    )
    return Notice("warning", message, devices)


def _degraded_links(machine: Machine) -> Iterator[Notice]:
    links = {gpu.pci: gpu.degraded_link for gpu in machine.gpus}
    links |= {nic.name: nic.degraded_link for nics in siblings.own_rails(machine).values() for nic in nics}
    for device, link in links.items():
        if link:
            yield _link_notice(link, f"of {device}", [device])
    for pair in machine.rail_pairs:
        for link in pair.degraded_links or []:
            what = f"below {link.port or 'a bridge'}, between GPU {pair.gpu} and {pair.nic},"
            yield _link_notice(link, what, [pair.gpu, pair.nic, *filter(None, [link.port])])


def _low_bandwidth(machine: Machine) -> Iterator[Notice]:
    for short in bandwidth.shortfalls(machine):
        pair = short.pair
        if pair.bandwidth and pair.bandwidth.alone is not False:
            message = (
                f"{pair.nic} {short.direction} the memory of GPU {pair.gpu} at {short.gbps:g} Gb/s, "
                f"and {short.yardstick}."
            )
            yield Notice("warning", message, [pair.gpu, pair.nic])


DEVICE_RULES = [
    Rule(
        "GpuLost",
        "A GPU is off the bus, left it during this boot, or its place on a whole baseboard is empty.",
        "Look for Xid 79 in the kernel log, and power-cycle the node. If the GPU stays away, have it reseated or "
        "replaced. To run without it, leave it out with --gpu '^ADDRESS' (the chart's agent.gpus).",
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

SHORTFALL_RULES = [
    Rule(
        "RailMissing",
        "A GPU has fewer rails than most of its siblings. It fails if the NIC's own PCIe port is empty.",
        "If the NIC is not in `lspci`, power-cycle the node, and then have it reseated or replaced. If it is down "
        "or slower, check its cable and its switch port. On a node that is built so, use --ignore-finding "
        "RailMissing (the chart's agent.ignoreFindings), and leave an empty port out with --nic '^ADDRESS' (agent.nics).",
        notices=_missing_rails,
        fault=True,
        settles_after_boot=True,
    ),
    Rule(
        "SlowRail",
        "A rail's port rate is below that of at least half of the node's rails of the same model.",
        "Reseat or replace its cable and transceivers, and check the speed of its switch port (`mlxlink`, `ethtool`).",
        notices=_slow_ports,
        fault=True,
        settles_after_boot=True,
    ),
    Rule(
        "LinkDegraded",
        "A PCIe link between a GPU and its rail trained below what both of its ends support. A GPU's speed does not "
        "count, as it drops at idle.",
        "Reseat the card, its riser and its cables, and check the slot's bifurcation and speed in the firmware.",
        notices=_degraded_links,
        fault=True,
    ),
    Rule(
        "LowBandwidth",
        "Twice, the second time alone, a rail reached under 80% of the median of the node's like rails. Or it is an "
        "mlx5 on its GPU's switch or in a virtual topology, and reached under 60% of `expectedGbps`.",
        "Mend any LinkDegraded or AcsRedirect first. Then compare its firmware and its settings (relaxed ordering, "
        "and ATS in a VM) with a good rail's, and read the kernel log for AER errors.",
        notices=_low_bandwidth,
        fault=True,
    ),
]
