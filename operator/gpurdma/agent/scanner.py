"""What the agent sees of its machine. Most looks read a few files, and only decide whether to scan."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from gpurdma.host.files import entries, link_name, read, read_bytes, read_number
from gpurdma.model.resource import Status

_LISTED = ("sys/bus/pci/devices", "sys/class/infiniband", "sys/class/infiniband_verbs", "sys/module")
_IN_THE_PATH = {
    *("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem", "ib_core", "ib_uverbs"),
    *("mlx5_ib", "mlx4_ib", "efa", "bnxt_re", "irdma", "ionic_rdma", "mana_ib", "rdma_rxe", "siw"),
}
"""The modules that a probe's bytes depend on. A report lists others too."""


@dataclass(frozen=True)
class Snapshot:
    """One scan of the machine."""

    status: Status
    cards: dict[str, str]
    """For each NIC's PCI address, that of its physical function."""
    driver_versions: dict[str, str | None]
    booted_at: float | None
    """On the monotonic clock."""

    def fingerprint(self, known: Status) -> str:
        """A digest of the software that runs now, with the drivers of the NICs that `known` lists."""
        gpu_drivers = {f"{gpu.driver} {gpu.kernel_module}" for gpu in self.status.known_gpus if gpu.driver}
        return self._digest(known, sorted(gpu_drivers))

    def has_software_of(self, known: Status) -> bool:
        """Say whether the results in `known` still hold. They do beside a module that has been loaded since."""
        host = self.status.host
        earlier = known.host
        modules = [module for module in host.loaded_modules if module in (earlier.loaded_modules)]
        clients = earlier.peer_memory_clients
        if not set(clients or ()) <= set(host.peer_memory_clients or ()):
            return False
        then = replace(
            self, status=self.status.but(host=host.but(modules=modules, peer_memory_clients=clients))
        )
        return known.fingerprint in (then.fingerprint(known), then._digest_with_devices(known))

    def _digest_with_devices(self, known: Status) -> str:
        """Version 0.1.0 digested the devices as well, and its results hold after an upgrade."""
        drivable = [gpu for gpu in self.status.known_gpus if gpu.maker.runtime]
        gpus = [(gpu.pci, gpu.driver, gpu.kernel_module, gpu.bound_to) for gpu in drivable]
        cards = sorted({self.cards.get(nic.pci, nic.pci) for nic in known.known_nics if nic.pci})
        return self._digest(known, gpus, cards)

    def has_modules_beyond(self, known: Status) -> bool:
        """Say whether a module that could give a GPU a new path has been loaded since `known` was seen."""
        host = self.status.host
        modules = _IN_THE_PATH.intersection(host.loaded_modules).difference(known.host.loaded_modules)
        clients = set(host.peer_memory_clients or ()).difference(known.host.peer_memory_clients or ())
        return bool(modules or clients)

    def _digest(self, known: Status, *more: object) -> str:
        host, drivers = self.status.host, {nic.driver for nic in known.known_nics if nic.pci and nic.driver}
        kernel = host.boot_id, host.kernel, sorted(_IN_THE_PATH.intersection(host.loaded_modules))
        versions = [(driver, self.driver_versions.get(driver)) for driver in sorted(drivers)]
        grounds = [*kernel, host.peer_memory_clients, *more, versions]
        return hashlib.sha256(json.dumps(grounds).encode()).hexdigest()[:16]


class Scanner:
    """Scans when a file that it watches has changed, and otherwise once in `interval`."""

    def __init__(self, root: Path, scan: Callable[[Path], Status], interval: float, now: float) -> None:
        self._root, self._scan, self._interval = root, scan, interval
        uptime = read_number(f"{root}/proc/uptime")
        self._snapshot = Snapshot(Status(), {}, {}, None if uptime is None else now - uptime)
        self._watched: list[object] = []
        self._scan_at = now

    def look(self, now: float) -> Snapshot:
        """The same object as before, while nothing has changed."""
        # These are read before the scan, so that a change during the scan shows next time.
        versions = {
            driver: read(f"{self._root}/sys/module/{driver}/version")
            or read(f"{self._root}/sys/module/{driver}/srcversion")
            for driver in entries(f"{self._root}/sys/bus/pci/drivers")
        }
        watched = [versions, *self._read_watched()]
        if watched != self._watched or now >= self._scan_at:
            status, devices = self._scan(self._root), f"{self._root}/sys/bus/pci/devices"
            cards = {
                n.pci: link_name(f"{devices}/{n.pci}/physfn") or n.pci for n in status.known_nics if n.pci
            }
            self._snapshot = Snapshot(status, cards, versions, self._snapshot.booted_at)
            self._watched, self._scan_at = watched, now + self._interval
        return self._snapshot

    def _read_watched(self) -> list[object]:
        """A few listings, and a few files for each GPU and physical port, however many VFs there are."""
        root, gpus, nics = self._root, self._snapshot.status.known_gpus, self._snapshot.status.known_nics
        seen: list[object] = [entries(f"{root}/{folder}") for folder in _LISTED]
        files = [f"{root}/proc/sys/kernel/random/boot_id", f"{root}/proc/driver/nvidia/version"]
        for function in (f"{root}/sys/bus/pci/devices/{gpu.pci}" for gpu in gpus):
            seen += [link_name(f"{function}/driver"), read_bytes(f"{function}/config", 4)]
            # An idle GPU lowers its link's speed, so only the width tells.
            files.append(f"{function}/current_link_width")
        for nic in nics:
            device, _, number = nic.name.partition(":")
            port = f"{root}/sys/class/infiniband/{device}/ports/{number or 1}"
            link = f"{root}/sys/bus/pci/devices/{self._snapshot.cards.get(nic.pci or '')}/current_link"
            files += [f"{port}/state", f"{port}/rate", f"{link}_speed", f"{link}_width"]
        return [*seen, *map(read, files)]
