"""What is known of a job's container: from its pod's spec, and from a look inside."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv6Address


@dataclass(frozen=True)
class Gid:
    """One entry of a RoCE port's GID table."""

    index: int
    address: str
    kind: str = ""
    """Its type as sysfs names it, RoCE v2 or IB/RoCE v1, where sysfs says."""

    @property
    def is_link_local(self) -> bool:
        address = IPv6Address(self.address)
        return (address.ipv4_mapped or address).is_link_local


@dataclass(frozen=True)
class VerbsDevice:
    """A file under /dev/infiniband, and the RDMA device behind it as far as the container's sysfs tells."""

    file: str
    opens: bool
    name: str = ""
    pci: str = ""
    physical_function: str = ""
    """The PCI address of its parent, where it is a virtual function."""
    gids: tuple[Gid, ...] | None = None
    """The GIDs of its first port that are in the container's own network. None where they were not read."""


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
    mapped: frozenset[str] = frozenset()
    """The names of the communication libraries' files that its processes have loaded."""
    installed: frozenset[str] = frozenset()
    """The names of UCX's and libfabric's files in the image."""
    connected_to: frozenset[str] = frozenset()
    """The far ends of the open TCP connections in its network."""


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
    image: str = ""
    command: tuple[str, ...] = ()
    """Its command and its arguments, as the spec has them."""
    env_names: tuple[str, ...] = ()
    named_libraries: tuple[str, ...] = ()
    """The libraries that the user says it uses."""
    logged_libraries: tuple[str, ...] = ()
    """The libraries that have written to its log."""
    privileged: bool = False
    adds_ipc_lock: bool = False
    non_root: bool = False
    host_users: bool = True
    host_network: bool = False
    has_second_network: bool = False
    """An annotation or a claim gives its pod a further network interface, or may."""
    claims_nics: bool = False
    """Its pod has a claim that brings a NIC, or may."""
    mounts_devices: bool = False
    """It has the host's /dev/infiniband as a volume."""
    raises_memlock: bool = False
    """Its command runs `ulimit -l`."""
    gpu_count: int = 0
    """How many whole GPUs it asks for, by a resource or a claim."""
    asks_for_gpu: bool = False
    """It asks for a GPU or a part of one in any way, or may."""
    resources: Mapping[str, int] = field(default_factory=dict)
    """How much it has of each device plugin's resource."""
    device_sources: tuple[str, ...] = ()
    """The resources, claims and annotations that give it a NIC, or may."""
    variables: Mapping[str, Variable] = field(default_factory=dict)
    unread_sources: tuple[str, ...] = ()
    """The entries of `envFrom` that could hold further variables."""
    inside: Inside | None = None
    why_not_inside: str = ""
