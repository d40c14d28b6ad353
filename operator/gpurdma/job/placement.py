"""A container on its node: which of the node's GPUs and rails are the job's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from gpurdma.diagnosis.outcomes import Machine
from gpurdma.job.container import Container, VerbsDevice
from gpurdma.model.observations import Gpu, Nic
from gpurdma.model.resource import Status
from gpurdma.model.text import natural
from gpurdma.model.vocabulary import Severity


@dataclass(frozen=True)
class Obstacle:
    """What a rule found, with its remedy in a sentence and as fields of the container."""

    message: str
    remedy: str
    change: Mapping[str, object]
    devices: Iterable[str] = ()
    severity: Severity = "error"


def _is(device: VerbsDevice, nic: Nic) -> bool:
    """A virtual function is as near to a GPU as the card that it is on. A CNI may rename a device."""
    if device.physical_function and nic.pci:
        return device.physical_function.rpartition(":")[0] == nic.pci.rpartition(":")[0]
    return device.pci == nic.pci if device.pci and nic.pci else device.name == nic.name.partition(":")[0]


class JobOnNode:
    """A container, with its node's judged report and the RDMA resources that the node offers."""

    def __init__(self, container: Container, status: Status, offered: Mapping[str, int]) -> None:
        self.container, self.status, self.offered = container, status, offered
        self.machine = Machine(status)
        seen = [gpu for gpu in self.machine.gpus if container.inside and gpu.pci in container.inside.gpus]
        self.gpus = seen or self.machine.gpus
        """Those that may be its own. A privileged container sees more than it was given."""
        self.gpu_count = min(container.gpu_count or len(seen) or 1, len(self.gpus))
        self.rails = self.rails_of(self.gpus)
        self.efa = any(nic.driver == "efa" for nic in self.rails)

    def rails_of(self, gpus: Iterable[Gpu]) -> list[Nic]:
        nics = {pair.nic: self.machine.nic(pair) for gpu in gpus for pair in self.machine.rails[gpu.pci]}
        return [nics[name] for name in sorted(nics, key=natural)]

    @cached_property
    def devices(self) -> list[VerbsDevice]:
        """Those that it can open."""
        inside = self.container.inside
        return [device for device in inside.devices if device.opens] if inside else []

    def names_of(self, nic: Nic) -> list[str]:
        """What the container calls this NIC. Empty if it is shown not to have it."""
        if not self.container.inside or any(not device.name for device in self.devices):
            return [nic.name.partition(":")[0]]
        return [device.name for device in self.devices if _is(device, nic)]

    def stranded(self, usable: Iterable[Nic]) -> list[Gpu]:
        """The GPUs that have no rail among these NICs, if one of the job's own must be among them."""
        names = {nic.name for nic in usable}
        rails = {gpu.pci: {pair.nic for pair in self.machine.rails[gpu.pci]} for gpu in self.gpus}
        without = [gpu for gpu in self.gpus if rails[gpu.pci] and names.isdisjoint(rails[gpu.pci])]
        return without if len(self.gpus) - len(without) < self.gpu_count else []

    def value(self, name: str) -> str | None:
        variable = self.container.variables.get(name)
        return variable.value if variable else None


def listed(names: Iterable[str]) -> str:
    every = list(names)
    return ", ".join(every[:8]) + (f" and {len(every) - 8} more" if len(every) > 8 else "")
