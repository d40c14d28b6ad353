"""`gpurdma status`: the fleet on one screen."""

from typing import Annotated

import typer

from gpurdma.cli.durations import duration_option
from gpurdma.cli.output import Format, FormatOption, fail, print_data
from gpurdma.cli.sources import ContextOption, KubeconfigOption, SelectorOption, cluster


def status(
    selector: SelectorOption = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Show every group and every node's name, not one screen of them.")
    ] = False,
    stale_after: Annotated[
        float, duration_option("An agent that has not written for this long is silent.")
    ] = 3600,
    output: FormatOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show the fleet: nodes by path, causes with their fixes, odd ones out and silent agents."""
    from dataclasses import asdict

    from gpurdma.cli.render.fleet import FleetView
    from gpurdma.cli.render.terminal import console
    from gpurdma.fleet.fetch import fetch_summary

    if output is Format.MARKDOWN:
        fail("status prints a table, json or yaml; markdown is for `explain NODE`")
    with cluster(kubeconfig, context) as client:
        summary = fetch_summary(client, selector, stale_after)
    if not summary.nodes:
        fail(f"no node matches {selector}" if selector else "the cluster has no nodes")
    if output is Format.TABLE:
        FleetView(console(), everything=everything).print(summary)
    else:
        print_data(asdict(summary), output)
