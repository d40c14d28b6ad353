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
    """Whether a label selector takes an object with these labels."""
    expressions = selector.get("matchExpressions") or []
    return (selector.get("matchLabels") or {}).items() <= labels.items() and all(
        _holds(rule, labels) for rule in expressions
    )


def _selects(term: _Object, node: _Object) -> bool:
    labels, fields = node["metadata"].get("labels") or {}, {"metadata.name": node["metadata"]["name"]}
    results = [_holds(rule, labels) for rule in term.get("matchExpressions") or []]
    results += [_holds(rule, fields) for rule in term.get("matchFields") or []]
    return bool(results) and all(results)


def _holds(rule: _Object, values: Mapping[str, str]) -> bool:
    value, listed = values.get(rule["key"]), rule.get("values") or []
    match rule["operator"]:
        case "In" | "NotIn" as operator:
            return (value in listed) == bool(operator == "In")
        case "Exists" | "DoesNotExist" as operator:
            return (value is not None) == bool(operator == "Exists")
    try:
        difference = int(value or "") - int(listed[0])
    except (ValueError, IndexError):
        return False
    return difference > 0 if rule["operator"] == "Gt" else difference < 0


def _tolerates(pod_spec: _Object, taint: _Object) -> bool:
    kind = taint["key"], taint["effect"]
    return (
        taint["effect"] == "PreferNoSchedule"
        or kind in _ALWAYS_TOLERATED
        or (kind == _TOLERATED_ON_HOST_NETWORK and bool(pod_spec.get("hostNetwork")))
        or any(
            (one.get("key") or taint["key"], one.get("effect") or taint["effect"]) == kind
            and (one.get("operator") == "Exists" or one.get("value", "") == taint.get("value", ""))
            for one in pod_spec.get("tolerations") or []
        )
    )
