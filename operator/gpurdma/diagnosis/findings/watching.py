"""What counters and the kernel log show."""

from collections.abc import Iterator, Sequence

from gpurdma.diagnosis.findings import steps
from gpurdma.diagnosis.findings.rule import Notice, Rule
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.text import listed, natural
from gpurdma.model.watching import DROPS_OF_A_FLAPPING_LINK, Watched


def _watched(machine: Machine) -> list[Watched]:
    return sorted(machine.observed.watched or (), key=lambda rail: natural(rail.nic))


def _flapping_links(machine: Machine) -> Iterator[Notice]:
    for rail in _watched(machine):
        if rail.flapping:
            message = (
                f"The link of {rail.nic} dropped {DROPS_OF_A_FLAPPING_LINK} times or more in a short while, "
                f"and has not stayed up for long since."
            )
            yield Notice("warning", message, [rail.nic])


def _pcie_errors(machine: Machine) -> Iterator[Notice]:
    for rail in _watched(machine):
        if function := rail.fatal_pcie_error:
            message = (
                f"{function}, on the way of {rail.nic}, had a fatal PCIe error. No probe has passed since."
            )
            yield Notice("warning", message, [rail.nic, function])


def failed_firmware(machine: Machine) -> Iterator[Notice]:
    """Tell of each rail whose firmware the kernel log shows to have failed. That is part of `NicFaulty`."""
    for rail in _watched(machine):
        if rail.firmware_failed:
            message = f"The firmware of {rail.nic} failed and did not recover. No probe has passed since."
            yield Notice("warning", message, [rail.nic])


def _link_errors(machine: Machine) -> Iterator[Notice]:
    for rail in _watched(machine):
        if rail.growing_counter:
            how = f"{rail.growing_counter} keeps growing, far faster than on the other rails"
        elif rail.saturated_counter:
            how = f"{rail.saturated_counter} stands at its maximum, and can show no more"
        else:
            continue
        yield Notice("warning", f"The link of {rail.nic} has errors: {how}.", [rail.nic])


def _mend_cable(machine: Machine, devices: Sequence[str]) -> str:
    return (
        f"Reseat or replace the cable and transceivers of {listed(devices)}, and look at the switch's port; "
        f"{steps.on_node(machine, 'history')} has the drops. After the repair, {steps.on_node(machine, 'verify')} "
        "ends this at once, and a reboot does not."
    )


RULES = [
    Rule(
        "PcieErrors",
        "A NIC, its GPU or a bridge above either had a fatal PCIe error, and no probe has passed on that rail since.",
        "Read the AER and DPC lines of the kernel log. The agent probes the rail again by itself. If the error comes "
        "back, drain the node, and have the card and its riser reseated or replaced.",
        notices=_pcie_errors,
        fault=True,
    ),
    Rule(
        "LinkFlapping",
        "A rail's link dropped three times within agent.flapWindow, and has not stayed up for agent.flapHold since.",
        "Reseat or replace its cable and transceivers, and look at its switch port. `kubectl gpurdma history NODE` "
        "has the drops. After the repair, `kubectl gpurdma verify NODE` ends this at once; a reboot does not.",
        first_step=_mend_cable,
        notices=_flapping_links,
        fault=True,
    ),
    Rule(
        "LinkErrors",
        "A counter of a link's own errors keeps growing far faster than its siblings', or stands at its maximum.",
        "Clean or replace its cable and transceivers at the next chance (`mlxlink` shows the bit error rate). Reset a "
        "counter that stands at its maximum with `perfquery -R`, to see whether it still grows.",
        notices=_link_errors,
    ),
]
