"""`gpurdma explain`."""

import os
import re
from enum import StrEnum
from typing import Annotated

import typer

from gpurdma.cli.completion import complete_nodes
from gpurdma.cli.library_settings import config_map, pod_env, shell_script
from gpurdma.cli.options import ExpectOption, IgnoreFindingOption, StrictOption, read_expect, read_ignored
from gpurdma.cli.output import Format, fail, print_data, some, warn
from gpurdma.cli.render.reports import print_reports
from gpurdma.cli.sources import (
    NODE_NAME,
    ContextOption,
    KubeconfigOption,
    SelectorOption,
    load_reports,
    load_selected,
)
from gpurdma.diagnosis.advice import LIBRARIES
from gpurdma.fleet.exit_codes import exit_code, fleet_exit_code
from gpurdma.fleet.lapses import judge_again
from gpurdma.model.resource import Capability, Status
from gpurdma.model.vocabulary import CAPABLE_PATHS


class Output(StrEnum):
    """Every command's formats, and one more for --env."""

    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    MARKDOWN = "markdown"
    CONFIGMAP = "configmap"


def explain(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE|-|NODE|pod/NAME]",
            help="A saved report, standard input, a node of the cluster, or a job's pod.",
            autocompletion=complete_nodes,
        ),
    ] = None,
    selector: SelectorOption = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="The pod's namespace, if not the context's."),
    ] = None,
    container: Annotated[
        str | None,
        typer.Option(
            "--container", "-c", metavar="NAME", help="The pod's container, if not the first with a GPU."
        ),
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(
            metavar="LIBRARY",
            help=f"Print only the settings for one of {', '.join(LIBRARIES)}: for a shell on the node, with -o json"
            " or yaml for one pod's env, or with -o configmap for every job's envFrom.",
            autocompletion=lambda: LIBRARIES,
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The ConfigMap's name, if not gpurdma-LIBRARY."),
    ] = None,
    expect: ExpectOption = None,
    ignore_finding: IgnoreFindingOption = None,
    strict: StrictOption = False,
    output: Annotated[Output, typer.Option("--output", "-o", help="How to print the result.")] = Output.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Judge a report's observations again, and explain them.

    --expect and --ignore-finding replace what the report records, and an empty value clears it.

    Exits 0 for a capable node, 1 for none, partial or wrong bytes, 2 for a wrong call or an unreadable file, and
    3 for unknown, which a silent or rebooted node is.
    Of several reports, one that is not capable outweighs one that is unknown.

    pod/NAME holds a pod against its node's report, and looks inside it where you may exec. It exits 0 when nothing
    stands in the pod's way, 1 when something does, and 3 when it cannot tell.
    """
    if (source is None) == (not selector):
        fail("name a file or a node, or select nodes with -l" + ", but not both" * bool(selector))
    if output is Output.CONFIGMAP and env is None:
        fail("-o configmap needs --env LIBRARY")
    if name is not None and not (output is Output.CONFIGMAP and NODE_NAME.fullmatch(name)):
        fail("--name goes with -o configmap, and takes lower-case letters, digits, dots and hyphens")
    library = None if env is None else _library(env)
    settings: dict[str, object] = {} if expect is None else {"expect": read_expect(expect)}
    settings |= {} if ignore_finding is None else {"ignored_findings": read_ignored(ignore_finding)}
    # Unlike pathlib, this takes a name that is too long for a file.
    if (pod := re.fullmatch(r"(?:po|pods?)/(.*)", source or "")) and not os.path.isfile(pod[0]):  # noqa: PTH113
        from gpurdma.cli.pod import explain_pod

        if library:
            fail("--env takes a node or a file, and not a pod")
        raise typer.Exit(
            explain_pod(
                pod[1],
                namespace,
                container,
                settings=settings,
                strict=strict,
                output=Format(output),
                kubeconfig=kubeconfig,
                context=context,
            )
        )
    if container:
        fail("--container goes with pod/NAME")
    reports = (
        load_selected(selector, kubeconfig, context)
        if selector
        else load_reports(source or "", kubeconfig, context)
    )
    statuses = [judge_again((report.status or Status()).but(**settings)) for report in reports]
    reports = [report.but(status=status) for report, status in zip(reports, statuses, strict=True)]
    if library is None:
        print_reports(reports, Format(output))
    elif len(reports) == 1 and output is not Output.CONFIGMAP:
        _print_settings(reports, library, output, name)
    elif capable := _capable(reports):
        _print_settings(capable, library, output, name)
    raise typer.Exit(fleet_exit_code(exit_code(status, strict=strict) for status in statuses))


def _library(name: str) -> str:
    library = name.lower().replace("msccl++", "mscclpp")
    if library not in LIBRARIES:
        fail(f"there is no advice for {name}: choose one of {', '.join(LIBRARIES)}")
    return library


def _capable(reports: list[Capability]) -> list[Capability]:
    """Only these have a say in the settings. With none, an empty ConfigMap could replace a good one."""
    capable, others = [], []
    for report in reports:
        if report.status and report.status.path in CAPABLE_PATHS:
            capable.append(report)
        else:
            others.append(report.name)
    if others:
        outcome = "the settings are those of the other nodes" if capable else "there are no settings"
        warn(f"GPUDirect RDMA is not shown to work on {some(others)}, so {outcome}")
    return capable


def _print_settings(reports: list[Capability], library: str, output: Output, name: str | None) -> None:
    if output is Output.CONFIGMAP:
        print_data(config_map(reports, library, name or f"gpurdma-{library}"), Format.YAML)
    elif output in (Output.JSON, Output.YAML):
        print_data(pod_env(reports, library), Format(output))
    else:
        print(shell_script(reports, library))
