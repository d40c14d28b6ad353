"""A container on its node: which of the node's GPUs and rails are the job's."""

import math
from collections.abc import Iterable, Mapping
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


class JobOnNode:
    """A container, with its node's judged report and the RDMA resources that the node offers."""

    def __init__(self, container: Container, status: Status, offered: Mapping[str, int]) -> None:
        self.container = container
        self.status = status
        self.offered = offered
        self.machine = Machine(status)
        seen = [gpu for gpu in self.machine.gpus if container.inside and gpu.pci in container.inside.gpus]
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

    def fix(self, remedy: str, change: Mapping[str, object]) -> str:
        """Write a finding's fix: a sentence, and below it the change to the container as YAML for the pod's spec."""
        patch = {self.container.section: [{"name": self.container.name, **change}]}
        return f"{remedy}\n{yaml.safe_dump(patch, sort_keys=False, width=math.inf)}"
