"""When a report's verdict no longer stands, although its observations are still there."""

from typing import TYPE_CHECKING, Final

from gpurdma.diagnosis.judge import judge
from gpurdma.model.conclusions import Verdict
from gpurdma.model.labels import driver_is_changing
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import DRIVER_CHANGING, STALE

if TYPE_CHECKING:
    from gpurdma.fleet.digests import NodeDigest, ReportDigest

_REBOOTED: Final = "Rebooted"
NO_OWN_REPORT: Final = "NoReport"

LAPSES: Final = {
    NO_OWN_REPORT: "The Node that this report is about was deleted",
    DRIVER_CHANGING: "No report since the GPU Operator or the Network Operator began to change a driver",
    _REBOOTED: "No report since the node rebooted",
    STALE: "Silent, so its labels were removed",
}
"""Each reason, as the operator names it, with its explanation."""


def lapse_of(node: "NodeDigest | None", report: "ReportDigest") -> str | None:
    """Give the reason why the report's verdict no longer stands, if any. `node` is None where it is not known."""
    if node and report.owner not in (None, node.uid):
        return NO_OWN_REPORT
    if report.reason == DRIVER_CHANGING or (node and driver_is_changing(node.labels)):
        return DRIVER_CHANGING
    if node and node.boot_id and report.boot_id and node.boot_id != report.boot_id:
        return _REBOOTED
    return report.reason if report.reason in LAPSES else None


def judge_again(stored: Status) -> Status:
    """Judge a stored report's observations, and give no verdict where its reason says that they are out of date.

    The findings stay, as they are the last that is known of the node.
    """
    judged = judge(stored)
    if stored.reason not in LAPSES:
        return judged
    why = {"reason": stored.reason, "message": f"{LAPSES[stored.reason]}. This is what was last seen."}
    ready, *others = judged.conditions
    return judged.but(
        **Verdict().model_dump() | why,
        gpus=judged.gpus and [gpu.but(path="unknown") for gpu in judged.gpus],
        advice=[],
        conditions=[ready.but(status="False", **why), *others],
    )
