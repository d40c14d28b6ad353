"""A link or a rail carries less than its hardware allows, or is set up unlike the others."""

from collections.abc import Iterator, Sequence

from gpurdma.diagnosis import bandwidth, odd_rails, siblings
from gpurdma.diagnosis.findings import speed_steps, steps
from gpurdma.diagnosis.findings.rule import Notice, Rule
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.rails import shares_switch
from gpurdma.model.observations import Nic, Pair
from gpurdma.model.observations.pair import Together

_YARDSTICKS = {
    "like rails": "the node's like rails reach",
    "usual": "its usual rate is",
    "hardware": "its port and its PCIe links allow",
}


def _degraded_links(machine: Machine) -> Iterator[Notice]:
    for found in speed_steps.degraded_links(machine):
        link = found.link
        message = (
            f"The PCIe link {found.where} runs at {link.speed:g} GT/s x{link.width}, "
            f"and could do {link.max_speed:g} GT/s x{link.max_width}."
        )
        yield Notice("warning", message, found.devices)


def _low_bandwidth(machine: Machine) -> Iterator[Notice]:
    for short in bandwidth.confirmed_shortfalls(machine):
        pair = short.pair
        message = (
            f"{pair.nic} {short.direction} the memory of GPU {pair.gpu} at {short.gbps:g} Gb/s, "
            f"and {_YARDSTICKS[short.yardstick.source]} {short.yardstick.gbps:g}."
        )
        yield Notice("warning", message, [pair.gpu, pair.nic])


def _failed_twice(machine: Machine) -> list[Pair]:
    return list(filter(bandwidth.was_repeated, bandwidth.failed_streams(machine)))


def _failed_streams(machine: Machine) -> Iterator[Notice]:
    for pair in _failed_twice(machine):
        error = pair.bandwidth.error if pair.bandwidth else None
        message = f"{pair.nic} moves a few bytes of GPU {pair.gpu}, and fails under load ({error})."
        yield Notice("warning", message, [pair.gpu, pair.nic])


def _step_for_stream(machine: Machine, _: Sequence[str]) -> str:
    pair = _failed_twice(machine)[0]
    return speed_steps.stop_redirect(pair) or speed_steps.read_the_log(machine, pair)


def _slowed_by_others(machine: Machine) -> Iterator[tuple[Pair, Together]]:
    for pair in bandwidth.timed_rails(machine):
        if pair.bandwidth and pair.bandwidth.together:
            yield pair, pair.bandwidth.together


def _is_built_to_share(machine: Machine, pair: Pair, together: Together) -> bool:
    """Say whether a rail has no way to its GPU but through what it shares: a link, or a CPU."""
    if machine.host.virtual_topology:
        return not bandwidth.has_public_figures(machine.nic(pair))
    return bool(together.on_the_way) or not shares_switch(pair)


def _shared_uplinks(machine: Machine) -> Iterator[Notice]:
    for pair, together in _slowed_by_others(machine):
        shared = "a CPU, or a link that is out of sight"
        if together.uplink:
            shared = f"the PCIe link below {together.uplink}"
        message = (
            f"{pair.nic} reaches {bandwidth.slowest_gbps(pair):g} Gb/s with GPU {pair.gpu} alone, and "
            f"{together.gbps:g} beside the other rails. They share {shared}."
        )
        devices = [pair.gpu, pair.nic, *filter(None, [together.uplink])]
        yield Notice("info" if _is_built_to_share(machine, pair, together) else "warning", message, devices)


def _step_for_uplink(machine: Machine, _: Sequence[str]) -> str | None:
    slowed = _slowed_by_others(machine)
    avoidable = [pair for pair, together in slowed if not _is_built_to_share(machine, pair, together)]
    if not avoidable:
        return "The node is built that way. Expect the lower rate from a job that loads all rails."
    return speed_steps.stop_redirect(avoidable[0])


def _partly_down(machine: Machine) -> list[Nic]:
    """List the rails that lack an uplink and are not down themselves."""
    rails = {nic.name: nic for nics in siblings.own_rails(machine).values() for nic in nics}
    return [nic for nic in rails.values() if nic.uplinks and nic.uplinks_down and nic.active is not False]


def _uplinks_down(machine: Machine) -> Iterator[Notice]:
    for nic in _partly_down(machine):
        down = nic.uplinks_down or []
        live = (nic.uplinks or 0) - len(down)
        message = f"{nic.name} has {live} of its {nic.uplinks} uplinks, and lacks {', '.join(down)}."
        yield Notice("warning", message, [nic.name])


def _step_for_uplinks(machine: Machine, _: Sequence[str]) -> str:
    first, *others = _partly_down(machine)
    down = ", ".join(first.uplinks_down or [])
    if others:
        return (
            f"Several rails lack an uplink, so first check the switch that {down} of {first.name} leads to."
        )
    return (
        f"Check the cable, the transceivers and the switch port of {down}, on {speed_steps.card_of(first)}."
    )


def _odd_mtus(machine: Machine) -> Iterator[Notice]:
    for nic, usual in odd_rails.odd_mtus(machine):
        message = f"{nic.name} has an RDMA MTU of {nic.mtu}, and the node's like rails have {usual}."
        yield Notice("warning", message, [nic.name])


def _step_for_mtu(machine: Machine, _: Sequence[str]) -> str:
    nic, usual = next(odd_rails.odd_mtus(machine))
    if nic.link_layer == "InfiniBand":
        step = f"Give the switch port of {nic.name} an MTU of {usual}"
    else:
        step = f"Give the network interface of {nic.name} the MTU that those of the other rails have"
    return f"{step}, and run {steps.on_node(machine, 'reprobe')}."


def _odd_link_layers(machine: Machine) -> Iterator[Notice]:
    for nic, usual in odd_rails.odd_link_layers(machine):
        message = f"{nic.name} runs {nic.link_layer}, and the node's other rails of its model run {usual}."
        yield Notice("warning", message, [nic.name])


def _step_for_link_layer(machine: Machine, _: Sequence[str]) -> str:
    nic, usual = next(odd_rails.odd_link_layers(machine))
    return f"Set the port of {speed_steps.card_of(nic)} to {usual} (LINK_TYPE in `mlxconfig`), and reboot."


RULES = [
    Rule(
        "LinkDegraded",
        "A PCIe link between a GPU and its rail trained below what both of its ends support. The links of a GPU's "
        "card slow and narrow at idle, so they count only as they are during a timed stream and its repeat.",
        "Reseat the card, its riser and its cables, and check the slot's bifurcation and speed in the firmware.",
        notices=_degraded_links,
        fault=True,
        first_step=speed_steps.for_degraded_link,
    ),
    Rule(
        "UplinkDown",
        "A rail is a bond or has several planes, and some of them are down. Its port still shows its full rate.",
        "Check the cable, the transceivers and the switch port of each uplink that is down.",
        notices=_uplinks_down,
        fault=True,
        settles_after_boot=True,
        first_step=_step_for_uplinks,
    ),
    Rule(
        "StreamFailed",
        "A rail passes, and its timed stream stalls, hangs or gets a completion error, also when it is repeated alone.",
        "Mend any AcsRedirect. Then read the kernel log for AER and IOMMU errors of the NIC and the GPU.",
        notices=_failed_streams,
        fault=True,
        first_step=_step_for_stream,
    ),
    Rule(
        "LowBandwidth",
        "Twice, the second time alone, a rail reached under 80% of the median of the node's like rails, under 80% of "
        "its own usual rate, or under its [floor](probe.md#bandwidth).",
        "Mend any LinkDegraded or AcsRedirect first. Then compare its firmware and its settings (relaxed ordering, "
        "and ATS in a VM) with a good rail's, and read the kernel log for AER errors.",
        notices=_low_bandwidth,
        fault=True,
        first_step=speed_steps.for_low_bandwidth,
    ),
    Rule(
        "SharedUplink",
        "Twice, beside the node's other rails, a rail reached under 80% of its rate alone. Information where its only "
        "way to its GPU leads through a CPU, or through the link that it shares.",
        "Peer traffic leaves the PCIe switch that it should stay in. On bare metal, turn off ACS on the switch's "
        "ports. For a virtual machine, have its host turn on ATS in the NICs.",
        notices=_shared_uplinks,
        fault=True,
        first_step=_step_for_uplink,
    ),
    Rule(
        "OddMtu",
        "A rail's RDMA MTU is not that of most of the node's like rails. A port beside a GPU's full set of rails, as "
        "for storage, may differ.",
        "Give its network interface and its switch port the MTU of the other rails, and probe again.",
        notices=_odd_mtus,
        fault=True,
        first_step=_step_for_mtu,
    ),
    Rule(
        "OddLinkLayer",
        "A rail runs Ethernet where most of the node's rails of its model run InfiniBand, or the reverse. A port "
        "beside a GPU's full set of rails may differ.",
        "Set the port's link type to that of the other rails (LINK_TYPE in `mlxconfig`), and reboot.",
        notices=_odd_link_layers,
        fault=True,
        first_step=_step_for_link_layer,
    ),
]
