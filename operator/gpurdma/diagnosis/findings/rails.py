"""A rail is missing, or its port is slower than it should be."""

from collections.abc import Iterator

from gpurdma.diagnosis import siblings
from gpurdma.diagnosis.findings.rule import (
    Notice,
    Rule,
)
from gpurdma.diagnosis.outcomes import Machine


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


RULES = [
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
]
