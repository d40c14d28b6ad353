"""Sums up Nodes and reports into what the fleet view shows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from typing import get_args

from gpurdma.check.failures import CheckDigest, FailedCause, failed_checks
from gpurdma.fleet import exit_codes
from gpurdma.fleet.bandwidth import Ranking, rank_rates
from gpurdma.fleet.builds import DRIVER, FIRMWARE, KERNEL
from gpurdma.fleet.digests import NodeDigest, ReportDigest, report_digest
from gpurdma.fleet.outliers import Outlier, Peer, find_outliers, group_peers
from gpurdma.fleet.waiting import Waiting
from gpurdma.kube.api import Json
from gpurdma.model.users import TRANSPORTS
from gpurdma.model.validity import NO_REPORT, WITHDRAWALS, why_withdrawn
from gpurdma.model.vocabulary import NodePath

UNREPORTED = "no report"
NOT_SELECTED = "not selected"

AgentTrouble = Callable[[NodeDigest], str | None]
"""Says why a node's agent is not at work, or gives None where none is meant to run."""


@dataclass(frozen=True)
class SharedCause:
    """A finding and the nodes that have it. Messages name devices, so the text is the first node's."""

    code: str
    severity: str
    fault: bool
    message: str
    fix: str
    nodes: list[str]

    @property
    def ordinary(self) -> bool:
        """Whether this is only the NoGpu of a cluster's CPU nodes, which must not push a fault off the screen."""
        return self.code == "NoGpu" and not self.fault


@dataclass(frozen=True)
class SilentNodes:
    """Nodes that do not report, for one reason."""

    why: str
    nodes: list[str]


@dataclass(frozen=True)
class PodCount:
    """The pods with one transport, and the nodes that they are on."""

    count: int
    nodes: list[str]


@dataclass(frozen=True)
class Summary:
    """All that `status` shows."""

    nodes: int
    unhealthy: list[str]
    paths: dict[str, list[str]]
    causes: list[SharedCause]
    checks: list[FailedCause]
    """What checks between nodes have found, and no later one has cleared."""
    waiting: list[Waiting]
    """Those on nodes that have no verdict come first."""
    pods: dict[str, PodCount]
    """The pods that have a GPU open, by their transport."""
    odd: list[Outlier]
    versions: dict[str, dict[str, list[str]]]
    """For the driver, the kernel and the NICs' firmware, the GPU nodes that have each version."""
    bandwidth: list[Ranking]
    silent: list[SilentNodes]
    mislabelled: list[str]
    paused: list[str]

    def strict_exit_code(self) -> int:
        """Give the exit code of `--strict`. Nodes without a GPU, and those with no agent by design, have no say."""
        without_gpu = {node for cause in self.causes if cause.ordinary for node in cause.nodes}
        if self.unhealthy or set(self.paths.get("none", ())) - without_gpu:
            return exit_codes.FAILED
        if self.silent or "unknown" in self.paths:
            return exit_codes.UNKNOWN
        return exit_codes.PASSED

    def to_json(self) -> Json:
        """Give the command's JSON. Its keys are the fields, but that a peer group is under `like`."""
        return asdict(self, dict_factory=_with_json_keys)


def _with_json_keys(fields: list[tuple[str, object]]) -> Json:
    return {"like" if name == "peer_group" else name: value for name, value in fields}


def summarise(
    nodes: Iterable[NodeDigest],
    reports: Iterable[ReportDigest],
    silent_before: float,
    agent_trouble: AgentTrouble,
    checks: Iterable[CheckDigest] = (),
) -> Summary:
    """Sum up a fleet. `silent_before` is by the API server's clock, as are the reports' times."""
    by_name = {node.name: node for node in sorted(nodes, key=lambda node: node.name)}
    present = present_reports(by_name.values(), reports)
    standing = [report for report in present.values() if report.path and not report.withdrawn]

    paths: defaultdict[str, list[str]] = defaultdict(list, {path: [] for path in get_args(NodePath)})
    silent: defaultdict[str, list[str]] = defaultdict(list)
    for name, report in present.items():
        path = report.path or UNREPORTED
        if silence := _silence(report, silent_before):
            trouble = agent_trouble(by_name[name])
            if trouble is None and path == UNREPORTED:
                path = NOT_SELECTED
            else:
                silent[f"{silence}: {trouble or 'the DaemonSet does not select the node'}"].append(name)
        paths[path].append(name)

    peers = [Peer(report.name, by_name[report.name].instance_type, report.build) for report in standing]
    peer_groups = group_peers(peers)
    marks = {name: report.mark for name, report in present.items() if report.mark}
    silent_groups = [SilentNodes(why, names) for why, names in silent.items()]
    return Summary(
        nodes=len(by_name),
        unhealthy=[report.name for report in standing if report.unhealthy],
        paths={path: names for path, names in paths.items() if names},
        causes=_causes(standing),
        checks=failed_checks(checks, marks, present),
        waiting=_waiting(standing),
        pods=_pods(standing),
        odd=find_outliers(peer_groups),
        versions=_versions([report for report in standing if report.build.gpu_count]),
        bandwidth=rank_rates(peer_groups, {report.name: report.rates for report in standing}),
        silent=sorted(silent_groups, key=lambda group: -len(group.nodes)),
        mislabelled=[report.name for report in standing if not by_name[report.name].is_labelled_as(report)],
        paused=[report.name for report in standing if report.paused],
    )


def summarise_saved(reports: list[ReportDigest]) -> Summary:
    """Sum up a saved list. It has no Nodes, so it shows nothing of labels, reboots or the agents' pods."""
    nodes = [NodeDigest(report.name, state=None, ready=True, labels={}, taints=[]) for report in reports]
    summary = summarise(nodes, reports, 0, lambda _: "a saved list does not say why")
    return replace(summary, mislabelled=[])


def present_reports(nodes: Iterable[NodeDigest], reports: Iterable[ReportDigest]) -> dict[str, ReportDigest]:
    """Give each node's report as it stands: empty if it has none, and unknown if the verdict is withdrawn."""
    by_name = {report.name: report for report in reports}
    return {node.name: _present_report(node, by_name.get(node.name)) for node in nodes}


def _present_report(node: NodeDigest, report: ReportDigest | None) -> ReportDigest:
    if report and report.path:
        reason = why_withdrawn(report.grounds, node.state)
        if reason is None:
            return report
        if reason != NO_REPORT:
            return replace(report, path="unknown", withdrawn=reason, healthy=None, findings=[])
    return report_digest({"metadata": {"name": node.name}})


def _silence(report: ReportDigest, silent_before: float) -> str | None:
    """Say in what way a node is not reporting, or return None if it is."""
    if report.path is None:
        return "Never reported"
    if report.withdrawn:
        return WITHDRAWALS[report.withdrawn]
    if report.heard_at is not None and report.heard_at < silent_before:
        return "Silent, with its verdict kept"
    return None


def _waiting(reports: Iterable[ReportDigest]) -> list[Waiting]:
    unknown_first = sorted(reports, key=lambda report: report.path != "unknown")
    return [group for report in unknown_first for group in report.waiting]


def _pods(reports: list[ReportDigest]) -> dict[str, PodCount]:
    pods: dict[str, PodCount] = {}
    for index, transport in enumerate(TRANSPORTS):
        counts = {report.name: report.pods[index] for report in reports if report.pods and report.pods[index]}
        if counts:
            pods[transport] = PodCount(sum(counts.values()), list(counts))
    return pods


def _versions(reports: list[ReportDigest]) -> dict[str, dict[str, list[str]]]:
    """Group the nodes by each kind of version, the most common first."""
    versions = {}
    for name, trait in {"driver": DRIVER, "kernel": KERNEL, "firmware": FIRMWARE}.items():
        nodes = defaultdict(list)
        for report in reports:
            nodes[report.build.traits.get(trait, "not known")].append(report.name)
        versions[name] = dict(sorted(nodes.items(), key=lambda item: (-len(item[1]), item[0])))
    return versions


def _causes(reports: Iterable[ReportDigest]) -> list[SharedCause]:
    """Group the findings by their code, the gravest and then the most widespread first."""
    groups: defaultdict[tuple[str, str, bool], dict[str, Json]] = defaultdict(dict)
    for report in reports:
        for finding in report.findings:
            kind = (finding["code"], finding["severity"], finding.get("fault", False))
            groups[kind].setdefault(report.name, finding)
    return sorted(map(_shared_cause, groups.values()), key=_gravest_first)


def _shared_cause(findings: dict[str, Json]) -> SharedCause:
    """Make one cause of each node's like finding. The nodes that have the most common fix come first."""
    fixes = {node: finding.get("fix", "") for node, finding in findings.items()}
    usual_fix = Counter(fixes.values()).most_common(1)[0][0]
    nodes = sorted(findings, key=lambda node: fixes[node] != usual_fix)
    first = findings[nodes[0]]
    return SharedCause(
        code=first["code"],
        severity=first["severity"],
        fault=first.get("fault", False),
        message=first.get("message", ""),
        fix=usual_fix,
        nodes=nodes,
    )


def _gravest_first(cause: SharedCause) -> tuple[bool, bool, bool, int, str]:
    return (cause.ordinary, cause.severity != "error", not cause.fault, -len(cause.nodes), cause.code)
