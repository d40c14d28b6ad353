"""What one process has said through one library, kept in a bounded space however often it says it."""

from dataclasses import dataclass, field, replace
from typing import TypeVar

from gpurdma.diagnosis.libraries.log_facts import (
    Choice,
    Clue,
    Connection,
    Devices,
    Fact,
    Failure,
    Heading,
    Nodes,
    Rank,
    TableRow,
)
from gpurdma.job.logs.records import Record

T = TypeVar("T")

_MOST_FACTS = 256


@dataclass(slots=True)
class Testimony:
    """One process's facts. A process may drive several GPUs, so some facts are kept by GPU."""

    ranks: dict[int | None, Rank] = field(default_factory=dict)
    """Each GPU's rank in the largest of its communicators."""
    nodes: int = 0
    """The most nodes that any of its communicators spans."""
    devices: tuple[Devices, ...] = ()
    choices: tuple[Choice, ...] = ()
    connections: tuple[tuple[int | None, Connection], ...] = ()
    """Each with its GPU."""
    clues: tuple[Clue, ...] = ()
    failure: Failure | None = None
    """The first error. An echo is kept only until there is a real one."""
    failed_gpu: int | None = None
    has_tables: bool = False
    in_table_between_nodes: bool = True
    in_table_of_gpu_memory: bool = False

    def hear(self, fact: Fact, record: Record, library: str, sequence: int) -> None:
        """Take in one fact of a record. `sequence` is the record's place in the log."""
        match fact:
            case Connection():
                self.connections = _with(self.connections, (record.gpu, fact))
            case Rank():
                known = self.ranks.get(record.gpu)
                if known is None or fact.ranks > known.ranks:
                    self.ranks[record.gpu] = fact
            case Nodes():
                self.nodes = max(self.nodes, fact.count)
            case Devices():
                self.devices = _with(self.devices, fact)
            case Choice():
                self.choices = _with(self.choices, fact)
            case Clue():
                self.clues = _with(self.clues, fact)
            case Heading():
                self._enter_table(fact)
            case TableRow() if self.in_table_between_nodes and self.in_table_of_gpu_memory:
                self.hear(fact.connection, record, library, sequence)
            case Failure() if self.failure is None or (self.failure.is_echo and not fact.is_echo):
                self.failure = replace(fact, library=library, sequence=sequence, time=record.time)
                self.failed_gpu = record.gpu

    def _enter_table(self, heading: Heading) -> None:
        self.has_tables = True
        if heading.between_nodes is not None:
            self.in_table_between_nodes = heading.between_nodes
        self.in_table_of_gpu_memory = bool(heading.gpu_memory)

    def nics_of(self, device: str) -> tuple[str, ...]:
        """Name the NICs behind a device. A number that no line explains names none."""
        if not device.isdecimal():
            return (device,)
        return dict(numbered for known in self.devices for numbered in known.nics).get(device, ())


def _with(known: tuple[T, ...], new: T) -> tuple[T, ...]:
    """Add to a small set. It is a tuple, as thousands of processes have several each, most of them empty."""
    return known if new in known or len(known) >= _MOST_FACTS else (*known, new)
