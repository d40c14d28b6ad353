"""Collects the machine's devices. Most looks read a few files, and only decide whether to scan."""

from collections.abc import Callable
from pathlib import Path

from gpurdma.agent.collectors.collector import NotHere
from gpurdma.agent.snapshot import Snapshot
from gpurdma.host import uplinks
from gpurdma.host.files import entries, link_name, read, read_bytes, read_number
from gpurdma.host.scanning import NoSysfs
from gpurdma.host.stalls import READ_TIMEOUT, past_stalls, stalled_files
from gpurdma.model.observations import Gpu, Nic
from gpurdma.model.resource import Status

_WATCHED_FOLDERS = ("sys/bus/pci/devices", "sys/class/infiniband", "sys/class/infiniband_verbs", "sys/module")
_WATCHED_FILES = ("proc/sys/kernel/random/boot_id", "proc/driver/nvidia/version")


class Scanner:
    """Scans when a file that it watches has changed, and otherwise once in `interval`."""

    def __init__(
        self, root: Path, scan: Callable[[Path], Status], interval: float, read_timeout: float = READ_TIMEOUT
    ) -> None:
        self._root = root
        self._scan = scan
        self._interval = interval
        self._read_timeout = read_timeout
        self._snapshot: Snapshot | None = None
        self._watched: list[object] = []
        self._scanned_at = 0.0

    def look(self, now: float) -> Snapshot | NotHere:
        """Give the machine as it is now. That is the same object as before, while nothing has changed."""
        # These are read before the scan, so that a change during the scan shows next time.
        versions, watched = past_stalls(self._read_watched, self._read_timeout)
        if self._snapshot and watched == self._watched and now < self._scanned_at + self._interval:
            return self._snapshot
        try:
            status = self._scan(self._root)
        except NoSysfs as error:
            return NotHere(str(error))
        booted_at = self._snapshot.booted_at if self._snapshot else self._boot_time(now)
        self._snapshot = Snapshot(
            status,
            self._physical_functions(status),
            versions,
            booted_at,
            on_the_bus=set(entries(f"{self._root}/sys/bus/pci/devices")),
            with_an_interface={nic.name for nic in status.known_nics if self._interfaces(nic)},
        )
        self._watched = watched
        self._scanned_at = now
        return self._snapshot

    def _boot_time(self, now: float) -> float | None:
        uptime = read_number(f"{self._root}/proc/uptime")
        return None if uptime is None else now - uptime

    def _function(self, address: str | None) -> str:
        return f"{self._root}/sys/bus/pci/devices/{address}"

    def _interfaces(self, nic: Nic) -> list[str]:
        """List a RoCE port's network interfaces. An InfiniBand port lives on without its own."""
        return entries(f"{self._function(nic.pci)}/net") if nic.link_layer == "Ethernet" else []

    def _physical_functions(self, status: Status) -> dict[str, str]:
        addresses = [nic.pci for nic in status.known_nics if nic.pci]
        return {address: link_name(f"{self._function(address)}/physfn") or address for address in addresses}

    def _read_watched(self) -> tuple[dict[str, str | None], list[object]]:
        """Read the drivers' versions, and all that shows a change. The number of VFs adds nothing to this."""
        drivers = entries(f"{self._root}/sys/bus/pci/drivers")
        versions = {driver: self._version(driver) for driver in drivers}
        watched: list[object] = [versions, stalled_files()]
        watched += [entries(f"{self._root}/{folder}") for folder in _WATCHED_FOLDERS]
        watched += [read(f"{self._root}/{file}") for file in _WATCHED_FILES]
        if snapshot := self._snapshot:
            watched += [self._read_gpu(gpu) for gpu in snapshot.status.known_gpus]
            watched += [self._read_nic(nic, snapshot) for nic in snapshot.status.known_nics]
        return versions, watched

    def _version(self, driver: str) -> str | None:
        module = f"{self._root}/sys/module/{driver}"
        return read(f"{module}/version") or read(f"{module}/srcversion")

    def _read_gpu(self, gpu: Gpu) -> list[object]:
        function = self._function(gpu.pci)
        return [
            link_name(f"{function}/driver"),
            read_bytes(f"{function}/config", 4),
        ]

    def _read_nic(self, nic: Nic, snapshot: Snapshot) -> list[object]:
        device, _, number = nic.name.partition(":")
        port = f"{self._root}/sys/class/infiniband/{device}/ports/{number or 1}"
        function = self._function(snapshot.physical_functions.get(nic.pci or ""))
        return [
            read(f"{port}/state"),
            read(f"{port}/rate"),
            self._interfaces(nic),
            uplinks.states(function) if nic.uplinks else None,
            read(f"{function}/current_link_speed"),
            read(f"{function}/current_link_width"),
        ]
