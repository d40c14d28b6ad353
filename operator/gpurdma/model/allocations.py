"""Which GPUs the kubelet has given to pods. Free of pydantic, so that the process which asks starts quickly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

POD_RESOURCES_PATH: Final = "/var/lib/kubelet/pod-resources"
"""The folder in which a kubelet with its default root keeps the socket of its PodResources API."""
MOST_HOLDERS: Final = 4
"""Time-slicing can give one GPU to dozens of pods."""


@dataclass(frozen=True)
class Allocations:
    """One answer of the kubelet. The default is that of a machine without a kubelet."""

    asked: bool = False
    """Whether there was a socket to ask."""
    holders: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each GPU that is given away, by its PCI address, the pods that hold it, each as NAMESPACE/NAME."""
    problem: str | None = None
    """Why the answer does not tell which GPUs are free, as a clause. Every GPU then counts as in use."""

    def is_free(self, pci: str) -> bool:
        """Say whether the kubelet leaves this GPU to the probe. Its driver may still show it in use."""
        return self.problem is None and not self.holders.get(pci)

    def first_holders(self, pci: str) -> list[str]:
        """Name the pods that hold this GPU, as many as a report has room for."""
        return sorted(self.holders.get(pci, ()))[:MOST_HOLDERS]
