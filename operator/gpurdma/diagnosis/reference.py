"""docs/findings.md, generated from the rules. `python -m gpurdma.diagnosis.reference` prints it."""

import sys

from gpurdma.diagnosis.advice import TABLE, TRAITS, Row
from gpurdma.diagnosis.findings.catalog import GROUPS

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
| `info` | Nothing to do. A healthy node has only these. |
"""

_ADVICE = """
## Advice

Advice appears only where a library's defaults would go wrong on this node. It is read from the
libraries' sources and has not been run against them. `gpurdma explain FILE --env LIBRARY` prints the
settings for a shell, and with `-o yaml` for a pod's `env`.

| Library | Versions | When | Set | Why |
| --- | --- | --- | --- | --- |
"""


def _cell(text: str) -> str:
    return text.replace("<", "&lt;").replace("|", "\\|")


def _advice_row(row: Row) -> str:
    when = "; ".join(f"not: {TRAITS[w[1:]]}" if w.startswith("!") else TRAITS[w] for w in row.when.split())
    settings = " ".join(f"`{name}={value}`" for name, value in row.env.items())
    return f"| {row.library} | {row.versions} | {when} | {settings} | {_cell(row.message)} |\n"


def page() -> str:
    text = _INTRODUCTION
    for title, rules in GROUPS.items():
        text += f"\n## {title}\n\n| Code | When | Fix |\n| --- | --- | --- |\n"
        text += "".join(f"| `{rule.code}` | {_cell(rule.when)} | {_cell(rule.fix)} |\n" for rule in rules)
    return text + _ADVICE + "".join(map(_advice_row, TABLE))


if __name__ == "__main__":
    sys.stdout.write(page())
