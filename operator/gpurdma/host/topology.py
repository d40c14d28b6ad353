"""What lies between two PCI functions."""

import re

from gpurdma.host import acs
from gpurdma.host.files import entries
from gpurdma.host.pci import Function
from gpurdma.model.vocabulary import Distance


def _shared_bridges(one: Function, other: Function) -> int:
    count = 0
    for mine, theirs in zip(one.bridges, other.bridges, strict=False):
        if mine != theirs:
            break
        count += 1
    return count


class Topology:
    def __init__(self, root: str) -> None:
        self._root = root
        self._numa_nodes = sum(
            bool(re.fullmatch(r"node\d+", name)) for name in entries(f"{root}/sys/devices/system/node")
        )
        self._redirects: dict[str, bool | None] = {}

    def distance(self, one: Function, other: Function) -> Distance:
        if shared := _shared_bridges(one, other):
            deepest = max(len(one.bridges), len(other.bridges))
            return "PIX" if deepest - shared <= 1 else "PXB"
        if one.host_bridge and one.host_bridge == other.host_bridge:
            # A flat VM puts every device on one bus, and may still say that they are on different CPUs.
            return "PHB" if None in (one.numa, other.numa) or one.numa == other.numa else "SYS"
        if one.numa is None or other.numa is None:
            one_cpu = self._numa_nodes == 1 or (self._numa_nodes == 0 and one.numa == other.numa)
            return "NODE" if one_cpu else "SYS"
        return "NODE" if one.numa == other.numa else "SYS"

    def redirecting(self, one: Function, other: Function) -> list[str] | None:
        """The redirecting bridges between them. None if there is none and some could not be read."""
        shared = _shared_bridges(one, other)
        states = {bridge: self._state(bridge) for bridge in one.bridges[shared:] + other.bridges[shared:]}
        found = sorted(bridge for bridge, state in states.items() if state)
        return None if not found and None in states.values() else found

    def _state(self, bridge: str) -> bool | None:
        if bridge not in self._redirects:
            self._redirects[bridge] = acs.redirects(f"{self._root}/sys/bus/pci/devices/{bridge}")
        return self._redirects[bridge]
