"""The labels that a verdict gives a Node. Each value is a fixed word or a number, never a node's own text."""

from collections.abc import Mapping
from typing import Final

from gpurdma.model.conclusions import Verdict
from gpurdma.model.vocabulary import CAPABLE_PATHS, GROUP

PREFIX: Final = f"{GROUP}/"
"""Every label under it is the operator's to set and to remove."""
PATH_LABEL: Final = f"{PREFIX}path"
DRIVER_LABEL: Final = "nvidia.com/gpu.deploy.client"
"""The GPU Operator's, by which it sends the driver's users away."""


def driver_is_changing(labels: Mapping[str, str]) -> bool:
    return labels.get(DRIVER_LABEL, "true") != "true"


def labels_for(verdict: Verdict | None) -> dict[str, str]:
    if verdict is None or verdict.path == "unknown":
        return {}
    capable = verdict.path in CAPABLE_PATHS
    values = {
        "path": verdict.path,
        "capable": capable,
        "healthy": verdict.healthy,
        "dmabuf": verdict.dmabuf,
        "peermem": verdict.peermem,
        "gpus-capable": verdict.gpus_capable,
        "distance": verdict.distance if capable else None,
        "evidence": verdict.evidence if capable else None,
    }
    return {
        PREFIX + name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in values.items()
        if value is not None
    }


def own_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in labels.items() if name.startswith(PREFIX)}
