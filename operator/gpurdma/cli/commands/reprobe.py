"""`gpurdma reprobe`: ask agents to probe now."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from itertools import chain
from typing import Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from gpurdma.cli.durations import duration_option
from gpurdma.cli.output import Format, FormatOption, fail, print_data
from gpurdma.cli.render.terminal import PATH_STYLES, console, show, wrapped
from gpurdma.cli.selection import NodeSelection
from gpurdma.cli.sources import ContextOption, KubeconfigOption, SelectorOption, cluster
from gpurdma.fleet import exit_codes
from gpurdma.fleet.probe_requests import REQUESTED, NodeAnswer, ask, await_answers
from gpurdma.model.text import counted

_WIDEST_NAME = 44


def reprobe(
    nodes: Annotated[list[str] | None, typer.Argument(metavar="NODE", help="The nodes to probe.")] = None,
    selector: SelectorOption = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the new verdicts, and exit by them.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="With --wait, exit 1 for any fault too.")] = False,
    relearn: Annotated[
        bool,
        typer.Option(
            "--relearn", help="Forget the baseline first, and take the node as it is now for whole."
        ),
    ] = False,
    timeout: Annotated[float, duration_option("How long to try a busy server, and then to wait.")] = 300,
    output: FormatOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Ask the agents on these nodes to probe now. GPUs in use keep their results.

    With --wait, exits 0 if every node is capable, 1 if any is shown not to be or has moved wrong bytes, and
    otherwise 3 if any is unknown, could test no GPU or did not answer. A node that could not be asked gives 2.
    """
    selection = NodeSelection.from_arguments(nodes, selector)
    if selection.is_every_node:
        fail("name a node, or pass -l")
    if strict and not wait:
        fail("--strict needs --wait, as only then is there a verdict")
    if output is Format.MARKDOWN:
        fail("reprobe prints a table, json or yaml; markdown is for `explain NODE`")
    with cluster(kubeconfig, context) as client:
        names = selection.fetch_names(client)
        first_answers = ask(client, names, timeout, relearn=relearn)
        coming: Iterable[NodeAnswer] = first_answers
        if wait:
            asked = [answer.node for answer in first_answers if answer.result == REQUESTED]
            final = [answer for answer in first_answers if answer.result != REQUESTED]
            coming = chain(final, await_answers(client, asked, timeout, strict=strict))
        answers = _collect(coming, names, output)
    if output is not Format.TABLE:
        print_data([asdict(answer) for answer in sorted(answers, key=lambda answer: answer.node)], output)
    elif len(answers) > 1:
        _print_tally(answers)
    raise typer.Exit(exit_codes.of_fleet(answer.code for answer in answers))


def _collect(coming: Iterable[NodeAnswer], names: list[str], output: Format) -> list[NodeAnswer]:
    """Gather the answers, under a progress bar where there is a terminal. A table gets each line as it comes."""
    screen = console()
    bar_screen = screen if screen.is_terminal else console(stderr=True)
    progress = Progress(
        "Probing",
        BarColumn(30),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=bar_screen,
        transient=True,
        redirect_stdout=False,
        disable=not bar_screen.is_terminal,
    )
    width = min(max(map(len, names)), _WIDEST_NAME)
    answers = []
    with progress:
        for answer in progress.track(coming, total=len(names)):
            answers.append(answer)
            if output is Format.TABLE:
                lead = f"{answer.node:<{width}}  {answer.result:<9}  "
                said = "; ".join(filter(None, [answer.reason, answer.note]))
                show(screen, wrapped(screen, said, lead=lead, lead_style=PATH_STYLES.get(answer.result, "")))
    return answers


def _print_tally(answers: list[NodeAnswer]) -> None:
    screen = console()
    results = Counter(answer.result for answer in answers)
    tally = ", ".join(f"{count:,} {result}" for result, count in results.most_common())
    lead = f"{counted(len(answers), 'node')}: "
    show(screen, wrapped(screen, tally, lead=lead, style="bold", lead_style="bold"))
