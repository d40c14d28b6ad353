"""A report for a ticket."""

import re
from collections.abc import Iterable

from gpurdma.cli.render import grids
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.conclusions import Advice, Finding
from gpurdma.model.observations import Pair
from gpurdma.model.resource import Status
from gpurdma.model.text import printable

# An underscore within a word, as in mlx5_0, is no emphasis.
_MARKUP = re.compile(r"[\\`*\[\]<>|#~&@]|(?<![^\W_])_|_(?![^\W_])")


def escaped(written: str) -> str:
    """For what a node or a user wrote."""
    return _MARKUP.sub(lambda found: "\\" + found[0], printable(written))


def _code(text: str) -> str:
    """A setting may name a node's NICs, and a backtick would end the span."""
    return escaped(text) if "`" in text else f"`{printable(text)}`"


def table(grid: grids.Grid) -> str:
    rows = [map(escaped, grid.header), ["---"] * len(grid.header), *(map(escaped, row) for row in grid.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def print_markdown(name: str, status: Status, untested: Iterable[Pair] = ()) -> None:
    machine = Machine(status)
    blocks = [f"## {escaped(name)}: {status.path} ({status.reason})", escaped(status.message or "")]
    facts = filter(None, [grids.health(status), *grids.facts(status)])
    blocks.append("\n".join(f"- {escaped(fact)}" for fact in facts))
    blocks += map(table, grids.devices(machine))
    if machine.gpus and machine.nics:
        blocks += [table(grids.matrix(machine, untested)), escaped(grids.legend(machine))]
    print("\n\n".join(filter(None, [*blocks, *conclusions(status.findings, status.advice)])))


def conclusions(findings: Iterable[Finding], all_advice: Iterable[Advice]) -> list[str]:
    blocks = []
    for finding in findings:
        blocks += [f"### {grids.finding_title(finding)}", escaped(finding.message)]
        blocks += [f"Devices: {escaped(', '.join(finding.devices))}"] if finding.devices else []
        fix, *manifest = finding.fix.rstrip("\n").split("\n")
        blocks.append("**Fix:** " + printable(fix).replace("<", "\\<"))
        # Indented, as no text can end such a block.
        blocks.append("\n".join(f"    {printable(line)}" for line in manifest))
    for advice in all_advice:
        blocks += [f"### advice: {advice.library} ({advice.versions})", escaped(advice.message)]
        blocks += [f"Set {_code(f'{variable}={value}')}." for variable, value in advice.env.items()]
    return blocks
