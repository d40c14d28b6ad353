"""What the collector of users answers."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Final, NamedTuple

NO_POD: Final = ""
"""Stands for the owner of a process that is in no pod."""


@dataclass(frozen=True)
class Pod:
    """What the processes of one pod have open."""

    gpus: Set[str]
    """By their PCI addresses."""
    has_rdma: bool
    is_partly_hidden: bool = False
    """One of its RDMA devices is in another network namespace, or a process or a device could not be asked."""


@dataclass(frozen=True)
class Device:
    """An RDMA device on which memory is registered or a queue pair is made."""

    name: str
    function: str | None
    """The PCI function that does its DMA. A software device has none."""
    physical_function: str | None
    owners: Set[str]
    """The UID of each pod that may have done so, and NO_POD for any other process."""
    serves_the_kernel: bool = False
    """A file system or a block device sends through it too."""


@dataclass(frozen=True)
class Survey:
    """The pods that have a GPU open, and what is registered with the node's NICs."""

    pods: Mapping[str, Pod]
    devices: list[Device] = field(default_factory=list)
    exporters: Mapping[str, Set[str]] | None = None
    """For each PCI function, who made the dma-bufs that it is attached to. None where that cannot be read."""
    peer_registrations: int | None = None
    """How many regions of peer memory the whole node has. None where no module counts them."""


class Sent(NamedTuple):
    """The bytes that a device has sent so far."""

    total: int
    by_ip: int = 0
    """Those of IP over InfiniBand, which the total includes."""


@dataclass(frozen=True)
class Look:
    """One look for users. A survey costs more than the rest, so not every look has one."""

    living: Set[str]
    """The pods of the last survey that have not ended."""
    sent: Mapping[str, Sent] = field(default_factory=dict)
    survey: Survey | None = None
