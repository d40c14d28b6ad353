"""The few hundred bytes that the operator keeps of each Node and each report."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from gpurdma.kube.async_client import MANAGER
from gpurdma.kube.client import Json
from gpurdma.kube.heartbeat import seconds
from gpurdma.model.conclusions import Verdict
from gpurdma.model.labels import driver_is_changing, labels_for, own_labels
from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import NodePath

UNREADABLE = "ReportUnreadable"
_VERDICT_KEYS = tuple(field.alias or name for name, field in Verdict.model_fields.items())
STATUS_KEYS = (*_VERDICT_KEYS, "findings", "host", "lastHeartbeatTime")
"""All that `view_report` reads of a status. A list is parsed for no more."""


@dataclass(frozen=True, slots=True)
class NodeView:
    uid: str
    version: str
    labels: Mapping[str, str]
    """Only ours."""
    boot_id: str = ""
    driver_changing: bool = False
    starting_since: float | None = None
    """Set while the node has the start-up taint."""


@dataclass(frozen=True, slots=True)
class ReportView:
    uid: str
    version: str
    labels: Mapping[str, str]
    """What the verdict would give the node."""
    path: NodePath = "unknown"
    reason: str = ""
    message: str = ""
    findings: tuple[tuple[str, str], ...] = ()
    """Code and severity."""
    owners: tuple[str, ...] = ()
    boot_id: str = ""
    heartbeat: str = ""
    heard_at: float | None = None
    """When the agent last wrote, by the API server's clock. None if it never has."""


def view_node(node: Json, startup_taint: str | None, before: NodeView | None, now: float) -> NodeView:
    """A field that is read here must also be in `kube.protobuf`."""
    metadata = node["metadata"]
    labels = metadata.get("labels") or {}
    taints = node.get("spec", {}).get("taints") or []
    since = None
    if ours := [taint for taint in taints if taint["key"] == startup_taint]:
        if before and before.uid == metadata["uid"]:
            since = now if before.starting_since is None else before.starting_since
        else:
            since = seconds(ours[0].get("timeAdded") or metadata.get("creationTimestamp")) or now
    return NodeView(
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        labels=_shared(own_labels(labels)),
        boot_id=node.get("status", {}).get("nodeInfo", {}).get("bootID", ""),
        driver_changing=driver_is_changing(labels),
        starting_since=since,
    )


def view_report(report: Mapping[str, Any], before: ReportView | None, now: float) -> ReportView:
    """Takes any status at all: the schema that it passed may be a newer version's."""
    metadata, status = report["metadata"], _mapping(report.get("status"))
    verdict = _readable_verdict(status)
    heartbeat = _text(status.get("lastHeartbeatTime"))
    heard_at = None
    if status:
        unchanged = before and before.uid == metadata["uid"] and before.heartbeat == heartbeat
        fallback = before.heard_at if before and unchanged else None
        heard_at = min(_last_status_write(metadata) or fallback or now, now)
    findings = status.get("findings")
    return ReportView(
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        labels=_shared(labels_for(verdict)),
        path=verdict.path,
        reason=_text(verdict.reason),
        message=clipped(verdict.message or "", 400),
        findings=tuple(
            (_text(finding.get("code")), _text(finding.get("severity")))
            for finding in map(_mapping, findings[:64] if isinstance(findings, list) else [])
        ),
        owners=tuple(one["uid"] for one in metadata.get("ownerReferences") or [] if one["kind"] == "Node"),
        boot_id=_text(_mapping(status.get("host")).get("bootID")),
        heartbeat=heartbeat,
        heard_at=heard_at,
    )


def _last_status_write(metadata: Mapping[str, Any]) -> float | None:
    """The API server stamps managedFields, so neither a node's clock nor our own restart can skew this."""
    stamps = [
        seconds(entry.get("time"))
        for entry in metadata.get("managedFields") or []
        if entry.get("subresource") == "status" and entry.get("manager") != MANAGER
    ]
    # A stamp is cut to whole seconds.
    return max((stamp + 1 for stamp in stamps if stamp), default=None)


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


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _text(value: object) -> str:
    return value[:64] if isinstance(value, str) else ""


def _shared(labels: Mapping[str, str]) -> Mapping[str, str]:
    """A fleet has few distinct labels, and the JSON parser makes a new string for each."""
    return {sys.intern(name): sys.intern(value) for name, value in labels.items()}
