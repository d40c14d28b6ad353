"""`gpurdma status`: the fleet on one screen."""

from dataclasses import asdict
from typing import Annotated

import typer

from gpurdma.cli.completion import complete_nodes
from gpurdma.cli.durations import duration_option
from gpurdma.cli.output import Format, FormatOption, fail, print_data, warn
from gpurdma.cli.render.fleet import FleetView
from gpurdma.cli.render.terminal import console
from gpurdma.cli.sources import (
    NODE_NAME,
    AllOption,
    ContextOption,
    KubeconfigOption,
    SelectorOption,
    cluster,
    load_fleet,
    node_name,
)
from gpurdma.fleet.absent_agents import Agents
from gpurdma.fleet.digests import report_digest
from gpurdma.fleet.fetch import fetch_all, fetch_checks, fetch_named, pod_places
from gpurdma.fleet.outliers import counted
from gpurdma.fleet.summary import Summary, summarise, summarise_saved
from gpurdma.kube.client import Client


def status(
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODE]...", help="Only these nodes.", autocompletion=complete_nodes),
    ] = None,
    selector: SelectorOption = None,
    pods: Annotated[
        str | None, typer.Option(metavar="SELECTOR", help="Only the nodes of the pods with these labels.")
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="Look for --pods here, and not everywhere."),
    ] = None,
    file: Annotated[
        str | None,
        typer.Option("--filename", "-f", metavar="FILE|-", help="Read a saved list, and not the cluster."),
    ] = None,
    everything: AllOption = False,
    stale_after: Annotated[
        float, duration_option("An agent that has not written for this long is silent.")
    ] = 3600,
    output: FormatOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show the fleet: unhealthy nodes, paths, causes and fixes, failed checks, odd ones out, versions and rates."""
    names = list(dict.fromkeys(map(node_name, nodes or [])))
    if output is Format.MARKDOWN:
        fail("status prints a table, json or yaml; markdown is for `explain NODE`")
    if wrong := [name for name in names if not NODE_NAME.fullmatch(name)]:
        fail(f"{wrong[0]!r} cannot be the name of a node")
    if sum(map(bool, (names, selector, pods))) > 1:
        fail("choose the nodes in one way: by name, with -l or with --pods")
    if file is not None and (selector or pods):
        fail("a saved list has no labels and no pods: with -f, choose nodes by name")
    if pods == "" or (namespace and not pods):
        fail("--pods needs a selector, such as job-name=train, and -n needs --pods")
    if file is not None:
        saved = load_fleet(file)
        if missing := [name for name in names if name not in saved]:
            fail(f"{file} has no report of {', '.join(missing)}")
        summary = summarise_saved([saved[name] for name in names or saved])
    else:
        with cluster(kubeconfig, context) as client:
            names = _nodes_of(client, pods, namespace) if pods else names
            summary = _from_cluster(client, names, selector, stale_after, must_exist=not pods)
    if output is Format.TABLE:
        FleetView(console(), everything=everything, saved=file is not None).print(summary)
    else:
        print_data(asdict(summary), output)


def _nodes_of(client: Client, pods: str, namespace: str | None) -> list[str]:
    places = pod_places(client, pods, namespace)
    if len(namespaces := sorted({each for each, _ in places})) > 1:
        fail(f"pods in {', '.join(namespaces)} match {pods}: choose a namespace with -n")
    if not (names := sorted({node for _, node in places if node})):
        fail(f"no pod that matches {pods} is on a node yet" if places else f"no pod matches {pods}")
    if waiting := sum(node is None for _, node in places):
        warn(f"{counted(waiting, 'pod')} of {len(places):,} not yet on a node")
    return names


def _from_cluster(
    client: Client, names: list[str], selector: str | None, stale_after: float, *, must_exist: bool
) -> Summary:
    if names:
        nodes, reports = fetch_named(client, names, report_digest)
        found = {node.name for node in nodes}
        if missing := ", ".join(name for name in names if name not in found):
            (fail if must_exist or not found else warn)(f"there is no node named {missing}")
    else:
        nodes, reports = fetch_all(client, selector, report_digest)
    if not nodes:
        fail(f"no node matches {selector}" if selector else "the cluster has no nodes")
    if (checks := fetch_checks(client)) is None:
        warn("you may not list GpuRdmaChecks, so a failed one shows only where it has marked a node")
    return summarise(nodes, reports, client.now() - stale_after, Agents(client).trouble, checks or ())
