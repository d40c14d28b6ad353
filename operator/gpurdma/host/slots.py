"""Finds what a node booted without: an empty PCIe port, where the same board's other ports have a device.

Most servers have spare slots, so an empty port alone says nothing. It counts only against a clear majority.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from gpurdma.host.files import entries
from gpurdma.host.mellanox import Mellanox
from gpurdma.host.pci import Function, Functions
from gpurdma.model.vendors import NVIDIA

_BRIDGE, _NVSWITCH, _ACCELERATOR = 0x0604, 0x0680, 0x1200
_NETWORK = 0x02
_GPUS_ON_A_BASEBOARD, _GPUS_ON_A_DATA_DIRECT_TRAY = 8, 4
_UNKNOWN_PORT = "unknown"

Place = tuple[tuple[str | None, str], ...]


def _is_nic(function: Function) -> bool:
    if function.device_class is None:
        return bool(entries(f"{function.path}/infiniband_verbs"))
    return function.device_class >> 8 == _NETWORK


class Slots:
    """A node's PCI tree, seen as like places below different root ports."""

    def __init__(self, functions: Functions, mellanox: Mellanox, gpus: Sequence[Function]) -> None:
        self._functions, self._mellanox = functions, mellanox
        self._count = len(gpus)
        self._gpus = [gpu for gpu in gpus if gpu.bridges]

    @cached_property
    def _empty(self) -> list[Function]:
        occupied = {function.bridges[-1] for function in self._functions.values() if function.bridges}
        below_a_switch = [function for function in self._functions.values() if len(function.bridges) > 1]
        return [f for f in below_a_switch if f.address not in occupied and f.device_class == _BRIDGE]

    @cached_property
    def _nics(self) -> list[Function]:
        below_a_switch = [function for function in self._functions.values() if len(function.bridges) > 1]
        return [function for function in below_a_switch if _is_nic(function)]

    def _place(self, bridges: Sequence[str]) -> Place:
        """Each bridge below the root port, by its model and its number on its own bus."""
        known = [self._functions[at] for at in bridges[1:] if at in self._functions]
        return tuple((bridge.device_id, bridge.address.rpartition(":")[2]) for bridge in known)

    def _place_of_port(self, port: Function) -> Place:
        return self._place([*port.bridges, port.address])

    def lacking_gpus(self) -> list[str]:
        """The ports of the GPUs that a whole baseboard lacks."""
        whole = _GPUS_ON_A_DATA_DIRECT_TRAY if self._mellanox.data_direct else _GPUS_ON_A_BASEBOARD
        missing = -self._count % whole
        if not missing or 2 * missing >= whole:
            return []
        places = {self._place(gpu.bridges) for gpu in self._gpus}
        models = {tuple(model for model, _ in place) for place in places}
        with_gpu = {gpu.bridges[0] for gpu in self._gpus}
        like = [port for port in self._empty if tuple(m for m, _ in self._place_of_port(port)) in models]
        like.sort(key=lambda port: (port.bridges[0] in with_gpu, self._place_of_port(port) not in places))
        ports = [port.address for port in like[:missing]]
        if self._has_nvswitches() or self._is_flat_with_rails_for(whole):
            # Firmware may hide a port that did not train, and a VM has none.
            return ports + [_UNKNOWN_PORT] * (missing - len(ports))
        if self._mellanox.data_direct or all(gpu.device_class == _ACCELERATOR for gpu in self._gpus):
            return ports
        # With no sign of a baseboard, only a rail that is left without its GPU shows that one is missing.
        rail_places = {self._place(nic.bridges) for nic in self._nics if nic.bridges[0] in with_gpu}
        bereft = {nic.bridges[0] for nic in self._nics if self._place(nic.bridges) in rail_places} - with_gpu
        ports = [p.address for p in like if p.bridges[0] in bereft and self._place_of_port(p) in places]
        return ports if len(ports) == missing else []

    def _is_flat_with_rails_for(self, whole: int) -> bool:
        """A VM that is given a whole board's NICs is given its GPUs too."""
        nics = Counter(f.device_id for f in self._functions.values() if not self._gpus and _is_nic(f))
        return whole in nics.values()

    def _has_nvswitches(self) -> bool:
        nvidias = [function for function in self._functions.values() if function.vendor == NVIDIA.pci_id]
        return bool(self._mellanox.management_slots) or any(f.device_class == _NVSWITCH for f in nvidias)

    def lacking_nics(self) -> dict[str, list[str]]:
        """For each GPU, the ports of the NICs that its switch lacks."""
        with_gpu = {gpu.bridges[0] for gpu in self._gpus}
        lacking: dict[str, list[str]] = {root: [] for root in with_gpu}
        for port in self._empty:
            if port.bridges[0] in with_gpu and self._others_hold_a_nic(port, with_gpu):
                lacking[port.bridges[0]].append(port.address)
        for orphan in self._mellanox.orphans():
            if orphan.bridges and orphan.bridges[0] in with_gpu:
                lacking[orphan.bridges[0]].append(orphan.bridges[-1])
        return {gpu.address: lacking[gpu.bridges[0]] for gpu in self._gpus}

    def _others_hold_a_nic(self, port: Function, roots: set[str]) -> bool:
        """Most switches have a NIC in this place, and more of its model than this switch has anywhere."""
        nics, place = [nic for nic in self._nics if nic.bridges[0] in roots], self._place_of_port(port)
        in_place = [nic for nic in nics if self._place(nic.bridges) == place]
        models = {nic.device_id for nic in in_place}
        cards = Counter(
            root for root, _ in {(n.bridges[0], n.bridges[-1]) for n in nics if n.device_id in models}
        )
        richer = {nic.bridges[0] for nic in in_place if cards[nic.bridges[0]] > cards[port.bridges[0]]}
        return 2 * len(richer) > len(roots)
