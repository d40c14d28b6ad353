"""A container on its node: which of the node's GPUs and rails are the job's."""

import math
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import yaml

from gpurdma.diagnosis.outcomes import Machine
from gpurdma.job.container import Container, VerbsDevice
from gpurdma.model.observations import Gpu, Nic
from gpurdma.model.resource import Status
from gpurdma.model.text import natural


def _device_name(nic: Nic) -> str:
    """Give the name of a NIC's RDMA device, without the number of a port."""
    return nic.name.partition(":")[0]


def _stands_for(device: VerbsDevice, nic: Nic) -> bool:
    """Say whether a container's device is this NIC, or one of its virtual functions, which is as near to a GPU.

    Addresses count before names, since a CNI may rename a device.
    """
    if device.physical_function and nic.pci:
        return device.physical_function.rpartition(":")[0] == nic.pci.rpartition(":")[0]
    if device.pci and nic.pci:
        return device.pci == nic.pci
    return device.name == _device_name(nic)


def _own_gpus(container: Container, opened: Collection[str]) -> Collection[str]:
    """Narrow the GPUs that a container sees to those that its pod has open, once it has opened all that it asks for."""
    visible = container.inside.gpus if container.inside else frozenset()
    both = visible.intersection(opened) if visible else opened
    return both if both and len(both) >= container.gpu_count else visible


class JobOnNode:
    """A container, with its node's judged report and the RDMA resources that the node offers.

    `seen_gpus` are those that the node's kernel shows its pod to have open, and `nic_drivers` are the DRA drivers
    that publish the node's NICs.
    """

    def __init__(
        self,
        container: Container,
        status: Status,
        offered: Mapping[str, int],
        *,
        seen_gpus: Collection[str] = (),
        nic_drivers: Collection[str] = (),
    ) -> None:
        self.container = container
        self.status = status
        self.offered = offered
        self.nic_drivers = nic_drivers
        self.machine = Machine(status)
        addresses = _own_gpus(container, seen_gpus)
        seen = [gpu for gpu in self.machine.gpus if gpu.pci in addresses]
        self.sees_gpus = bool(seen)
        self.gpus = seen or self.machine.gpus
        """The GPUs that may be its own. A privileged container sees more than it was given."""
        self.gpu_count = min(container.gpu_count or len(seen) or 1, len(self.gpus))
        """How many of those are its own."""
        self.rails = self.rails_of(self.gpus)
        self.efa = any(nic.driver == "efa" for nic in self.rails)

    def rails_of(self, gpus: Iterable[Gpu]) -> list[Nic]:
        """List each rail of these GPUs once."""
        nics = {pair.nic: self.machine.nic(pair) for gpu in gpus for pair in self.machine.rails[gpu.pci]}
        return [nics[name] for name in sorted(nics, key=natural)]

    @cached_property
    def devices(self) -> list[VerbsDevice]:
        """The verbs devices that it can open."""
        inside = self.container.inside
        return [device for device in inside.devices if device.opens] if inside else []

    def names_of(self, nic: Nic) -> list[str]:
        """List what the container calls this NIC. The list is empty if it is shown not to have the NIC."""
        if not self.container.inside or any(not device.name for device in self.devices):
            return [_device_name(nic)]
        return [device.name for device in self.devices if _stands_for(device, nic)]

    def stranded(self, usable: Iterable[Nic]) -> list[Gpu]:
        """List the GPUs that have no rail among these NICs, if one of the job's own must be among them."""
        names = {nic.name for nic in usable}
        rails = {gpu.pci: {pair.nic for pair in self.machine.rails[gpu.pci]} for gpu in self.gpus}
        without = [gpu for gpu in self.gpus if rails[gpu.pci] and names.isdisjoint(rails[gpu.pci])]
        return without if len(self.gpus) - len(without) < self.gpu_count else []

    def value(self, name: str) -> str | None:
        """Give the value of one of the container's variables, or None if it is unset or was not read."""
        variable = self.container.variables.get(name)
        return variable.value if variable else None

    def fix(self, remedy: str, change: Mapping[str, object], pod: Mapping[str, object] | None = None) -> str:
        """Write a finding's fix: a sentence, and below it the changes as YAML for the pod's spec."""
        patch = dict(pod or {})
        if change:
            patch[self.container.section] = [{"name": self.container.name, **change}]
        return f"{remedy}\n{yaml.safe_dump(patch, sort_keys=False, width=math.inf)}"
