"""Finds what a node booted without: an empty PCIe port, where the same board's other ports have a device.

Most servers have spare slots, so an empty port alone says nothing. It counts only against a clear majority.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from gpurdma.host.files import entries
from gpurdma.host.mellanox import Mellanox
from gpurdma.host.pci import BRIDGE_CLASS, Function, Functions
from gpurdma.model.vendors import NVIDIA

_NVSWITCH_CLASS = 0x0680
_ACCELERATOR_CLASS = 0x1200
_NETWORK = 0x02
_GPUS_ON_A_BASEBOARD = 8
_GPUS_ON_A_DATA_DIRECT_TRAY = 4
_UNKNOWN_PORT = "unknown"

Place = tuple[tuple[str | None, str], ...]
"""A way down from a root port: each bridge below it, by its model and its number on its own bus."""


def _is_nic(function: Function) -> bool:
    """Say whether a function is a NIC. Where sysfs withholds its class, a uverbs node shows one."""
    if function.device_class is None:
        return bool(entries(f"{function.path}/infiniband_verbs"))
    return function.device_class >> 8 == _NETWORK


def nics_given_away(functions: Functions) -> list[str]:
    """List the NICs that are bound to vfio, for virtual machines. A VF is left out, as its port stays with the host."""
    held = [one for one in functions.values() if "vfio" in (one.driver or "") or one.driver == "pci-stub"]
    return [function.address for function in held if _is_nic(function) and not function.is_virtual]


def _root_port(function: Function) -> str:
    return function.bridges[0]


def _models(place: Place) -> tuple[str | None, ...]:
    """Reduce a place to the models of its bridges."""
    return tuple(model for model, _ in place)


class Slots:
    """A node's PCI tree, seen as like places below different root ports."""

    def __init__(self, functions: Functions, mellanox: Mellanox, gpus: Sequence[Function]) -> None:
        self._functions = functions
        self._mellanox = mellanox
        self._gpu_count = len(gpus)
        self._gpus = [gpu for gpu in gpus if gpu.bridges]
        self._roots_with_gpu = {_root_port(gpu) for gpu in self._gpus}
        self._below_a_switch = [function for function in functions.values() if len(function.bridges) > 1]

    def lacking_gpus(self) -> list[str]:
        """List the ports of the GPUs that a whole baseboard lacks."""
        whole = _GPUS_ON_A_DATA_DIRECT_TRAY if self._mellanox.data_direct else _GPUS_ON_A_BASEBOARD
        missing = -self._gpu_count % whole
        if not missing or missing >= whole / 2:
            return []
        gpu_places = {self._place(gpu.bridges) for gpu in self._gpus}
        candidates = self._empty_ports_like(gpu_places)
        likeliest = [port.address for port in candidates[:missing]]
        if self._has_nvswitches() or self._is_flat_with_rails_for(whole):
            # Firmware may hide a port that did not train, and a VM has none.
            return likeliest + [_UNKNOWN_PORT] * (missing - len(likeliest))
        if self._mellanox.data_direct or all(gpu.device_class == _ACCELERATOR_CLASS for gpu in self._gpus):
            return likeliest
        # With no sign of a baseboard, only a rail that is left without its GPU shows that one is missing.
        # Servers are sold with fewer GPUs than slots, but in pairs.
        if missing > 1:
            return []
        roots = self._roots_with_only_a_rail()
        beside_a_rail = [
            port.address
            for port in candidates
            if _root_port(port) in roots and self._place_of_port(port) in gpu_places
        ]
        return beside_a_rail if len(beside_a_rail) == missing else []

    def lacking_nics(self) -> dict[str, list[str]]:
        """List, for each GPU, the ports of the NICs that its switch lacks."""
        lacking: dict[str, list[str]] = {root: [] for root in self._roots_with_gpu}
        for port in self._empty_ports:
            if _root_port(port) in lacking and self._others_hold_a_nic(port):
                lacking[_root_port(port)].append(port.address)
        for orphan in self._mellanox.orphans():
            if orphan.bridges and _root_port(orphan) in lacking:
                lacking[_root_port(orphan)].append(orphan.bridges[-1])
        return {gpu.address: lacking[_root_port(gpu)] for gpu in self._gpus}

    def gpu_bridges(self) -> int:
        """Count the bridges below the GPUs' root ports. One more can make NCCL choose other NICs."""
        bridges = [function for function in self._functions.values() if function.device_class == BRIDGE_CLASS]
        return sum(bool(bridge.bridges) and _root_port(bridge) in self._roots_with_gpu for bridge in bridges)

    @cached_property
    def _empty_ports(self) -> list[Function]:
        """The ports of switches that have nothing below them."""
        occupied = {function.bridges[-1] for function in self._functions.values() if function.bridges}
        unoccupied = [function for function in self._below_a_switch if function.address not in occupied]
        return [function for function in unoccupied if function.device_class == BRIDGE_CLASS]

    @cached_property
    def _nics(self) -> list[Function]:
        """The NICs that lie below a switch."""
        return [function for function in self._below_a_switch if _is_nic(function)]

    @cached_property
    def _nics_beside_gpus(self) -> list[Function]:
        """Those of them that share a root port with a GPU."""
        return [nic for nic in self._nics if _root_port(nic) in self._roots_with_gpu]

    def _place(self, bridges: Sequence[str]) -> Place:
        """Describe the way through these bridges, so that it can be compared with one below another root port."""
        known = [self._functions[address] for address in bridges[1:] if address in self._functions]
        return tuple((bridge.device_id, bridge.address.rpartition(":")[2]) for bridge in known)

    def _place_of_port(self, port: Function) -> Place:
        """Describe the place that a device in this port would have."""
        return self._place([*port.bridges, port.address])

    def _empty_ports_like(self, gpu_places: set[Place]) -> list[Function]:
        """List the empty ports behind the same models of bridge as a GPU, the likeliest to lack a GPU first."""

        def unlikeliness(port: Function) -> tuple[bool, bool]:
            return _root_port(port) in self._roots_with_gpu, self._place_of_port(port) not in gpu_places

        gpu_models = set(map(_models, gpu_places))
        ports = [port for port in self._empty_ports if _models(self._place_of_port(port)) in gpu_models]
        return sorted(ports, key=unlikeliness)

    def _roots_with_only_a_rail(self) -> set[str]:
        """Find the root ports that have no GPU, and have a NIC in the place where the others have a rail."""
        rail_places = {self._place(nic.bridges) for nic in self._nics_beside_gpus}
        with_rail = {_root_port(nic) for nic in self._nics if self._place(nic.bridges) in rail_places}
        return with_rail - self._roots_with_gpu

    def _is_flat_with_rails_for(self, whole: int) -> bool:
        """Say whether this is a VM with a whole board's NICs. One that is given those is given the GPUs too."""
        if self._gpus:
            return False
        models = Counter(function.device_id for function in self._functions.values() if _is_nic(function))
        return whole in models.values()

    def _has_nvswitches(self) -> bool:
        """Say whether the node has NVSwitches, or the function that manages them."""
        if self._mellanox.management_slots:
            return True
        of_nvidia = [function for function in self._functions.values() if function.vendor == NVIDIA.pci_id]
        return any(function.device_class == _NVSWITCH_CLASS for function in of_nvidia)

    def _others_hold_a_nic(self, port: Function) -> bool:
        """Say whether most switches have a NIC of one model in this place, and this switch lacks it."""
        place = self._place_of_port(port)
        in_place = [nic for nic in self._nics_beside_gpus if self._place(nic.bridges) == place]
        return any(
            self._most_have_more(port, model, in_place) for model in {nic.device_id for nic in in_place}
        )

    def _most_have_more(self, port: Function, model: str | None, in_place: Sequence[Function]) -> bool:
        """Say whether most switches have this model among `in_place`, and more of it than the switch of this port."""
        # The functions of one adapter share the port above them, and count once.
        root_of_port = {
            nic.bridges[-1]: _root_port(nic) for nic in self._nics_beside_gpus if nic.device_id == model
        }
        adapters = Counter(root_of_port.values())
        holders = {_root_port(nic) for nic in in_place if nic.device_id == model}
        richer = {root for root in holders if adapters[root] > adapters[_root_port(port)]}
        return len(richer) > len(self._roots_with_gpu) / 2
