"""Cuts each Node and report down to the little that the fleet view needs.

They are read as plain JSON: validating 5,000 reports would take longer than fetching them, and a report
from a newer version must still be counted.
"""

from dataclasses import dataclass

from gpurdma.fleet.builds import Build, build_of
from gpurdma.fleet.waiting import Waiting, waiting_gpus
from gpurdma.kube.api import Json
from gpurdma.kube.heartbeat import heard_at
from gpurdma.model.labels import HEALTHY_LABEL, PATH_LABEL
from gpurdma.model.users import count_pods
from gpurdma.model.validity import NodeState, ReportGrounds, grounds_of, state_of
from gpurdma.model.views import RailRate, rail_rates


@dataclass(frozen=True)
class ReportDigest:
    """A report's stored conclusions, and what its node is compared by."""

    name: str
    grounds: ReportGrounds
    paused: bool
    mark: Json | None
    """The blame that a check has left in its spec."""
    path: str | None
    """None where the node has not reported."""
    healthy: bool | None
    gpus_capable: int | None
    heard_at: float | None
    findings: list[Json]
    """Its errors and warnings."""
    build: Build
    rates: list[RailRate]
    waiting: list[Waiting]
    pods: tuple[int, ...] = ()
    """How many of its pods have each transport."""
    withdrawn: str | None = None
    """Why its verdict does not stand, once it has been held against its Node."""

    @property
    def faults(self) -> set[str]:
        """The codes of its faults."""
        return {finding["code"] for finding in self.findings if finding.get("fault")}

    @property
    def unhealthy(self) -> bool:
        """Whether the node has a fault. A partial node always has, even where its report lacks `healthy`."""
        return self.healthy is False or self.path == "partial"


@dataclass(frozen=True)
class NodeDigest:
    """A Node, as far as it bears on its report."""

    name: str
    state: NodeState | None
    """None for a node that is known only from a saved report."""
    ready: bool
    labels: dict[str, str]
    taints: list[Json]

    @property
    def instance_type(self) -> str | None:
        return self.labels.get("node.kubernetes.io/instance-type")

    def is_labelled_as(self, report: ReportDigest) -> bool:
        """Say whether the labels fit the report. Until it has a verdict or a fault, a pool may declare any."""
        healthy_label = self.labels.get(HEALTHY_LABEL)
        if report.path == "unknown":
            return report.healthy is not False or healthy_label == "false"
        healthy = None if report.healthy is None else str(report.healthy).lower()
        return self.labels.get(PATH_LABEL) == report.path and healthy_label == healthy


def node_digest(node: Json) -> NodeDigest:
    conditions = node.get("status", {}).get("conditions", [])
    return NodeDigest(
        name=node["metadata"]["name"],
        state=state_of(node),
        ready=any(each["type"] == "Ready" and each["status"] == "True" for each in conditions),
        labels=node["metadata"].get("labels", {}),
        taints=node.get("spec", {}).get("taints", []),
    )


def report_digest(report: Json) -> ReportDigest:
    name = report["metadata"]["name"]
    spec = report.get("spec", {})
    status = report.get("status", {})
    return ReportDigest(
        name=name,
        grounds=grounds_of(report),
        paused=spec.get("paused", False),
        mark=spec.get("failedCheck"),
        path=status.get("path"),
        healthy=status.get("healthy"),
        gpus_capable=status.get("gpusCapable"),
        heard_at=heard_at(report),
        findings=[finding for finding in status.get("findings", []) if finding["severity"] != "info"],
        build=build_of(status),
        rates=rail_rates(status),
        waiting=waiting_gpus(name, status),
        pods=count_pods(status),
    )
