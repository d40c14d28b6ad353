"""Holds a node's ResourceSlices against its report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpurdma.diagnosis.libraries.wiring import wiring
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.observations import Nic
from gpurdma.model.resource import Status
from gpurdma.model.slices import Device
from gpurdma.model.text import listed, natural

_NO_WHOLE_GPUS = ("mig", "vfio")
"""The types of NVIDIA's devices that have a GPU's address, and that its class for GPUs leaves out."""


@dataclass(frozen=True)
class Node:
    """A node's report, and the devices in its slices."""

    name: str
    status: Status
    devices: Sequence[Device]

    @cached_property
    def rails(self) -> dict[str, frozenset[str]]:
        """For each GPU that has passed, the rails with which it did. All are PCI addresses."""
        wired = wiring(Machine(self.status))
        addresses = {each.gpu.pci: frozenset(nic.pci for nic in each.rails if nic.pci) for each in wired}
        return {gpu: rails for gpu, rails in addresses.items() if rails}

    @cached_property
    def nics(self) -> dict[str, Nic]:
        """The NICs that have passed as some GPU's rail, by their addresses. A device's first port stands for it."""
        addresses = set().union(*self.rails.values())
        last_first = sorted(self.status.known_nics, key=lambda nic: natural(nic.name), reverse=True)
        return {nic.pci: nic for nic in last_first if nic.pci and nic.pci in addresses}

    @cached_property
    def offered(self) -> list[Device]:
        """The devices that a claim for a GPU or for a NIC could get."""
        return [device for device in self.devices if device.text("type") not in _NO_WHOLE_GPUS]

    @cached_property
    def gpu_devices(self) -> list[Device]:
        """The devices that are GPUs which have passed."""
        return [device for device in self.offered if self.address_of(device) in self.rails]

    @cached_property
    def nic_devices(self) -> list[Device]:
        """The devices that are rails which have passed."""
        return [device for device in self.offered if device.pci in self.nics]

    def address_of(self, device: Device) -> str:
        """Gives a device's PCI address. That of a GPU whose driver publishes none is found by its UUID."""
        if device.pci or not device.uuid:
            return device.pci
        return next(
            (gpu.pci for gpu in self.status.known_gpus if (gpu.uuid or "").lower() == device.uuid), ""
        )


def contradictions(node: Node) -> list[str]:
    """Says where a node's slices disagree with what the probe has found, in one clause for each kind."""
    devices = defaultdict(list)
    for wording, device in (*_wrong_nics(node), *_wrong_gpus(node), *_unlisted(node)):
        devices[wording].append(device)
    return [
        f"{before} {listed(sorted(set(names), key=natural))}{after}"
        for (before, after), names in devices.items()
    ]


_Contradiction = tuple[tuple[str, str], str]
"""The words before and after the devices' names, and one device's name."""


def _wrong_nics(node: Node) -> Iterator[_Contradiction]:
    for device in node.nic_devices:
        nic = node.nics[device.pci]
        # An RDMA device that a pod has taken is out of its DRA driver's sight too.
        if nic.hidden:
            continue
        if device.denies_rdma:
            yield (f"{device.full_name('rdma')} is false for", ", which passed with RDMA"), nic.name
        if device.text("rdmaDevice") not in ("", nic.name):
            yield (f"{device.full_name('rdmaDevice')} gives another name for", ""), nic.name


def _wrong_gpus(node: Node) -> Iterator[_Contradiction]:
    uuids = {gpu.pci: gpu.uuid.lower() for gpu in node.status.known_gpus if gpu.uuid}
    for device in node.gpu_devices:
        if device.uuid and uuids.get(device.pci, device.uuid) != device.uuid:
            yield (f"{device.full_name('uuid')} gives another UUID for GPU", ""), device.pci


def _unlisted(node: Node) -> Iterator[_Contradiction]:
    """Finds the devices that a driver leaves out. Where it lists none of a kind, they are not given out by DRA."""
    if node.gpu_devices:
        for address in node.rails.keys() - set(map(node.address_of, node.gpu_devices)):
            yield ("no slice lists GPU", ""), address
    if node.nic_devices:
        for address in node.nics.keys() - {device.pci for device in node.nic_devices}:
            yield ("no slice lists", ""), node.nics[address].name
