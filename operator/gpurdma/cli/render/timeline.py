"""Prints a timeline, with one row for each group of like entries."""

from collections.abc import Sequence

from gpurdma.cli.output import warn
from gpurdma.cli.render import markdown
from gpurdma.cli.render.grids import Grid, history_title, last_entries, with_repeats
from gpurdma.fleet.timeline import Group
from gpurdma.model.base import format_time
from gpurdma.model.resource import Status
from gpurdma.model.text import counted, listed, natural, printable

_HEADER = ["TIME", "NODE", "KIND", "DEVICE", "MESSAGE"]
_MOST_ROWS = 200
_MOST_NAMES = 2
_WIDEST_COLUMN = 48
"""A longer cell pushes the rest of its own row aside, and no other's."""


def print_table(groups: Sequence[Group], *, everything: bool) -> None:
    """Print rows that are never wrapped or cut, so that they can be searched."""
    grid = _grid(groups, everything=everything)
    rows = [grid.header, *grid.rows]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_markdown(groups: Sequence[Group], *, everything: bool) -> None:
    print(markdown.table(_grid(groups, everything=everything)))


def print_last_entries(status: Status) -> None:
    """End a report in Markdown with the last of its history."""
    if entries := last_entries(status):
        lines = markdown.bullets(f"{time} {text}" for time, text in entries)
        print(f"\n### {history_title(status)}\n\n{lines}")


def _grid(groups: Sequence[Group], *, everything: bool) -> Grid:
    if not everything and len(groups) > _MOST_ROWS:
        left_out = counted(len(groups) - _MOST_ROWS, "earlier row")
        warn(f"{left_out} left out: narrow the time with --since and --until, or give --all")
        groups = groups[-_MOST_ROWS:]
    return Grid(_HEADER, [_row(group, everything=everything) for group in groups])


def _row(group: Group, *, everything: bool) -> list[str]:
    def names(found: set[str]) -> str:
        return listed(sorted(found, key=natural), len(found) if everything else _MOST_NAMES)

    first = group.first
    has_repeats = any(item.times > 1 for item in group.items)
    cells = [
        format_time(first.time),
        names({item.node for item in group.items}),
        first.kind,
        names({item.device for item in group.items if item.device}) or "-",
        with_repeats(first.message, group.times, first.time, group.end) if has_repeats else first.message,
    ]
    return [printable(cell) for cell in cells]
