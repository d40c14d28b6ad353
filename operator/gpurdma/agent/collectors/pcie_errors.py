"""Collects the fatal errors of the PCI functions between each rail and its GPUs. A virtual machine keeps none."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from gpurdma.agent.watching.readings import PcieReading, Rail
from gpurdma.host.files import link_target, read
from gpurdma.host.pci import Function

_TOTAL = re.compile(r"^TOTAL_ERR_FATAL ([0-9]{1,20})$", re.MULTILINE)


def read_pcie_errors(root: Path, rails: Iterable[Rail]) -> PcieReading:
    """Find each rail's way, and read its functions' totals. The kernel answers these itself, without the device."""
    devices = f"{root}/sys/bus/pci/devices"

    @cache
    def with_bridges(address: str) -> tuple[str, ...]:
        return (*Function(address, link_target(f"{devices}/{address}") or "").bridges, address)

    ways = {}
    for rail in rails:
        ends = [rail.id.address, *rail.gpus] if rail.nic.pci else []
        ways[rail.id] = sorted({function for end in ends for function in with_bridges(end)})
    fatal_errors = {}
    for function in {function for way in ways.values() for function in way}:
        if total := _TOTAL.search(read(f"{devices}/{function}/aer_dev_fatal") or ""):
            fatal_errors[function] = int(total[1])
    return PcieReading(ways, fatal_errors)
