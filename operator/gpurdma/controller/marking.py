"""How a report says that its verdict has lapsed. The observations stay, for the agent to resume from."""

from datetime import datetime

from gpurdma.controller.labels.decision import Standing
from gpurdma.kube.client import Json
from gpurdma.model.base import format_time
from gpurdma.model.conclusions import Verdict

_MOST_CONDITIONS = 8
"""The CRD's bound. A report that had filled it could otherwise never be marked."""


def lapsed_status(report: Json, standing: Standing, now: datetime) -> Json:
    """A merge patch for the status."""
    why = {"reason": standing.reason, "message": standing.message}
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
