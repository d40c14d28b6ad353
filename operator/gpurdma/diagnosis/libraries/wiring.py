"""Which NIC serves each GPU, as the probe has shown by trial. Each library's map is made from this."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gpurdma.diagnosis.libraries.process import Port
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.rails import remoteness
from gpurdma.model.observations import Gpu, Nic
from gpurdma.model.text import natural
from gpurdma.model.vocabulary import ROUTES

BY_INDEX = (
    "it numbers the GPUs by PCI address, and is right only for a pod with all of the host's GPUs and NICs"
)


@dataclass(frozen=True)
class WiredGpu:
    """A GPU, and the rails with which it has passed."""

    gpu: Gpu
    index: int
    """Its number among all of the node's GPUs, in the order of their PCI addresses."""
    rails: Sequence[Nic]
    """The nearest come first."""


Wiring = Sequence[WiredGpu]


def port_of(nic: Nic) -> Port:
    """Name a NIC's port as the host does."""
    device, _, number = nic.name.rpartition(":")
    if device and number.isdecimal():
        return Port(device, int(number), nic.name, nic.pci or "")
    return Port(nic.name, 1, nic.name, nic.pci or "")


def wiring(machine: Machine) -> Wiring:
    """List each GPU that has passed with a rail."""
    addresses = sorted([*(gpu.pci for gpu in machine.gpus), *(machine.host.excluded_gpus or [])])
    wired = []
    for gpu in machine.gpus:
        passed = [
            machine.nic(pair)
            for pair in sorted(machine.rails[gpu.pci], key=remoteness)
            if any(machine.pair_grounds(gpu, pair, route).outcome.passed for route in ROUTES)
        ]
        if passed:
            wired.append(WiredGpu(gpu, addresses.index(gpu.pci), passed))
    return wired


def all_ports(wired: Wiring) -> list[Port]:
    """List each port that serves a GPU once."""
    nics = {nic.name: nic for each in wired for nic in each.rails}
    return [port_of(nics[name]) for name in sorted(nics, key=natural)]


def one_rail_each(choices: Sequence[Sequence[Nic]]) -> list[Nic]:
    """Pick one NIC from each GPU's choices, so that GPUs which share their rails are spread over them."""
    load: Counter[str] = Counter()
    picked = {}
    for position in sorted(range(len(choices)), key=lambda position: len(choices[position])):
        nic = min(choices[position], key=lambda nic: load[nic.name])
        load[nic.name] += 1
        picked[position] = nic
    return [picked[position] for position in range(len(choices))]


def in_pci_order(wired: Wiring) -> dict[str, str]:
    """Give the variable that makes CUDA number GPUs as a map does. By default it puts the fastest first."""
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if any(each.gpu.vendor == "nvidia" for each in wired) else {}
