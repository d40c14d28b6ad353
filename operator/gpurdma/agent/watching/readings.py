"""What the watcher asks its collectors about, and what they answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from gpurdma.agent.identity import DeviceId
from gpurdma.model.observations import Nic, Observations


@dataclass(frozen=True)
class Rail:
    """A port that is watched, as the last look found it."""

    id: DeviceId
    nic: Nic
    gpus: tuple[str, ...]
    """The PCI addresses of the GPUs whose rail it is."""


def rails_of(known: Observations, ids: Mapping[str, DeviceId]) -> list[Rail]:
    """List the NICs that are some GPU's rail. No other is watched: not a spare port, nor one for management."""
    rails = []
    for nic in known.known_nics:
        if gpus := tuple(gpu.pci for gpu in known.known_gpus if nic.name in gpu.rail_names):
            rails.append(Rail(ids[nic.name], nic, gpus))
    return rails


@dataclass(frozen=True)
class PortReading:
    """One port's state and counters."""

    incarnation: str | None = None
    """It changes when the device or its interface is made anew or moved, and is None while either is out of play."""
    up: bool | None = None
    counters: Mapping[str, int] = field(default_factory=dict)
    """Those that could be read, by their paths in the table."""
    was_switched_off: bool = False
    """Its interface was switched off or left the host since the last reading, however briefly."""


@dataclass(frozen=True)
class PcieReading:
    """The PCI functions between each rail and its GPUs, and their errors."""

    ways: Mapping[DeviceId, Sequence[str]]
    fatal_errors: Mapping[str, int]
    """The total of each function that keeps one."""


class Meaning(Enum):
    """What a line of the kernel log means, beyond its place in the history."""

    NOTHING_MORE = auto()
    GPU_ERROR = auto()
    FATAL_PCIE_ERROR = auto()
    FIRMWARE_FAILING = auto()
    """The driver will try to recover it."""
    FIRMWARE_FAILED = auto()
    FIRMWARE_RECOVERED = auto()


@dataclass(frozen=True)
class KernelEvent:
    """Like lines of the kernel log, in our own words. Nothing else of a line is kept, as many hold addresses."""

    function: str | None
    """The PCI function concerned. Some lines leave out its domain."""
    sentence: str
    meaning: Meaning = Meaning.NOTHING_MORE
    uptime: float = 0
    """When the first of them was logged, in seconds since boot."""
    count: int = 1


@dataclass(frozen=True)
class LogReading:
    """What the kernel has logged since the last reading."""

    events: Sequence[KernelEvent]
    """In the order of their last lines."""
    sequence: int
    """The number of the last record that is part of an event."""
    is_backlog: bool
    """It was logged before this agent began to read."""
