"""The few hundred bytes that the operator keeps of each Node and each report.

Their times are by `time.monotonic()`, so that no clock that is set, here or on the server, changes an age.
The server's stamps are converted once, by its `clock_offset` at the time.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import ValidationError

from gpurdma.controller.labels.hardware import FailingGpu, failing_gpus, has_rdma_nic, slowest_rail
from gpurdma.controller.labels.raw import mapping, mappings, word
from gpurdma.kube.api import Json
from gpurdma.kube.heartbeat import heard_at, seconds
from gpurdma.model.conclusions import Verdict
from gpurdma.model.labels import driver_is_changing, labels_for, own_labels
from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import NodePath

PROBLEM = "GpuRdmaProblem"
UNREADABLE = "ReportUnreadable"
_VERDICT_KEYS = tuple(field.alias or name for name, field in Verdict.model_fields.items())


class Problem(NamedTuple):
    """What a Node's condition GpuRdmaProblem says."""

    status: str
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class NodeView:
    """What the decision needs of a Node."""

    uid: str
    version: str
    labels: Mapping[str, str]
    """Only ours."""
    boot_id: str = ""
    driver_changing: bool = False
    starting_since: float | None = None
    """Set while the node has the start-up taint."""
    problem: Problem | None = None


@dataclass(frozen=True, slots=True)
class ReportView:
    """What the decision and the metrics need of a report."""

    uid: str
    version: str
    labels: Mapping[str, str]
    """What the verdict would give the node."""
    path: NodePath = "unknown"
    reason: str = ""
    message: str = ""
    fault: str = ""
    """The code and the message of the first finding that is a fault."""
    findings: tuple[tuple[str, str], ...] = ()
    """Code and severity."""
    fault_codes: tuple[str, ...] = ()
    gpus: int = 0
    failing_gpus: tuple[FailingGpu, ...] = ()
    has_rdma_nic: bool = False
    slowest_rail: float | None = None
    owners: tuple[str, ...] = ()
    boot_id: str = ""
    heartbeat: str = ""
    heard_at: float | None = None
    """When the last heartbeat was stored. None while there is no status."""


def view_node(
    node: Json, startup_taint: str | None, before: NodeView | None, now: float, clock_offset: float = 0
) -> NodeView:
    metadata = node["metadata"]
    labels = metadata.get("labels") or {}
    taints = node.get("spec", {}).get("taints") or []
    since = None
    if ours := [taint for taint in taints if taint["key"] == startup_taint]:
        if before and before.uid == metadata["uid"]:
            since = now if before.starting_since is None else before.starting_since
        else:
            stamp = seconds(ours[0].get("timeAdded") or metadata.get("creationTimestamp"))
            since = min(stamp - clock_offset, now) if stamp else now
    return NodeView(
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        labels=_shared(own_labels(labels)),
        boot_id=node.get("status", {}).get("nodeInfo", {}).get("bootID", ""),
        driver_changing=driver_is_changing(labels),
        starting_since=since,
        problem=view_problem(node),
    )


def view_problem(node: Json) -> Problem | None:
    for condition in node.get("status", {}).get("conditions") or ():
        if condition["type"] == PROBLEM:
            return Problem(*(sys.intern(condition.get(field, "")) for field in Problem._fields))
    return None


def view_report(
    report: Mapping[str, Any], before: ReportView | None, now: float, clock_offset: float = 0
) -> ReportView:
    """Takes any status at all: the schema that it passed may be a newer version's."""
    metadata, status = report["metadata"], mapping(report.get("status"))
    verdict = _readable_verdict(status)
    heartbeat = word(status.get("lastHeartbeatTime"))
    same_heartbeat = before and (before.uid, before.heartbeat) == (metadata["uid"], heartbeat)
    earlier = before.heard_at if before and same_heartbeat else None
    findings = mappings(status.get("findings"))[:64]
    faults = [finding for finding in findings if finding.get("fault") is True]
    return ReportView(
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        labels=_shared(labels_for(verdict)),
        path=verdict.path,
        reason=word(verdict.reason),
        message=clipped(verdict.message or "", 400),
        fault=_in_words(faults[0]) if faults else "",
        findings=tuple((word(finding.get("code")), word(finding.get("severity"))) for finding in findings),
        fault_codes=tuple(word(fault.get("code")) for fault in faults),
        gpus=len(mappings(status.get("gpus"))),
        failing_gpus=failing_gpus(status),
        has_rdma_nic=has_rdma_nic(status),
        slowest_rail=slowest_rail(status),
        owners=tuple(one["uid"] for one in metadata.get("ownerReferences") or [] if one["kind"] == "Node"),
        boot_id=word(mapping(status.get("host")).get("bootID")),
        heartbeat=heartbeat,
        heard_at=_heard_at(report, earlier, now, clock_offset) if status else None,
    )


def _heard_at(report: Mapping[str, Any], earlier: float | None, now: float, clock_offset: float) -> float:
    """`earlier` is what we made of this same heartbeat before."""
    stamp = heard_at(report)
    # A stamp is cut to whole seconds. One from the future was made before the server's clock went back.
    if stamp is None or (moment := stamp + 1 - clock_offset) > now:
        return now if earlier is None else earlier
    # After the clock has gone forward, the same stamp looks older than it is.
    return moment if earlier is None else max(moment, earlier)


def _in_words(finding: Mapping[str, Any]) -> str:
    return clipped(f"{word(finding.get('code'))}: {finding.get('message', '')}".removesuffix(": "), 400)


def _readable_verdict(status: Mapping[str, Any]) -> Verdict:
    """A value that we do not know costs its own label. Where that is the path, it costs them all."""
    given = {key: status[key] for key in _VERDICT_KEYS if key in status}
    try:
        return Verdict.model_validate(given)
    except ValidationError as error:
        wrong = {problem["loc"][0] for problem in error.errors()}
    if "path" in wrong:
        path = clipped(repr(given["path"]), 80)
        return Verdict(reason=UNREADABLE, message=f"This operator does not know the path {path}. Upgrade it.")
    return Verdict.model_validate({key: value for key, value in given.items() if key not in wrong})


def _shared(labels: Mapping[str, str]) -> Mapping[str, str]:
    """A fleet has few distinct labels, and the JSON parser makes a new string for each."""
    return {sys.intern(name): sys.intern(value) for name, value in labels.items()}
