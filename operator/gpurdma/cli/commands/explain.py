"""`gpurdma explain`: judge again a file, a node or a selection of nodes, or explain a pod, a job or a log.

What only the cluster's targets need is imported late, so that a saved report is explained without it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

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
from gpurdma.job.touched import with_touched_pods
from gpurdma.model.resource import Capability, Status
from gpurdma.model.text import listed
from gpurdma.model.validity import NO_REPORT, grounds_of, why_withdrawn
from gpurdma.model.vocabulary import CAPABLE_PATHS

if TYPE_CHECKING:
    from gpurdma.kube.client import Client

_POD = re.compile(r"(?:po|pods?)/(?P<name>.*)", re.IGNORECASE)
_OBJECT = re.compile(r"[A-Za-z][A-Za-z0-9.-]*/[^/]+")


class ExplainFormat(StrEnum):
    """Every command's formats, and two that print Kubernetes objects."""

    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    MARKDOWN = "markdown"
    CONFIGMAP = "configmap"
    CLAIM = "claim"


@dataclass(frozen=True, kw_only=True)
class _ExplainOptions:
    """The options that are the same for every target."""

    settings: dict[str, object]
    """The fields of a report's status to replace before it is judged."""
    strict: bool
    output: ExplainFormat
    library: str | None
    """The library whose settings are printed in place of the reports."""
    object_name: str | None
    kubeconfig: Path | None
    context: str | None


def explain(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE|-|NODE|KIND/NAME]",
            help="A saved report, standard input, a node, a pod, or an object that owns pods, such as job/train.",
            autocompletion=complete_nodes,
        ),
    ] = None,
    selector: SelectorOption = None,
    pods: Annotated[
        str | None,
        typer.Option("--pods", metavar="SELECTOR", help="Explain the pods with these labels as one job."),
    ] = None,
    log: Annotated[
        str | None,
        typer.Option(
            "--log",
            metavar="FILE|-",
            help="A job's log, to read alone or against a node, a saved report or -l.",
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="The pods' namespace, if not the context's."),
    ] = None,
    container: Annotated[
        str | None,
        typer.Option(
            "--container", "-c", metavar="NAME", help="The pod's container, if not the first with a GPU."
        ),
    ] = None,
    library: Annotated[
        list[str] | None,
        typer.Option(
            "--library",
            metavar="LIBRARY,...",
            help="Judge the pods for these libraries, such as nccl or nixl. Repeatable.",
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
        typer.Option("--name", metavar="NAME", help="The name of the ConfigMap or of the claim template."),
    ] = None,
    expect: ExpectOption = None,
    ignore_finding: IgnoreFindingOption = None,
    strict: StrictOption = False,
    output: Annotated[
        ExplainFormat,
        typer.Option(
            "--output",
            "-o",
            help="How to print the result. claim gives a GPU with its NIC, for DRA.",
        ),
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

    KIND/NAME and --pods give one answer for a whole job, from its pods, their nodes and their logs. --log reads a
    log alone. Each exits 0 when nothing is wrong, 1 when something is, and 3 when it cannot tell.
    """
    targets = [target for target in (source, selector or None, pods) if target is not None]
    if not targets and log is None:
        fail("name a file, a node or KIND/NAME, or give -l, --pods or --log")
    if len(targets) > 1:
        fail("name a file or a node, or select nodes with -l or pods with --pods, but not both")
    if output is ExplainFormat.CONFIGMAP and env is None:
        fail("-o configmap needs --env LIBRARY")
    is_of_nodes = bool(selector) or (source is not None and sources.names_a_node(source))
    if output is ExplainFormat.CLAIM and (env or log is not None or not is_of_nodes):
        fail("-o claim takes a node of the cluster or -l, and neither --env nor --log")
    prints_objects = output in (ExplainFormat.CONFIGMAP, ExplainFormat.CLAIM)
    if name is not None and not (prints_objects and NODE_NAME.fullmatch(name)):
        fail("--name goes with -o configmap or claim, and takes lower-case letters, digits, dots and hyphens")
    options = _ExplainOptions(
        settings=_read_settings(expect, ignore_finding),
        strict=strict,
        output=output,
        library=_read_library(env),
        object_name=name,
        kubeconfig=kubeconfig,
        context=context,
    )
    if pods is not None or _names_an_object(source):
        if env or log is not None:
            fail(f"{'--env' if env else '--log'} takes a node or a file, and not a pod")
        raise typer.Exit(_explain_pods(source, pods, namespace, container, _read_judged(library), options))
    if container or library:
        fail(f"{'--container' if container else '--library'} goes with pod/NAME, KIND/NAME or --pods")
    if log is not None:
        raise typer.Exit(_explain_log(log, source, selector, options))
    reports = _load(source, selector, options)
    raise typer.Exit(_explain_reports(reports, options, as_list=source is None or len(reports) > 1))


def _names_an_object(source: str | None) -> bool:
    """Tell KIND/NAME from node/NAME, and from the path of a file, also of one that is missing."""
    if source is None or sources.is_file(source):
        return False
    if _POD.fullmatch(source):
        return True
    is_node = sources.node_name(source) != source
    return bool(_OBJECT.fullmatch(source)) and not is_node and not source.endswith(sources.FILE_ENDINGS)


def _read_judged(given: list[str] | None) -> tuple[str, ...]:
    """Read the libraries that --library names."""
    names = [name.strip().lower() for name in ",".join(given or []).split(",") if name.strip()]
    if not names:
        return ()
    from gpurdma.job.settings import JUDGED

    if unknown := [name for name in names if name not in JUDGED]:
        fail(f"--library: a pod cannot be judged for {listed(unknown)}: choose from {', '.join(JUDGED)}")
    return tuple(dict.fromkeys(names))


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


class _Report(NamedTuple):
    """A node's report, with the names of its pods by their UIDs, as far as they were looked up."""

    capability: Capability
    pod_names: Mapping[str, str]


def _load(source: str | None, selector: str | None, options: _ExplainOptions) -> list[_Report]:
    """Get the reports of a file, of a node or of the selected nodes."""
    if source is not None and not sources.names_a_node(source):
        return [_Report(report, {}) for report in sources.load_file(source)]
    preface = "" if source is None else f"{sources.node_name(source)} is not a file, and "
    with cluster(options.kubeconfig, options.context, preface) as client:
        if source is None:
            reports = _load_selection(client, selector)
        else:
            reports = [sources.load_node(client, sources.node_name(source))]
        return [_Report(report, _pod_names(client, report)) for report in reports]


def _pod_names(client: "Client", report: Capability) -> Mapping[str, str]:
    """Look up the names of a node's pods, if it has a fault that may touch one."""
    status = report.status
    if not (status and status.users and any(finding.fault for finding in status.findings)):
        return {}
    from gpurdma.cli.job.nodes import fetch_pod_names

    return fetch_pod_names(client, report.name)


def _load_selection(client: "Client", selector: str | None) -> list[Capability]:
    """Fetch each selected node's report. One that has not reported gets an empty one, which is judged unknown."""
    from gpurdma.cli.selection import NodeSelection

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
    return reports


def _explain_pods(
    source: str | None,
    selector: str | None,
    namespace: str | None,
    container: str | None,
    libraries: tuple[str, ...],
    options: _ExplainOptions,
) -> int:
    """Explain one pod, the pods of an object or the selected pods, and return the exit code."""
    from gpurdma.cli.job import command
    from gpurdma.cli.job.gathering import Question

    if source is None and not selector:
        fail("--pods needs a selector, such as job-name=train")
    question = Question(container, libraries, options.settings)
    output = Format(options.output)
    pod = _POD.fullmatch(source or "")
    preface = f"{source} is not a file, and " if source and not pod else ""
    with cluster(options.kubeconfig, options.context, preface) as client:
        if pod:
            answer = command.explain_pod(client, namespace, pod["name"], question, output)
        elif source:
            answer = command.explain_owner(client, namespace, source, question, output)
        else:
            answer = command.explain_selected(client, namespace, selector or "", question, output)
    return command.exit_code(answer, strict=options.strict)


def _explain_log(log: str, source: str | None, selector: str | None, options: _ExplainOptions) -> int:
    """Explain a log, against the reports of its nodes if any are named, and return the exit code."""
    from gpurdma.cli.explain_log import explain_log_file

    if options.library:
        fail("--env and --log do not go together")
    if log == source == "-":
        fail("only the log or the report can come from standard input")
    reports = _load(source, selector, options) if source is not None or selector else []
    return explain_log_file(log, [_judged(report, options) for report in reports], Format(options.output))


def _judged(report: _Report, options: _ExplainOptions) -> Capability:
    stored = report.capability.status or Status()
    status = judge_again(stored.but(**options.settings))
    return report.capability.but(status=with_touched_pods(status, report.pod_names))


def _explain_reports(reports: list[_Report], options: _ExplainOptions, *, as_list: bool) -> int:
    """Judge the reports, print them or what is made of them, and return the exit code."""
    judged = [_judged(report, options) for report in reports]
    codes = [exit_codes.of_status(report.status or Status(), strict=options.strict) for report in judged]
    if options.output is ExplainFormat.CLAIM:
        from gpurdma.cli.claims import print_claims

        with cluster(options.kubeconfig, options.context) as client:
            print_claims(client, judged, options.object_name)
    elif options.library:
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
        name = options.object_name or f"gpurdma-{library}"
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
