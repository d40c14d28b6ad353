"""The few values that the operator keeps of a node's links to other nodes."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gpurdma.model.views import mapping, mappings, sequence, word

_FLAPPING = "LinkFlapping"

OnOurClock = Callable[[object], float | None]
"""Converts a timestamp in a report to the operator's clock, or gives None for what is no timestamp."""


@dataclass(frozen=True, slots=True)
class LinksView:
    """What a report says of its node's links."""

    network: str = ""
    """Empty where the rails are of several kinds."""
    paused: bool = False
    tried_at: float | None = None
    """When the rail that has waited longest for a check was last tried. None where no rail can be tried."""
    never_reached: bool = False
    """Checks have tried the node, and no rail has ever passed one."""
    mark: str = ""
    """The cause for which a check has marked the node."""
    flapping: int = 0
    """How many links keep dropping."""


def view_links(report: Mapping[str, Any], on_our_clock: OnOurClock) -> LinksView:
    """Cuts a report of any shape down to its links."""
    spec = mapping(report.get("spec"))
    status = mapping(report.get("status"))
    baseline = mapping(status.get("baseline"))
    rails = mappings(baseline.get("rails"))
    usable = {word(nic.get("name")) for nic in mappings(status.get("nics")) if _can_be_tried(nic)}
    stamps = {
        word(rail.get("lastTried") or baseline.get("since"))
        for rail in rails
        if word(rail.get("nic")) in usable
    }
    moments = [moment for moment in map(on_our_clock, stamps) if moment is not None]
    was_tried = any("lastTried" in rail for rail in rails)
    has_passed = any("lastPassed" in rail for rail in rails)
    return LinksView(
        network=sys.intern(word(status.get("network"))),
        paused=spec.get("paused") is True,
        tried_at=min(moments, default=None),
        never_reached=was_tried and not has_passed,
        mark=word(mapping(spec.get("failedCheck")).get("code")),
        flapping=_count_flapping(status),
    )


def _can_be_tried(nic: Mapping[str, Any]) -> bool:
    """Tells whether a check could use the port. It cannot use one that is down, or that a pod has taken."""
    return nic.get("active") is True and not nic.get("hidden") and not nic.get("adminDown")


def _count_flapping(status: Mapping[str, Any]) -> int:
    nics: set[str] = set()
    for finding in mappings(status.get("findings")):
        if finding.get("code") == _FLAPPING and finding.get("fault") is True:
            nics.update(map(word, sequence(finding.get("devices")) or [""]))
    return len(nics)
