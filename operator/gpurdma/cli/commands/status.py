"""`gpurdma status`: show the fleet on one screen."""

from http import HTTPStatus
from typing import Annotated

import typer

from gpurdma.check.failures import CheckDigest, check_digest
from gpurdma.cli.durations import duration_option
from gpurdma.cli.output import Format, FormatOption, fail, print_data, warn
from gpurdma.cli.render.fleet import FleetView
from gpurdma.cli.render.terminal import console
from gpurdma.cli.selection import NodeSelection
from gpurdma.cli.sources import (
    AllOption,
    ContextOption,
    FilesOption,
    KubeconfigOption,
    NodesArgument,
    PodsNamespaceOption,
    PodsOption,
    SavedReports,
    SelectorOption,
    cluster,
    load_fleet,
)
from gpurdma.fleet import exit_codes
from gpurdma.fleet.absent_agents import AbsentAgents
from gpurdma.fleet.digests import report_digest
from gpurdma.fleet.summary import Summary, summarise, summarise_saved
from gpurdma.kube.api import CHECKS, ApiError
from gpurdma.kube.client import Client
from gpurdma.model.text import listed


def status(
    nodes: NodesArgument = None,
    selector: SelectorOption = None,
    pods: PodsOption = None,
    namespace: PodsNamespaceOption = None,
    files: FilesOption = None,
    everything: AllOption = False,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Exit 1 if a GPU node is not healthy, and else 3 if one is not known to be."
        ),
    ] = False,
    stale_after: Annotated[
        float, duration_option("An agent that has not written for this long is silent.")
    ] = 3600,
    output: FormatOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show the fleet: unhealthy nodes, paths, causes and fixes, failed checks, odd ones out, versions and rates."""
    if output is Format.MARKDOWN:
        fail("status prints a table, json or yaml; markdown is for `explain NODE`")
    selection = NodeSelection.from_arguments(nodes, selector, pods, namespace)
    saved = SavedReports(files or [])
    if files:
        summary = _from_files(saved, selection)
    else:
        with cluster(kubeconfig, context) as client:
            summary = _from_cluster(client, selection, stale_after)
    if output is Format.TABLE:
        FleetView(console(), everything=everything, saved=bool(files)).print(summary)
    else:
        print_data(summary.to_json(), output)
    if strict:
        codes = [summary.strict_exit_code()]
        if saved.skipped and not selection.names:
            # Such a file may be the report of a node that is broken.
            codes.append(exit_codes.UNKNOWN)
        raise typer.Exit(exit_codes.of_fleet(codes))


def _from_files(saved: SavedReports, selection: NodeSelection) -> Summary:
    if selection.selector or selection.pods:
        fail("a saved list has no labels and no pods: with -f, choose nodes by name")
    fleet = load_fleet(saved)
    if missing := [name for name in selection.names if name not in fleet]:
        fail(f"there is no report of {listed(missing)} in {listed(saved.sources)}")
    return summarise_saved([fleet[name] for name in selection.names or fleet])


def _from_cluster(client: Client, selection: NodeSelection, stale_after: float) -> Summary:
    nodes, reports = selection.fetch_fleet(client, report_digest)
    checks = _fetch_checks(client)
    silent_before = client.now() - stale_after
    return summarise(nodes, reports, silent_before, AbsentAgents(client).trouble, checks)


def _fetch_checks(client: Client) -> list[CheckDigest]:
    """Fetch every check that the user may list. A cluster without their CRD has none."""
    try:
        checks, _ = client.collect(CHECKS, check_digest)
    except ApiError as error:
        if error.code == HTTPStatus.FORBIDDEN:
            warn("you may not list GpuRdmaChecks, so a failed one shows only where it has marked a node")
        elif error.code != HTTPStatus.NOT_FOUND:
            raise
        return []
    return checks
