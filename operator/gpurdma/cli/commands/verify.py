"""`gpurdma verify`: test a repaired node, and let it be healthy again."""

import math
from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from gpurdma.cli.checking import run_check
from gpurdma.cli.durations import duration_option
from gpurdma.cli.output import Format, FormatOption, fail, print_data
from gpurdma.cli.render.terminal import console, show, wrapped
from gpurdma.cli.selection import NodeSelection
from gpurdma.cli.sources import ContextOption, KubeconfigOption, SelectorOption, cluster
from gpurdma.fleet import exit_codes
from gpurdma.fleet.verify.rules import Verification
from gpurdma.fleet.verify.verifier import Verifier

_STYLES = {"healthy": "green", "unhealthy": "red", "untested": "yellow"}
_WIDEST_NAME = 44


def verify(
    nodes: Annotated[list[str] | None, typer.Argument(metavar="NODE", help="The repaired nodes.")] = None,
    selector: SelectorOption = None,
    force: Annotated[
        bool, typer.Option("--force", help="Lift the mark and the lasting faults without a test.")
    ] = False,
    group_by: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Take partners with the node's value of this label.")
    ] = None,
    timeout: Annotated[
        float, duration_option("How long the probe, each check and the answer may take.")
    ] = 300,
    output: FormatOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Probe these nodes, check their links with partners, and on a pass lift their marks and lasting faults.

    Exits 0 if every node is then healthy, 1 if any is not, and otherwise 3 if any could not be tested.
    """
    selection = NodeSelection.from_arguments(nodes, selector)
    if selection.is_every_node:
        fail("name a node, or pass -l")
    if output is Format.MARKDOWN:
        fail("verify prints a table, json or yaml; markdown is for `check --show CHECK`")
    if force and group_by:
        fail("--force tests nothing, so it takes no partners and no --group-by")
    if not 10 <= timeout <= 86_400:
        fail("--timeout must be from 10s to 24h")
    with cluster(kubeconfig, context) as client:
        verifier = Verifier(client, selection.fetch_names(client), math.ceil(timeout))
        results = verifier.force() if force else verifier.test(partial(run_check, client), group_by)
    if output is Format.TABLE:
        _print_table(results)
    else:
        print_data([asdict(result) for result in results], output)
    raise typer.Exit(exit_codes.of_fleet(result.code for result in results))


def _print_table(results: list[Verification]) -> None:
    screen = console()
    width = min(max(len(result.node) for result in results), _WIDEST_NAME)
    for result in results:
        sentences = []
        if result.checks and result.links != "untested":
            sentences.append(f"Its links {result.links} ({', '.join(result.checks)}).")
        sentences += result.notes
        if result.faults:
            sentences.append(
                f"Faults: {', '.join(result.faults)}. See `kubectl gpurdma explain {result.node}`."
            )
        lead = f"{result.node:<{width}}  {result.result:<9}  "
        show(screen, wrapped(screen, " ".join(sentences), lead=lead, lead_style=_STYLES[result.result]))
