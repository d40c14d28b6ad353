"""Finds the claims under which the scheduler can give a GPU only with a NIC that has passed as its rail.

A claim always selects its NIC by address, as no attribute tells a rail from a front-end port on the same switch.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpurdma.claims.nodes import Node
from gpurdma.model.slices import ADDRESSES, UUIDS, Device
from gpurdma.model.text import listed, plural

_PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
_SINGLE_VALUES = {"string", "int", "bool", "version"}
"""The types of attribute that match by being equal. Lists match where they overlap."""


class NoClaimError(Exception):
    """No claim fits the nodes. The text says why."""


class Choice(NamedTuple):
    """The devices whose attribute has one of these values."""

    attribute: str
    values: tuple[str, ...]

    def admits(self, device: Device) -> bool:
        return device.attributes.get(self.attribute, {}).get("string") in self.values


class Pair(NamedTuple):
    """What one claim selects."""

    nics: Choice
    gpus: Choice | None = None
    """None where any GPU will do."""
    number: int | None = None
    """The place of its one GPU, in the order of the GPUs' addresses."""


@dataclass(frozen=True)
class Pairing:
    """One claim that matches on an attribute, or else a claim for each GPU."""

    gpu_driver: str
    nic_driver: str
    pairs: Sequence[Pair]
    attribute: str | None = None
    misfit: str | None = None
    """Why the best attribute does not serve, where none does."""


def pair_up(nodes: Sequence[Node]) -> Pairing:
    """Finds claims that are right on each of these nodes."""
    gpu_driver = _driver_of({node.name: node.gpu_devices for node in nodes}, "GPUs")
    nic_driver = _driver_of({node.name: node.nic_devices for node in nodes}, "rails")
    drivers = (gpu_driver, nic_driver)
    nodes = [
        Node(node.name, node.status, [one for one in node.devices if one.driver in drivers]) for node in nodes
    ]
    rails = _choice([device for node in nodes for device in node.nic_devices])
    first_misfit = None
    for attribute in _candidates(nodes[0]):
        misfits = (_misfit(node, attribute, gpu_driver, rails) for node in nodes)
        misfit = next(filter(None, misfits), None)
        if misfit is None:
            return Pairing(gpu_driver, nic_driver, [Pair(rails)], attribute=attribute)
        first_misfit = first_misfit or misfit
    _require_alike(nodes)
    return Pairing(gpu_driver, nic_driver, _for_each_gpu(nodes), misfit=first_misfit)


def _driver_of(devices: Mapping[str, Sequence[Device]], what: str) -> str:
    """Names the driver that lists most of the nodes' devices of one kind. Every node must have it."""
    if without := [node for node, own in devices.items() if not own]:
        raise NoClaimError(
            f"no ResourceSlice lists the {what} of {listed(without)}: a claim needs a DRA driver that gives them out"
        )
    counts = Counter(device.driver for own in devices.values() for device in own)
    driver = max(sorted(counts), key=counts.__getitem__)
    if others := [node for node, own in devices.items() if all(device.driver != driver for device in own)]:
        raise NoClaimError(f"the nodes differ: {driver} does not list the {what} of {listed(others)}")
    return driver


def _choice(devices: Sequence[Device]) -> Choice:
    """Selects these devices by their addresses, or else by their UUIDs, as their driver spells them."""
    for short_name in (*ADDRESSES, *UUIDS):
        names = {device.full_name(short_name) for device in devices}
        values = {device.text(short_name) for device in devices}
        name = names.pop()
        if name and not names and all(values):
            return Choice(name, tuple(sorted(values)))
    raise NoClaimError(f"the nodes differ: no one attribute of {devices[0].driver} names their devices")


def _candidates(node: Node) -> list[str]:
    """Lists the attributes to try: the PCIe root, and then all others that a GPU and a rail both have."""
    of_gpus = {name for device in node.gpu_devices for name in device.attributes}
    of_nics = {name for device in node.nic_devices for name in device.attributes}
    return [_PCIE_ROOT, *sorted((of_gpus & of_nics) - {_PCIE_ROOT})]


def _misfit(node: Node, attribute: str, gpu_driver: str, rails: Choice) -> str | None:
    """Says why a match on this attribute would pair a node's devices otherwise than the probe did, if it would."""
    nics = [device for device in node.offered if rails.admits(device)]
    gpus = [device for device in node.offered if device.driver == gpu_driver]
    if any(device.attributes.get(attribute, {}).keys() - _SINGLE_VALUES for device in (*gpus, *nics)):
        return f"on {node.name}, {attribute} is a list"
    names = {nic.pci: nic.name for nic in node.status.known_nics}
    for gpu in gpus:
        address = node.address_of(gpu)
        own = node.rails.get(address, frozenset())
        value = gpu.attributes.get(attribute)
        matched = {nic.pci for nic in nics if value and nic.attributes.get(attribute) == value}
        sharing = f"on {node.name}, GPU {address or gpu.name} shares its {attribute} with"
        if strangers := matched - own:
            stranger = min(strangers)
            return f"{sharing} {names.get(stranger, stranger)}, which has not passed as its rail"
        if not matched and any(nic.pci in own for nic in nics):
            return f"{sharing} none of its rails"
    return None


def _require_alike(nodes: Sequence[Node]) -> None:
    """Refuses nodes that do not all have the same rails for the same GPUs, as a claim names both by address."""
    for gpu in sorted({gpu for node in nodes for gpu in node.rails}):
        having = defaultdict(list)
        for node in nodes:
            having[node.rails.get(gpu, frozenset())].append(node.name)
        if len(having) > 1:
            rarest_first = sorted(having, key=lambda rails: len(having[rails]))
            sides = [f"{_in_words(rails)} on {listed(having[rails])}" for rails in rarest_first[:2]]
            raise NoClaimError(
                f"the nodes differ, so select those of one kind: GPU {gpu} has {' but '.join(sides)}"
            )


def _in_words(rails: frozenset[str]) -> str:
    return f"the {plural(len(rails), 'rail')} {listed(sorted(rails))}" if rails else "no rail"


def _for_each_gpu(nodes: Sequence[Node]) -> list[Pair]:
    """Makes a pair for each GPU of like nodes that is in a slice, with those of its rails that are."""
    pairs = []
    for number, (address, rails) in enumerate(sorted(nodes[0].rails.items())):
        gpus = [device for node in nodes for device in node.gpu_devices if node.address_of(device) == address]
        nics = [device for node in nodes for device in node.nic_devices if device.pci in rails]
        if gpus and nics:
            pairs.append(Pair(_choice(nics), _choice(gpus), number))
    if not pairs:
        raise NoClaimError("no GPU is in a ResourceSlice together with one of its rails")
    return pairs
