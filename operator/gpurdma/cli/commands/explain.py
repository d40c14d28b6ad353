"""`gpurdma explain`: judge again a file, a node, a selection of nodes or a pod.

What only the cluster's targets need is imported late, so that a saved report is explained without it.
"""

import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpurdma.cli import sources
from gpurdma.cli.completion import complete_nodes
from gpurdma.cli.library_settings import config_map, pod_env, shell_script
from gpurdma.cli.options import ExpectOption, IgnoreFindingOption, StrictOption, read_expect, read_ignored
from gpurdma.cli.output import Format, fail, print_data, warn
from gpurdma.cli.render.reports import print_list, print_report
from gpurdma.cli.sources import NODE_NAME, ContextOption, KubeconfigOption, SelectorOption, cluster
from gpurdma.diagnosis.advice import LIBRARIES
from gpurdma.fleet import exit_codes
from gpurdma.fleet.rejudging import judge_again
from gpurdma.model.resource import Capability, Status
from gpurdma.model.text import listed
from gpurdma.model.validity import NO_REPORT, grounds_of, why_withdrawn
from gpurdma.model.vocabulary import CAPABLE_PATHS

_POD = re.compile(r"(?:po|pods?)/(?P<name>.*)")


class ExplainFormat(StrEnum):
    """Every command's formats, and one more for --env."""

    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    MARKDOWN = "markdown"
    CONFIGMAP = "configmap"


@dataclass(frozen=True, kw_only=True)
class _ExplainOptions:
    """The options that are the same for every target."""

    settings: dict[str, object]
    """The fields of a report's status to replace before it is judged."""
    strict: bool
    output: ExplainFormat
    library: str | None
    """The library whose settings are printed in place of the reports."""
    config_map_name: str | None
    kubeconfig: Path | None
    context: str | None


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
    output: Annotated[
        ExplainFormat, typer.Option("--output", "-o", help="How to print the result.")
    ] = ExplainFormat.TABLE,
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
    if source is None and not selector:
        fail("name a file or a node, or select nodes with -l")
    if source is not None and selector:
        fail("name a file or a node, or select nodes with -l, but not both")
    if output is ExplainFormat.CONFIGMAP and env is None:
        fail("-o configmap needs --env LIBRARY")
    if name is not None and not (output is ExplainFormat.CONFIGMAP and NODE_NAME.fullmatch(name)):
        fail("--name goes with -o configmap, and takes lower-case letters, digits, dots and hyphens")
    options = _ExplainOptions(
        settings=_read_settings(expect, ignore_finding),
        strict=strict,
        output=output,
        library=_read_library(env),
        config_map_name=name,
        kubeconfig=kubeconfig,
        context=context,
    )
    pod = _POD.fullmatch(source or "")
    if pod and not sources.is_file(pod.string):
        code = _explain_pod(pod["name"], namespace, container, options)
    elif container:
        fail("--container goes with pod/NAME")
    elif source is None:
        code = _explain_selection(selector, options)
    elif sources.names_a_node(source):
        code = _explain_node(sources.node_name(source), options)
    else:
        code = _explain_file(source, options)
    raise typer.Exit(code)


def _read_settings(expect: list[str] | None, ignore_finding: list[str] | None) -> dict[str, object]:
    settings: dict[str, object] = {}
    if expect is not None:
        settings["expect"] = read_expect(expect)
    if ignore_finding is not None:
        settings["ignored_findings"] = read_ignored(ignore_finding)
    return settings


def _read_library(name: str | None) -> str | None:
    if name is None:
        return None
    library = name.lower().replace("msccl++", "mscclpp")
    if library not in LIBRARIES:
        fail(f"there is no advice for {name}: choose one of {', '.join(LIBRARIES)}")
    return library


def _explain_file(source: str, options: _ExplainOptions) -> int:
    reports = sources.load_file(source)
    return _explain_reports(reports, options, as_list=len(reports) > 1)


def _explain_node(name: str, options: _ExplainOptions) -> int:
    with cluster(options.kubeconfig, options.context, preface=f"{name} is not a file, and ") as client:
        report = sources.load_node(client, name)
    return _explain_reports([report], options, as_list=False)


def _explain_selection(selector: str | None, options: _ExplainOptions) -> int:
    """Explain each selected node. One that has not reported gets an empty report, which is judged unknown."""
    from gpurdma.cli.selection import NodeSelection

    with cluster(options.kubeconfig, options.context) as client:
        nodes, stored = NodeSelection(selector=selector).fetch_reports(client)
    reports = []
    without_verdict = []
    for node in sorted(nodes, key=lambda node: node.name):
        report = stored.get(node.name, {})
        reason: str | None = NO_REPORT
        if report.get("status", {}).get("path"):
            reason = why_withdrawn(grounds_of(report), node.state)
        if reason:
            without_verdict.append(node.name)
        if reason == NO_REPORT:
            reports.append(Capability(metadata={"name": node.name}))
        else:
            reports.append(sources.with_withdrawal(sources.validated(report), reason))
    if without_verdict:
        warn(f"there is no present report of {listed(without_verdict)}: `kubectl gpurdma status` says why")
    return _explain_reports(reports, options, as_list=True)


def _explain_pod(name: str, namespace: str | None, container: str | None, options: _ExplainOptions) -> int:
    from gpurdma.cli.pod import fetch_explanation, print_explanation

    if options.library:
        fail("--env takes a node or a file, and not a pod")
    with cluster(options.kubeconfig, options.context) as client:
        namespace = namespace or client.credentials.namespace
        explanation = fetch_explanation(client, namespace, name, container, options.settings)
    print_explanation(namespace, name, explanation, Format(options.output))
    if options.strict and any(finding.fault for finding in explanation.findings):
        return exit_codes.FAILED
    return exit_codes.OF_POD[explanation.answer]


def _explain_reports(reports: list[Capability], options: _ExplainOptions, *, as_list: bool) -> int:
    """Judge the reports, print them or a library's settings, and return the exit code."""
    judged = []
    codes = []
    for report in reports:
        stored = report.status or Status()
        status = judge_again(stored.but(**options.settings))
        judged.append(report.but(status=status))
        codes.append(exit_codes.of_status(status, strict=options.strict))
    if options.library:
        _print_settings(judged, options.library, options)
    elif as_list:
        print_list(judged, Format(options.output))
    else:
        print_report(judged[0], Format(options.output))
    return exit_codes.of_fleet(codes)


def _print_settings(reports: list[Capability], library: str, options: _ExplainOptions) -> None:
    """Print a library's settings. With no capable node there is no ConfigMap, as it could replace a good one."""
    if len(reports) > 1 or options.output is ExplainFormat.CONFIGMAP:
        reports = _capable(reports)
    if not reports:
        return
    if options.output is ExplainFormat.CONFIGMAP:
        name = options.config_map_name or f"gpurdma-{library}"
        print_data(config_map(reports, library, name), Format.YAML)
    elif options.output in (ExplainFormat.JSON, ExplainFormat.YAML):
        print_data(pod_env(reports, library), Format(options.output))
    else:
        print(shell_script(reports, library))


def _capable(reports: list[Capability]) -> list[Capability]:
    """Pick the nodes that have a say in the settings, and warn of the others."""
    capable = []
    others = []
    for report in reports:
        if report.status and report.status.path in CAPABLE_PATHS:
            capable.append(report)
        else:
            others.append(report.name)
    if others:
        outcome = "the settings are those of the other nodes" if capable else "there are no settings"
        warn(f"GPUDirect RDMA is not shown to work on {listed(others)}, so {outcome}")
    return capable
