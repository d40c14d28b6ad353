"""Merges the nodes' histories into one timeline.

Entries are read as plain JSON: validating those of 5,000 reports would take longer than fetching them, and a kind
from a newer version must still be shown.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from gpurdma.kube.api import Json
from gpurdma.model.base import format_time

_TOGETHER = timedelta(minutes=2)
"""Like entries that begin within this of the first are one event, as when a switch restarts or a job dies."""


class Item(NamedTuple):
    """One entry of one node. They sort by time."""

    time: datetime
    node: str
    place: int
    """Its index in the node's history, which orders the entries of one second."""
    end: datetime
    kind: str
    device: str | None
    times: int
    message: str

    def to_json(self) -> Json:
        """Give the entry as its report has it, with its node."""
        fields = {
            "node": self.node,
            "time": format_time(self.time),
            "lastTime": format_time(self.end) if self.end > self.time else None,
            "kind": self.kind,
            "device": self.device,
            "count": self.times if self.times > 1 else None,
            "message": self.message,
        }
        return {name: value for name, value in fields.items() if value is not None}


class Period(NamedTuple):
    """The time that is asked about. Either end may be open."""

    since: datetime | None = None
    until: datetime | None = None

    def overlaps(self, start: datetime, end: datetime) -> bool:
        return (self.since is None or end >= self.since) and (self.until is None or start <= self.until)


@dataclass
class Group:
    """Like entries that began at about the same time."""

    first: Item
    items: list[Item] = field(default_factory=list)

    @property
    def end(self) -> datetime:
        return max(item.end for item in self.items)

    @property
    def times(self) -> int:
        return sum(item.times for item in self.items)


def items_of(node: str, history: Iterable[Json], period: Period) -> list[Item]:
    """Take a node's entries that touch a period. Many nodes say the same, so each text is held once."""
    items = []
    for place, entry in enumerate(history):
        time = _read_time(entry["time"])
        end = _read_time(entry["lastTime"]) if "lastTime" in entry else time
        if period.overlaps(time, end):
            device = sys.intern(entry["device"]) if "device" in entry else None
            message = sys.intern(entry.get("message", ""))
            items.append(
                Item(
                    time,
                    node,
                    place,
                    end,
                    sys.intern(entry["kind"]),
                    device,
                    entry.get("count") or 1,
                    message,
                )
            )
    return items


def _read_time(text: str) -> datetime:
    # The API server takes RFC 3339's letters in either case.
    time = datetime.fromisoformat(text.upper())
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def grouped(timeline: Iterable[Item]) -> list[Group]:
    """Group the like entries of a sorted timeline. A node's own repeats stay apart, as their order tells its story."""
    groups = []
    open_groups: dict[tuple[str, str], tuple[Group, set[tuple[str, str | None]]]] = {}
    for item in timeline:
        group, members = open_groups.get((item.kind, item.message), (None, set()))
        member = (item.node, item.device)
        if group is None or item.time - group.first.time > _TOGETHER or member in members:
            group = Group(item)
            members = set()
            open_groups[item.kind, item.message] = (group, members)
            groups.append(group)
        group.items.append(item)
        members.add(member)
    return groups
