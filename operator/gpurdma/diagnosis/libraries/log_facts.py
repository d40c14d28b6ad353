"""What a line of a library's log can tell, in words that are the same for every library."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Carriage = Literal["gpudirect", "host", "tcp"]
"""How bytes go from one node to another."""

FailureKind = Literal[
    "retries", "protection", "refused", "transfer", "flushed", "closed", "register", "connect", "address"
]
"""`flushed` and `closed` are echoes of an error elsewhere. `address` is a RoCE port without a GID."""

Sign = Literal[
    "no-device",
    "shut-device",
    "no-gid",
    "rdma-disabled",
    "no-gpu-registration",
    "too-far",
    "sends-staged",
    "no-network",
    "no-gpu-support",
    "no-ibgda",
    "memlock",
    "port-down",
    "never-answered",
]


@dataclass(frozen=True, slots=True)
class Rank:
    """The process's place in a communicator."""

    rank: int
    ranks: int = 0
    """The communicator's size, or 0 where the line does not give it."""


@dataclass(frozen=True, slots=True)
class Nodes:
    """How many nodes one of the process's communicators spans."""

    count: int


@dataclass(frozen=True, slots=True)
class Devices:
    """The numbers by which later lines call some devices, each with the NICs behind it."""

    nics: tuple[tuple[str, tuple[str, ...]], ...]


@dataclass(frozen=True, slots=True)
class Choice:
    """The network that a library has made ready. That alone does not show that any byte takes it."""

    network: Literal["gpudirect", "rdma", "tcp"]
    nics: tuple[str, ...] = ()
    between_nodes: bool = False
    """The line itself shows that it is meant for other nodes."""


@dataclass(frozen=True, slots=True)
class Connection:
    """A connection that carries the GPU's bytes over a network."""

    carriage: Carriage
    device: str
    """A number from `Devices`, or a NIC's name."""
    only_sends: bool = False


@dataclass(frozen=True, slots=True)
class Heading:
    """A part of the title of a table. The rows that follow mean nothing without it."""

    between_nodes: bool | None = None
    gpu_memory: bool | None = None


@dataclass(frozen=True, slots=True)
class TableRow:
    """A connection, if the table's heading says that it is for GPU memory and between nodes."""

    connection: Connection


@dataclass(frozen=True, slots=True)
class Clue:
    """Something that is harmless by itself, and can explain a failure or a slow transport."""

    sign: Sign
    nic: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    """An error. It is put in our own words, as a library's line may hold addresses of memory."""

    kind: FailureKind
    message: str
    errno: str | None = None
    nic: str | None = None
    peer: str | None = None
    """The peer's IP address, or its name."""
    peer_nic: str | None = None
    gid: str | None = None
    gid_index: int | None = None
    peer_gid: str | None = None
    library: str = ""
    """The reader fills in this, the sequence and the time."""
    sequence: int = 0
    """It grows from the log's start to its end."""
    time: datetime | None = None
    """It has no zone where the line gives none."""

    @property
    def is_echo(self) -> bool:
        return self.kind in ("flushed", "closed")


Fact = Rank | Nodes | Devices | Choice | Connection | Heading | TableRow | Clue | Failure
