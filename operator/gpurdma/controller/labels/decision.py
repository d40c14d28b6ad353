"""What a Node should carry. Pure: the reconciler does the reading and the writing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from gpurdma.controller.labels.views import NodeView, ReportView
from gpurdma.controller.settings import Settings
from gpurdma.kube.api import Json
from gpurdma.model.base import format_time
from gpurdma.model.conclusions import Verdict
from gpurdma.model.labels import HEALTHY_LABEL
from gpurdma.model.vocabulary import CAPABLE_PATHS, DRIVER_CHANGING, STALE, NodePath

_MOST_CONDITIONS = 8
"""The CRD's bound. A report that had filled it could otherwise never be marked."""


@dataclass(frozen=True, slots=True)
class EffectiveVerdict:
    """The verdict that holds for a node now, or why none does."""

    path: NodePath
    reason: str
    message: str
    labels: Mapping[str, str] = field(default_factory=dict)
    fault: str = ""
    mark: bool = False
    """The report still states a verdict or a fault, and must be told that it has lapsed."""


@dataclass(frozen=True, slots=True)
class Decision:
    """What to do to a Node. `patch` is None where it is as it should be."""

    verdict: EffectiveVerdict
    patch: Json | None
    timed_out: bool = False
    lift_taint: bool = False


def is_about(report: ReportView, node: NodeView) -> bool:
    """A report that an earlier Node of this name owns waits only for the garbage collector."""
    return not report.owners or node.uid in report.owners


def is_overdue(report: ReportView, stale_after: float, now: float) -> bool:
    return report.heard_at is not None and report.reason != STALE and now - report.heard_at > stale_after


def effective_verdict(
    node: NodeView, report: ReportView | None, settings: Settings, now: float, *, silence_counts: bool
) -> EffectiveVerdict:
    if report is None or report.heard_at is None or not is_about(report, node):
        return EffectiveVerdict("unknown", "NoReport", "The node has no report from its agent.")
    if node.driver_changing:
        # The label returns before the driver does, so the report itself has to remember this.
        message = (
            "The GPU Operator or the Network Operator is changing a driver. The agent will report after it."
        )
        return EffectiveVerdict("unknown", DRIVER_CHANGING, message, mark=bool(report.labels))
    # While silence proves nothing, labels are kept. None are given on the strength of an overdue report.
    if is_overdue(report, settings.stale_after, now) and (silence_counts or not _was_labelled(node)):
        message = f"The agent has not reported for over {settings.stale_after / 60:.3g} min. Check its pod."
        return EffectiveVerdict("unknown", STALE, message, mark=silence_counts)
    if node.boot_id and report.boot_id and node.boot_id != report.boot_id:
        return EffectiveVerdict(
            "unknown", "Rebooted", "The node has rebooted, and its agent has not probed it since."
        )
    return EffectiveVerdict(report.path, report.reason, report.message, report.labels, report.fault)


def decide(node: NodeView, verdict: EffectiveVerdict, settings: Settings, now: float) -> Decision:
    lift = timed_out = False
    if node.starting_since is not None:
        timed_out = verdict.path == "unknown" and now - node.starting_since >= settings.startup_timeout
        if verdict.path != "unknown" or timed_out:
            lift = verdict.path in CAPABLE_PATHS or not settings.keep_taint_on_failure
        elif not verdict.labels and node.labels.get(HEALTHY_LABEL) != "false":
            # Its labels are what the node pool declared, and the autoscaler counts on them until a fault shows.
            return Decision(verdict, None)
    patch = label_patch(node, verdict.labels) if lift or verdict.labels != node.labels else None
    return Decision(verdict, patch, timed_out, lift)


def label_patch(node: NodeView, labels: Mapping[str, str]) -> Json:
    """A merge patch, which cannot re-create a Node. Its version makes it fail on any Node but the one seen."""
    changes = dict.fromkeys(node.labels) | dict(labels)
    return {"metadata": {"resourceVersion": node.version, "labels": changes}}


def lifting(node: Json, startup_taint: str | None) -> Json:
    """To add to a label patch. Taints are written as one list, so `node` must show every field of each."""
    taints = node.get("spec", {}).get("taints") or []
    return {"spec": {"taints": [taint for taint in taints if taint["key"] != startup_taint]}}


def lapsed_status(report: Json, verdict: EffectiveVerdict, now: datetime) -> Json:
    """A merge patch that withdraws the report's verdict. The observations stay, for the agent to resume from."""
    why = {"reason": verdict.reason, "message": verdict.message}
    ready = {
        "type": "Ready",
        "status": "False",
        **why,
        "lastTransitionTime": format_time(now),
        "observedGeneration": report["metadata"].get("generation", 1),
    }
    others = []
    for condition in report["status"].get("conditions") or []:
        if condition.get("type") != "Ready":
            others.append(condition)
        elif condition.get("status") == "False" and "lastTransitionTime" in condition:
            ready["lastTransitionTime"] = condition["lastTransitionTime"]
    cleared = Verdict().model_dump(by_alias=True)
    return {**cleared, **why, "conditions": [ready, *others][:_MOST_CONDITIONS]}


def _was_labelled(node: NodeView) -> bool:
    return bool(node.labels) and node.starting_since is None
