"""`gpurdma diff`: compare a fleet before and after."""

from dataclasses import asdict
from typing import Annotated

import typer

from gpurdma.cli.output import Format, FormatOption, fail, print_data, warn
from gpurdma.cli.render.fleet import FleetView
from gpurdma.cli.render.terminal import console
from gpurdma.cli.selection import NodeSelection
from gpurdma.cli.sources import (
    AllOption,
    ContextOption,
    KubeconfigOption,
    SavedReports,
    SelectorOption,
    cluster,
    load_fleet,
)
from gpurdma.fleet import exit_codes
from gpurdma.fleet.changes import compare
from gpurdma.fleet.digests import report_digest
from gpurdma.fleet.summary import present_reports
from gpurdma.model.text import listed


def diff(
    old: Annotated[
        str,
        typer.Argument(metavar="OLD", help="A saved list or a folder of reports, or - for standard input."),
    ],
    new: Annotated[
        str | None, typer.Argument(metavar="[NEW]", help="A later one. Without it, the cluster as it is now.")
    ] = None,
    selector: SelectorOption = None,
    everything: AllOption = False,
    output: FormatOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Compare a saved list of reports with a later one, or with the cluster.

    Exits 1 if a node got worse, 2 for a wrong call or an unreadable file, and otherwise 0.
    """
    if output is Format.MARKDOWN:
        fail("diff prints a table, json or yaml")
    if old == new == "-":
        fail("only one of the lists can come from standard input")
    if selector and new:
        fail("a saved list has no labels: -l compares OLD with the cluster")
    earlier = SavedReports([old])
    later = SavedReports([] if new is None else [new])
    before = load_fleet(earlier)
    if new is None:
        with cluster(kubeconfig, context) as client:
            nodes, reports = NodeSelection(selector=selector).fetch_fleet(client, report_digest)
        after = present_reports(nodes, reports)
        if selector:
            before = {name: report for name, report in before.items() if name in after}
    else:
        after = load_fleet(later)
    # Another cluster's list, or another machine's report, must not pass for a roll-out that broke nothing.
    if before.keys().isdisjoint(after):
        fail(f"{old} and {new or 'the cluster'} have no node in common")
    # A node that one side lacks is gone or new only if all of that side was read.
    in_doubt: set[str] = set()
    if later.skipped:
        in_doubt |= before.keys() - after.keys()
    if earlier.skipped:
        in_doubt |= after.keys() - before.keys()
    if in_doubt:
        warn(f"could not compare {listed(sorted(in_doubt))}, whose reports may be in the skipped files")
    comparison = compare(
        {name: report for name, report in before.items() if name not in in_doubt},
        {name: report for name, report in after.items() if name not in in_doubt},
    )
    if output is Format.TABLE:
        FleetView(console(), everything=everything).print_changes(comparison)
    else:
        print_data(asdict(comparison), output)
    if comparison.worse:
        raise typer.Exit(exit_codes.FAILED)
    if skipped := earlier.skipped + later.skipped:
        fail(f"the comparison is not whole without {listed(skipped)}")
