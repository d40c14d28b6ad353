"""The few hundred bytes that the operator keeps of each Node and each report.

Their times are by `time.monotonic()`, so that no clock that is set, here or on the server, changes an age.
The server's stamps are converted once, by its `clock_offset` at the time.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ValidationError

from gpurdma.controller.labels.devices import FailingDevice, failing_devices, passing_devices
from gpurdma.controller.labels.links import LinksView, OnOurClock, view_links
from gpurdma.diagnosis.findings.catalog import RULES
from gpurdma.kube.api import Json
from gpurdma.kube.heartbeat import heard_at, seconds
from gpurdma.model.conclusions import Verdict
from gpurdma.model.labels import UNHEALTHY_TAINT, labels_for, own_labels
from gpurdma.model.text import clipped
from gpurdma.model.users import count_pods
from gpurdma.model.validity import NodeState, ReportGrounds, grounds_of, state_of
from gpurdma.model.views import mapping, mappings, rail_rates, word
from gpurdma.model.vocabulary import NodePath

PROBLEM = "GpuRdmaProblem"
UNREADABLE = "ReportUnreadable"
_VERDICT_KEYS = tuple(info.alias or name for name, info in Verdict.model_fields.items())
_KNOWN_CODES = {rule.code for rule in RULES}
_ZONE_LABEL = "topology.kubernetes.io/zone"
_MOST_FINDINGS = 64
_LONGEST_MESSAGE = 400


class Problem(NamedTuple):
    """What a Node's condition GpuRdmaProblem says."""

    status: str
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class NodeView(NodeState):
    """What the decision needs of a Node."""

    version: str
    labels: Mapping[str, str]
    """Only ours."""
    starting_since: float | None = None
    """Set while the node has the start-up taint."""
    problem: Problem | None = None
    tainted: bool = False
    """It has the taint gpurdma.io/unhealthy."""
    zone: str = ""
    group: str = ""
    """Its value of the label by which link checks group nodes."""


@dataclass(frozen=True, slots=True)
class ReportView(ReportGrounds):
    """What the decision and the metrics need of a report."""

    uid: str
    version: str
    labels: Mapping[str, str]
    """What the verdict would give the node."""
    path: NodePath = "unknown"
    message: str = ""
    fault: str = ""
    """The code and the message of the first finding that is a fault."""
    findings: tuple[tuple[str, str], ...] = ()
    """Code and severity."""
    fault_codes: tuple[str, ...] = ()
    unhealthy_since: float | None = None
    """Set while the report says that the node is not healthy."""
    gpus: int = 0
    failing_devices: tuple[FailingDevice, ...] = ()
    passing_devices: tuple[str, ...] = ()
    """The PCI addresses of the GPUs and NICs that pass. It is left empty on a healthy node, where all do."""
    links: LinksView = field(default_factory=LinksView)
    has_rdma_nic: bool = False
    slowest_rail: float | None = None
    pods: tuple[int, ...] = ()
    """How many of its pods have each transport."""
    heartbeat: str = ""
    heard_at: float | None = None
    """When the last heartbeat was stored. None while there is no status."""


def known_code(code: str) -> str:
    """Gives the code, or one name for all that we do not know, as a node could invent any number of them."""
    return code if code in _KNOWN_CODES else "Other"


def is_unhealthy_taint(taint: Json) -> bool:
    """Tells whether a Node's taint is ours. One with our key and another effect is somebody else's."""
    return (taint["key"], taint["effect"]) == (UNHEALTHY_TAINT, "NoSchedule")


def view_node(
    node: Json,
    startup_taint: str | None,
    before: NodeView | None,
    now: float,
    clock_offset: float = 0,
    group_by: str | None = None,
) -> NodeView:
    """Cuts a Node down to its view. `before` is the last view under its name."""
    metadata = node["metadata"]
    labels = metadata.get("labels") or {}
    state = state_of(node)
    taints = node.get("spec", {}).get("taints") or []
    taint = next((taint for taint in taints if taint["key"] == startup_taint), None)
    if taint is None:
        starting_since = None
    elif before and before.uid == state.uid:
        starting_since = now if before.starting_since is None else before.starting_since
    else:
        stamp = seconds(taint.get("timeAdded") or metadata.get("creationTimestamp"))
        starting_since = min(stamp - clock_offset, now) if stamp else now
    return NodeView(
        uid=state.uid,
        boot_id=state.boot_id,
        driver_changing=state.driver_changing,
        version=metadata["resourceVersion"],
        labels=_shared(own_labels(labels)),
        starting_since=starting_since,
        problem=view_problem(node),
        tainted=any(map(is_unhealthy_taint, taints)),
        zone=sys.intern(labels.get(_ZONE_LABEL, "")),
        group=sys.intern(labels.get(group_by, "")),
    )


def view_problem(node: Json) -> Problem | None:
    for condition in node.get("status", {}).get("conditions") or []:
        if condition["type"] == PROBLEM:
            return Problem(*(sys.intern(condition.get(key, "")) for key in Problem._fields))
    return None


def view_report(
    report: Mapping[str, Any], before: ReportView | None, now: float, clock_offset: float = 0
) -> ReportView:
    """Cuts a report down to its view. It takes any status, as the schema that it passed may be a newer version's."""
    metadata = report["metadata"]
    status = mapping(report.get("status"))
    grounds = grounds_of(report)
    heartbeat = word(status.get("lastHeartbeatTime"))
    earlier = None
    if before and before.uid == metadata["uid"] and before.heartbeat == heartbeat:
        earlier = before.heard_at
    heard = _heard_at(report, earlier, now, clock_offset) if status else None
    on_our_clock = _clock_conversion(heartbeat, heard)
    findings = mappings(status.get("findings"))[:_MOST_FINDINGS]
    faults = [finding for finding in findings if finding.get("fault") is True]
    verdict = _readable_verdict(status)
    unhealthy_since = None
    if verdict.healthy is False:
        verdict = verdict.but(fault=_first_fault(status, faults or findings))
        began = [on_our_clock(fault.get("since")) for fault in faults]
        began.append(before.unhealthy_since if before else None)
        unhealthy_since = min([now, *(moment for moment in began if moment is not None)])
    return ReportView(
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        owners=grounds.owners,
        boot_id=grounds.boot_id,
        labels=_shared(labels_for(verdict)),
        path=verdict.path,
        reason=word(verdict.reason),
        message=clipped(verdict.message or "", _LONGEST_MESSAGE),
        fault=_in_words(faults[0]) if faults else "",
        findings=tuple((word(finding.get("code")), word(finding.get("severity"))) for finding in findings),
        fault_codes=tuple(word(fault.get("code")) for fault in faults),
        unhealthy_since=unhealthy_since,
        gpus=len(mappings(status.get("gpus"))),
        failing_devices=failing_devices(status),
        passing_devices=() if verdict.healthy else passing_devices(status),
        links=view_links(report, on_our_clock),
        # A software device has no PCI address.
        has_rdma_nic=any(nic.get("pci") for nic in mappings(status.get("nics"))),
        slowest_rail=min((rate.gbps for rate in rail_rates(status)), default=None),
        pods=count_pods(status),
        heartbeat=heartbeat,
        heard_at=heard,
    )


def _first_fault(status: Mapping[str, Any], causes: list[dict[str, Any]]) -> str:
    """Gives the code for the label `fault`. A report that was stored by an older agent has it only in its findings."""
    first = causes[0].get("code") if causes else None
    return known_code(word(status.get("fault") or first))


def _clock_conversion(heartbeat: str, heard: float | None) -> OnOurClock:
    """Makes the conversion of a node's timestamps. It goes by the last heartbeat, so the node's clock may be wrong."""
    sent = seconds(heartbeat)

    def on_our_clock(stamp: object) -> float | None:
        moment = seconds(word(stamp))
        if moment is None or sent is None or heard is None:
            return None
        return heard - (sent - moment)

    return on_our_clock


def _heard_at(report: Mapping[str, Any], earlier: float | None, now: float, clock_offset: float) -> float:
    """Gives the time of the heartbeat on our clock. `earlier` is what we made of the same heartbeat before."""
    stamp = heard_at(report)
    # A stamp is cut to whole seconds.
    moment = None if stamp is None else stamp + 1 - clock_offset
    # One from the future was made before the server's clock went back.
    if moment is None or moment > now:
        return now if earlier is None else earlier
    # After the clock has gone forward, the same stamp looks older than it is.
    return moment if earlier is None else max(moment, earlier)


def _in_words(finding: Mapping[str, Any]) -> str:
    text = f"{word(finding.get('code'))}: {finding.get('message', '')}"
    return clipped(text.removesuffix(": "), _LONGEST_MESSAGE)


def _readable_verdict(status: Mapping[str, Any]) -> Verdict:
    """Reads the verdict. A value that we do not know costs its own label. Where that is the path, it costs them all."""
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
    """Interns the labels. A fleet has few distinct ones, and the JSON parser makes a new string for each."""
    return {sys.intern(name): sys.intern(value) for name, value in labels.items()}
