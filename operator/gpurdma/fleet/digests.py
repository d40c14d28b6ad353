"""The little that the fleet view keeps of each Node and report.

They are read as plain JSON: validating 5,000 reports would take longer than fetching them, and a report
from a newer version must still be counted.
"""

from dataclasses import dataclass

from gpurdma.fleet.bandwidth import Rate, rates_of
from gpurdma.fleet.builds import Build, build_of
from gpurdma.fleet.waiting import Waiting, waiting_gpus
from gpurdma.kube.api import Json
from gpurdma.kube.heartbeat import heard_at
from gpurdma.model.labels import HEALTHY_LABEL, PATH_LABEL


@dataclass(frozen=True)
class NodeDigest:
    """A Node, as far as it bears on its report."""

    name: str
    uid: str
    boot_id: str | None
    ready: bool
    labels: dict[str, str]
    taints: list[Json]

    def is_labelled_as(self, report: "ReportDigest") -> bool:
        """Say whether the labels fit the report. Until it has a verdict or a fault, a pool may declare any."""
        if report.path == "unknown":
            return report.healthy is not False or self.labels.get(HEALTHY_LABEL) == "false"
        healthy = None if report.healthy is None else str(report.healthy).lower()
        return (self.labels.get(PATH_LABEL), self.labels.get(HEALTHY_LABEL)) == (report.path, healthy)

    @property
    def instance_type(self) -> str | None:
        return self.labels.get("node.kubernetes.io/instance-type")


@dataclass(frozen=True)
class ReportDigest:
    """A report's stored conclusions, and what its node is compared by."""

    name: str
    owner: str | None
    paused: bool
    mark: Json | None
    """The blame that a check has left in its spec."""
    path: str | None
    reason: str | None
    healthy: bool | None
    gpus_capable: int | None
    boot_id: str | None
    heard_at: float | None
    findings: list[Json]
    build: Build
    rates: list[tuple[float | None, Rate]]
    waiting: list[Waiting]

    @property
    def faults(self) -> set[str]:
        return {finding["code"] for finding in self.findings if finding.get("fault")}

    @property
    def unhealthy(self) -> bool:
        """An agent of the first release does not say, and a partial node is never healthy."""
        return self.healthy is False or self.path == "partial"


def node_digest(node: Json) -> NodeDigest:
    metadata, status = node["metadata"], node.get("status", {})
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions", []))
    return NodeDigest(
        name=metadata["name"],
        uid=metadata["uid"],
        boot_id=status.get("nodeInfo", {}).get("bootID") or None,
        ready=ready,
        labels=metadata.get("labels", {}),
        taints=node.get("spec", {}).get("taints", []),
    )


def report_digest(report: Json) -> ReportDigest:
    metadata, status = report["metadata"], report.get("status", {})
    owners = (owner["uid"] for owner in metadata.get("ownerReferences", []) if owner["kind"] == "Node")
    return ReportDigest(
        name=metadata["name"],
        owner=next(owners, None),
        paused=report.get("spec", {}).get("paused", False),
        mark=report.get("spec", {}).get("failedCheck"),
        path=status.get("path"),
        reason=status.get("reason"),
        healthy=status.get("healthy"),
        gpus_capable=status.get("gpusCapable"),
        boot_id=status.get("host", {}).get("bootID"),
        heard_at=heard_at(report),
        findings=[finding for finding in status.get("findings", []) if finding["severity"] != "info"],
        build=build_of(status),
        rates=rates_of(metadata["name"], status),
        waiting=waiting_gpus(metadata["name"], status),
    )
