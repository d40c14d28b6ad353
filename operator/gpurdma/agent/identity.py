"""Tells which of the devices that the agent remembers is the one that it sees. A name never does: udev changes those."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from gpurdma.model.observations import Gpu, Nic


class DeviceId(NamedTuple):
    """What a GPU or a NIC's port is known by."""

    unique: str | None
    """Its UUID or GUID, where it has one of its own."""
    address: str
    """The PCI address of its physical function. A software device has only its name."""
    port: str = ""
    """The number of a NIC's port, for all but the first."""


def gpu_id(gpu: Gpu) -> DeviceId:
    """Identify a GPU. Only its driver tells the UUID, so a scan knows it by its address alone."""
    return DeviceId(gpu.uuid, gpu.pci)


def nic_id(nic: Nic, physical_functions: Mapping[str, str]) -> DeviceId:
    """Identify a port. Any of its VFs may stand for it, and a CNI gives those new GUIDs, so theirs do not count."""
    if nic.pci is None:
        return DeviceId(None, nic.name)
    physical = physical_functions.get(nic.pci, nic.pci)
    has_guid = nic.pci == physical and (nic.guid or "").strip("0:")
    # A NIC that is out of sight has its address for a name.
    port = "" if nic.name == nic.pci else nic.name.partition(":")[2]
    return DeviceId(nic.guid if has_guid else None, physical, port)


def match(seen: Collection[DeviceId], known: Collection[DeviceId]) -> dict[DeviceId, DeviceId]:
    """Find the known device for each that is seen: by its UUID or GUID, and else by its address and port."""
    known_parts = _by_part(known)
    matches = {device: known_parts[part] for part, device in _by_part(seen).items() if part in known_parts}
    taken = set(matches.values())
    places = {(device.address, device.port): device for device in known if device not in taken}
    for device in seen:
        place = (device.address, device.port)
        if device not in matches and place in places:
            matches[device] = places.pop(place)
    return matches


def is_same_part(seen: DeviceId, known: DeviceId) -> bool:
    """Say whether what was found of a known device holds for its match. A new part, or one that moved, is untested."""
    is_replaced = seen.unique and known.unique and seen.unique != known.unique
    return seen.address == known.address and not is_replaced


def _by_part(devices: Collection[DeviceId]) -> dict[tuple[str | None, str], DeviceId]:
    """Index the devices by their UUID or GUID and their port, leaving out any two that claim the same."""
    claims = Counter((device.unique, device.port) for device in devices)
    named = [device for device in devices if device.unique and claims[device.unique, device.port] == 1]
    return {(device.unique, device.port): device for device in named}
