"""The labels that a verdict gives a Node. Each value is a fixed word, a finding's code or a number."""

from collections.abc import Mapping
from typing import Final

from gpurdma.model.conclusions import Verdict
from gpurdma.model.vocabulary import CAPABLE_PATHS, GROUP

PREFIX: Final = f"{GROUP}/"
"""Every label under it is the operator's to set and to remove."""
PATH_LABEL: Final = f"{PREFIX}path"
HEALTHY_LABEL: Final = f"{PREFIX}healthy"
FAULT_LABEL: Final = f"{PREFIX}fault"
POOL_LABEL: Final = f"{PREFIX}pool"
"""On a pool's DaemonSet and pods, and never on a Node."""
UNHEALTHY_TAINT: Final = f"{PREFIX}unhealthy"
"""The key of the taint that keeps new pods off a Node that is not healthy."""


def driver_is_changing(labels: Mapping[str, str]) -> bool:
    """Tells by the labels of NVIDIA's operators. The chart takes the agent off the node by the same ones."""
    return (
        labels.get("nvidia.com/gpu.deploy.client", "true") != "true"
        # Before 26.7 the GPU Operator sets only this label.
        or labels.get("nvidia.com/gpu-driver-upgrade-state") == "pod-restart-required"
        # With its DRA driver the GPU Operator sets no client label. Without it, this one is left empty.
        or labels.get("nvidia.com/gpu.deploy.dra-validator") == "paused-for-driver-upgrade"
        or labels.get("network.nvidia.com/operator.mofed.wait") == "true"
    )


def labels_for(verdict: Verdict | None) -> dict[str, str]:
    """Gives the labels for a verdict. A fault needs no path to prove it, so it is labelled without one too."""
    if verdict is None:
        return {}
    fault = {FAULT_LABEL: verdict.fault} if verdict.healthy is False and verdict.fault else {}
    if verdict.path == "unknown":
        return {HEALTHY_LABEL: "false", **fault} if verdict.healthy is False else {}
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
        "network": verdict.network,
    }
    labels = {}
    for name, value in values.items():
        if isinstance(value, bool):
            labels[PREFIX + name] = "true" if value else "false"
        elif value is not None:
            labels[PREFIX + name] = str(value)
    return labels | fault


def own_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in labels.items() if name.startswith(PREFIX)}
