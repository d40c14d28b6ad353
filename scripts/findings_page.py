"""docs/findings.md, generated from the rules. `python -m scripts.findings_page` prints it."""

import sys

from gpurdma.check import causes
from gpurdma.diagnosis.advice import TABLE
from gpurdma.diagnosis.findings.catalog import GROUPS
from gpurdma.diagnosis.findings.rule import Rule
from gpurdma.diagnosis.libraries.row import Row
from gpurdma.diagnosis.traits import TRAITS
from gpurdma.job import explanation, whole
from gpurdma.job.logs import findings as log_findings
from gpurdma.model.text import joined

_INTRODUCTION = """\
# Findings and advice

<!-- Generated from operator/gpurdma/diagnosis by `make generate`. -->

A finding names a cause, the devices concerned and a fix. Each failure has one cause, and devices with
the same cause share one finding. The first finding is the report's `reason`, except on a `dmabuf` node,
whose reason is `Verified`.

The tables give each fix for any machine. A report narrows it to one first step for that node's own cause,
with its devices and commands filled in.

| Severity | Meaning |
| --- | --- |
| `error` | A GPU has no working path, or could not be tested. |
| `warning` | The GPU has a path with a catch, or this would stop it once a worse fault is mended. |
| `info` | Nothing to do. A sound node has only these. |

A code marked **fault** makes the node [unhealthy](verdict.md#health), unless it is mere information.
"""

_PODS = """
## A job's pod

`explain` makes these for [a pod](pod-without-gpudirect.md) or [a whole job](my-job-hung.md), with the YAML that fixes
the pod where there is any.

| Code | When | Fix |
| --- | --- | --- |
"""

_LOGS = """
## A job's log

Only [`explain --log`](job-logs.md) and `explain KIND/NAME` make these.

| Code | When | Fix |
| --- | --- | --- |
"""

_ADVICE = """
## Advice

Advice appears only where a library's defaults would go wrong on this node. It is read from the libraries' sources, and
[little of it has been run](libraries.md#how-the-rules-are-checked) against them. `gpurdma explain FILE --env LIBRARY`
prints the settings for a shell on the node, and [those that suit pods](scheduling.md#give-jobs-the-nodes-advice) with
`-o yaml` or `-o configmap`. A pod that uses the library, and lacks a setting marked **needed**, is blocked.

| Library | Versions | When | Set | Why |
| --- | --- | --- | --- | --- |
"""


def _cell(text: str) -> str:
    """Keep a text from being read as HTML, or as the end of a table's cell."""
    return text.replace("<", "&lt;").replace("|", "\\|")


def _finding_row(rule: Rule) -> str:
    code = f"`{rule.code}` **fault**" if rule.fault else f"`{rule.code}`"
    return f"| {code} | {_cell(rule.when)} | {_cell(rule.fix)} |\n"


def _advice_row(row: Row) -> str:
    when = joined(TRAITS[trait] for trait in row.required_traits)
    if exceptions := [TRAITS[trait] for trait in row.excluded_traits]:
        when += f", unless {joined(exceptions, 'or')}"
    settings = " ".join(f"`{name}={value}`" for name, value in row.env.items())
    if row.blocks:
        settings += " **needed**"
    return f"| {row.library} | {row.versions} | {when[0].upper()}{when[1:]}. | {settings} | {_cell(row.message)} |\n"


def page() -> str:
    """Write the page: a node's findings, those of a check, those of a pod and of a log, and the advice."""
    lines = [_INTRODUCTION]
    for title, rules in (GROUPS | {"Only in a check between nodes": causes.RULES}).items():
        lines.append(f"\n## {title}\n\n| Code | When | Fix |\n| --- | --- | --- |\n")
        lines += map(_finding_row, rules)
    lines.append(_PODS)
    lines += [f"| `{rule.code}` | {rule.when} | {rule.fix} |\n" for rule in explanation.RULES]
    lines += [f"| `{rule.code}` | {rule.when} | {rule.fix} |\n" for rule in whole.RULES]
    lines.append(_LOGS)
    lines += map(_finding_row, log_findings.RULES)
    lines.append(_ADVICE)
    lines += map(_advice_row, TABLE)
    return "".join(lines)


if __name__ == "__main__":
    sys.stdout.write(page())
