"""Prints judged reports in the format asked for. A renderer is imported only when it is needed."""

import importlib
import json
import textwrap
import threading
from collections.abc import Iterable, Sequence

from gpurdma.cli.output import Format, print_data
from gpurdma.model.observations import Pair
from gpurdma.model.resource import Capability, Status

_SLOW_IMPORTS = {Format.TABLE: "gpurdma.cli.render.table", Format.YAML: "yaml"}


def prepare(output: Format) -> None:
    """Import the judge and the renderer in the background, for a command that is about to wait for workers."""

    def load() -> None:
        importlib.import_module("gpurdma.diagnosis.judge")
        if output in _SLOW_IMPORTS:
            importlib.import_module(_SLOW_IMPORTS[output])

    threading.Thread(target=load).start()


def print_report(report: Capability, output: Format, untested: Iterable[Pair] = ()) -> None:
    """Print one report. `untested` has pairs for the matrix that the report itself leaves out."""
    name = report.name or "(unnamed)"
    if output is Format.TABLE:
        from gpurdma.cli.render.table import print_table

        print_table(name, report.status or Status(), untested)
    elif output is Format.MARKDOWN:
        from gpurdma.cli.render.markdown import print_markdown
        from gpurdma.cli.render.timeline import print_last_entries

        print_markdown(name, report.status or Status(), untested)
        print_last_entries(report.status or Status())
    else:
        print_data(report.to_json(), output)


def print_list(reports: Sequence[Capability], output: Format) -> None:
    """Print reports one after another, or as a List. That is written item by item, to hold only one at a time."""
    if output is Format.JSON:
        print('{\n  "apiVersion": "v1",\n  "kind": "List",\n  "items": [')
        for number, report in enumerate(reports, 1):
            item = textwrap.indent(json.dumps(report.to_json(), indent=2), "    ")
            print(item, end=",\n" if number < len(reports) else "\n")
        print("  ]\n}")
    elif output is Format.YAML:
        print('apiVersion: "v1"\nkind: "List"\nitems:')
        for report in reports:
            print_data([report.to_json()], output)
    else:
        for index, report in enumerate(reports):
            if index:
                print()
            print_report(report, output)
