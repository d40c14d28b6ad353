"""A piece of advice, and the sentences that several libraries' advice shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Row:
    """One piece of advice. Its message and its settings may hold a {value} of the node."""

    library: str
    versions: str
    when: str
    """Traits that must all hold; one with a leading ! must not."""
    message: str
    env: Mapping[str, str] = field(default_factory=dict)
    host_only: str = ""
    """Why its settings may be wrong in a pod, whatever the job's owner does."""
    needs: str = ""
    """What its settings need of a container, and what they break without it."""
    any_version: bool = False
    """The other versions ignore its settings, or have them as their default."""
    settled_by: tuple[str, ...] = ()
    """Variables with which a job has settled the matter in its own way. The library's rules judge their values."""
    blocks: bool = False
    """Without its settings the library's latest release gets no GPUDirect here, so a job that lacks them is blocked.

    A job's versions are not known, so advice for older ones alone blocks nothing. Nor does tuning.
    """

    def applies(self, node_traits: set[str]) -> bool:
        """Say whether a node with these traits needs this advice."""
        return node_traits.issuperset(self.required_traits) and node_traits.isdisjoint(self.excluded_traits)

    @property
    def required_traits(self) -> list[str]:
        """The traits that a node must have."""
        return [word for word in self.when.split() if not word.startswith("!")]

    @property
    def excluded_traits(self) -> list[str]:
        """The traits that it must not have."""
        return [word.removeprefix("!") for word in self.when.split() if word.startswith("!")]

    @property
    def condition(self) -> str:
        """Why its settings do not suit every job on the node, or nothing."""
        if self.needs or self.versions == "all" or self.any_version:
            return self.needs
        return f"it is right only for some versions of {self.library}: {self.versions}"


TOO_FAR = "By default it uses GPUDirect only within PCIe switches. Measure both ways: this far, it may be no faster."
NO_FALLBACK = "It prefers dma-buf, which fails here, and does not fall back to peer memory."
NEEDS_CONFIG = "It also looks for /boot/config-$(uname -r), so mount that into the container."
HOST_NAMES = "these are the host's names, and a pod with virtual functions has others"
HOST_PKEY = "this is the host's index, and a pod with virtual functions has its own partition keys"
HOST_GID = "this index holds on the host's network, and may differ in a pod's own"
STRAY_NICS = (
    "It takes every active RDMA device that it finds, and this node has some that are no rails."
    f" But {HOST_NAMES}."
)
OTHER_PARTITION = f"It uses the partition key at index 0, which is no full member here. But {HOST_PKEY}."
BEST_GID = f"This is the rails' best GID. But {HOST_GID}."
NO_RELAXED_ORDERING = (
    "It asks for relaxed ordering in vain, which can halve the rate."
    " Allow it in the NIC's and the host's firmware."
)
ESCAPES_CLASS = (
    "Queues that the GPU drives escape the traffic class that the NIC's driver forces, and run in class 0."
)
ACROSS_RAILS = (
    "The rails are in different subnets."
    " Unless those are routed to each other, connecting across rails times out."
)
NOT_ROUTED = "it is needed only where the rails' subnets are not routed to each other"
