"""The possible causes of what a log shows, and how the log itself or a node's report tells them apart."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from gpurdma.diagnosis.libraries.log_facts import Failure, Sign
from gpurdma.model.base import Model, format_time
from gpurdma.model.observations import Nic
from gpurdma.model.resource import Status
from gpurdma.model.text import listed
from gpurdma.model.vocabulary import CAPABLE_PATHS

Standing = Literal["holds", "possible", "ruled-out"]

_BEFORE_AN_ERROR = timedelta(minutes=10)
_AFTER_AN_ERROR = timedelta(minutes=2)
"""Retries take a while to run out, and the agent notes a drop only at its next look."""
_WIDEST_ZONE = timedelta(hours=14)
_FIRST_KERNEL_WITH_HANDOVER = (6, 16)


@dataclass(frozen=True)
class Case:
    """What the log shows of one finding."""

    failure: Failure | None
    """The first of its errors."""
    nics: Collection[str]
    signs: Mapping[Sign, str]
    """The clues that bear on it, each with who wrote it."""
    places: Collection[str]
    """The pods and hosts of its processes."""


@dataclass(frozen=True)
class Evidence:
    """What one node's report says of a cause."""

    standing: Standing
    text: str = ""
    fix: str = ""


_NO_WORD = Evidence("possible")

NodeTest = Callable[[Status, Case], Evidence]


@dataclass(frozen=True, kw_only=True)
class Cause:
    """One thing that can lead to a finding."""

    name: str
    text: str
    """A clause: "peer memory is not loaded"."""
    fix: str
    sign: Sign | None = None
    """The clue by which the log itself shows it."""
    in_log: Callable[[Case], str | None] | None = None
    """Says what else in the log shows it."""
    on_node: NodeTest | None = None
    at_either_end: bool = False
    """It may lie on the peer's node, so every report counts."""
    across_nodes: Callable[[Mapping[str, Status], Case], str | None] | None = None
    """Says what a comparison of the reports shows."""


class WeighedCause(Model):
    """A possible cause of a finding, and whether it holds."""

    code: str
    """The finding's."""
    name: str
    standing: Standing
    message: str
    evidence: str | None = None
    fix: str


def weigh(code: str, cause: Cause, case: Case, nodes: Mapping[str, Status]) -> WeighedCause:
    """Say whether a cause holds. It does if the log or any node shows it, and is ruled out only by every node."""
    if cause.across_nodes and (difference := cause.across_nodes(nodes, case)):
        return _weighed(code, cause, "holds", difference, cause.fix)
    asked = nodes if cause.at_either_end else _own_nodes(nodes, case)
    said = [(name, cause.on_node(status, case)) for name, status in asked.items()] if cause.on_node else []
    holding = [(name, evidence) for name, evidence in said if evidence.standing == "holds"]
    open_ones = [(name, evidence) for name, evidence in said if evidence.standing == "possible"]
    in_log = cause.in_log(case) if cause.in_log else None
    if cause.sign and cause.sign in case.signs:
        in_log = case.signs[cause.sign]

    standing: Standing = "possible"
    if holding or in_log:
        standing = "holds"
    elif said and not open_ones:
        standing = "ruled-out"
    deciding = [(name, evidence) for name, evidence in holding or open_ones or said if evidence.text]
    text = None
    fix = cause.fix
    if in_log and not holding:
        text = f"In the log: {in_log}."
    elif deciding:
        name, evidence = deciding[0]
        likewise = f" Likewise on {listed(name for name, _ in deciding[1:])}." if deciding[1:] else ""
        text = f"On {name}: {evidence.text}{likewise}"
        fix = evidence.fix or fix
    return _weighed(code, cause, standing, text, fix)


def _weighed(code: str, cause: Cause, standing: Standing, evidence: str | None, fix: str) -> WeighedCause:
    return WeighedCause(
        code=code, name=cause.name, standing=standing, message=cause.text, evidence=evidence, fix=fix
    )


def _own_nodes(nodes: Mapping[str, Status], case: Case) -> Mapping[str, Status]:
    """Pick the reports of the finding's own nodes. A pod's host name is not its node's, so all count if none fits."""
    own = {name: status for name, status in nodes.items() if name in case.places}
    return (
        own
        or {name: status for name, status in nodes.items() if name.partition(".")[0] in case.places}
        or nodes
    )


def _rails(status: Status, case: Case) -> list[Nic]:
    """Pick the NICs that the log names, or else all that serve a GPU."""
    if case.nics:
        return [nic for nic in status.known_nics if nic.name in case.nics]
    paired = {pair.nic for pair in status.known_pairs if pair.dmabuf or pair.peermem}
    return [nic for nic in status.known_nics if nic.name in paired]


def found(*codes: str, otherwise: NodeTest | None = None) -> NodeTest:
    """Make a test that holds where the node has one of these findings, unless that is only about other NICs."""

    def test(status: Status, case: Case) -> Evidence:
        nics = {nic.name for nic in status.known_nics}
        for finding in status.findings:
            its_nics = nics.intersection(finding.devices)
            elsewhere = its_nics and nics.intersection(case.nics) and its_nics.isdisjoint(case.nics)
            if finding.code in codes and finding.severity != "info" and not elsewhere:
                return Evidence("holds", f"{finding.message} ({finding.code})", finding.fix)
        return otherwise(status, case) if otherwise else _NO_WORD

    return test


def capable(status: Status, _: Case) -> Evidence:
    if status.path in CAPABLE_PATHS:
        return Evidence("ruled-out", f"Every GPU passes the probe, through {status.path}.")
    return _NO_WORD


def not_capable(status: Status, case: Case) -> Evidence:
    if status.path in ("none", "partial"):
        fix = next((finding.fix for finding in status.findings if finding.code == status.reason), "")
        return Evidence("holds", f"{status.message} ({status.reason})", fix)
    return capable(status, case)


def peer_memory(status: Status, case: Case) -> Evidence:
    """Say whether ibv_reg_mr takes GPU memory. A node that has dma-buf alone is sound, and refuses this job."""
    if status.peermem:
        return Evidence("ruled-out", "ibv_reg_mr takes the memory of every GPU.")
    if status.peermem is False:
        dmabuf = ", and dma-buf works" if status.dmabuf else ""
        return Evidence("holds", f"ibv_reg_mr refuses GPU memory{dmabuf}.", _switch_to_dmabuf(status, case))
    return _NO_WORD


def _switch_to_dmabuf(status: Status, case: Case) -> str:
    """Take from the node's advice the settings that make the failed library use dma-buf."""
    library = case.failure.library if case.failure else None
    settings = [
        f"{name}={value}"
        for advice in status.advice
        for name, value in advice.env.items()
        if advice.library == library and ("DMABUF" in name or "PEERMEM" in name)
    ]
    return (
        f"Set {' '.join(settings)}, so that it uses dma-buf. Or `modprobe nvidia-peermem`."
        if settings
        else ""
    )


def dmabuf(status: Status, _: Case) -> Evidence:
    if status.dmabuf is None:
        return _NO_WORD
    if status.dmabuf:
        return Evidence("ruled-out", "Every GPU passes through dma-buf.")
    return Evidence("holds", f"{status.message} ({status.reason})")


def large_bar1(status: Status, _: Case) -> Evidence:
    return (
        Evidence("possible", "BAR1 is not small, and a job can still use it up.") if status.gpus else _NO_WORD
    )


def no_acs(status: Status, case: Case) -> Evidence:
    rails = {nic.name for nic in _rails(status, case)}
    pairs = [pair for pair in status.known_pairs if pair.nic in rails]
    if pairs and all(pair.acs_redirect == [] for pair in pairs):
        return Evidence("ruled-out", "No bridge between the GPUs and their NICs redirects.")
    return _NO_WORD


def no_translation(status: Status, case: Case) -> Evidence:
    modes = {nic.iommu for nic in _rails(status, case)}
    if modes and modes <= {"none", "passthrough"}:
        return Evidence("ruled-out", "The IOMMU does not translate for the NICs.")
    if "translating" in modes:
        return Evidence("possible", "The IOMMU translates, and no transfer of the probe failed for it.")
    return _NO_WORD


def no_handover(status: Status, _: Case) -> Evidence:
    kernel = status.host.kernel_version
    if status.host.kexec_handover is False or (kernel and kernel < _FIRST_KERNEL_WITH_HANDOVER):
        return Evidence("ruled-out", "Kexec handover holds no pages.")
    if kernel:
        return Evidence(
            "possible", f"The kernel is {status.host.kernel}, and the report does not say if it is on."
        )
    return _NO_WORD


def link_dropped(status: Status, case: Case) -> Evidence:
    """Hold the node's history against the time of the error."""
    rails = _rails(status, case)
    if down := [nic.name for nic in rails if nic.down]:
        return Evidence("holds", f"The port of {listed(down)} is down.")
    names = {nic.name for nic in rails}
    drops = [entry for entry in status.history or [] if entry.kind == "LinkDown" and entry.device in names]
    moment = case.failure.time if case.failure else None
    if moment is None:
        if not drops:
            return _NO_WORD
        when = format_time(drops[-1].end)
        return Evidence(
            "possible", f"{drops[-1].device} went down at {when}, and the log's line has no time."
        )
    in_utc = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    for drop in drops:
        if drop.time - _AFTER_AN_ERROR <= in_utc <= drop.end + _BEFORE_AN_ERROR:
            return Evidence("holds", f"{drop.device} went down at {format_time(drop.time)}.")
    if moment.tzinfo is None:
        for drop in drops:
            if drop.time - _WIDEST_ZONE <= in_utc <= drop.end + _WIDEST_ZONE:
                when = format_time(drop.time)
                return Evidence(
                    "possible", f"{drop.device} went down at {when}, and the log's time has no zone."
                )
    if rails and moment.tzinfo and _history_covers(status, moment):
        return Evidence("ruled-out", "Its history has no drop at that time.")
    return _NO_WORD


def _history_covers(status: Status, moment: datetime) -> bool:
    if not status.history or not status.last_heartbeat_time:
        return False
    return status.history[0].time <= moment - _BEFORE_AN_ERROR and moment <= status.last_heartbeat_time


def gid_index(status: Status, case: Case) -> Evidence:
    """Hold the index in the log against the one with which the probe passed."""
    rails = _rails(status, case)
    if rails and all(nic.network in ("infiniband", "efa") for nic in rails):
        return Evidence("ruled-out", "Its NICs are not on RoCE.")
    indexes = {nic.fabric_gid_index for nic in rails if nic.fabric_gid_index is not None}
    if not indexes:
        return _NO_WORD
    good = listed(map(str, sorted(indexes)))
    text = f"The host's network has its GID at index {good}"
    failure = case.failure
    if failure is None or failure.gid_index is None or failure.gid_index in indexes:
        return Evidence("possible", f"{text}.")
    # A pod with a network of its own has other indexes than its node, so only a useless address is proof.
    is_useless = failure.gid == "::" or (failure.gid or "").startswith("fe80:")
    return Evidence("holds" if is_useless else "possible", f"{text}, and the job used {failure.gid_index}.")


def mtus(status: Status, case: Case) -> Evidence:
    sizes = {nic.mtu for nic in _rails(status, case) if nic.mtu}
    return Evidence("possible", f"The MTU is {listed(map(str, sorted(sizes)))}.") if sizes else _NO_WORD


def mtus_differ(nodes: Mapping[str, Status], case: Case) -> str | None:
    by_size: dict[int, dict[str, None]] = {}
    for name, status in nodes.items():
        for nic in _rails(status, case):
            if nic.mtu:
                by_size.setdefault(nic.mtu, {})[name] = None
    if len(by_size) <= 1 or len(nodes) <= 1:
        return None
    return "The MTU is " + "; ".join(f"{size} on {listed(by_size[size])}" for size in sorted(by_size)) + "."


def partition(status: Status, case: Case) -> Evidence:
    rails = _rails(status, case)
    if indexes := {nic.pkey_index for nic in rails if nic.pkey_index}:
        return Evidence(
            "holds", f"The partition's key is at index {listed(map(str, sorted(indexes)))}, not at 0."
        )
    if rails and all(nic.pkey_index == 0 or nic.network in ("roce", "efa") for nic in rails):
        return Evidence("ruled-out", "Its NICs need no other key than the first.")
    return _NO_WORD


def near_rails(status: Status, _: Case) -> Evidence:
    if status.distance in ("PIX", "PXB"):
        return Evidence(
            "possible", "Each GPU has a NIC on its switch, which the pod may not have been given."
        )
    return _NO_WORD
