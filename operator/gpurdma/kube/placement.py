"""Whether a DaemonSet wants a pod on a Node, by the DaemonSet controller's rules."""

from collections.abc import Mapping
from typing import Any

_Object = Mapping[str, Any]

_ALWAYS_TOLERATED = {
    ("node.kubernetes.io/not-ready", "NoExecute"),
    ("node.kubernetes.io/unreachable", "NoExecute"),
    ("node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("node.kubernetes.io/pid-pressure", "NoSchedule"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
}
_TOLERATED_ON_HOST_NETWORK = ("node.kubernetes.io/network-unavailable", "NoSchedule")


def runs_on(pod_spec: _Object, node: _Object) -> bool:
    labels = node["metadata"].get("labels") or {}
    affinity = (pod_spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    return (
        (pod_spec.get("nodeSelector") or {}).items() <= labels.items()
        and (not required or any(_selects(term, node) for term in required["nodeSelectorTerms"]))
        and all(_tolerates(pod_spec, taint) for taint in node.get("spec", {}).get("taints") or [])
    )


def has_labels(selector: _Object, labels: Mapping[str, str]) -> bool:
    """Tells whether a label selector takes an object with these labels."""
    expressions = selector.get("matchExpressions") or []
    required = selector.get("matchLabels") or {}
    return required.items() <= labels.items() and all(_holds(rule, labels) for rule in expressions)


def _selects(term: _Object, node: _Object) -> bool:
    """Tells whether a term of a node affinity takes the node. An empty one takes none."""
    labels = node["metadata"].get("labels") or {}
    fields = {"metadata.name": node["metadata"]["name"]}
    results = [_holds(rule, labels) for rule in term.get("matchExpressions") or []]
    results += [_holds(rule, fields) for rule in term.get("matchFields") or []]
    return bool(results) and all(results)


def _holds(rule: _Object, values: Mapping[str, str]) -> bool:
    value = values.get(rule["key"])
    listed = rule.get("values") or []
    match rule["operator"]:
        case "In":
            return value in listed
        case "NotIn":
            return value not in listed
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    try:
        difference = int(value or "") - int(listed[0])
    except (ValueError, IndexError):
        return False
    return difference > 0 if rule["operator"] == "Gt" else difference < 0


def _tolerates(pod_spec: _Object, taint: _Object) -> bool:
    kind = taint["key"], taint["effect"]
    if taint["effect"] == "PreferNoSchedule" or kind in _ALWAYS_TOLERATED:
        return True
    if kind == _TOLERATED_ON_HOST_NETWORK and pod_spec.get("hostNetwork"):
        return True
    return any(_matches(toleration, taint) for toleration in pod_spec.get("tolerations") or [])


def _matches(toleration: _Object, taint: _Object) -> bool:
    """Tells whether a toleration is for this taint. One without a key or an effect is for any."""
    for field in ("key", "effect"):
        if toleration.get(field) and toleration[field] != taint[field]:
            return False
    if toleration.get("operator") == "Exists":
        return True
    return bool(toleration.get("value", "") == taint.get("value", ""))
