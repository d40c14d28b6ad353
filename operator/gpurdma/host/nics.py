"""Finds one RDMA function for each physical port, and those that are kept out of our sight."""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from gpurdma.host import config_space, links
from gpurdma.host.files import entries, link_target, read, read_int
from gpurdma.host.mellanox import Mellanox
from gpurdma.host.pci import Function, Functions
from gpurdma.host.ports import describe_port, subnets
from gpurdma.model.observations import Nic
from gpurdma.model.text import natural

_RDMA_MODULES = {"mlx5_core": "mlx5_ib", "efa": "efa"}
"""PCI drivers whose every function is an RDMA device, once this module is loaded."""
_MOST_PHYSICAL_PORTS = 4
_CONNECTION_MANAGEMENT = 0x10000
"""The bit of a port's capabilities that mlx5 sets on Ethernet only where the port has RoCE."""


@dataclass
class _Device:
    """An entry of /sys/class/infiniband."""

    name: str
    path: str
    function: Function | None

    @cached_property
    def ports(self) -> list[str]:
        return sorted(entries(f"{self.path}/ports"), key=natural) or ["1"]

    @cached_property
    def is_switch(self) -> bool:
        """In switchdev mode a PF has a port for each VF and no RoCE. With RoCE turned off it looks the same."""
        port = f"{self.path}/ports/{self.ports[0]}"
        if not self.function or self.function.driver != "mlx5_core":
            return False
        if len(self.ports) > _MOST_PHYSICAL_PORTS:
            return True
        capabilities = read_int(f"{port}/cap_mask") if read(f"{port}/link_layer") == "Ethernet" else None
        return capabilities is not None and not capabilities & _CONNECTION_MANAGEMENT

    def precedence(self) -> tuple[bool, bool, str, int]:
        """The PF, else its lowest VF. A subfunction lies deeper than its parent's own device."""
        if self.function is None:
            return False, False, "", 0
        is_virtual = self.function.physical != self.function.address
        return self.is_switch, is_virtual, self.function.address, self.path.count("/")


def _software_driver(path: str) -> str | None:
    # Older kernels hang rxe under the Ethernet card that carries it; `parent` names that interface.
    description = read(f"{path}/node_desc") or ""
    if description.startswith("Software iWARP"):
        return "siw"
    if description == "rxe" or os.path.isfile(f"{path}/parent") or "/devices/virtual/" in path:
        return "siw" if "RNIC" in (read(f"{path}/node_type") or "") else "rxe"
    return None


def _verbs_nodes(function: Function | None) -> dict[str | None, str]:
    """The folders of a function's uverbs nodes, by the name of their RDMA device."""
    if not function:
        return {}
    folder = f"{function.path}/infiniband_verbs"
    return {read(f"{folder}/{node}/ibdev"): f"{folder}/{node}" for node in entries(folder)}


class NicFinder:
    """Sorts a node's RDMA devices into NICs and others."""

    def __init__(self, root: str, functions: Functions, mellanox: Mellanox) -> None:
        self._root, self._functions, self._mellanox = root, functions, mellanox
        self._subnets = subnets(root)
        self._groups = self._visible_devices()
        self.others: list[str] = []
        """After `find`, the RDMA devices that reach no network themselves."""

    def _visible_devices(self) -> dict[str, list[_Device]]:
        """Grouped by physical function."""
        folder = f"{self._root}/sys/class/infiniband"
        groups = defaultdict(list)
        for name in entries(folder):
            path = link_target(f"{folder}/{name}") or f"{folder}/{name}"
            below = (
                path if "/devices/" in path.removeprefix(self._root) else os.path.realpath(f"{path}/device")
            )
            function = next(filter(None, map(self._functions.get, reversed(below.split("/")))), None)
            groups[function.physical if function else name].append(_Device(name, path, function))
        return groups

    def find(self) -> list[Nic]:
        hidden = self._hidden_functions()
        nics: dict[str, Nic] = {}
        for physical, devices in self._groups.items():
            chosen = self._standing_for_port(devices)
            if chosen and not chosen[0].is_switch:
                hidden.pop(physical, None)
            chosen = [] if physical in hidden else chosen
            self.others += [d.name for d in devices if d not in chosen and self._is_no_nic(d)]
            nics |= {nic.name: nic for device in chosen for nic in self._ports(device)}
        for function in hidden.values():
            name = next(iter(_verbs_nodes(function)), None)
            nic = Nic(name=name if name and name not in nics else function.address, hidden=True)
            nics[nic.name] = self._on_bus(nic, function)
        return sorted(nics.values(), key=lambda nic: natural(nic.name))

    def _is_for_management(self, device: _Device) -> bool:
        """NVSwitch management, or an SMI device: that has no uverbs node, unlike the NIC beside it."""
        if device.function and device.function.slot in self._mellanox.management_slots:
            return True
        if not device.function or len(entries(f"{device.function.path}/infiniband")) < 2:
            return False
        nodes = _verbs_nodes(device.function)
        return bool(nodes) and None not in nodes and device.name not in nodes

    def _is_no_nic(self, device: _Device) -> bool:
        return device.is_switch or self._is_for_management(device)

    def _standing_for_port(self, devices: list[_Device]) -> list[_Device]:
        """Of one PF's devices, those that are tested for all."""
        usable = [device for device in devices if not self._is_for_management(device)]
        first = min((device.precedence() for device in usable), default=None)
        return [device for device in usable if device.precedence() == first]

    def _ports(self, device: _Device) -> list[Nic]:
        software = _software_driver(device.path)
        function = None if software else device.function
        verbs = _verbs_nodes(function).get(device.name)
        card = Nic(
            name=device.name,
            driver=software,
            guid=read(f"{device.path}/node_guid") or None,
            firmware=read(f"{device.path}/fw_ver") or None,
            verbs_abi=read_int(f"{verbs}/abi_version") if verbs else None,
        )
        card = self._on_bus(card, function) if function else card
        nics = [
            describe_port(
                self._root,
                card if number == "1" else card.but(name=f"{device.name}:{number}"),
                f"{device.path}/ports/{number}",
                function.path if function else None,
                self._subnets,
            )
            for number in device.ports
        ]
        if device.is_switch:
            # Which of its ports is the uplink depends on the kernel.
            nics = [next((nic for nic in nics if nic.active), nics[0]).but(name=device.name)]
        if function and not function.answers():
            return [nic.but(active=None, gbps=None, admin_down=None, port_error="ENODEV") for nic in nics]
        return nics

    def _on_bus(self, nic: Nic, function: Function) -> Nic:
        direct = self._mellanox.data_direct_of(function)
        return nic.but(
            pci=function.address,
            device_id=function.device_id,
            driver=function.driver,
            numa=function.numa,
            iommu=function.iommu(),
            relaxed_ordering=config_space.relaxed_ordering(
                self._functions.get(function.physical, function).path
            ),
            degraded_link=links.degraded(function, self._functions, slows_when_idle=False),
            data_direct=direct.address if direct else None,
        )

    def _hidden_functions(self) -> dict[str, Function]:
        """For each PF, the first of its functions that should have an RDMA device and shows none."""
        visible = {d.function.address for devices in self._groups.values() for d in devices if d.function}
        hidden: dict[str, Function] = {}
        for function in self._functions.values():
            if function.address in visible or function.slot in self._mellanox.management_slots:
                continue
            if self._should_have_device(function) and not self._served_by_sibling(function):
                hidden.setdefault(function.physical, function)
        return hidden

    def _should_have_device(self, function: Function) -> bool:
        if function.driver is None or (function.device_class or 0x0200) >> 8 not in (0x02, 0x0C):
            return False
        if any(os.path.isdir(f"{function.path}/{folder}") for folder in ("infiniband", "infiniband_verbs")):
            return True
        if function.driver not in _RDMA_MODULES:
            return False
        modules = f"{self._root}/sys/module"
        known_unloaded = os.path.isdir(f"{modules}/{function.driver}") and not os.path.isdir(
            f"{modules}/{_RDMA_MODULES[function.driver]}"
        )
        return not known_unloaded

    def _served_by_sibling(self, function: Function) -> bool:
        """A bond, or a device with several ports, is one RDMA device on the card's first function."""
        if function.physical in self._groups:
            return False
        others = [f"{function.slot}.{number}" for number in range(8)]
        siblings = [device for address in others for device in self._groups.get(address, ())]
        enslaved = any(
            os.path.isdir(f"{function.path}/net/{interface}/bonding_slave")
            for interface in entries(f"{function.path}/net")
        )
        return any(enslaved or "bond" in device.name or len(device.ports) > 1 for device in siblings)
