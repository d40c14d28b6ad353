"""A capable node is no use to a library that will not use it: what to set, where a default goes wrong."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from gpurdma.diagnosis.libraries import registry
from gpurdma.diagnosis.libraries.row import Row
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.traits import traits, values
from gpurdma.diagnosis.verdict import verdict as verdict_of
from gpurdma.model.conclusions import MOST_ADVICE, Advice, Finding, Verdict
from gpurdma.model.resource import Status
from gpurdma.model.validity import WITHDRAWALS

TABLE = [row for library in registry.LIBRARIES.values() for row in library.advice]

LIBRARIES = list(registry.LIBRARIES)
"""The names that `--env` takes."""


def _filled(node_traits: set[str], known: Mapping[str, str]) -> list[Row]:
    """Pick the rows that these traits call for, and fill in their values."""
    return [
        replace(
            row,
            env={name: value.format_map(known) for name, value in row.env.items()},
            message=row.message.format_map(known),
        )
        for row in TABLE
        if row.applies(node_traits)
    ]


def as_advice(row: Row) -> Advice:
    """Give a filled row the form in which it is stored and shown."""
    return Advice(library=row.library, versions=row.versions, env=dict(row.env), message=row.message)


def advice(machine: Machine, verdict: Verdict, findings: list[Finding]) -> list[Advice]:
    """List the advice that this node needs, with its own values filled in."""
    known = values(machine)
    rows = _filled(traits(machine, verdict, findings, known), known)
    return [as_advice(row) for row in rows[:MOST_ADVICE]]


def _row_of(given: Advice) -> Row:
    """Give stored advice the conditions of the row that it was made from, where this version has that row."""
    key = (given.library, given.versions, given.env.keys())
    alike = (row for row in TABLE if (row.library, row.versions, row.env.keys()) == key)
    row = next(alike, Row(given.library, given.versions, "", ""))
    return replace(row, env=given.env, message=given.message)


def node_rows(status: Status) -> list[Row]:
    """List a judged report's advice, each piece with its conditions."""
    if status.refusal or status.reason in WITHDRAWALS:
        # The first has no observations, and those of the second are out of date.
        return [_row_of(given) for given in status.advice]
    machine = Machine(status)
    known = values(machine)
    return _filled(traits(machine, status, status.findings, known), known)


def part_of(status: Status, gpus: Collection[str]) -> Machine:
    """Narrow a node to some of its GPUs."""
    return Machine(status.but(gpus=[gpu for gpu in status.known_gpus if gpu.pci in gpus]))


def rows_for_gpus(status: Status, part: Machine) -> list[Row]:
    """List the advice for a job that has only a part of a node. The other GPUs' rails are no stray NICs."""
    if status.refusal or status.reason in WITHDRAWALS or len(part.gpus) == len(status.known_gpus):
        return node_rows(status)
    whole = Machine(status)
    of_node = traits(whole, status, status.findings, values(whole))
    known = values(part)
    own = traits(part, verdict_of(part), status.findings, known)
    return _filled((own - {"stray-nics"}) | (of_node & {"stray-nics"}), known)
