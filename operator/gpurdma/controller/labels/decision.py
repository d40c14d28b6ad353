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
from gpurdma.model.validity import NO_REPORT, REBOOTED, WITHDRAWALS, why_withdrawn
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

    @property
    def healthy(self) -> bool | None:
        """Whether the node is healthy, where that is known."""
        label = self.labels.get(HEALTHY_LABEL)
        return None if label is None else label == "true"

    @property
    def is_withdrawn(self) -> bool:
        """Nothing in the node's report counts, or it has none."""
        return self.reason in WITHDRAWALS

    @property
    def cause(self) -> str:
        """Why the node is not healthy, as a code and a sentence. A `partial` node needs no fault for that."""
        return self.fault or f"{self.reason}: {self.message}"


_NO_VERDICT = EffectiveVerdict("unknown", NO_REPORT, "The node has no report from its agent.")


@dataclass(frozen=True, slots=True)
class Decision:
    """What to do to a Node. `patch` is None where it is as it should be."""

    verdict: EffectiveVerdict
    patch: Json | None
    timed_out: bool = False
    lift_taint: bool = False


def is_overdue(report: ReportView, stale_after: float, now: float) -> bool:
    """Tells whether the agent has been silent for too long, and the report does not say so yet."""
    if report.heard_at is None or report.reason == STALE:
        return False
    return now - report.heard_at > stale_after


def effective_verdict(
    node: NodeView, report: ReportView | None, settings: Settings, now: float, *, silence_counts: bool
) -> EffectiveVerdict:
    """Gives the report's verdict, unless it is withdrawn or its agent is silent."""
    if report is None or report.heard_at is None:
        return _NO_VERDICT
    withdrawn = why_withdrawn(report, node)
    if withdrawn == NO_REPORT:
        return _NO_VERDICT
    if withdrawn == DRIVER_CHANGING and node.driver_changing:
        # The label returns before the driver does, so the report itself has to remember this.
        message = (
            "The GPU Operator or the Network Operator is changing a driver. The agent will report after it."
        )
        return EffectiveVerdict("unknown", DRIVER_CHANGING, message, mark=bool(report.labels))
    # While silence proves nothing, labels are kept. None are given on the strength of an overdue report.
    if is_overdue(report, settings.stale_after, now) and (silence_counts or not _was_labelled(node)):
        message = f"The agent has not reported for over {settings.stale_after / 60:.3g} min. Check its pod."
        return EffectiveVerdict("unknown", STALE, message, mark=silence_counts)
    if withdrawn == REBOOTED:
        message = "The node has rebooted, and its agent has not probed it since."
        return EffectiveVerdict("unknown", REBOOTED, message)
    if withdrawn:
        return EffectiveVerdict("unknown", withdrawn, report.message)
    return EffectiveVerdict(report.path, report.reason, report.message, report.labels, report.fault)


def decide(node: NodeView, verdict: EffectiveVerdict, settings: Settings, now: float) -> Decision:
    """Says which labels the node should get, and whether its start-up taint should go."""
    lift = False
    timed_out = False
    if node.starting_since is not None:
        timed_out = verdict.path == "unknown" and now - node.starting_since >= settings.startup_timeout
        if verdict.path != "unknown" or timed_out:
            lift = verdict.path in CAPABLE_PATHS or not settings.keep_taint_on_failure
        elif not verdict.labels and node.labels.get(HEALTHY_LABEL) != "false":
            # Its labels are what the node pool declared, and the autoscaler counts on them until a fault shows.
            return Decision(verdict, None)
    patch = None
    if lift or verdict.labels != node.labels:
        patch = label_patch(node, verdict.labels)
    return Decision(verdict, patch, timed_out, lift)


def label_patch(node: NodeView, labels: Mapping[str, str]) -> Json:
    """Makes a merge patch, which cannot re-create a Node. Its version makes it fail on any but the one seen."""
    changes = dict.fromkeys(node.labels) | dict(labels)
    return {"metadata": {"resourceVersion": node.version, "labels": changes}}


def lifting(node: Json, startup_taint: str | None) -> Json:
    """Makes the part of a patch that lifts the taint. Taints are written as one list, so `node` must be whole."""
    taints = node.get("spec", {}).get("taints") or []
    return {"spec": {"taints": [taint for taint in taints if taint["key"] != startup_taint]}}


def lapsed_status(report: Json, verdict: EffectiveVerdict, now: datetime) -> Json:
    """Makes a merge patch that withdraws the report's verdict. The observations stay, as the last that is known."""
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
