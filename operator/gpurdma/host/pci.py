"""PCI functions, as sysfs shows them."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Literal

from gpurdma.host.files import entries, link_name, link_target, read, read_bytes, read_int

ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
BRIDGE_CLASS = 0x0604
_HOST_BRIDGE = re.compile(r"/pci[0-9a-f]{4,8}:[0-9a-f]{2}(?=/)")
_MEMORY_RESOURCE = 0x200
_BARS = 6
_QEMU = 0x1B36
_QEMUS_BORROWED_IDS = ("104c:8232", "104c:8233", "8086:3420")
"""The two ports of its switch, and its older root port."""


@dataclass
class Function:
    """One PCI function. Attributes are read when first asked for: of hundreds of functions, few matter."""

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
    def model(self) -> str | None:
        """Its ids with its subsystem's vendor, and the first digit of its subsystem's device, as 1000:c030:1000:1."""
        vendor = read_int(f"{self.path}/subsystem_vendor")
        device = read_int(f"{self.path}/subsystem_device")
        return None if vendor is None or device is None else f"{self.device_id}:{vendor:04x}:{device >> 12:x}"

    @cached_property
    def device_class(self) -> int | None:
        """Class and subclass, as 0x0302."""
        code = read_int(f"{self.path}/class")
        return None if code is None else code >> 8

    @property
    def slot(self) -> str:
        """What the functions of one device share."""
        return self.address.rpartition(".")[0]

    @property
    def bus(self) -> str:
        """The domain and the number of its bus, as 0000:14."""
        return self.address.rpartition(":")[0]

    @cached_property
    def driver(self) -> str | None:
        return link_name(f"{self.path}/driver")

    @cached_property
    def physical(self) -> str:
        """The address of a VF's PF, or this function's own."""
        return link_name(f"{self.path}/physfn") or self.address

    @property
    def is_virtual(self) -> bool:
        return self.physical != self.address

    @property
    def is_emulated(self) -> bool:
        """Whether it is a bridge that QEMU makes up. The speed and the width of its links mean nothing."""
        return self.vendor == _QEMU or self.device_id in _QEMUS_BORROWED_IDS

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
        """Measure the largest memory BAR. Only a size leaves this function: `resource` holds physical addresses."""
        lines = (read(f"{self.path}/resource") or "").split("\n")
        largest = 0
        for line in lines[:_BARS]:
            try:
                start, end, flags = (int(word, 16) for word in line.split())
            except ValueError:
                return None
            if flags & _MEMORY_RESOURCE and end:
                largest = max(largest, end - start + 1)
        return (largest >> 20) or None

    def iommu(self) -> Literal["none", "passthrough", "translating"] | None:
        """Say what the IOMMU does to this function's DMA, where that is known."""
        if link_name(f"{self.path}/iommu_group") is None:
            return "none"
        match read(f"{self.path}/iommu_group/type"):
            case "identity":
                return "passthrough"
            case "DMA" | "DMA-FQ":
                return "translating"
        return None

    def answers(self) -> bool:
        """Say whether it is on the bus. One that fell off keeps its entry and its driver, and reads as all ones."""
        return read_bytes(f"{self.path}/config", 8) != b"\xff" * 8


Functions = dict[str, Function]


def real_bridges(function: Function, functions: Functions) -> list[Function]:
    """List the bridges above a function, without the root ports that QEMU makes up."""
    return [functions[at] for at in function.bridges if at in functions and functions[at].vendor != _QEMU]


def on_card(function: Function, functions: Functions) -> list[Function]:
    """List a function and the ports of the switches on its own card, from the function upwards.

    Those are the bridges right above it that its own vendor made. A root port belongs to the CPU, whoever made that.
    """
    above = [functions[at] for at in reversed(function.bridges[1:]) if at in functions]
    return [function, *takewhile(lambda bridge: bridge.vendor == function.vendor, above)]


def slot_names(root: str) -> dict[str | None, str]:
    """Give the firmware's name for each physical slot, by the address of its device or else of its bus."""
    folder = f"{root}/sys/bus/pci/slots"
    return {read(f"{folder}/{name}/address"): name for name in entries(folder)}


def functions(root: str) -> Functions:
    """List every PCI function by its address."""
    folder = f"{root}/sys/bus/pci/devices"
    return {
        address: Function(address, link_target(f"{folder}/{address}") or f"{folder}/{address}")
        for address in entries(folder)
    }
