"""The pods that use a node's GPUs, and how each sends to other nodes, as far as the kernel shows it."""

from collections.abc import Mapping
from typing import Annotated, Any, Final, Literal, get_args

from pydantic import Field

from gpurdma.model.base import Model, Word, at_most
from gpurdma.model.views import mappings

MOST_USERS: Final = 64
MOST_USER_BYTES: Final = 6000

Transport = Literal["gpudirect", "host", "none", "unknown"]
TRANSPORTS: Final[tuple[Transport, ...]] = get_args(Transport)

Doubt = Literal["NoTraffic", "SharedNic", "PeerMemory", "MemoryUnclear", "NoDebugfs", "OutOfSight"]
DOUBTS: Final[dict[str, str]] = {
    "NoTraffic": "it has not been seen to send by RDMA, as a job on one node never does",
    "SharedNic": "another process uses the same NIC, and the kernel does not say whose memory or traffic it is",
    "PeerMemory": "GPU memory may be registered as peer memory, and the kernel does not say whose it is",
    "MemoryUnclear": "it has registered a dma-buf that is not shown to lie in GPU memory",
    "NoDebugfs": "the agent cannot read the kernel's list of dma-bufs in debugfs",
    "OutOfSight": "the agent cannot see what it has registered with its NICs",
}
"""Why a pod's transport is unknown, each as a clause."""


class User(Model):
    """A pod that has one of the node's GPUs open."""

    pod_uid: Word = Field(alias="podUID", description="The pod's UID.")
    gpus: Annotated[list[Word], at_most(maxItems=128)] = Field(
        default_factory=list, description="The PCI addresses of the GPUs that it has open."
    )
    nics: Annotated[list[Word], at_most(maxItems=256)] = Field(
        default_factory=list,
        description="The NICs that it has registered memory with. A virtual function counts as its port.",
    )
    transport: Transport = Field(
        description="gpudirect: it has GPU memory registered with a NIC. host: it sends by RDMA from host "
        "memory alone. none: it has no RDMA device open. unknown: the kernel proves none of these."
    )
    reason: Word | None = Field(None, description="Why the transport is unknown.")


def count_pods(status: Mapping[str, Any]) -> tuple[int, ...]:
    """Count a stored status's pods for each of TRANSPORTS, or give nothing. A newer version's word counts as unknown."""
    named = [user.get("transport") for user in mappings(status.get("users"))]
    transports = [transport if transport in TRANSPORTS else "unknown" for transport in named]
    return tuple(map(transports.count, TRANSPORTS)) if transports else ()
