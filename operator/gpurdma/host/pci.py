"""PCI functions, as sysfs shows them."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gpurdma.host.files import entries, link_name, link_target, read, read_int, read_number
from gpurdma.model.observations import Link

ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_HOST_BRIDGE = re.compile(r"/pci[0-9a-f]{4,8}:[0-9a-f]{2}(?=/)")
_MEMORY_RESOURCE = 0x200


@dataclass
class Function:
    """Attributes are read when first asked for: of hundreds of functions, few matter."""

    address: str
    path: str

    @cached_property
    def vendor(self) -> int | None:
        return read_int(f"{self.path}/vendor")

    @cached_property
    def device_id(self) -> str | None:
        device = read_int(f"{self.path}/device")
        return None if self.vendor is None or device is None else f"{self.vendor:04x}:{device:04x}"

    @cached_property
    def device_class(self) -> int:
        """Class and subclass, as 0x0302."""
        return (read_int(f"{self.path}/class") or 0) >> 8

    @cached_property
    def driver(self) -> str | None:
        return link_name(f"{self.path}/driver")

    @cached_property
    def physical(self) -> str:
        """The address of a VF's PF, or this function's own."""
        return link_name(f"{self.path}/physfn") or self.address

    @cached_property
    def numa(self) -> int | None:
        node = read_int(f"{self.path}/numa_node")
        return None if node is None or node < 0 else node

    @cached_property
    def host_bridge(self) -> str | None:
        found = _HOST_BRIDGE.search(self.path)
        return self.path[: found.end()] if found else None

    @cached_property
    def bridges(self) -> tuple[str, ...]:
        """The bridges above, from the root port down. A switch gives two: its upstream and one downstream."""
        below_host = self.path.removeprefix(self.host_bridge or self.path)
        return tuple(part for part in below_host.split("/")[:-1] if ADDRESS.fullmatch(part))

    def largest_bar_mib(self) -> int | None:
        """Only a size leaves this function: `resource` holds physical addresses."""
        try:
            bars = [
                [int(n, 16) for n in line.split()]
                for line in (read(f"{self.path}/resource") or "").split("\n")
            ]
            sizes = [end - start + 1 for start, end, flags in bars[:6] if flags & _MEMORY_RESOURCE and end]
        except ValueError:
            return None
        return max(sizes, default=0) >> 20 or None

    def iommu(self) -> Literal["none", "passthrough", "translating"] | None:
        if link_name(f"{self.path}/iommu_group") is None:
            return "none"
        match read(f"{self.path}/iommu_group/type"):
            case "identity":
                return "passthrough"
            case "DMA" | "DMA-FQ":
                return "translating"
        return None

    def degraded_link(self, *, slows_when_idle: bool) -> Link | None:
        """The link, if it trained below what both of its ends support."""
        speed, width = (read_number(f"{self.path}/current_link_{what}") for what in ("speed", "width"))
        if not speed or not width:
            return None
        max_speed, max_width = self._link_limit("speed") or speed, self._link_limit("width") or width
        if width >= max_width and (speed >= max_speed or slows_when_idle):
            return None
        return Link(speed=speed, width=int(width), max_speed=max_speed, max_width=int(max_width))

    def _link_limit(self, what: str) -> float | None:
        own = read_number(f"{self.path}/max_link_{what}")
        port = read_number(f"{self.path}/../max_link_{what}")
        # 255 is the kernel's word for an unknown width.
        return None if not own or own == 255 else min(own, port or own)


def functions(root: str) -> dict[str, Function]:
    folder = f"{root}/sys/bus/pci/devices"
    return {
        address: Function(address, link_target(f"{folder}/{address}") or f"{folder}/{address}")
        for address in entries(folder)
    }
