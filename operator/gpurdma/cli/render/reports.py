"""Prints judged reports in the format asked for."""

import importlib
import json
import textwrap
import threading
from collections.abc import Iterable, Sequence

from gpurdma.cli.output import Format, print_data
from gpurdma.model.observations import Pair
from gpurdma.model.resource import Capability, Status


def prepare(output: Format) -> None:
    """Import the judge and the renderer in the background, for a command that is about to wait for workers."""

    def load() -> None:
        importlib.import_module("gpurdma.diagnosis.judge")
        if renderer := {
            Format.TABLE: "gpurdma.cli.render.table",
            Format.YAML: "gpurdma.cli.yaml_output",
        }.get(output):
            importlib.import_module(renderer)

    threading.Thread(target=load).start()


def print_reports(reports: Sequence[Capability], output: Format, untested: Iterable[Pair] = ()) -> None:
    if output in (Format.JSON, Format.YAML):
        if len(reports) == 1:
            print_data(reports[0].to_json(), output)
        else:
            _print_list(reports, output)
        return
    if output is Format.MARKDOWN:
        from gpurdma.cli.render.markdown import print_markdown as show
    else:
        from gpurdma.cli.render.table import print_table as show
    for index, report in enumerate(reports):
        if index:
            print()
        show(report.name or "(unnamed)", report.status or Status(), untested)


def _print_list(reports: Sequence[Capability], output: Format) -> None:
    """Item by item, as either writer would hold a whole fleet many times over."""
    if output is Format.YAML:
        print("apiVersion: v1\nkind: List\nitems:")
        for report in reports:
            print_data([report.to_json()], output)
        return
    print('{\n  "apiVersion": "v1",\n  "kind": "List",\n  "items": [')
    for number, report in enumerate(reports, 1):
        item = textwrap.indent(json.dumps(report.to_json(), indent=2), "    ")
        print(item + ("," if number < len(reports) else ""))
    print("  ]\n}")
