"""What is known of a job's container: from its pod's spec, and from a look inside."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class VerbsDevice:
    """A file under /dev/infiniband, and the RDMA device behind it as far as the container's sysfs tells."""

    file: str
    opens: bool
    name: str = ""
    pci: str = ""
    physical_function: str = ""
    """The PCI address of its parent, where it is a virtual function."""


@dataclass(frozen=True)
class Inside:
    """What a process in the container finds."""

    devices: tuple[VerbsDevice, ...]
    gpus: frozenset[str]
    """The PCI addresses of the GPUs whose device files it has."""
    root: bool
    ipc_lock: bool
    """It holds CAP_IPC_LOCK, and in the host's user namespace, where alone that counts."""
    sys_resource: bool
    """The same for CAP_SYS_RESOURCE, with which it can raise a hard limit."""
    memlock: tuple[float, float] | None
    """The soft and the hard limit, in bytes."""
    has_libibverbs: bool
    providers: frozenset[str]


@dataclass(frozen=True)
class Variable:
    """A library's variable that the container has, or may have."""

    value: str | None
    """None where it was not read."""
    origin: str
    """Where it comes from, as the end of "It comes from ..."."""


@dataclass(frozen=True)
class Container:
    """One container of a pod."""

    name: str
    section: str = "containers"
    """The list of the pod's spec that holds it."""
    privileged: bool = False
    adds_ipc_lock: bool = False
    non_root: bool = False
    host_users: bool = True
    host_network: bool = False
    mounts_devices: bool = False
    """It has the host's /dev/infiniband as a volume."""
    raises_memlock: bool = False
    """Its command runs `ulimit -l`."""
    gpu_count: int = 0
    """How many whole GPUs it asks for, by a resource or a claim."""
    device_sources: tuple[str, ...] = ()
    """The resources, claims and annotations that give it a NIC, or may."""
    variables: Mapping[str, Variable] = field(default_factory=dict)
    unread_sources: tuple[str, ...] = ()
    """The entries of `envFrom` that could hold further variables."""
    inside: Inside | None = None
    why_not_inside: str = ""
