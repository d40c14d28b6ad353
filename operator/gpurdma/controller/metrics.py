"""Prometheus metrics, worked out at each scrape. No label value is a node's own text, but for its name."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpurdma.controller.labels.decision import EffectiveVerdict
from gpurdma.controller.labels.raw import known_code
from gpurdma.controller.labels.views import ReportView
from gpurdma.controller.leader import Leader
from gpurdma.controller.settings import Settings
from gpurdma.kube.async_client import AsyncClient
from gpurdma.model.labels import HEALTHY_LABEL
from gpurdma.model.vocabulary import DRIVER_CHANGING, GPU_BUSY, STALE, NodePath, Severity

_SEVERITIES = get_args(Severity)


def measure(client: AsyncClient, settings: Settings, leader: Leader | None) -> Iterator[Metric]:
    """Only the leader describes the fleet, so that sums over replicas stay true."""
    yield GaugeMetricFamily("gpurdma_leader", "1 on the replica that writes.", int(leader is not None))
    errors = CounterMetricFamily(
        "gpurdma_api_errors", "Failed API requests, by HTTP status or as network.", labels=["code"]
    )
    for code, count in ({"network": 0} | dict(client.errors)).items():
        errors.add_metric([code], count)
    yield errors
    if leader is None:
        return
    waiting = len(leader.cache.queue) + leader.remedies.waiting
    yield GaugeMetricFamily("gpurdma_queue_depth", "Nodes that wait for a look.", waiting)
    yield CounterMetricFamily(
        "gpurdma_node_patches", "Patches that Nodes accepted.", leader.reconciler.patches
    )
    yield GaugeMetricFamily(
        "gpurdma_stale_after_seconds", "The silence after which a verdict lapses.", settings.stale_after
    )
    # Half a list would read as half a fleet, and every alert on it would be false.
    if leader.has_seen_all:
        yield from _describe_fleet(leader, time.monotonic())


def _describe_fleet(leader: Leader, now: float) -> Iterator[Metric]:
    paths: dict[tuple[str, ...], float] = {}
    ages: dict[tuple[str, ...], float] = {}
    busy: dict[tuple[str, ...], float] = {}
    findings: Counter[tuple[str, ...]] = Counter()
    judged = []
    for name, report in leader.cache.reporting():
        verdict = leader.reconciler.verdict(name, report)
        paths[name, verdict.path] = 1
        if verdict.labels:
            judged.append((name, verdict, report))
        if _waits_for_its_gpus(verdict, report):
            busy[name,] = 1
        retired = report.reason == STALE and not leader.reconciler.should_have_agent(name)
        if report.heard_at is not None and not retired:
            ages[name,] = round(now - report.heard_at)
        findings.update(
            {(known_code(code), level) for code, level in report.findings if level in _SEVERITIES}
        )
    totals = Counter(path for _, path in paths)
    by_path: dict[tuple[str, ...], float] = {(path,): totals[path] for path in get_args(NodePath)}
    yield _gauge("gpurdma_nodes", "Nodes with a report, by path.", ["path"], by_path)
    yield _gauge("gpurdma_nodes_with_finding", "Nodes by finding.", ["code", "severity"], findings)
    yield _gauge("gpurdma_node_path", "1 for the path that a node has.", ["node", "path"], paths)
    yield _gauge("gpurdma_node_report_age_seconds", "Time since a node's agent last wrote.", ["node"], ages)
    yield _gauge("gpurdma_node_busy", "1 while GPUs in use keep a node from a verdict.", ["node"], busy)
    yield from _describe_health(judged)
    mass = int(leader.reconciler.silence.is_paused)
    yield GaugeMetricFamily(
        "gpurdma_mass_silence", "1 while most agents are silent and labels are kept.", mass
    )
    yield _gauge(
        "gpurdma_check_failure_timestamp_seconds",
        "When a check ended that failed, for each of its causes.",
        ["check", "code"],
        {(one.check, code): one.ended for one in leader.checks.failures.values() for code in one.codes},
    )
    plan = leader.remedies.plan
    yield _gauge(
        "gpurdma_failing_gpus",
        "With device taints on, failing GPUs by whether they are tainted.",
        ["state"],
        {("tainted",): plan.tainted, ("capped",): plan.capped, ("unlisted",): plan.unlisted} if plan else {},
    )
    if leader.agents:
        count = leader.agents.not_starting
        yield GaugeMetricFamily("gpurdma_agents_not_starting", "Nodes whose agent does not start.", count)


def _waits_for_its_gpus(verdict: EffectiveVerdict, report: ReportView) -> bool:
    """Whether a node lacks a verdict while its GPUs are in use. A report that has lapsed does not tell."""
    current = verdict.reason == report.reason and report.reason not in (STALE, DRIVER_CHANGING)
    return verdict.path == "unknown" and current and any(code == GPU_BUSY for code, _ in report.findings)


def _describe_health(judged: list[tuple[str, EffectiveVerdict, ReportView]]) -> Iterator[Metric]:
    """Of the nodes whose verdict or fault holds, so these series come and go with the labels."""
    healthy = GaugeMetricFamily("gpurdma_node_healthy", "The label gpurdma.io/healthy.", labels=["node"])
    faults = GaugeMetricFamily(
        "gpurdma_node_fault", "1 for each cause of a node that is not healthy.", labels=["node", "code"]
    )
    incapable = GaugeMetricFamily(
        "gpurdma_node_incapable",
        "1 for the reason why a node with GPUs and an RDMA NIC is not capable.",
        labels=["node", "code"],
    )
    rails = GaugeMetricFamily(
        "gpurdma_node_slowest_rail_gbps", "The rate of a node's slowest rail.", labels=["node"]
    )
    for name, verdict, report in judged:
        if label := verdict.labels.get(HEALTHY_LABEL):
            healthy.add_metric([name], int(label == "true"))
        if label == "false":
            # A `partial` node is not healthy even without a fault.
            for code in dict.fromkeys(map(known_code, report.fault_codes or [verdict.reason])):
                faults.add_metric([name, code], 1)
        if verdict.path in ("partial", "none") and report.gpus and report.has_rdma_nic:
            incapable.add_metric([name, known_code(verdict.reason)], 1)
        if report.slowest_rail is not None:
            rails.add_metric([name], report.slowest_rail)
    yield from (healthy, faults, incapable, rails)


def _gauge(name: str, help: str, labels: list[str], values: Mapping[tuple[str, ...], float]) -> Metric:
    gauge = GaugeMetricFamily(name, help, labels=labels)
    for key, value in values.items():
        gauge.add_metric(key, value)
    return gauge
