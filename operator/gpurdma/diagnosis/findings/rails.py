"""A rail is missing, or its port is slower than it should be. The baseline says so, or else the GPU's siblings do."""

from collections.abc import Iterator, Sequence

from gpurdma.diagnosis import siblings
from gpurdma.diagnosis.findings.rule import Notice, RouteProblem, Rule, command
from gpurdma.diagnosis.findings.steps import leaving_out, nics_among, on_node
from gpurdma.diagnosis.outcomes import Machine


def _gone(problem: RouteProblem) -> str | None:
    nic = problem.nic
    if problem.grounds.source != "port" or not (nic and nic.lost):
        return None
    place = f" from {nic.pci}" if nic.pci and nic.pci != nic.name else ""
    return f"{nic.name}, a rail of GPU {problem.gpu.pci} in the baseline, is gone{place}."


def _fewer_than_siblings(machine: Machine) -> Iterator[Notice]:
    for shortage in siblings.shortages(machine):
        gpu = shortage.gpu
        nics = shortage.down + shortage.slower
        is_told_otherwise = any(machine.in_baseline(nic.name) for nic in nics) or (
            shortage.down and not shortage.has
        )
        if is_told_otherwise:
            continue
        devices = [nic.name for nic in nics]
        if shortage.down:
            why = f"{', '.join(nic.name for nic in shortage.down)} is down"
        elif gpu.empty_nic_slots:
            why = f"PCIe port {', '.join(gpu.empty_nic_slots)} has no NIC"
            devices = gpu.empty_nic_slots
        elif shortage.slower:
            why = f"{shortage.slower[0].name} is slower, at {shortage.slower[0].gbps:g} Gb/s"
        else:
            why = "a NIC is not on the bus"
        message = (
            f"GPU {gpu.pci} has {shortage.has} of the {shortage.usual} rails that its siblings have: {why}."
        )
        yield Notice("warning", message, [gpu.pci, *devices])


def _if_on_purpose(machine: Machine) -> str:
    return f"If that is on purpose, run {on_node(machine, 'reprobe', '--relearn')}."


def _step_for_missing(machine: Machine, devices: Sequence[str]) -> str | None:
    nics = nics_among(machine, devices)
    if gone := next((nic for nic in nics if nic.lost and nic.pci), None):
        return (
            f"Run {command('lspci', '-k', '-s', gone.pci or '')}. If it lists the card, load its RDMA driver. If not, "
            f"power-cycle the node once, and then have the card reseated or replaced. {_if_on_purpose(machine)}"
        )
    if not nics or nics[0].lost:
        return None
    leaving_it_out = leaving_out(machine, "nic", [nics[0].name])
    return f"Check the cable and the switch port of {nics[0].name}. If it is unused on purpose, {leaving_it_out}."


def _slow_ports(machine: Machine) -> Iterator[Notice]:
    told = set()
    for name in dict.fromkeys(pair.nic for pair in machine.rail_pairs):
        nic = machine.nics.get(name)
        rail = machine.in_baseline(name)
        is_rated = nic and not (nic.down or nic.port_error) and (nic.active or not nic.admin_down)
        if nic and nic.gbps and is_rated and rail and rail.gbps and nic.gbps < rail.gbps:
            told.add(name)
            yield Notice(
                "warning", f"{name} runs at {nic.gbps:g} Gb/s, and has run at {rail.gbps:g}.", [name]
            )
    for nic, usual in siblings.slow_ports(machine):
        if nic.name not in told:
            message = f"{nic.name} runs at {nic.gbps:g} Gb/s, and its siblings at {usual:g}."
            yield Notice("warning", message, [nic.name])


def _step_for_slow(machine: Machine, devices: Sequence[str]) -> str | None:
    nics = nics_among(machine, devices)
    if not nics:
        return None
    on_purpose = f" {_if_on_purpose(machine)}" if machine.in_baseline(nics[0].name) else ""
    if len(nics) > len({pair.nic for pair in machine.rail_pairs}) / 2 and len(nics) > 1:
        return f"So many cables do not fail at once: check the speed that is set on their switch ports.{on_purpose}"
    return (
        f"Reseat the cable and the transceivers of {nics[0].name} at both ends. If the rate stays low, check the "
        f"speed of its switch port, and replace the cable.{on_purpose}"
    )


MISSING_RULES = [
    Rule(
        "RailMissing",
        "A rail of the [baseline](verdict.md#the-baseline) is gone, and its GPU fails. As a warning that changes no "
        "path: a GPU has fewer rails than most of its siblings.",
        "If the NIC is not in `lspci`, power-cycle the node once, and then have it reseated or replaced. On a node "
        "that is built so, use --ignore-finding RailMissing (the chart's agent.ignoreFindings).",
        cause=_gone,
        notices=_fewer_than_siblings,
        first_step=_step_for_missing,
        fault=True,
        settles_after_boot=True,
    ),
]

SLOW_RULES = [
    Rule(
        "SlowRail",
        "A rail's port rate is below what it has been, or below that of at least half of the node's rails of the "
        "same model.",
        "Reseat or replace its cable and transceivers, and check the speed of its switch port (`mlxlink`, `ethtool`).",
        notices=_slow_ports,
        first_step=_step_for_slow,
        fault=True,
        settles_after_boot=True,
    ),
]
