"""One scan of the machine, and whether the software that it shows is that of earlier results."""

import hashlib
import json
from collections.abc import Mapping, Set
from dataclasses import dataclass

from gpurdma.model.observations import Host
from gpurdma.model.resource import Status

_MODULES_IN_THE_PATH = {
    *("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem", "ib_core", "ib_uverbs"),
    *("mlx5_ib", "mlx4_ib", "efa", "bnxt_re", "irdma", "ionic_rdma", "mana_ib", "rdma_rxe", "siw"),
}
"""The modules that a probe's bytes depend on. A report lists others too."""


def _modules(host: Host) -> set[str]:
    return _MODULES_IN_THE_PATH.intersection(host.loaded_modules)


def _ways_in(host: Host) -> set[str]:
    """Name the modules and the peer-memory clients through which a NIC may reach a GPU."""
    return _modules(host).union(host.peer_memory_clients or ())


@dataclass(frozen=True)
class Snapshot:
    """What one scan found."""

    status: Status
    physical_functions: Mapping[str, str]
    """For each NIC's PCI address, that of its physical function."""
    driver_versions: Mapping[str, str | None]
    booted_at: float | None
    on_the_bus: Set[str]
    """The address of every PCI function, with a driver or not."""
    with_an_interface: Set[str]
    """The NICs that have a network interface on the host."""

    def fingerprint(self, known: Status) -> str:
        """Digest the software that runs now, with the drivers of the NICs that `known` lists."""
        return self._digest(known, self.status.host)

    def has_software_of(self, known: Status) -> bool:
        """Say whether the results in `known` still hold. They do beside a module that has been loaded since."""
        nothing_was_unloaded = _ways_in(known.host) <= _ways_in(self.status.host)
        return nothing_was_unloaded and known.fingerprint == self._digest(known, known.host)

    def has_modules_beyond(self, known: Status) -> bool:
        """Say whether a module that could give a GPU a new path has been loaded since `known` was seen."""
        return bool(_ways_in(self.status.host) - _ways_in(known.host))

    def _digest(self, known: Status, modules_of: Host) -> str:
        """Digest the boot and the drivers. Stored reports hold such a digest, so its form must not change."""
        host = self.status.host
        gpu_drivers = {f"{gpu.driver} {gpu.kernel_module}" for gpu in self.status.known_gpus if gpu.driver}
        nic_drivers = {nic.driver for nic in known.known_nics if nic.pci and nic.driver}
        software = [
            host.boot_id,
            host.kernel,
            sorted(_modules(modules_of)),
            modules_of.peer_memory_clients,
            sorted(gpu_drivers),
            [(driver, self.driver_versions.get(driver)) for driver in sorted(nic_drivers)],
        ]
        return hashlib.sha256(json.dumps(software).encode()).hexdigest()[:16]
