"""Writes reports, tables and findings in Markdown, for a ticket."""

import re
from collections.abc import Iterable, Iterator

from gpurdma.cli.render import grids
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.conclusions import Advice, Finding
from gpurdma.model.observations import Pair
from gpurdma.model.resource import Status
from gpurdma.model.text import printable

# An underscore within a word, as in mlx5_0, is no emphasis.
_MARKUP = re.compile(r"[\\`*\[\]<>|#~&@]|(?<![^\W_])_|_(?![^\W_])")
_CODE_SPAN = re.compile(r"(?<!`)(`[^`]+`)(?!`)")


def escaped(written: str) -> str:
    """Keep what a node or a user wrote from being read as markup."""
    return _MARKUP.sub(lambda found: "\\" + found[0], printable(written))


def with_commands(sentences: str) -> str:
    """Escape sentences of our own, which may quote a node, and keep their commands in backticks as code."""
    parts = _CODE_SPAN.split(printable(sentences))
    return "".join(part if index % 2 else escaped(part) for index, part in enumerate(parts))


def document(blocks: Iterable[str]) -> str:
    """Join the blocks that are not empty."""
    return "\n\n".join(block for block in blocks if block)


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(item)}" for item in items)


def table(grid: grids.Grid) -> str:
    rule = ["---" for _ in grid.header]
    return "\n".join(_row(cells) for cells in (grid.header, rule, *grid.rows))


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(map(escaped, cells))} |"


def findings(found: Iterable[Finding]) -> Iterator[str]:
    """Yield the blocks for the findings of a node, a pod or a check."""
    for finding in found:
        yield f"### {escaped(grids.finding_title(finding))}"
        yield escaped(finding.message)
        for title, names in grids.named_in(finding).items():
            yield f"{title}: {escaped(', '.join(names))}"
        fix, *manifest = finding.fix.rstrip("\n").split("\n")
        yield "**Fix:** " + with_commands(fix)
        # The YAML is indented, as no text can end such a block.
        yield "\n".join(f"    {printable(line)}" for line in manifest)


def advice(given: Iterable[Advice]) -> Iterator[str]:
    """Yield the blocks for each library's advice."""
    for each in given:
        yield f"### advice: {each.library} ({each.versions})"
        yield escaped(each.message)
        for name, value in each.env.items():
            yield f"Set {_code(f'{name}={value}')}."


def _code(text: str) -> str:
    """Make a code span, unless the text has a backtick that would end it. A setting may name a node's NICs."""
    return escaped(text) if "`" in text else f"`{printable(text)}`"


def print_markdown(name: str, status: Status, untested: Iterable[Pair] = ()) -> None:
    machine = Machine(status)
    facts = grids.facts(status)
    if health := grids.health(status):
        facts.insert(0, health)
    blocks = [f"## {escaped(name)}: {status.path} ({status.reason})", escaped(status.message or "")]
    blocks.append(bullets(facts))
    blocks += map(table, grids.devices(machine))
    if machine.gpus and machine.nics:
        blocks.append(table(grids.matrix(machine, untested)))
        blocks.append(escaped(grids.legend(machine)))
    blocks += findings(status.findings)
    blocks += advice(status.advice)
    print(document(blocks))
