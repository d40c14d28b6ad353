"""What keeps an agent's pod from running, as far as the pod itself says."""

from dataclasses import dataclass

from gpurdma.kube.api import Json
from gpurdma.kube.heartbeat import seconds
from gpurdma.model.text import clipped

_UNDER_WAY = ("ContainerCreating", "PodInitializing")


@dataclass(frozen=True, slots=True)
class PodView:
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
    reason, message, may_pass = (
        ("", "", False) if "deletionTimestamp" in metadata else _obstacle(pod["status"])
    )
    created = seconds(metadata.get("creationTimestamp")) or 0
    return PodView(_node_of(pod["spec"]), metadata["uid"], created, reason, clipped(message, 600), may_pass)


def _obstacle(status: Json) -> tuple[str, str, bool]:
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
    """Until it is scheduled, a DaemonSet's pod names its node only in its affinity."""
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [])
    pinned = (
        name for term in terms for rule in term.get("matchFields", []) for name in rule.get("values", [])
    )
    return str(spec.get("nodeName") or next(pinned, ""))
