"""Draws a report on a terminal, or in a pipe."""

import re
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.text import Text

from gpurdma.cli.render import grids, terminal
from gpurdma.cli.render.terminal import PATH_STYLES, wrapped
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.observations import Pair
from gpurdma.model.resource import Status
from gpurdma.model.text import printable

_GAP = 2
_NARROW_GAP = 1
_CELL_STYLES = (
    (re.compile(r"\A.*"), "bold"),
    (re.compile(r"\b(passes|ok)\b|(?<=[*:])[DPr]{2}"), "green"),
    (re.compile(r"\b(fails|failed|down|flapping|unreadable)\b|(?<=[*:])[DPr?]?x[DPrx?]?"), "red"),
    (re.compile(r"(?<=\d )=*\.+"), "yellow"),
)
"""For the header, what passes, what fails, and the bar of a rate that falls short."""


def print_table(name: str, status: Status, untested: Iterable[Pair] = ()) -> None:
    screen = terminal.console()
    lines = [
        *_heading(screen, name, status),
        *_devices(screen, Machine(status), untested),
        *terminal.findings(screen, status.findings),
        *terminal.advice(screen, status.advice),
        *_history(screen, status),
    ]
    terminal.show(screen, lines)


def _heading(screen: Console, name: str, status: Status) -> Iterator[Text]:
    path = (status.path, PATH_STYLES[status.path])
    yield Text.assemble((printable(name), "bold"), ": ", path, f" ({status.reason})")
    if health := grids.health(status):
        yield from wrapped(screen, health, style="green" if status.healthy else "bold red")
    is_said_by_a_finding = any(finding.code == status.reason for finding in status.findings)
    if status.message and not is_said_by_a_finding:
        yield from wrapped(screen, status.message)
    for fact in grids.facts(status):
        yield from wrapped(screen, fact)


def _devices(screen: Console, machine: Machine, untested: Iterable[Pair]) -> Iterator[Text]:
    for grid in grids.devices(machine):
        yield Text()
        yield from terminal.tabulated(screen, _columns(screen, grid), _GAP)
    if machine.gpus and machine.nics:
        names, *columns = _columns(screen, grids.matrix(machine, untested, stacked=True))
        gap = _GAP if terminal.fit_in_one_block(screen, names, columns, _GAP) else _NARROW_GAP
        yield from terminal.in_blocks(screen, [names], columns, gap)
        yield from wrapped(screen, grids.legend(machine), style="dim")


def _history(screen: Console, status: Status) -> Iterator[Text]:
    if entries := grids.last_entries(status):
        yield Text()
        yield from wrapped(screen, grids.history_title(status), style="bold")
        for time, text in entries:
            yield from wrapped(screen, text, lead=f"  {time}  ")


def _columns(screen: Console, grid: grids.Grid) -> list[Text]:
    columns = [Text("\n".join(cells)) for cells in zip(grid.header, *grid.rows, strict=True)]
    if screen.is_terminal:
        for column in columns:
            for pattern, style in _CELL_STYLES:
                column.highlight_regex(pattern, style)
    return columns
