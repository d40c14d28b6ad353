"""A capable node is no use to a library that will not use it: what to set, where a default goes wrong."""

from gpurdma.diagnosis.libraries import registry
from gpurdma.diagnosis.libraries.row import Row
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.traits import traits, values
from gpurdma.model.conclusions import Advice, Finding, Verdict

TABLE = [row for library in registry.LIBRARIES.values() for row in library.advice]

LIBRARIES = list(dict.fromkeys(row.library for row in TABLE))


def row_of(given: Advice) -> Row:
    """Find the row that a piece of advice with settings was made from. Rows that differ only in values are alike."""
    key = (given.library, given.versions, given.env.keys())
    return next(row for row in TABLE if (row.library, row.versions, row.env.keys()) == key)


def advice(machine: Machine, verdict: Verdict, findings: list[Finding]) -> list[Advice]:
    """List the advice that this node needs, with its own values filled in."""
    known = values(machine)
    node_traits = traits(machine, verdict, findings, known)
    return [
        Advice(
            library=row.library,
            versions=row.versions,
            env={name: value.format_map(known) for name, value in row.env.items()},
            message=row.message.format_map(known),
        )
        for row in TABLE
        if row.applies(node_traits)
    ]
