"""A report on a terminal, or in a pipe."""

import re
import textwrap
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.text import Text

from gpurdma.cli.render import grids
from gpurdma.cli.render.terminal import PATH_STYLES, console
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.conclusions import Advice, Finding
from gpurdma.model.observations import Pair
from gpurdma.model.resource import Status
from gpurdma.model.text import clipped, printable

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold"}
_MOST_DEVICES = 16
_NARROWEST_COLUMN = 6
_CELL_STYLES = (
    (re.compile(r"\b(passes|ok)\b|(?<=[*:])[DPr]{2}"), "green"),
    (re.compile(r"\b(fails|failed|down|flapping|unreadable)\b|(?<=[*:])[DPr?]?x[DPrx?]?"), "red"),
    (re.compile(r"(?<=\d )=*\.+"), "yellow"),
)


def wrapped(text: str, width: int, first: str = "", style: str = "") -> Iterator[Text]:
    lines = textwrap.wrap(
        printable(text),
        width,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_on_hyphens=False,
    )
    return (Text(line, style) for line in lines)


def _columns(grid: grids.Grid, width: int, gap: int = 2) -> Iterator[Text]:
    rows = [grid.header, *grid.rows]
    sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
    while sum(sizes) + gap * (len(sizes) - 1) > width and max(sizes) > _NARROWEST_COLUMN:
        sizes[sizes.index(max(sizes))] -= 1
    for row in rows:
        cells = (clipped(cell, size).ljust(size) for cell, size in zip(row, sizes, strict=True))
        line = Text((" " * gap).join(cells).rstrip(), "bold" if row is grid.header else "")
        for pattern, style in _CELL_STYLES:
            line.highlight_regex(pattern, style)
        yield line


def _matrix(grid: grids.Grid, width: int) -> Iterator[Text]:
    """In as many blocks as the width needs."""
    names = max(len(row[0]) for row in grid.rows)
    cell = max(len(cell) for row in [grid.header, *grid.rows] for cell in row[1:])
    gap = 2 if names + (cell + 2) * (len(grid.header) - 1) <= width else 1
    step = max(1, (width - names) // (cell + gap))
    for start in range(1, len(grid.header), step):
        header, *rows = ([row[0], *row[start : start + step]] for row in [grid.header, *grid.rows])
        yield Text()
        yield from _columns(grids.Grid(header, rows), width, gap)


def _devices(machine: Machine, untested: Iterable[Pair], width: int) -> Iterator[Text]:
    for grid in grids.devices(machine):
        yield Text()
        yield from _columns(grid, width)
    if machine.gpus and machine.nics:
        yield from _matrix(grids.matrix(machine, untested, stacked=True), width)
        yield from wrapped(grids.legend(machine), width, style="dim")


def conclusions(findings: Iterable[Finding], all_advice: Iterable[Advice], width: int) -> Iterator[Text]:
    for finding in findings:
        yield Text()
        yield Text(grids.finding_title(finding), _SEVERITY_STYLES[finding.severity])
        yield from wrapped(finding.message, width, "  ")
        if any(device not in finding.message for device in finding.devices):
            more = len(finding.devices) - _MOST_DEVICES
            devices = ", ".join(finding.devices[:_MOST_DEVICES]) + (f" and {more} more" if more > 0 else "")
            yield from wrapped(devices, width, "  Devices: ")
        fix, *manifest = finding.fix.rstrip("\n").split("\n")
        yield from wrapped(fix, width, "  Fix: ")
        yield from (Text(f"       {printable(line)}", "cyan") for line in manifest)
    for advice in all_advice:
        yield Text()
        yield from wrapped(f"advice: {advice.library} ({advice.versions})", width, style="bold")
        yield from wrapped(advice.message, width, "  ")
        yield from (Text(printable(f"  Set: {name}={value}")) for name, value in advice.env.items())


def print_table(name: str, status: Status, untested: Iterable[Pair] = ()) -> None:
    out = console()
    lines = [
        Text.assemble(
            (printable(name), "bold"), ": ", (status.path, PATH_STYLES[status.path]), f" ({status.reason})"
        )
    ]
    lines += wrapped(grids.health(status) or "", out.width, style="green" if status.healthy else "bold red")
    if not any(finding.code == status.reason for finding in status.findings):
        lines += wrapped(status.message or "", out.width)
    for fact in grids.facts(status):
        lines += wrapped(fact, out.width)
    lines += _devices(Machine(status), untested, out.width)
    show(out, [*lines, *conclusions(status.findings, status.advice, out.width)])


def show(out: Console, lines: list[Text]) -> None:
    # Already laid out. Off a terminal, rich has nothing to add, and would take most of the command's time.
    if out.is_terminal:
        out.print(Text("\n").join(lines), soft_wrap=True)
    else:
        print("\n".join(line.plain for line in lines))
