"""All that is known of one pod of a job: its life, its node, its container and its log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from gpurdma.job.answer import JobTransport
from gpurdma.job.explanation import Explanation
from gpurdma.model.resource import Status
from gpurdma.model.users import User


class Ending(NamedTuple):
    """One time that a pod's container ended, or that the pod was told to."""

    time: datetime
    how: str
    """What it did, as the rest of a sentence that starts with its name."""
    cause: Literal["done", "failed", "killed", "memory"]
    is_over: bool = True
    """It does not run again."""

    @property
    def was_forced(self) -> bool:
        return self.cause in ("killed", "memory")


@dataclass(frozen=True, kw_only=True)
class Life:
    """When a pod ran, and by which names its peers know it."""

    started: datetime
    ended: datetime | None = None
    is_running: bool = True
    has_finished: bool = False
    endings: tuple[Ending, ...] = ()
    """The earliest first."""
    addresses: frozenset[str] = frozenset()
    hostname: str = ""


@dataclass(frozen=True, kw_only=True)
class JobNode:
    """A node that a pod of the job is on."""

    name: str
    status: Status | None = None
    """Its judged report, where there is one."""
    lapse: str | None = None
    """Why there is no report, or why the report does not stand."""
    zone: str | None = None
    offered: Mapping[str, int] = field(default_factory=dict)
    not_ready_since: datetime | None = None
    is_hidden: bool = False
    """The caller may not read its Node."""


class Stall(NamedTuple):
    """A transfer that ran out of retries, as a log tells it."""

    time: datetime | None = None
    nic: str | None = None
    peers: tuple[str, ...] = ()
    """The addresses or names of its other end."""


@dataclass(frozen=True, kw_only=True)
class Logged:
    """What a pod's logs say of it."""

    transport: JobTransport = "unknown"
    libraries: tuple[str, ...] = ()
    nics: frozenset[str] = frozenset()
    ports_down: tuple[str, ...] = ()
    stalls: tuple[Stall, ...] = ()
    lost_a_peer: bool = False
    """It has stalled, or met the echo of an error elsewhere."""


@dataclass(frozen=True, kw_only=True)
class Member:
    """One pod of a job."""

    name: str
    life: Life
    node: JobNode | None = None
    """None until it is scheduled."""
    has_gpu: bool = True
    """A launcher has none. Its log counts, and it is not judged."""
    gpus: frozenset[str] = frozenset()
    """The GPUs that are its own, or may be."""
    rails: frozenset[str] = frozenset()
    knows_gpus: bool = True
    names_peers: bool = False
    """Its spec makes it one rank of a job on several pods."""
    connected_to: frozenset[str] = frozenset()
    """The addresses to which it was seen to have TCP connections."""
    user: User | None = None
    explanation: Explanation | None = None
    logged: Logged = Logged()
    unseen: tuple[str, ...] = ()
    """What could not be learnt of it, beyond what its explanation lists."""

    @property
    def status(self) -> Status | None:
        return self.node.status if self.node else None

    @property
    def logged_nics(self) -> frozenset[str]:
        """The node's NICs that its log names. A virtual function has a name that the node does not report."""
        nics = self.status.known_nics if self.status else []
        return self.logged.nics & {nic.name for nic in nics}

    @property
    def devices(self) -> frozenset[str]:
        """The GPUs and the NICs that it uses, or may."""
        opened = self.user.nics if self.user and self.user.transport in ("gpudirect", "host") else ()
        return self.gpus | (self.logged_nics or self.rails.union(opened))

    @property
    def knows_devices(self) -> bool:
        return self.knows_gpus or bool(self.logged_nics)
