"""Turns reports into a library's settings: for a shell on the node, one pod, or every job's ConfigMap."""

import shlex
import textwrap
from collections import defaultdict
from collections.abc import Sequence

from gpurdma.cli.output import fail, warn
from gpurdma.diagnosis.advice import node_rows
from gpurdma.diagnosis.libraries.registry import LIBRARIES
from gpurdma.diagnosis.libraries.row import HOST_NAMES, Row
from gpurdma.diagnosis.libraries.wiring import wiring
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.resource import Capability, Status
from gpurdma.model.text import joined, listed, printable
from gpurdma.model.vocabulary import CAPABLE_PATHS

_NodeSettings = tuple[str, dict[str, str]]
"""A node's name, and the variables for it."""


def _device_map(report: Capability, library: str) -> list[Row]:
    """Make a library's map of a node's GPUs and NICs. A node that is not capable has none."""
    status = report.status or Status()
    make = LIBRARIES[library].device_map
    wired = wiring(Machine(status)) if make and status.path in CAPABLE_PATHS else ()
    return list(make(wired)) if make and wired else []


def _advice(report: Capability, library: str) -> list[Row]:
    """Pick the advice for a library, and for those that it runs on. A map takes the place of its lists of NICs."""
    libraries = (library, *LIBRARIES[library].settings_from)
    has_map = LIBRARIES[library].device_map is not None
    return [
        row
        for row in node_rows(report.status or Status())
        if row.library in libraries and not (has_map and row.host_only == HOST_NAMES)
    ]


def _variables(rows: Sequence[Row]) -> dict[str, str]:
    return {name: value for row in rows for name, value in row.env.items()}


def _agreed(settings: Sequence[_NodeSettings], library: str) -> dict[str, str]:
    """Return the variables that each of these nodes has, or end the command if they differ.

    A variable that one node needs can be wrong on another, so one that is unset there is a difference too.
    """
    differences = []
    for variable in sorted({variable for _, own in settings for variable in own}):
        nodes = defaultdict(list)
        for name, own in settings:
            nodes[own.get(variable, "unset")].append(name)
        if len(nodes) > 1:
            rarest_first = sorted(nodes, key=lambda value: len(nodes[value]))
            sides = [f"{value} on {listed(nodes[value])}" for value in rarest_first]
            differences.append(f"{variable} is {' but '.join(sides)}")
    if differences:
        fail(f"the nodes need different settings for {library}: {'; '.join(differences)}")
    _, agreed = settings[0]
    return agreed


def _leave_out_map(row: Row, why: str) -> None:
    warn(f"left out the map of NICs in {joined(row.env)}, as {why}")


def _map_for_pods(reports: Sequence[Capability], library: str, *, every_job: bool) -> dict[str, str]:
    """Choose the variables of the map for pods on these nodes. No map is right in every pod."""
    maps = [(report.name, _device_map(report, library)) for report in reports]
    rows = next((own for _, own in maps if own), [])
    for row in rows:
        if row.host_only or every_job:
            _leave_out_map(row, row.host_only or row.needs)
        else:
            warn(f"the map of NICs in {joined(row.env)} does not suit every job, as {row.needs}")
    if every_job:
        return {}
    return _agreed(
        [(name, _variables([row for row in own if not row.host_only])) for name, own in maps], library
    )


def _for_pods(reports: Sequence[Capability], library: str, *, every_job: bool) -> dict[str, str]:
    """Choose the variables for pods on these nodes, and tell on stderr of each that has a catch.

    What holds only on the host goes to no pod. A condition is for the owner of one job to meet.
    """
    settings = []
    left_out = defaultdict(set)
    conditions = {}
    for report in reports:
        own: dict[str, str] = {}
        settings.append((report.name, own))
        for row in _advice(report, library):
            why_left_out = row.host_only
            if every_job and not why_left_out:
                why_left_out = row.condition
            for name, value in row.env.items():
                if why_left_out:
                    left_out[name, why_left_out].add(value)
                    continue
                own[name] = value
                if row.condition:
                    conditions[f"{name}={value}"] = row.condition
    agreed = _agreed(settings, library)
    for (name, why), values in left_out.items():
        setting = f"{name}={values.pop()}" if len(values) == 1 else name
        warn(f"left out {setting}, as {why}")
    for setting, condition in conditions.items():
        warn(f"{setting} does not suit every job, as {condition}")
    return _map_for_pods(reports, library, every_job=every_job) | agreed


def pod_env(reports: Sequence[Capability], library: str) -> list[dict[str, str]]:
    """Make the `env` of one pod's container."""
    variables = _for_pods(reports, library, every_job=False)
    if not variables:
        warn(f"there is nothing to set for {library} in a pod")
    return [{"name": name, "value": value} for name, value in variables.items()]


def config_map(reports: Sequence[Capability], library: str, name: str) -> dict[str, object]:
    """Make the ConfigMap. It is made even when empty, since pods name it and an older one must be replaced."""
    data = _for_pods(reports, library, every_job=True)
    if not data:
        warn(f"there is nothing to set for {library} in every job, so the ConfigMap is empty")
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def _map_for_shells(reports: Sequence[Capability], library: str) -> list[Row]:
    """Give the map that all of these nodes have. A library that finds its NICs by itself does without one."""
    maps = [_device_map(report, library) for report in reports]
    if all(row.host_only for own in maps for row in own) and any(own != maps[0] for own in maps):
        for row in max(maps, key=len):
            _leave_out_map(row, "the nodes differ in it")
        return []
    _agreed([(report.name, _variables(own)) for report, own in zip(reports, maps, strict=True)], library)
    return maps[0]


def shell_script(reports: Sequence[Capability], library: str) -> str:
    """Write every setting for a shell on these nodes, each under the advice that says when it holds."""
    _agreed([(report.name, _variables(_advice(report, library))) for report in reports], library)
    lines = []
    for row in (*_map_for_shells(reports, library), *_advice(reports[0], library)):
        remark = printable(f"{row.library} ({row.versions}): {row.message}")
        lines += textwrap.wrap(
            remark, 80, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False
        )
        lines += [f"export {name}={shlex.quote(printable(value))}" for name, value in row.env.items()]
    if lines:
        return "\n".join(lines)
    status = reports[0].status or Status()
    if status.path in CAPABLE_PATHS:
        return f"# {library}: nothing to set."
    return f"# {library}: no setting helps, as the path is {status.path}."
