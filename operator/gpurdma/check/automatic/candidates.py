"""The little that automatic checks need of each Node and each report, and which nodes can take part.

Reports are read as plain JSON, as the operator sees every change to thousands of them.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpurdma.check.members import ZONE_LABEL
from gpurdma.kube.heartbeat import heard_at, seconds
from gpurdma.model.last_check import LastCheck
from gpurdma.model.text import natural
from gpurdma.model.validity import NodeState, ReportGrounds, grounds_of, state_of, why_withdrawn
from gpurdma.model.views import mapping, mappings, sequence, word

_AWAY_GPUS = ("emptyGpuSlots", "excludedGpus", "vfioGpus")


@dataclass(frozen=True)
class LinkCheckSettings:
    """The chart's `linkChecks`. Times are in seconds."""

    interval: float = 6 * 3600
    traffic_class: int = 0
    group_by: str | None = None
    silent_after: float = 1800
    """An agent that has not written for so long is not called."""


class Placement(NamedTuple):
    """What a Node says of where it is, and whether it runs."""

    state: NodeState
    zone: str
    group: str
    is_down: bool
    offers_gpus: bool


class Request(NamedTuple):
    """An agent's wish for a check. Its time is left out, as only the operator's clock is trusted."""

    id: str
    reason: str


class LinkState(NamedTuple):
    """What a report says of its node's links."""

    grounds: ReportGrounds = ReportGrounds()
    can_be_called: bool = True
    """It has rails that have been up, and its agent is not paused."""
    created: float = 0
    heard_at: float | None = None
    network: str = ""
    gpus: int = 0
    is_busy: bool = False
    is_unhealthy: bool = False
    marked_in_classes: tuple[int, ...] = ()
    """The traffic class of each blame that an automatic check has left."""
    last_passed: float | None = None
    is_not_joined: bool = False
    """It has been tried, and has never reached anybody."""
    request: Request | None = None


class Pool(NamedTuple):
    """What partners share."""

    network: str
    zone: str
    group: str


class Candidate(NamedTuple):
    """A node that can take part in a check."""

    name: str
    pool: Pool
    links: LinkState
    last: LastCheck | None

    @property
    def order(self) -> tuple[int, tuple[str, str]]:
        """Its place in its pool. Nodes that are alike and have like names are likeliest to share a fabric."""
        return self.links.gpus, natural(self.name)

    @property
    def is_in_doubt(self) -> bool:
        """Whether its last check has failed it, or one has marked it."""
        return bool(self.links.marked_in_classes or (self.last and self.last.failures))

    @property
    def is_troubled(self) -> bool:
        """Whether it is likely to fail, or not to answer, whoever its partner is."""
        has_missed = bool(self.last and self.last.misses)
        return has_missed or self.is_in_doubt or self.links.is_unhealthy or self.links.is_not_joined


def placement_of(node: Mapping[str, Any], group_by: str | None) -> Placement:
    """Read a Node as the API server gives it."""
    labels = node["metadata"].get("labels") or {}
    conditions = node.get("status", {}).get("conditions") or []
    return Placement(
        state=state_of(node),
        zone=sys.intern(labels.get(ZONE_LABEL, "")),
        group=sys.intern(labels.get(group_by, "")),
        is_down=any(one["type"] == "Ready" and one["status"] != "True" for one in conditions),
        offers_gpus=any(name.endswith("/gpu") for name in node.get("status", {}).get("capacity") or {}),
    )


def link_state_of(report: Mapping[str, Any]) -> LinkState:
    """Read a report of any shape."""
    spec = mapping(report.get("spec"))
    status = mapping(report.get("status"))
    gpus = mappings(status.get("gpus"))
    host = mapping(status.get("host"))
    rails = mappings(mapping(status.get("baseline")).get("rails"))
    passes = [passed for rail in rails if (passed := seconds(word(rail.get("lastPassed"))))]
    mark = mapping(spec.get("failedCheck"))
    blames = [mark, *mappings(mark.get("others"))]
    request = mapping(status.get("checkRequest"))
    is_spared = bool(mapping(status.get("agent")).get("spared"))
    is_held = any(gpu.get("busy") or gpu.get("heldBy") for gpu in gpus)
    return LinkState(
        grounds=grounds_of(report),
        can_be_called=bool(rails) and not spec.get("paused"),
        created=seconds(report["metadata"].get("creationTimestamp")) or 0,
        heard_at=heard_at(report),
        network=sys.intern(word(status.get("network"))),
        gpus=len(gpus) + sum(len(sequence(host.get(key))) for key in _AWAY_GPUS),
        is_busy=is_spared or is_held or bool(status.get("users")),
        is_unhealthy=status.get("healthy") is False,
        marked_in_classes=tuple(blame.get("trafficClass", 0) for blame in blames if blame.get("automatic")),
        last_passed=max(passes, default=None),
        is_not_joined=not passes and any("lastTried" in rail for rail in rails),
        request=Request(word(request.get("id")), word(request.get("reason"))) if request else None,
    )


def candidate_of(
    name: str, placement: Placement, links: LinkState, last: LastCheck | None, heard_since: float
) -> Candidate | None:
    """Make a node a candidate, unless it is down, paused or withdrawn, or has been silent since that time."""
    is_silent = links.heard_at is not None and links.heard_at < heard_since
    if placement.is_down or is_silent or not links.can_be_called:
        return None
    if why_withdrawn(links.grounds, placement.state):
        return None
    return Candidate(name, Pool(links.network, placement.zone, placement.group), links, last)
