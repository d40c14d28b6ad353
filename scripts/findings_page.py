"""docs/findings.md, generated from the rules. `python -m scripts.findings_page` prints it."""

import sys

from gpurdma.check import causes
from gpurdma.diagnosis.advice import TABLE, Row
from gpurdma.diagnosis.findings.catalog import GROUPS
from gpurdma.diagnosis.findings.rule import Rule
from gpurdma.diagnosis.traits import TRAITS
from gpurdma.job import explanation

_INTRODUCTION = """\
# Findings and advice

<!-- Generated from operator/gpurdma/diagnosis by `make generate`. -->

A finding names a cause, the devices concerned and a fix. Each failure has one cause, and devices with
the same cause share one finding. The first finding is the report's `reason`, except on a `dmabuf` node,
whose reason is `Verified`.

| Severity | Meaning |
| --- | --- |
| `error` | A GPU has no working path, or could not be tested. |
| `warning` | The GPU has a path with a catch, or this would stop it once a worse fault is mended. |
| `info` | Nothing to do. A sound node has only these. |

A code marked **fault** makes the node [unhealthy](verdict.md#health), unless it is mere information.
"""

_PODS = """
## A job's pod

Only [`explain pod/NAME`](pod-without-gpudirect.md) makes these, each with the YAML that fixes that pod.

| Code | When | Fix |
| --- | --- | --- |
"""

_ADVICE = """
## Advice

Advice appears only where a library's defaults would go wrong on this node. It is read from the
libraries' sources and has not been run against them. `gpurdma explain FILE --env LIBRARY` prints the
settings for a shell on the node, and [those that suit pods](scheduling.md#give-jobs-the-nodes-advice)
with `-o yaml` or `-o configmap`.

| Library | Versions | When | Set | Why |
| --- | --- | --- | --- | --- |
"""


def _listed(clauses: list[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, (", ".join(clauses[:-1]), clauses[-1])))


def _cell(text: str) -> str:
    return text.replace("<", "&lt;").replace("|", "\\|")


def _finding_row(rule: Rule) -> str:
    return f"| `{rule.code}`{' **fault**' * rule.fault} | {_cell(rule.when)} | {_cell(rule.fix)} |\n"


def _advice_row(row: Row) -> str:
    traits = row.when.split()
    when = _listed([TRAITS[word] for word in traits if not word.startswith("!")], "and")
    if exceptions := [TRAITS[word[1:]] for word in traits if word.startswith("!")]:
        when += f", unless {_listed(exceptions, 'or')}"
    settings = " ".join(f"`{name}={value}`" for name, value in row.env.items())
    return f"| {row.library} | {row.versions} | {when[0].upper()}{when[1:]}. | {settings} | {_cell(row.message)} |\n"


def page() -> str:
    text = _INTRODUCTION
    for title, rules in (GROUPS | {"Only in a check between nodes": causes.RULES}).items():
        text += f"\n## {title}\n\n| Code | When | Fix |\n| --- | --- | --- |\n"
        text += "".join(map(_finding_row, rules))
    text += _PODS + "".join(f"| `{rule.code}` | {rule.when} | {rule.fix} |\n" for rule in explanation.RULES)
    return text + _ADVICE + "".join(map(_advice_row, TABLE))


if __name__ == "__main__":
    sys.stdout.write(page())
