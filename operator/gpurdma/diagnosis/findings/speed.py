"""A link or a rail is slower than its hardware allows."""

from collections.abc import Iterator

from gpurdma.diagnosis import bandwidth, siblings
from gpurdma.diagnosis.findings.rule import (
    Notice,
    Rule,
)
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.observations import Link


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


RULES = [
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
