"""What the watches have shown so far. It queues a node only when something that matters has changed."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from gpurdma.controller.labels.decision import is_overdue
from gpurdma.controller.labels.views import NodeView, ReportView, view_node, view_report
from gpurdma.controller.settings import Settings
from gpurdma.kube.api import Json
from gpurdma.kube.workqueue import WorkQueue
from gpurdma.model.validity import NO_REPORT, why_withdrawn

REPUBLISH_GRACE = 5
"""Seconds for which labels outlive their report, since a live agent publishes it again at once."""


class Cache:
    """A view of each Node and report, and the queue of nodes whose labels may have to change."""

    def __init__(self, settings: Settings, clock_offset: Callable[[], float]) -> None:
        self._settings = settings
        self._clock_offset = clock_offset
        self.queue = WorkQueue("labelling")
        self.nodes: dict[str, NodeView] = {}
        self.reports: dict[str, ReportView] = {}
        self.invalid: set[str] = set()
        """Nodes whose report must be read afresh before it is acted on."""
        self._vanished: dict[str, tuple[ReportView, float]] = {}

    def put_node(self, node: Json) -> None:
        name = node["metadata"]["name"]
        before = self.nodes.get(name)
        settings = self._settings
        now = time.monotonic()
        after = view_node(
            node, settings.startup_taint, before, now, self._clock_offset(), settings.link_check_group_by
        )
        self.nodes[name] = after
        if before is None or replace(before, version=after.version) != after:
            self.queue.add(name)

    def drop_node(self, name: str) -> None:
        self.nodes.pop(name, None)
        self.queue.add(name)

    def offer_report(self, report: Mapping[str, Any]) -> None:
        """Takes a report from the watch, which may lag behind what we read or wrote ourselves."""
        name = report["metadata"]["name"]
        version = report["metadata"]["resourceVersion"]
        known = self.reports.get(name)
        if known and _is_older(version, known.version):
            # Late, most likely. But versions also fall when etcd is restored from a backup.
            self.invalidate(name)
        else:
            self.put_report(report)

    def put_report(self, report: Mapping[str, Any]) -> None:
        """Takes a report that is known to be the latest."""
        name = report["metadata"]["name"]
        now = time.monotonic()
        before = self.reports.get(name)
        if before and before.uid != report["metadata"]["uid"]:
            self.drop_report(name)
        after = view_report(report, before, now, self._clock_offset())
        self.reports[name] = after
        if after.heard_at is not None:
            self._vanished.pop(name, None)
        if before is None or _substance(before) != _substance(after):
            self.queue.add(name)
        elif before.heard_at != after.heard_at and is_overdue(before, self._settings.stale_after, now):
            self.queue.add(name)  # Its agent is back.

    def drop_report(self, name: str) -> None:
        report = self.reports.pop(name, None)
        if report and report.labels and name in self.nodes:
            self._vanished[name] = report, time.monotonic() + REPUBLISH_GRACE
        self.queue.add(name)

    def invalidate(self, name: str) -> None:
        self.invalid.add(name)
        self.queue.add(name)

    def just_vanished(self, name: str) -> ReportView | None:
        """Gives the node's last report while its successor may be on the way, and queues the node for afterwards."""
        report, until = self._vanished.get(name, (None, 0))
        left = until - time.monotonic()
        if left <= 0:
            self._vanished.pop(name, None)
            return None
        self.queue.add_after(name, left)
        return report

    def reporting(self) -> Iterator[tuple[str, ReportView]]:
        """Yields the reports that belong to a present Node."""
        for name, report in self.reports.items():
            node = self.nodes.get(name)
            if node and why_withdrawn(report, node) != NO_REPORT:
                yield name, report

    def gpu_nodes(self) -> set[str]:
        """Names the nodes of which a cap is a share. One that has lost all of its GPUs is still among them."""
        return {
            name for name, report in self.reporting() if report.gpus or report.unhealthy_since is not None
        }


def _is_older(version: str, other: str) -> bool:
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


def _substance(report: ReportView) -> tuple[object, ...]:
    """Gives what of a report bears on the node's labels, Events, condition and taints."""
    return (
        report.uid,
        report.owners,
        report.boot_id,
        report.heard_at is None,
        report.labels,
        report.reason,
        report.message,
        report.fault,
        report.gpus,
        report.failing_devices,
        report.passing_devices,
    )
