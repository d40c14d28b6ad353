"""`gpurdma explain`."""

import shlex
import textwrap
from typing import Annotated

import typer

from gpurdma.cli.options import ExpectOption, IgnoreFindingOption, StrictOption, read_expect, read_ignored
from gpurdma.cli.output import Format, FormatOption, fail, print_data
from gpurdma.cli.render.reports import print_reports
from gpurdma.cli.sources import ContextOption, KubeconfigOption, load_reports
from gpurdma.diagnosis.advice import LIBRARIES
from gpurdma.diagnosis.judge import judge
from gpurdma.fleet.exit_codes import exit_code, fleet_exit_code
from gpurdma.model.resource import Status
from gpurdma.model.text import printable
from gpurdma.model.vocabulary import CAPABLE_PATHS

_USED_TOGETHER = {"aws-ofi-nccl": ("libfabric",)}


def _library(name: str) -> str:
    library = name.lower().replace("msccl++", "mscclpp")
    if library not in LIBRARIES:
        fail(f"there is no advice for {name}: choose one of {', '.join(LIBRARIES)}")
    return library


def _print_settings(status: Status, library: str, output: Format) -> None:
    advice = [each for each in status.advice if each.library in (library, *_USED_TOGETHER.get(library, ()))]
    if output in (Format.JSON, Format.YAML):
        settings = {name: value for each in advice for name, value in each.env.items()}
        print_data([{"name": name, "value": value} for name, value in settings.items()], output)
        return
    for each in advice:
        remark = printable(f"{each.library} ({each.versions}): {each.message}")
        print(textwrap.fill(remark, 80, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False))
        for name, value in each.env.items():
            print(f"export {name}={shlex.quote(value)}")
    if not advice:
        capable = status.path in CAPABLE_PATHS
        print(
            f"# {library}: "
            + ("nothing to set." if capable else f"no setting helps, as the path is {status.path}.")
        )


def explain(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE|-|NODE", help="A saved report, standard input, or a node of the cluster."
        ),
    ],
    env: Annotated[
        str | None,
        typer.Option(
            metavar="LIBRARY",
            help=f"Print only the settings for one of {', '.join(LIBRARIES)}: for a shell, or with -o for a pod's env.",
        ),
    ] = None,
    expect: ExpectOption = None,
    ignore_finding: IgnoreFindingOption = None,
    strict: StrictOption = False,
    output: FormatOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Judge a report's observations again, and explain them.

    --expect and --ignore-finding replace what the report records, and an empty value clears it.

    Exits 0 for a capable node, 1 for none or partial, 2 for a wrong call or an unreadable file, 3 for unknown.
    Of several reports, one that is not capable outweighs one that is unknown.
    """
    library = None if env is None else _library(env)
    settings: dict[str, object] = {} if expect is None else {"expect": read_expect(expect)}
    settings |= {} if ignore_finding is None else {"ignored_findings": read_ignored(ignore_finding)}
    reports = load_reports(source, kubeconfig, context)
    statuses = [judge((report.status or Status()).but(**settings)) for report in reports]
    if library is None:
        print_reports(
            [report.but(status=status) for report, status in zip(reports, statuses, strict=True)], output
        )
    elif len(statuses) == 1:
        _print_settings(statuses[0], library, output)
    else:
        fail(f"--env gives the settings for one node, and {source} holds {len(statuses)} reports")
    raise typer.Exit(fleet_exit_code(exit_code(status, strict=strict) for status in statuses))
