"""Finds one RDMA function for each physical port, and those that are kept out of our sight."""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from gpurdma.host import config_space, links, uplinks, vpd
from gpurdma.host.files import entries, link_target, read, read_int
from gpurdma.host.kernel import boot_id
from gpurdma.host.mellanox import Mellanox
from gpurdma.host.pci import Function, Functions, on_card, slot_names
from gpurdma.host.ports import describe_port, subnets
from gpurdma.model.observations import Nic
from gpurdma.model.text import natural

_RDMA_MODULES = {"mlx5_core": "mlx5_ib", "efa": "efa"}
"""PCI drivers whose every function is an RDMA device, once this module is loaded."""
_NETWORK_CLASS = 0x02
_SERIAL_BUS_CLASS = 0x0C
"""Some InfiniBand adapters call themselves serial buses."""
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
        """Whether it is a PF in switchdev mode, with a port for each VF and no RoCE. One with RoCE off looks the same."""
        port = f"{self.path}/ports/{self.ports[0]}"
        if not self.function or self.function.driver != "mlx5_core":
            return False
        if len(self.ports) > _MOST_PHYSICAL_PORTS:
            return True
        if read(f"{port}/link_layer") != "Ethernet":
            return False
        capabilities = read_int(f"{port}/cap_mask")
        return capabilities is not None and not capabilities & _CONNECTION_MANAGEMENT

    def precedence(self) -> tuple[bool, bool, str, int]:
        """Rank the devices of one port: the PF, else its lowest VF. A subfunction lies deeper than its parent."""
        if self.function is None:
            return False, False, "", 0
        return self.is_switch, self.function.is_virtual, self.function.address, self.path.count("/")


def _software_driver(path: str) -> str | None:
    """Name the driver of an RDMA device that is made in software, if this is one."""
    # Older kernels hang rxe under the Ethernet NIC that carries it; `parent` names that interface.
    description = read(f"{path}/node_desc") or ""
    if description.startswith("Software iWARP"):
        return "siw"
    if description == "rxe" or os.path.isfile(f"{path}/parent") or "/devices/virtual/" in path:
        return "siw" if "RNIC" in (read(f"{path}/node_type") or "") else "rxe"
    return None


def _verbs_nodes(function: Function | None) -> dict[str | None, str]:
    """Find the folders of a function's uverbs nodes, by the name of their RDMA device."""
    if not function:
        return {}
    folder = f"{function.path}/infiniband_verbs"
    return {read(f"{folder}/{node}/ibdev"): f"{folder}/{node}" for node in entries(folder)}


class NicFinder:
    """Sorts a node's RDMA devices into NICs and others."""

    def __init__(self, root: str, functions: Functions, mellanox: Mellanox) -> None:
        self._root = root
        self._functions = functions
        self._mellanox = mellanox
        self._boot = boot_id(root)
        self._slot_names = slot_names(root)
        self._subnets = subnets(root)
        self._groups = self._visible_devices()
        self.others: list[str] = []
        """After `find`, the RDMA devices that reach no network themselves."""

    def _visible_devices(self) -> dict[str, list[_Device]]:
        """List the RDMA devices that sysfs shows, grouped by their physical function."""
        folder = f"{self._root}/sys/class/infiniband"
        groups = defaultdict(list)
        for name in entries(folder):
            path = link_target(f"{folder}/{name}") or f"{folder}/{name}"
            function = self._function_of(path)
            groups[function.physical if function else name].append(_Device(name, path, function))
        return groups

    def _function_of(self, path: str) -> Function | None:
        """Find the nearest PCI function above an RDMA device's folder, or else above where its `device` leads."""
        if "/devices/" not in path.removeprefix(self._root):
            path = os.path.realpath(f"{path}/device")
        for name in reversed(path.split("/")):
            if name in self._functions:
                return self._functions[name]
        return None

    def find(self) -> list[Nic]:
        """Describe one NIC for each physical port, with those that are out of sight."""
        hidden = self._hidden_functions()
        nics: dict[str, Nic] = {}
        for physical, devices in self._groups.items():
            chosen = self._standing_for_port(devices)
            if chosen and not chosen[0].is_switch:
                hidden.pop(physical, None)
            elif physical in hidden:
                # A function that is out of sight stands for the port, rather than the switch that is in sight.
                chosen = []
            self.others += [one.name for one in devices if one not in chosen and self._is_no_nic(one)]
            nics |= {nic.name: nic for device in chosen for nic in self._ports(device)}
        for function in hidden.values():
            name = next(iter(_verbs_nodes(function)), None)
            if not name or name in nics:
                name = function.address
            nics[name] = self._on_bus(Nic(name=name, hidden=True), function)
        return sorted(nics.values(), key=lambda nic: natural(nic.name))

    def _is_for_management(self, device: _Device) -> bool:
        """Say whether it manages NVSwitches, or is an SMI device, which has no uverbs node unlike the NIC beside it."""
        if device.function and device.function.slot in self._mellanox.management_slots:
            return True
        if not device.function or len(entries(f"{device.function.path}/infiniband")) < 2:
            return False
        nodes = _verbs_nodes(device.function)
        return bool(nodes) and None not in nodes and device.name not in nodes

    def _is_no_nic(self, device: _Device) -> bool:
        return device.is_switch or self._is_for_management(device)

    def _standing_for_port(self, devices: list[_Device]) -> list[_Device]:
        """Choose those of one PF's devices that are tested for all."""
        usable = [device for device in devices if not self._is_for_management(device)]
        first = min((device.precedence() for device in usable), default=None)
        return [device for device in usable if device.precedence() == first]

    def _ports(self, device: _Device) -> list[Nic]:
        """Describe each port of a device as a NIC."""
        software = _software_driver(device.path)
        function = None if software else device.function
        verbs = _verbs_nodes(function).get(device.name)
        of_device = Nic(
            name=device.name,
            driver=software,
            guid=read(f"{device.path}/node_guid") or None,
            firmware=read(f"{device.path}/fw_ver") or None,
            verbs_abi=read_int(f"{verbs}/abi_version") if verbs else None,
        )
        if function:
            of_device = self._on_bus(of_device, function)
        function_path = function.path if function else None
        nics = []
        for number in device.ports:
            nic = of_device if number == "1" else of_device.but(name=f"{device.name}:{number}")
            port_path = f"{device.path}/ports/{number}"
            nic = describe_port(self._root, nic, port_path, function_path, self._subnets)
            nics.append(nic.but(card_gbps=self._card_gbps(nic, function)))
        if device.is_switch:
            # Which of its ports is the uplink depends on the kernel.
            uplink = next((nic for nic in nics if nic.active), nics[0])
            nics = [uplink.but(name=device.name)]
        if function and not function.answers():
            untold = dict.fromkeys(("active", "gbps", "admin_down", "interface", "awaits_subnet_manager"))
            return [nic.but(**untold, port_error="ENODEV") for nic in nics]
        return nics

    def _on_bus(self, nic: Nic, function: Function) -> Nic:
        """Add to a NIC what sysfs says of its PCI function."""
        direct = self._mellanox.data_direct_of(function)
        physical = self._functions.get(function.physical, function)
        cables = uplinks.states(physical.path)
        product = vpd.fields(physical, self._boot)
        return nic.but(
            pci=function.address,
            device_id=function.device_id,
            driver=function.driver,
            serial=vpd.text(product.get(b"SN")),
            part_number=vpd.text(product.get(b"PN")),
            slot=self._slot_of(physical),
            uplinks=len(cables) or None,
            uplinks_down=[name for name, is_up in cables.items() if not is_up] or None,
            numa=function.numa,
            iommu=function.iommu(),
            relaxed_ordering=config_space.relaxed_ordering(physical.path),
            degraded_link=links.degraded(function, self._functions),
            data_direct=direct.address if direct else None,
        )

    def _card_gbps(self, nic: Nic, function: Function | None) -> int | None:
        """Give the rate that the card is sold for, if its port runs below that. One with planes has no single rate."""
        if function is None or nic.uplinks or not (nic.active and nic.gbps):
            return None
        physical = self._functions.get(function.physical, function)
        rated = vpd.rated_gbps(vpd.fields(physical, self._boot), nic.link_layer)
        return rated if rated and rated > nic.gbps else None

    def _slot_of(self, physical: Function) -> str | None:
        """Name the slot that holds a function's card. On a card with a switch, that is the switch's."""
        for part in reversed(on_card(physical, self._functions)):
            if name := self._slot_names.get(part.slot) or self._slot_names.get(part.bus):
                return name
        return None

    def _hidden_functions(self) -> dict[str, Function]:
        """Find, for each PF, the first of its functions that should have an RDMA device and shows none."""
        visible = {d.function.address for devices in self._groups.values() for d in devices if d.function}
        hidden: dict[str, Function] = {}
        for function in self._functions.values():
            if function.address in visible or function.slot in self._mellanox.management_slots:
                continue
            if self._should_have_device(function) and not self._served_by_sibling(function):
                hidden.setdefault(function.physical, function)
        return hidden

    def _should_have_device(self, function: Function) -> bool:
        """Say whether a function's driver gives it an RDMA device, in whatever namespace."""
        if function.driver is None:
            return False
        if function.device_class and function.device_class >> 8 not in (_NETWORK_CLASS, _SERIAL_BUS_CLASS):
            return False
        if any(os.path.isdir(f"{function.path}/{folder}") for folder in ("infiniband", "infiniband_verbs")):
            return True
        if function.driver not in _RDMA_MODULES:
            return False
        modules = f"{self._root}/sys/module"
        modules_are_listed = os.path.isdir(f"{modules}/{function.driver}")
        return not modules_are_listed or os.path.isdir(f"{modules}/{_RDMA_MODULES[function.driver]}")

    def _served_by_sibling(self, function: Function) -> bool:
        """Say whether it belongs to a bond or a device with several ports, which lies on the adapter's first function."""
        if function.physical in self._groups:
            return False
        others = [f"{function.slot}.{number}" for number in range(8)]
        siblings = [device for address in others for device in self._groups.get(address, ())]
        enslaved = any(
            os.path.isdir(f"{function.path}/net/{interface}/bonding_slave")
            for interface in entries(f"{function.path}/net")
        )
        return any(enslaved or "bond" in device.name or len(device.ports) > 1 for device in siblings)
