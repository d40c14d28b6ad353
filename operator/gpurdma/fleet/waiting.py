"""Finds the GPUs that wait for a test because they are in use, and what holds them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from gpurdma.model.vocabulary import GPU_BUSY


@dataclass(frozen=True)
class Waiting:
    """The GPUs of one node that wait for the same reason."""

    node: str
    gpus: list[str]
    pods: list[str]
    """Each as NAMESPACE/NAME. Empty where only the driver shows the GPUs in use."""
    doubt: str
    """Why it is not known whether they are in use, or nothing."""

    def describe(self) -> str:
        """Say which GPUs wait and why, as in "8 GPUs held by training/llama-0"."""
        gpus = f"GPU {self.gpus[0]}" if len(self.gpus) == 1 else f"{len(self.gpus)} GPUs"
        if self.pods:
            return f"{gpus} held by {', '.join(self.pods)}"
        if self.doubt:
            return f"{gpus} perhaps in use, as {self.doubt}"
        return f"{gpus} in use"


def waiting_gpus(node: str, status: dict[str, Any]) -> list[Waiting]:
    """Group the waiting GPUs of a report's status. One that was tested before its job began does not wait."""
    busy = (finding for finding in status.get("findings", []) if finding["code"] == GPU_BUSY)
    untested = {device for finding in busy for device in finding.get("devices", [])}
    groups = defaultdict(list)
    for gpu in status.get("gpus", []):
        pods = tuple(gpu.get("heldBy", ()))
        doubt = gpu.get("usageError", "")
        if pods or doubt or gpu["pci"] in untested:
            groups[pods, doubt].append(gpu["pci"])
    return [Waiting(node, gpus, list(pods), doubt) for (pods, doubt), gpus in groups.items()]
