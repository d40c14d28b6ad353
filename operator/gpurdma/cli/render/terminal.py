"""Lays out text, tables and findings for a terminal or a pipe."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpurdma.cli.render.grids import finding_title, named_in
from gpurdma.model.conclusions import Advice, Finding
from gpurdma.model.text import listed, printable

PATH_STYLES = {"dmabuf": "green", "peermem": "green", "partial": "yellow", "none": "red", "unknown": "yellow"}
_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold"}
_WIDTH_OFF_TERMINAL = 80
_WIDEST = 120
_MOST_NAMES = 32


def console(*, stderr: bool = False) -> Console:
    """Make a console that honours pipes and NO_COLOR, and reads no markup or emoji into its text."""
    screen = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    screen.width = min(screen.width, _WIDEST) if screen.is_terminal else _WIDTH_OFF_TERMINAL
    return screen


def show(screen: Console, lines: Iterable[Text]) -> None:
    """Print lines that are already laid out. Off a terminal rich has nothing to add, and would take long over it."""
    if screen.is_terminal:
        screen.print(Text("\n").join(lines), soft_wrap=True)
    else:
        print("\n".join(line.plain for line in lines), file=screen.file, flush=True)


def wrapped(
    screen: Console, text: str, *, lead: str = "", style: str = "", lead_style: str = ""
) -> Iterator[Text]:
    """Wrap a text beside its lead. Both are made printable, so that neither can drive the terminal."""
    lead = printable(lead)
    if cell_len(lead) > screen.width * 3 // 4:
        yield from wrapped(screen, lead, style=lead_style)
        lead = "    "
    indent = cell_len(lead)
    for part in Text(printable(text), style).wrap(screen, screen.width - indent, overflow="fold"):
        line = Text.assemble((lead, lead_style), part)
        line.rstrip()
        yield line
        lead = " " * indent


def tabulated(screen: Console, columns: Sequence[Text], gap: int) -> Iterator[Text]:
    """Set columns side by side, and cut the widest if they do not fit.

    Each column is one text with a line for each row. rich takes several times as long over a cell for each.
    """
    for column in columns:
        column.no_wrap = True
        column.overflow = "ellipsis"
    table = Table.grid(padding=(0, gap))
    table.add_row(*columns)
    for segments in screen.render_lines(table, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        yield line


def in_blocks(screen: Console, heads: Sequence[Text], columns: Sequence[Text], gap: int) -> Iterator[Text]:
    """Tabulate in as many blocks as the width needs. Each follows an empty line, and repeats the columns `heads`."""
    room = screen.width - sum(_width(head) + gap for head in heads) + gap
    widest = max(map(_width, columns), default=1)
    per_block = max(1, room // (widest + gap))
    for start in range(0, max(len(columns), 1), per_block):
        yield Text()
        yield from tabulated(screen, [*heads, *columns[start : start + per_block]], gap)


def fit_in_one_block(screen: Console, head: Text, columns: Sequence[Text], gap: int) -> bool:
    """Say whether `in_blocks` would need only one block with this gap."""
    widest = max(map(_width, columns))
    return _width(head) + len(columns) * (widest + gap) <= screen.width


def _width(column: Text) -> int:
    return max(map(cell_len, column.plain.split("\n")))


def findings(screen: Console, found: Iterable[Finding]) -> Iterator[Text]:
    """Draw the findings of a node, a pod or a check, each after an empty line."""
    for finding in found:
        yield Text()
        yield from wrapped(screen, finding_title(finding), style=_SEVERITY_STYLES[finding.severity])
        yield from wrapped(screen, finding.message, lead="  ")
        for title, names in named_in(finding).items():
            if len(names) > _MOST_NAMES or any(name not in finding.message for name in names):
                yield from wrapped(screen, listed(names, _MOST_NAMES), lead=f"  {title}: ")
        fix, *manifest = finding.fix.rstrip("\n").split("\n")
        if fix:
            yield from wrapped(screen, fix, lead="  Fix: ")
        for line in manifest:
            yield Text(f"       {printable(line)}", "cyan")


def advice(screen: Console, given: Iterable[Advice]) -> Iterator[Text]:
    """Draw each library's advice, after an empty line. A setting is not wrapped, so that it can be copied."""
    for each in given:
        yield Text()
        yield from wrapped(screen, f"advice: {each.library} ({each.versions})", style="bold")
        yield from wrapped(screen, each.message, lead="  ")
        for name, value in each.env.items():
            yield Text(printable(f"  Set: {name}={value}"))
