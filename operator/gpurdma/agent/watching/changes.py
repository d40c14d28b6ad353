"""Notices a new kernel, driver, firmware or part, since a fault so often follows one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from gpurdma.agent.watching.history import entry
from gpurdma.agent.watching.readings import Rail
from gpurdma.model.history import Entry
from gpurdma.model.observations import Observations


class Version(NamedTuple):
    """A version or a serial number, as one look found it."""

    what: str
    value: str | None
    place: str = ""
    """What tells it from others of its kind. A part that is replaced keeps its place."""
    device: str | None = None

    @property
    def key(self) -> str:
        return f"{self.what} {self.place}"


def versions_of(
    known: Observations, rails: Iterable[Rail], drivers: Mapping[str, str | None]
) -> Iterator[Version]:
    """List what a node runs and is made of. `drivers` has the version of each kernel driver."""
    yield Version("The kernel", known.host.kernel)
    for gpu in known.known_gpus:
        yield Version("The GPU driver", gpu.driver, gpu.vendor or "")
        yield Version("The GPU's serial number", gpu.serial, gpu.pci, gpu.pci)
        yield Version("The GPU's UUID", gpu.uuid, gpu.pci, gpu.pci)
    for rail in rails:
        nic = rail.nic
        place = f"{rail.id.address} {rail.id.port}"
        yield Version(f"The driver {nic.driver}", drivers.get(nic.driver or ""))
        yield Version("The NIC's firmware", nic.firmware, place, nic.name)
        yield Version("The NIC's serial number", nic.serial, place, nic.name)
        yield Version("The NIC's GUID", rail.id.unique, place, nic.name)


def changes(
    before: Mapping[str, str], seen: Iterable[Version], wall: datetime
) -> tuple[dict[str, str], list[Entry]]:
    """Give the versions to remember, and an entry for each change. What cannot be seen just now has not changed."""
    after = dict(before)
    devices: dict[str, list[str | None]] = defaultdict(list)
    for version in seen:
        if not version.value:
            continue
        earlier = after.get(version.key, version.value)
        after[version.key] = version.value
        if earlier != version.value:
            devices[f"{version.what} went from {earlier} to {version.value}"].append(version.device)
    told = [
        entry(wall, "Changed", f"{change}.", named[0])
        if len(named) == 1
        else entry(wall, "Changed", f"{change}, on {len(named)} devices.")
        for change, named in devices.items()
    ]
    return after, told
