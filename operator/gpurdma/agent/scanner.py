"""What the agent sees of its machine. Most looks are a glance, which only decides whether to scan."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpurdma.host import pci
from gpurdma.host.files import entries, link_name, read, read_number
from gpurdma.model.resource import Status

_LISTED = ("sys/bus/pci/devices", "sys/class/infiniband", "sys/class/infiniband_verbs", "sys/module")
_NOT_IN_THE_PATH = {"gdrdrv"}


@dataclass(frozen=True)
class Snapshot:
    status: Status
    fingerprint: str
    cards: dict[str, str]
    """For each NIC's PCI address, that of its physical function."""
    booted_at: float | None
    """On the monotonic clock."""


def fingerprint(status: Status, cards: dict[str, str], nic_drivers: dict[str, str | None]) -> str:
    """Ports, names and VFs are left out: they change under running jobs, and void nothing."""
    host = status.host
    grounds = [
        host.boot_id,
        host.kernel,
        sorted(set(host.modules or ()) - _NOT_IN_THE_PATH),
        host.peer_memory_clients,
        [(gpu.pci, gpu.driver, gpu.kernel_module, gpu.bound_to) for gpu in status.gpus or ()],
        sorted(set(cards.values())),
        sorted(nic_drivers.items()),
    ]
    return hashlib.sha256(json.dumps(grounds).encode()).hexdigest()[:16]


class Scanner:
    def __init__(
        self, root: Path, scan: Callable[[Path], Status], rescan_interval: float, now: float
    ) -> None:
        self._root = root
        self._scan_root = scan
        self._rescan_interval = rescan_interval
        uptime = read_number(f"{root}/proc/uptime")
        self._booted_at = None if uptime is None else now - uptime
        self._snapshot: Snapshot | None = None
        self._glance: list[object] = []
        self._rescan_at = 0.0

    def look(self, now: float) -> Snapshot:
        """The same object as before, while nothing has changed."""
        glance = self._take_glance()
        if self._snapshot is None or glance != self._glance or now >= self._rescan_at:
            # The glance is the one from before the scan, so a change during the scan shows next time.
            self._snapshot, self._glance = self._scan(), glance
            self._rescan_at = now + self._rescan_interval
        return self._snapshot

    def _scan(self) -> Snapshot:
        status = self._scan_root(self._root)
        devices = f"{self._root}/sys/bus/pci/devices"
        on_bus = [nic for nic in status.nics or () if nic.pci]
        cards = {nic.pci: pci.Function(nic.pci, f"{devices}/{nic.pci}").physical for nic in on_bus if nic.pci}
        drivers = {driver: self._version(driver) for driver in {nic.driver for nic in on_bus} if driver}
        return Snapshot(status, fingerprint(status, cards, drivers), cards, self._booted_at)

    def _version(self, module: str) -> str | None:
        folder = f"{self._root}/sys/module/{module}"
        return read(f"{folder}/version") or read(f"{folder}/srcversion")

    def _take_glance(self) -> list[object]:
        """A few listings and two files for each physical port, however many VFs there are."""
        root = self._root
        glance: list[object] = [entries(f"{root}/{folder}") for folder in _LISTED]
        glance += [
            read(f"{root}/proc/{file}") for file in ("sys/kernel/random/boot_id", "driver/nvidia/version")
        ]
        last = self._snapshot.status if self._snapshot else Status()
        gpus, nics = last.gpus or [], last.nics or []
        glance += [link_name(f"{root}/sys/bus/pci/devices/{gpu.pci}/driver") for gpu in gpus]
        glance += map(self._version, sorted({"amdgpu", *(nic.driver for nic in nics if nic.driver)}))
        for nic in nics:
            device, _, number = nic.name.partition(":")
            port = f"{root}/sys/class/infiniband/{device}/ports/{number or 1}"
            glance += [read(f"{port}/state"), read(f"{port}/rate")]
        return glance
