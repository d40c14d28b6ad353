"""From Nodes and reports to what the fleet view shows. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, get_args

from gpurdma.check.failures import CheckDigest, Failure, failed_checks
from gpurdma.fleet.bandwidth import Bandwidth, slowest
from gpurdma.fleet.builds import DRIVER, FIRMWARE, KERNEL
from gpurdma.fleet.digests import NodeDigest, ReportDigest, report_digest
from gpurdma.fleet.lapses import LAPSES, lapse_of
from gpurdma.fleet.outliers import Oddity, like_nodes, oddities
from gpurdma.fleet.waiting import Waiting
from gpurdma.model.vocabulary import NodePath

NO_REPORT = "no report"
NOT_SELECTED = "not selected"


@dataclass(frozen=True)
class Cause:
    """A finding and the nodes that have it. Messages name devices, so the text is the first node's."""

    code: str
    severity: str
    fault: bool
    message: str
    fix: str
    nodes: list[str]

    @property
    def ordinary(self) -> bool:
        """A cluster's CPU nodes all say NoGpu, and must not push a real fault off the screen."""
        return self.code == "NoGpu" and not self.fault


@dataclass(frozen=True)
class Silence:
    """Nodes that do not report, for one reason."""

    why: str
    nodes: list[str]


@dataclass(frozen=True)
class Summary:
    """All that `status` shows. Its fields are the keys of the command's JSON."""

    nodes: int
    unhealthy: list[str]
    paths: dict[str, list[str]]
    causes: list[Cause]
    checks: list[Failure]
    """What checks between nodes have found, and no later one has cleared."""
    waiting: list[Waiting]
    """Those on nodes that have no verdict come first."""
    odd: list[Oddity]
    versions: dict[str, dict[str, list[str]]]
    """For the driver, the kernel and the NICs' firmware, the GPU nodes that have each version."""
    bandwidth: list[Bandwidth]
    silent: list[Silence]
    mislabelled: list[str]
    paused: list[str]


def summarise(
    nodes: Iterable[NodeDigest],
    reports: Iterable[ReportDigest],
    silent_before: float,
    agent_trouble: Callable[[NodeDigest], str | None],
    checks: Iterable[CheckDigest] = (),
) -> Summary:
    """`silent_before` is by the API server's clock, as are the reports' times.

    `agent_trouble` says why a node's agent is not at work, or None where none is meant to run.
    """
    nodes = sorted(nodes, key=lambda node: node.name)
    present = present_reports(nodes, reports)
    paths: defaultdict[str, list[str]] = defaultdict(list, {path: [] for path in get_args(NodePath)})
    silent: defaultdict[str, list[str]] = defaultdict(list)
    standing: list[tuple[NodeDigest, ReportDigest]] = []
    for node in nodes:
        report = present[node.name]
        if report.path is None:
            path, lapse = NO_REPORT, "Never reported"
        elif report.reason in LAPSES:
            path, lapse = report.path, LAPSES[report.reason]
        else:
            standing.append((node, report))
            overdue = report.heard_at is not None and report.heard_at < silent_before
            path, lapse = report.path, "Silent, with its verdict kept" if overdue else ""
        if lapse:
            trouble = agent_trouble(node)
            if trouble is None and path == NO_REPORT:
                path = NOT_SELECTED
            else:
                silent[f"{lapse}: {trouble or 'the DaemonSet does not select the node'}"].append(node.name)
        paths[path].append(node.name)
    likes = like_nodes((node.name, node.instance_type, report.build) for node, report in standing)
    marks = {name: report.mark for name, report in present.items() if report.mark}
    return Summary(
        nodes=sum(map(len, paths.values())),
        unhealthy=[node.name for node, report in standing if report.unhealthy],
        paths={path: names for path, names in paths.items() if names},
        causes=_causes(report for _, report in standing),
        checks=failed_checks(checks, marks, present),
        waiting=_waiting(report for _, report in standing),
        odd=oddities(likes),
        versions=_versions([report for _, report in standing if report.build.gpu_count]),
        bandwidth=slowest(likes, {report.name: report.rates for _, report in standing}),
        silent=sorted((Silence(*group) for group in silent.items()), key=lambda group: -len(group.nodes)),
        mislabelled=[node.name for node, report in standing if not node.is_labelled_as(report)],
        paused=[node.name for node, report in standing if report.paused],
    )


def summarise_saved(reports: list[ReportDigest]) -> Summary:
    """A saved list has no Nodes, so it shows nothing of labels, reboots or the agents' pods."""
    nodes = [
        NodeDigest(report.name, uid="", boot_id=None, ready=True, labels={}, taints=[]) for report in reports
    ]
    summary = summarise(nodes, reports, 0, lambda _: "a saved list does not say why")
    return replace(summary, mislabelled=[])


def present_reports(nodes: Iterable[NodeDigest], reports: Iterable[ReportDigest]) -> dict[str, ReportDigest]:
    """Each node's report as it stands now: empty if it has none, and unknown if the verdict has lapsed."""
    by_name = {report.name: report for report in reports}
    present = {}
    for node in nodes:
        report = by_name.get(node.name)
        if report is None or report.path is None or report.owner not in (None, node.uid):
            report = report_digest({"metadata": {"name": node.name}})
        elif reason := lapse_of(node, report):
            report = replace(report, path="unknown", reason=reason, healthy=None, findings=[])
        present[node.name] = report
    return present


def _waiting(reports: Iterable[ReportDigest]) -> list[Waiting]:
    ordered = sorted(reports, key=lambda report: report.path != "unknown")
    return [group for report in ordered for group in report.waiting]


def _versions(reports: list[ReportDigest]) -> dict[str, dict[str, list[str]]]:
    versions = {}
    for name, trait in {"driver": DRIVER, "kernel": KERNEL, "firmware": FIRMWARE}.items():
        nodes = defaultdict(list)
        for report in reports:
            nodes[report.build.traits.get(trait, "not known")].append(report.name)
        versions[name] = dict(sorted(nodes.items(), key=lambda item: (-len(item[1]), item[0])))
    return versions


def _causes(reports: Iterable[ReportDigest]) -> list[Cause]:
    groups: defaultdict[tuple[str, str, bool], dict[str, dict[str, Any]]] = defaultdict(dict)
    for report in reports:
        for finding in report.findings:
            kind = finding["code"], finding["severity"], finding.get("fault", False)
            groups[kind].setdefault(report.name, finding)
    causes = []
    for (code, severity, fault), findings in groups.items():
        fix = Counter(finding.get("fix", "") for finding in findings.values()).most_common(1)[0][0]
        names = sorted(findings, key=lambda name: findings[name].get("fix", "") != fix)
        causes.append(Cause(code, severity, fault, findings[names[0]].get("message", ""), fix, names))
    return sorted(
        causes, key=lambda c: (c.ordinary, c.severity != "error", not c.fault, -len(c.nodes), c.code)
    )
