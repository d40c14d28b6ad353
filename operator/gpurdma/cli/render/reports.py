"""Prints judged reports in the format asked for."""

import importlib
import threading
from collections.abc import Iterable, Sequence

from gpurdma.cli.output import Format, print_data
from gpurdma.model.observations import Pair
from gpurdma.model.resource import Capability, Status


def prepare(output: Format) -> None:
    """Import the judge and the renderer in the background, for a command that is about to wait for workers."""

    def load() -> None:
        importlib.import_module("gpurdma.diagnosis.judge")
        if renderer := {Format.TABLE: "gpurdma.cli.render.table", Format.YAML: "yaml"}.get(output):
            importlib.import_module(renderer)

    threading.Thread(target=load).start()


def print_reports(reports: Sequence[Capability], output: Format, untested: Iterable[Pair] = ()) -> None:
    if output in (Format.JSON, Format.YAML):
        objects = [report.to_json() for report in reports]
        print_data(
            objects[0] if len(objects) == 1 else {"apiVersion": "v1", "kind": "List", "items": objects},
            output,
        )
        return
    if output is Format.MARKDOWN:
        from gpurdma.cli.render.markdown import print_markdown as show
    else:
        from gpurdma.cli.render.table import print_table as show
    for index, report in enumerate(reports):
        if index:
            print()
        show(report.name or "(unnamed)", report.status or Status(), untested)
