"""The links to the network of a port that has several. Such a port stays active, at its full rate, while one is up."""

import os
import re

from gpurdma.host.files import entries, read
from gpurdma.model.text import natural

_FUNCTIONS_OF_A_DEVICE = 8


def states(physical: str) -> dict[str, bool]:
    """Name each uplink of the physical function in this folder, and say whether it is up. A plain port has none."""
    served = _served_functions(physical)
    found = _infiniband_planes(physical)
    if len(served) > 1 and not found:
        found = _bond_members(served) or _ethernet_planes(physical, served)
    return found if len(found) > 1 else {}


def _served_functions(physical: str) -> list[str]:
    """List the folders of a physical function, and of those on its card that have no RDMA device of their own."""
    card = [f"{physical.rpartition('.')[0]}.{number}" for number in range(_FUNCTIONS_OF_A_DEVICE)]

    def is_served(function: str) -> bool:
        stands_alone = os.path.lexists(f"{function}/physfn") or entries(f"{function}/infiniband")
        return os.path.isdir(f"{function}/net") and not stands_alone

    return [function for function in card if function == physical or is_served(function)]


def _bond_members(served: list[str]) -> dict[str, bool]:
    """Read the state of each member of a bond."""
    statuses = {
        interface: read(f"{function}/net/{interface}/bonding_slave/mii_status")
        for function in served
        for interface in entries(f"{function}/net")
    }
    return {interface: status == "up" for interface, status in statuses.items() if status}


def _ports(device: str) -> list[str]:
    return sorted(entries(f"{device}/ports"), key=natural)


def _is_down(device: str, port: str) -> bool:
    return "DOWN" in (read(f"{device}/ports/{port}/state") or "")


def _infiniband_planes(physical: str) -> dict[str, bool]:
    """Read the planes of an XDR port. Each is a port of a second device, which has no uverbs node."""
    devices = entries(f"{physical}/infiniband")
    if len(devices) < 2:
        return {}
    nodes = f"{physical}/infiniband_verbs"
    with_verbs = {read(f"{nodes}/{node}/ibdev") for node in entries(nodes)}
    if not with_verbs or None in with_verbs:
        return {}
    folders = {name: f"{physical}/infiniband/{name}" for name in devices if name not in with_verbs}
    return {
        f"{name}:{port}": not _is_down(folder, port)
        for name, folder in folders.items()
        for port in _ports(folder)
    }


def _uplink_interface(function: str) -> str | None:
    """Name the interface of a function's own cable, among those that stand for its VFs."""
    for interface in entries(f"{function}/net"):
        if re.fullmatch(r"p\d+", read(f"{function}/net/{interface}/phys_port_name") or ""):
            return interface
    return None


def _ethernet_planes(physical: str, served: list[str]) -> dict[str, bool]:
    """Read the planes of a switchdev card whose functions share one RDMA device, with a run of ports for each."""
    device = next((f"{physical}/infiniband/{name}" for name in entries(f"{physical}/infiniband")), None)
    ports = _ports(device) if device else []
    if device is None or len(ports) <= len(served):
        return {}
    run, uneven = divmod(len(ports), len(served))
    planes = {}
    for index, function in enumerate(served):
        interface = _uplink_interface(function)
        if interface is None:
            continue
        if state := read(f"{function}/net/{interface}/operstate"):
            planes[interface] = state != "down"
        elif not uneven:
            # The kernel's version decides whether the uplink is the first port of its run, or the last.
            ends = (ports[index * run], ports[(index + 1) * run - 1])
            planes[interface] = not all(_is_down(device, port) for port in ends)
    return planes
