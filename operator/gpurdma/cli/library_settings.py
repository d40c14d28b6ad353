"""Turns reports' advice into a library's settings: for a shell on the node, one pod, or every job's ConfigMap."""

import shlex
import textwrap
from collections import defaultdict
from collections.abc import Sequence

from gpurdma.cli.output import fail, warn
from gpurdma.diagnosis.advice import row_of
from gpurdma.model.conclusions import Advice
from gpurdma.model.resource import Capability, Status
from gpurdma.model.text import listed, printable
from gpurdma.model.vocabulary import CAPABLE_PATHS

_USED_TOGETHER = {"aws-ofi-nccl": ("libfabric",)}

_NodeSettings = tuple[str, dict[str, str]]
"""A node's name, and the variables for it."""


def _advice(report: Capability, library: str) -> list[Advice]:
    """Pick the advice for a library, and for those that it runs on."""
    libraries = (library, *_USED_TOGETHER.get(library, ()))
    status = report.status or Status()
    return [each for each in status.advice if each.library in libraries]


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
        for advice in _advice(report, library):
            row = row_of(advice)
            why_left_out = row.host_only
            if every_job and not why_left_out:
                why_left_out = row.condition
            for name, value in advice.env.items():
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
    return agreed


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


def shell_script(reports: Sequence[Capability], library: str) -> str:
    """Write every setting for a shell on these nodes, each under the advice that says when it holds."""
    settings = []
    for report in reports:
        variables: dict[str, str] = {}
        for each in _advice(report, library):
            variables.update(each.env)
        settings.append((report.name, variables))
    _agreed(settings, library)
    lines = []
    for each in _advice(reports[0], library):
        remark = printable(f"{each.library} ({each.versions}): {each.message}")
        lines += textwrap.wrap(
            remark, 80, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False
        )
        lines += [f"export {name}={shlex.quote(printable(value))}" for name, value in each.env.items()]
    if lines:
        return "\n".join(lines)
    status = reports[0].status or Status()
    if status.path in CAPABLE_PATHS:
        return f"# {library}: nothing to set."
    return f"# {library}: no setting helps, as the path is {status.path}."
