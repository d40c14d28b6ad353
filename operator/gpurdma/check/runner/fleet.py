"""What checks need to know of all nodes, from the operator's watches."""

import asyncio
from collections.abc import Callable, Set

from gpurdma.check.automatic import records
from gpurdma.check.automatic.candidates import (
    Candidate,
    LinkCheckSettings,
    LinkState,
    Placement,
    candidate_of,
    link_state_of,
    placement_of,
)
from gpurdma.kube.api import Json
from gpurdma.model.last_check import LastCheck
from gpurdma.model.validity import NodeState

_FIRST_REPORT_SECONDS = 600
"""The time for which a GPU node without a report is taken to get one soon."""


class Fleet:
    """A few hundred bytes of each Node and report, and the record of each node's checks."""

    def __init__(self, settings: LinkCheckSettings, now: Callable[[], float]) -> None:
        self.settings = settings
        self.now = now
        self.records: dict[str, LastCheck] = {}
        """Each is read from its report only once, as an agent could write there too."""
        self.changed = asyncio.Event()
        """It is set when a node may have become due."""
        self._placements: dict[str, Placement] = {}
        self._first_seen: dict[str, float] = {}
        """When each Node was first seen to offer GPUs."""
        self._links: dict[str, LinkState] = {}

    def put_node(self, node: Json) -> None:
        name = node["metadata"]["name"]
        placement = placement_of(node, self.settings.group_by)
        if placement.offers_gpus:
            self._first_seen.setdefault(name, self.now())
        if placement != self._placements.get(name):
            self._placements[name] = placement
            self.changed.set()

    def drop_node(self, name: str) -> None:
        self._placements.pop(name, None)
        self._first_seen.pop(name, None)
        self._drop_report(name)

    def put_report(self, report: Json) -> None:
        name = report["metadata"]["name"]
        before = self._links.get(name)
        links = link_state_of(report)
        if before is None or before.grounds.owners != links.grounds.owners:
            self._drop_report(name)
            if last := records.recall(report, self.now()):
                self.records[name] = last
        self._links[name] = links
        if links.request and (before is None or before.request != links.request):
            self.changed.set()

    def note(self, name: str, outcome: records.Outcome, *, is_marked: bool) -> None:
        """Takes what a check has shown of a node into its record."""
        if name in self._links:
            self.records[name] = records.ended(
                self.records.get(name), outcome, self.now(), is_marked=is_marked
            )

    def find_node(self, name: str) -> NodeState | None:
        placement = self._placements.get(name)
        return placement.state if placement else None

    def zone_of(self, name: str) -> str:
        placement = self._placements.get(name)
        return placement.zone if placement else ""

    def has_jobs_beside(self, nodes: Set[str]) -> bool:
        """Tells whether any other node has reported a GPU in use."""
        others = self._placements.keys() - nodes
        return any(links.is_busy for name, links in self._links.items() if name in others)

    def candidates(self) -> list[Candidate]:
        """Lists the nodes that can take part now. It changes nothing, so a check may call it from its thread."""
        heard_since = self.now() - self.settings.silent_after
        found = []
        for name, links in self._links.copy().items():
            if placement := self._placements.get(name):
                found.append(candidate_of(name, placement, links, self.records.get(name), heard_since))
        return [candidate for candidate in found if candidate]

    def awaits_reports(self) -> bool:
        """Tells whether GPU nodes are about to report, as they are during an install."""
        since = self.now() - _FIRST_REPORT_SECONDS
        recent = (name for name, seen in self._first_seen.items() if seen > since)
        return any(self._links.get(name, LinkState()).heard_at is None for name in recent)

    def forget_orphans(self) -> None:
        """Forgets the silent reports that have outlived their Nodes."""
        heard_since = self.now() - self.settings.silent_after
        for name in self._links.keys() - self._placements.keys():
            if (self._links[name].heard_at or 0) < heard_since:
                self._drop_report(name)

    def _drop_report(self, name: str) -> None:
        self._links.pop(name, None)
        self.records.pop(name, None)
