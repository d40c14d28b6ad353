"""Prometheus metrics, worked out at each scrape. No label value is a node's own text, but for its name."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpurdma.controller.leader import Leader
from gpurdma.controller.settings import Settings
from gpurdma.diagnosis.findings.catalog import RULES
from gpurdma.kube.async_client import AsyncClient
from gpurdma.model.vocabulary import NodePath, Severity

_CODES = {rule.code for rule in RULES}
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
    yield GaugeMetricFamily("gpurdma_queue_depth", "Nodes that wait for a look.", len(leader.cache.queue))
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
    findings: Counter[tuple[str, ...]] = Counter()
    for name, report in leader.cache.reporting():
        paths[name, leader.reconciler.verdict(leader.cache.nodes[name], report).path] = 1
        if report.heard_at is not None:
            ages[name,] = round(now - report.heard_at)
        # Codes that we do not know share a series: a node could invent any number of them.
        findings.update(
            {
                (code if code in _CODES else "Other", level)
                for code, level in report.findings
                if level in _SEVERITIES
            }
        )
    totals = Counter(path for _, path in paths)
    by_path: dict[tuple[str, ...], float] = {(path,): totals[path] for path in get_args(NodePath)}
    yield _gauge("gpurdma_nodes", "Nodes with a report, by path.", ["path"], by_path)
    yield _gauge("gpurdma_nodes_with_finding", "Nodes by finding.", ["code", "severity"], findings)
    yield _gauge("gpurdma_node_path", "1 for the path that a node has.", ["node", "path"], paths)
    yield _gauge("gpurdma_node_report_age_seconds", "Time since a node's agent last wrote.", ["node"], ages)
    mass = int(leader.reconciler.silence.is_mass)
    yield GaugeMetricFamily(
        "gpurdma_mass_silence", "1 while most agents are silent and labels are kept.", mass
    )
    if leader.agents:
        count = leader.agents.not_starting
        yield GaugeMetricFamily("gpurdma_agents_not_starting", "Nodes whose agent does not start.", count)


def _gauge(name: str, help: str, labels: list[str], values: Mapping[tuple[str, ...], float]) -> Metric:
    gauge = GaugeMetricFamily(name, help, labels=labels)
    for key, value in values.items():
        gauge.add_metric(key, value)
    return gauge
