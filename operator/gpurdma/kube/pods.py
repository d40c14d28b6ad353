"""What keeps an agent's pod from running, as far as the pod itself says."""

from dataclasses import dataclass

from gpurdma.kube.api import Json
from gpurdma.kube.heartbeat import seconds
from gpurdma.model.text import clipped

_UNDER_WAY = ("ContainerCreating", "PodInitializing")


@dataclass(frozen=True, slots=True)
class PodView:
    """A pod's node, and why the pod does not run."""

    node: str
    uid: str
    created: float
    reason: str = ""
    """Empty while it runs."""
    message: str = ""
    may_pass: bool = False
    """Every pod goes through this state, so only staying in it is a fault."""


def view_pod(pod: Json) -> PodView:
    metadata = pod["metadata"]
    created = seconds(metadata.get("creationTimestamp")) or 0
    node = _node_of(pod["spec"])
    if "deletionTimestamp" in metadata:
        return PodView(node, metadata["uid"], created)
    reason, message, may_pass = _obstacle(pod["status"])
    return PodView(node, metadata["uid"], created, reason, clipped(message, 600), may_pass)


def _obstacle(status: Json) -> tuple[str, str, bool]:
    """Gives the reason and the message of what keeps a pod from running, and whether that may pass."""
    for container in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])):
        waiting = container.get("state", {}).get("waiting")
        if waiting and waiting.get("reason") not in (None, *_UNDER_WAY):
            # The kubelet swings between these two, and one Event is enough.
            reason = "ErrImagePull" if waiting["reason"] == "ImagePullBackOff" else waiting["reason"]
            return reason, waiting.get("message", ""), False
    if status.get("phase") == "Running":
        return "", "", False
    if status.get("phase") == "Failed":
        return status.get("reason", "Failed"), status.get("message", ""), False
    for condition in status.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return condition.get("reason", "Unschedulable"), condition.get("message", ""), True
    return "Pending", "the kubelet has not started it", True


def _node_of(spec: Json) -> str:
    """Finds a pod's node. Until it is scheduled, a DaemonSet's pod names that only in its affinity."""
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [])
    pinned = (
        name for term in terms for rule in term.get("matchFields", []) for name in rule.get("values", [])
    )
    return str(spec.get("nodeName") or next(pinned, ""))
