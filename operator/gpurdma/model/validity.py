"""Whether a report's verdict still stands. The labels, the checks and the commands all ask here.

Silence is not judged here, as only the operator knows whether it says anything about a node. Once it does, the
operator writes `Stale` into the report.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Final

from gpurdma.model.labels import driver_is_changing
from gpurdma.model.views import mapping, mappings, word
from gpurdma.model.vocabulary import DRIVER_CHANGING, STALE

NO_REPORT: Final = "NoReport"
REBOOTED: Final = "Rebooted"

WITHDRAWALS: Final = {
    NO_REPORT: "The Node that this report is about was deleted",
    DRIVER_CHANGING: "No report since the GPU Operator or the Network Operator began to change a driver",
    REBOOTED: "No report since the node rebooted",
    STALE: "Silent, so its labels were removed",
}
"""Each reason for which a verdict is withdrawn, with its explanation."""


@dataclass(frozen=True, slots=True)
class NodeState:
    """What of a Node can outdate its report."""

    uid: str
    _: KW_ONLY
    boot_id: str = ""
    driver_changing: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class ReportGrounds:
    """The Node and the boot that a report is about, and the reason that it states."""

    owners: tuple[str, ...] = ()
    """The UIDs of the Nodes that own it."""
    boot_id: str = ""
    reason: str = ""


def state_of(node: Mapping[str, Any]) -> NodeState:
    """Reads a Node as the API server gives it."""
    metadata = node["metadata"]
    return NodeState(
        uid=metadata["uid"],
        boot_id=node.get("status", {}).get("nodeInfo", {}).get("bootID", ""),
        driver_changing=driver_is_changing(metadata.get("labels") or {}),
    )


def grounds_of(report: Mapping[str, Any]) -> ReportGrounds:
    """Reads a stored or saved report, of any shape."""
    status = mapping(report.get("status"))
    owners = mappings(mapping(report.get("metadata")).get("ownerReferences"))
    return ReportGrounds(
        owners=tuple(word(owner.get("uid")) for owner in owners if owner.get("kind") == "Node"),
        boot_id=word(mapping(status.get("host")).get("bootID")),
        reason=word(status.get("reason")),
    )


def why_withdrawn(report: ReportGrounds, node: NodeState | None) -> str | None:
    """Gives the key of WITHDRAWALS for which the report's verdict does not stand, or None where it does.

    `node` is None where it is not known, as for a saved report. Then only the report's own word counts.
    """
    if node is None:
        return report.reason if report.reason in WITHDRAWALS else None
    if report.owners and node.uid not in report.owners:
        # It is about an earlier Node of this name, and waits only for the garbage collector.
        return NO_REPORT
    if node.driver_changing or report.reason == DRIVER_CHANGING:
        return DRIVER_CHANGING
    if node.boot_id and report.boot_id and node.boot_id != report.boot_id:
        return REBOOTED
    return why_withdrawn(report, None)
