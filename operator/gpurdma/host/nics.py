"""Finds one RDMA function for each physical port, and those that are kept out of our sight."""

import os
from collections import defaultdict
from dataclasses import dataclass

from gpurdma.host.files import entries, link_target, read, read_number
from gpurdma.host.pci import Function
from gpurdma.model.observations import Nic
from gpurdma.model.text import natural

_RDMA_MODULES = {"mlx5_core": "mlx5_ib", "efa": "efa"}
"""PCI drivers whose every function is an RDMA device, once this module is loaded."""
_MOST_PHYSICAL_PORTS = 4


@dataclass(frozen=True)
class _Device:
    name: str
    path: str
    function: Function | None

    def precedence(self) -> tuple[bool, str, int]:
        """The PF, else its lowest VF. A subfunction lies deeper than its parent's own device."""
        if self.function is None:
            return False, "", 0
        return self.function.physical != self.function.address, self.function.address, self.path.count("/")


def _software_driver(path: str) -> str | None:
    # Older kernels hang rxe under the Ethernet card that carries it; `parent` names that interface.
    description = read(f"{path}/node_desc") or ""
    if description.startswith("Software iWARP"):
        return "siw"
    if description == "rxe" or os.path.isfile(f"{path}/parent") or "/devices/virtual/" in path:
        return "siw" if "RNIC" in (read(f"{path}/node_type") or "") else "rxe"
    return None


def _visible_devices(root: str, functions: dict[str, Function]) -> dict[str, list[_Device]]:
    """Grouped by physical function."""
    folder = f"{root}/sys/class/infiniband"
    groups = defaultdict(list)
    for name in entries(folder):
        path = link_target(f"{folder}/{name}") or f"{folder}/{name}"
        below = path if "/devices/" in path.removeprefix(root) else os.path.realpath(f"{path}/device")
        function = next((functions[part] for part in reversed(below.split("/")) if part in functions), None)
        groups[function.physical if function else name].append(_Device(name, path, function))
    return groups


def _on_bus(nic: Nic, function: Function, physical: Function) -> Nic:
    return nic.but(
        pci=function.address,
        device_id=function.device_id,
        driver=function.driver,
        numa=function.numa,
        iommu=function.iommu(),
        degraded_link=physical.degraded_link(slows_when_idle=False),
    )


def _ports(device: _Device, functions: dict[str, Function]) -> list[Nic]:
    numbers = sorted(entries(f"{device.path}/ports"), key=natural) or ["1"]
    if len(numbers) > _MOST_PHYSICAL_PORTS:
        del numbers[1:]  # In switchdev mode the rest represent VFs.
    software = _software_driver(device.path)
    nics = []
    for number in numbers:
        port = f"{device.path}/ports/{number}"
        state, rate = read(f"{port}/state"), read_number(f"{port}/rate")
        nic = Nic(
            name=device.name if number == "1" else f"{device.name}:{number}",
            driver=software,
            link_layer=read(f"{port}/link_layer"),
            active=None if state is None else "ACTIVE" in state,
            gbps=int(rate) if rate and rate.is_integer() else rate,
        )
        if device.function and not software:
            nic = _on_bus(nic, device.function, functions.get(device.function.physical, device.function))
        nics.append(nic)
    return nics


def _should_have_device(root: str, function: Function) -> bool:
    if function.driver is None or function.device_class >> 8 not in (0x02, 0x0C):
        return False
    if any(os.path.isdir(f"{function.path}/{folder}") for folder in ("infiniband", "infiniband_verbs")):
        return True
    if function.driver not in _RDMA_MODULES:
        return False
    modules = f"{root}/sys/module"
    known_unloaded = os.path.isdir(f"{modules}/{function.driver}") and not os.path.isdir(
        f"{modules}/{_RDMA_MODULES[function.driver]}"
    )
    return not known_unloaded


def _served_by_sibling(function: Function, groups: dict[str, list[_Device]]) -> bool:
    """A bond, or a device with several ports, is one RDMA device on the card's first function."""
    slot = function.address.rpartition(".")[0]
    siblings = [device for number in range(8) for device in groups.get(f"{slot}.{number}", ())]
    enslaved = any(
        os.path.isdir(f"{function.path}/net/{interface}/bonding_slave")
        for interface in entries(f"{function.path}/net")
    )
    return any(
        enslaved or "bond" in device.name or len(entries(f"{device.path}/ports")) > 1 for device in siblings
    )


def _hidden(function: Function, functions: dict[str, Function]) -> Nic:
    verbs = f"{function.path}/infiniband_verbs"
    name = next((read(f"{verbs}/{node}/ibdev") for node in entries(verbs)), None)
    nic = Nic(name=name or function.address, hidden=True)
    return _on_bus(nic, function, functions.get(function.physical, function))


def find_nics(root: str, functions: dict[str, Function]) -> list[Nic]:
    groups = _visible_devices(root, functions)
    nics: dict[str, Nic] = {}
    for devices in groups.values():
        first = min(device.precedence() for device in devices)
        for device in devices:
            if device.precedence() == first:
                nics |= {nic.name: nic for nic in _ports(device, functions)}
    covered = set(groups)
    for function in functions.values():
        if function.physical in covered or not _should_have_device(root, function):
            continue
        if not _served_by_sibling(function, groups):
            covered.add(function.physical)
            nic = _hidden(function, functions)
            nic = nic.but(name=function.address) if nic.name in nics else nic
            nics[nic.name] = nic
    return sorted(nics.values(), key=lambda nic: natural(nic.name))
