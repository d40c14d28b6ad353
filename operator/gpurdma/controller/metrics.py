"""Prometheus metrics, worked out at each scrape. No label value is a node's own text, but for its name."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, get_args

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpurdma.check import causes
from gpurdma.controller.labels.decision import EffectiveVerdict
from gpurdma.controller.labels.devices import KINDS
from gpurdma.controller.labels.views import ReportView, known_code
from gpurdma.controller.leader import Leader
from gpurdma.controller.settings import Settings
from gpurdma.controller.untried import untried_nodes
from gpurdma.kube.async_client import AsyncClient
from gpurdma.model.labels import HEALTHY_LABEL
from gpurdma.model.users import TRANSPORTS
from gpurdma.model.vocabulary import GPU_BUSY, STALE, NodePath, Severity

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SEVERITIES = get_args(Severity)
_CHECK_CODES = {rule.code for rule in causes.RULES}


@dataclass(frozen=True)
class _Snapshot:
    """A collector of metrics that have been worked out already."""

    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


class _ReportingNode(NamedTuple):
    """A node that has a report, with the verdict that holds for it now."""

    name: str
    report: ReportView
    verdict: EffectiveVerdict


async def scrape(client: AsyncClient, settings: Settings, leader: Leader | None) -> bytes:
    """Gives the page of metrics. Only the leader describes the fleet, so that sums over replicas stay true."""
    metrics = [*_describe_replica(client, leader), *PROCESS_COLLECTOR.collect()]
    if leader:
        metrics += _describe_work(leader, settings)
    # Half a list would read as half a fleet, and every alert on it would be false.
    if leader and leader.has_seen_all:
        metrics += _describe_fleet(leader, settings)
    # Ten thousand series take long enough to delay a label.
    return await asyncio.to_thread(generate_latest, _Snapshot(metrics))


def _describe_replica(client: AsyncClient, leader: Leader | None) -> Iterator[Metric]:
    yield GaugeMetricFamily("gpurdma_leader", "1 on the replica that writes.", int(leader is not None))
    errors = CounterMetricFamily(
        "gpurdma_api_errors", "Failed API requests, by HTTP status or as network.", labels=["code"]
    )
    for code, count in {"network": 0, **client.errors}.items():
        errors.add_metric([code], count)
    yield errors


def _describe_work(leader: Leader, settings: Settings) -> Iterator[Metric]:
    waiting = len(leader.cache.queue) + len(leader.node_taint.queue)
    if leader.conditions:
        waiting += len(leader.conditions.queue)
    yield GaugeMetricFamily("gpurdma_queue_depth", "Nodes that wait for a look.", waiting)
    yield CounterMetricFamily(
        "gpurdma_node_patches", "Patches that Nodes accepted.", leader.reconciler.patches
    )
    yield GaugeMetricFamily(
        "gpurdma_stale_after_seconds", "The silence after which a verdict lapses.", settings.stale_after
    )


def _describe_fleet(leader: Leader, settings: Settings) -> Iterator[Metric]:
    nodes = [
        _ReportingNode(name, report, leader.reconciler.verdict(name, report))
        for name, report in leader.cache.reporting()
    ]
    yield from _describe_paths(nodes)
    yield _count_findings(nodes)
    yield from _describe_agents(leader, nodes)
    yield _describe_healthy_labels(leader, nodes)
    yield from _describe_faults([node for node in nodes if node.verdict.labels])
    yield _count_pods(nodes)
    yield from _describe_links(nodes)
    yield _describe_untried_rails(leader, nodes, settings)
    yield _describe_checks(leader)
    yield _describe_node_remedies(leader)
    yield from _describe_device_taints(leader)


def _describe_paths(nodes: list[_ReportingNode]) -> Iterator[Metric]:
    totals = _gauge("gpurdma_nodes", "Nodes with a report, by path.", "path")
    paths = _gauge("gpurdma_node_path", "1 for the path that a node has.", "node", "path")
    busy = _gauge("gpurdma_node_busy", "1 while GPUs in use keep a node from a verdict.", "node")
    counts = Counter(node.verdict.path for node in nodes)
    for path in get_args(NodePath):
        totals.add_metric([path], counts[path])
    for name, report, verdict in nodes:
        paths.add_metric([name, verdict.path], 1)
        if _waits_for_its_gpus(verdict, report):
            busy.add_metric([name], 1)
    yield from (totals, paths, busy)


def _waits_for_its_gpus(verdict: EffectiveVerdict, report: ReportView) -> bool:
    """Tells whether a node lacks a verdict while its GPUs are in use. A withdrawn report does not say."""
    if verdict.path != "unknown" or verdict.is_withdrawn:
        return False
    return any(code == GPU_BUSY for code, _ in report.findings)


def _count_findings(nodes: list[_ReportingNode]) -> Metric:
    counts: Counter[tuple[str, str]] = Counter()
    for node in nodes:
        counts.update({(known_code(code), severity) for code, severity in node.report.findings})
    gauge = _gauge("gpurdma_nodes_with_finding", "Nodes by finding.", "code", "severity")
    for (code, severity), count in counts.items():
        if severity in _SEVERITIES:
            gauge.add_metric([code, severity], count)
    return gauge


def _describe_agents(leader: Leader, nodes: list[_ReportingNode]) -> Iterator[Metric]:
    now = time.monotonic()
    ages = _gauge("gpurdma_node_report_age_seconds", "Time since a node's agent last wrote.", "node")
    for name, report, _ in nodes:
        retired = report.reason == STALE and not leader.reconciler.should_have_agent(name)
        if report.heard_at is not None and not retired:
            ages.add_metric([name], round(now - report.heard_at))
    yield ages
    paused = int(leader.reconciler.silence.is_paused)
    yield GaugeMetricFamily(
        "gpurdma_mass_silence", "1 while most agents are silent and labels are kept.", paused
    )
    if leader.agent_pods:
        count = leader.agent_pods.not_starting
        yield GaugeMetricFamily("gpurdma_agents_not_starting", "Nodes whose agent does not start.", count)


def _describe_healthy_labels(leader: Leader, nodes: list[_ReportingNode]) -> Metric:
    """Gives the label as the scheduler sees it, which is not the verdict while its write is refused."""
    gauge = _gauge("gpurdma_node_healthy", "The label gpurdma.io/healthy.", "node")
    for node in nodes:
        if label := leader.cache.nodes[node.name].labels.get(HEALTHY_LABEL):
            gauge.add_metric([node.name], int(label == "true"))
    return gauge


def _describe_faults(judged: list[_ReportingNode]) -> Iterator[Metric]:
    """Describes the nodes whose verdict or fault holds, so these series come and go with the labels."""
    faults = _gauge("gpurdma_node_fault", "1 for each cause of a node that is not healthy.", "node", "code")
    incapable = _gauge(
        "gpurdma_node_incapable",
        "1 for the reason why a node with GPUs and an RDMA NIC is not capable.",
        "node",
        "code",
    )
    rails = _gauge("gpurdma_node_slowest_rail_gbps", "The rate of a node's slowest rail.", "node")
    for name, report, verdict in judged:
        if verdict.healthy is False:
            # A `partial` node is not healthy even without a fault.
            codes = report.fault_codes or [verdict.reason]
            for code in dict.fromkeys(map(known_code, codes)):
                faults.add_metric([name, code], 1)
        if verdict.path in ("partial", "none") and report.gpus and report.has_rdma_nic:
            incapable.add_metric([name, known_code(verdict.reason)], 1)
        if report.slowest_rail is not None:
            rails.add_metric([name], report.slowest_rail)
    yield from (faults, incapable, rails)


def _count_pods(nodes: list[_ReportingNode]) -> Metric:
    """Counts the pods of each report that stands. A transport that no pod of a node has gets no series."""
    gauge = _gauge("gpurdma_node_pods", "The pods on a node's GPUs, by transport.", "node", "transport")
    for name, report, verdict in nodes:
        for transport, count in zip(TRANSPORTS, report.pods, strict=False):
            if count and not verdict.is_withdrawn:
                gauge.add_metric([name, transport], count)
    return gauge


def _describe_links(nodes: list[_ReportingNode]) -> Iterator[Metric]:
    flapping = _gauge("gpurdma_node_flapping_links", "How many of a node's links keep dropping.", "node")
    marks = _gauge("gpurdma_node_failed_link_check", "1 while a check's mark is on a node.", "node", "code")
    for name, report, verdict in nodes:
        if report.links.flapping and verdict.labels:
            flapping.add_metric([name], report.links.flapping)
        if code := report.links.mark:
            marks.add_metric([name, code if code in _CHECK_CODES else known_code(code)], 1)
    yield from (flapping, marks)


def _describe_untried_rails(leader: Leader, nodes: list[_ReportingNode], settings: Settings) -> Metric:
    meaning = "Time since a link check tried one of a node's rails, where that is over two intervals."
    gauge = _gauge("gpurdma_node_untried_rail_seconds", meaning, "node")
    if settings.link_checks:
        standing = (
            (name, leader.cache.nodes[name], report.links)
            for name, report, verdict in nodes
            if not verdict.is_withdrawn
        )
        for name, waited in untried_nodes(standing, settings.link_check_interval, time.monotonic()):
            gauge.add_metric([name], round(waited))
    return gauge


def _describe_checks(leader: Leader) -> Metric:
    gauge = _gauge(
        "gpurdma_check_failure_timestamp_seconds",
        "When a check ended that failed, for each of its causes.",
        "check",
        "code",
    )
    for name, failure in leader.checks.failures.items():
        for code in failure.codes:
            gauge.add_metric([name, code], failure.ended)
    return gauge


def _describe_node_remedies(leader: Leader) -> Metric:
    meaning = "Nodes that have the node taint or the condition, and those that its cap leaves without."
    gauge = _gauge("gpurdma_remedy_nodes", meaning, "remedy", "state")
    for keeper in (leader.node_taint, leader.conditions):
        if keeper and (cap := keeper.cap):
            gauge.add_metric([cap.remedy, "applied"], cap.count_applied())
            gauge.add_metric([cap.remedy, "capped"], len(cap.allotment.capped))
    return gauge


def _describe_device_taints(leader: Leader) -> Iterator[Metric]:
    for kind in KINDS:
        meaning = f"With device taints on, failing {kind}s by whether they are tainted."
        gauge = _gauge(f"gpurdma_failing_{kind.lower()}s", meaning, "state")
        if leader.device_taints and (plan := leader.device_taints.plan):
            gauge.add_metric(["tainted"], plan.tainted[kind])
            gauge.add_metric(["capped"], plan.capped[kind])
            gauge.add_metric(["unlisted"], plan.unlisted[kind])
        yield gauge


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(name, meaning, labels=labels)
