"""What to do first about a slow link or rail, by the cause that the report shows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gpurdma.diagnosis import bandwidth, siblings
from gpurdma.diagnosis.findings import steps
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.rails import kind, shares_switch
from gpurdma.model.baseline import BaselineRail
from gpurdma.model.observations import Link, Nic, Pair


@dataclass(frozen=True)
class DegradedLink:
    """A degraded PCIe link, in the words of a finding."""

    link: Link
    where: str
    """What follows "the PCIe link"."""
    part: str
    """What a technician would reseat."""
    devices: Sequence[str]


def card_of(nic: Nic) -> str:
    """Name a NIC so that a technician finds it."""
    if nic.slot:
        return f"{nic.name} in slot {nic.slot}"
    return f"{nic.name} at {nic.pci}" if nic.pci else nic.name


def degraded_links(machine: Machine) -> Iterator[DegradedLink]:
    """Find the degraded links of the GPUs, of their rails, and between the two."""
    of_gpus = [(gpu.pci, gpu.degraded_link) for gpu in machine.gpus if gpu.degraded_link]
    under_load = bandwidth.links_degraded_under_load(machine)
    of_gpus += [(pair.gpu, link) for pair, link in under_load if bandwidth.was_repeated(pair)]
    for gpu, link in of_gpus:
        yield DegradedLink(link, f"of {gpu}", f"GPU {gpu} and its riser", [gpu])
    rails = {nic.name: nic for nics in siblings.own_rails(machine).values() for nic in nics}
    for nic in rails.values():
        if nic.degraded_link:
            yield DegradedLink(
                nic.degraded_link, f"of {nic.name}", f"{card_of(nic)} and its riser", [nic.name]
            )
    for pair in machine.rail_pairs:
        for link in pair.degraded_links or []:
            below = f"below {link.port or 'a bridge'}"
            where = f"{below}, between GPU {pair.gpu} and {pair.nic},"
            devices = [pair.gpu, pair.nic, *filter(None, [link.port])]
            yield DegradedLink(link, where, f"the PCIe cable or switch board {below}", devices)


def for_degraded_link(machine: Machine, _: Sequence[str]) -> str | None:
    """Tell a setting, which degrades the link of each GPU or each rail alike, from one bad contact."""
    found = list(degraded_links(machine))
    first = found[0]
    link = first.link
    alike = {one.devices[0] for one in found if (one.link.speed, one.link.width) == (link.speed, link.width)}
    rails = {nic.name for nics in siblings.own_rails(machine).values() for nic in nics}
    gpus = {gpu.pci for gpu in machine.gpus}
    if not any(len(devices) > 1 and devices <= alike for devices in (rails, gpus)):
        return f"Power the node off, and reseat {first.part}."
    if link.width < link.max_width:
        setting = f"bifurcation in the firmware, which should leave each x{link.max_width}"
    else:
        setting = f"link speed in the firmware, which should allow {link.max_speed:g} GT/s"
    return f"Every such link is degraded alike, so check the slots' {setting}."


@dataclass(frozen=True)
class _SlowRail:
    """A slow rail, with those to compare it with."""

    machine: Machine
    pair: Pair
    nic: Nic
    sound: list[Nic]
    """The timed rails of its kind that are not slow."""

    @property
    def in_baseline(self) -> BaselineRail | None:
        baseline = self.machine.observed.baseline
        return baseline.rails_by_name.get(self.nic.name) if baseline else None


def _mend_link(slow: _SlowRail) -> str | None:
    for found in degraded_links(slow.machine):
        ends = [device for device in found.devices if device != found.link.port]
        if set(ends) <= {slow.pair.gpu, slow.pair.nic}:
            return f"Mend LinkDegraded first: the PCIe link {found.where} limits {slow.nic.name}."
    return None


def _mend_port(slow: _SlowRail) -> str | None:
    known = slow.in_baseline
    if not (known and known.gbps and slow.nic.gbps and slow.nic.gbps < known.gbps):
        return None
    return (
        f"Reseat or replace the cable of {card_of(slow.nic)}: its port runs at {slow.nic.gbps:g} Gb/s, "
        f"and has run at {known.gbps:g}."
    )


def stop_redirect(pair: Pair) -> str | None:
    """Point to ACS, where it takes a rail's traffic out of its switch."""
    if not (pair.acs_redirect and shares_switch(pair)):
        return None
    bridges = ", ".join(sorted(pair.acs_redirect))
    return f"Mend AcsRedirect first: ACS on {bridges} sends the traffic of {pair.nic} round by the CPU."


def _relax_ordering(slow: _SlowRail) -> str | None:
    if slow.nic.relaxed_ordering is not False or any(nic.relaxed_ordering is False for nic in slow.sound):
        return None
    return f"Turn on PCIe relaxed ordering for {card_of(slow.nic)}, in the server's firmware: it is off."


def _match_firmware(slow: _SlowRail) -> str | None:
    versions = Counter(nic.firmware for nic in slow.sound if nic.firmware)
    if not versions or not slow.nic.firmware or slow.nic.firmware in versions:
        return None
    [(usual, _)] = versions.most_common(1)
    return f"Give {card_of(slow.nic)} the firmware of the rails that are fast, {usual}. It has {slow.nic.firmware}."


def _undo_change(slow: _SlowRail) -> str | None:
    usual = slow.in_baseline.usual_gbps if slow.in_baseline else None
    gbps = bandwidth.slowest_gbps(slow.pair) or 0
    if slow.sound or not usual or gbps >= bandwidth.SHARE_OF_USUAL * usual:
        return None
    history = steps.on_node(slow.machine, "history")
    relearn = steps.on_node(slow.machine, "reprobe", "--relearn")
    return (
        "Every rail of its kind is slow, so undo the last change to the node's drivers, kernel or firmware, which "
        f"{history} shows. To accept the new rate, run {relearn}."
    )


def _translate_in_the_nic(slow: _SlowRail) -> str | None:
    if slow.sound or not steps.in_virtual_machine(slow.machine):
        return None
    return (
        "Every rail of its kind in this virtual machine is slow, so have its host turn on ATS in the NICs, and direct "
        "translated requests in the switches' ACS. Without those, all peer traffic passes the IOMMU."
    )


_CAUSES: tuple[Callable[[_SlowRail], str | None], ...] = (
    _mend_link,
    _mend_port,
    lambda slow: stop_redirect(slow.pair),
    _relax_ordering,
    _match_firmware,
    _undo_change,
    _translate_in_the_nic,
)
"""The surest first."""


def read_the_log(machine: Machine, pair: Pair) -> str:
    """Say where to look when the report shows no cause."""
    return (
        f"Look for AER and IOMMU errors with {steps.kernel_log(machine, [pair.gpu, pair.nic])}. If there are none, "
        f"swap {card_of(machine.nic(pair))} with a good rail's card, and see whether the fault moves with it."
    )


def for_low_bandwidth(machine: Machine, _: Sequence[str]) -> str | None:
    """Word the step for the first slow rail, which is the one that the finding's message names."""
    pair = bandwidth.confirmed_shortfalls(machine)[0].pair
    nic = machine.nic(pair)
    slow_nics = {short.pair.nic for short in bandwidth.shortfalls(machine)}
    others = [machine.nic(timed) for timed in bandwidth.timed_rails(machine) if timed.nic not in slow_nics]
    slow = _SlowRail(machine, pair, nic, sound=[other for other in others if kind(other) == kind(nic)])
    return next(filter(None, (cause(slow) for cause in _CAUSES)), read_the_log(machine, pair))
