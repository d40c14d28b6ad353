"""`gpurdma reprobe`: ask agents to probe now."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from gpurdma.cli.durations import duration_option
from gpurdma.cli.output import Format, FormatOption, fail, print_data
from gpurdma.cli.sources import (
    ContextOption,
    KubeconfigOption,
    SelectorOption,
    chosen_nodes,
    cluster,
    node_name,
)
from gpurdma.fleet.exit_codes import fleet_exit_code

if TYPE_CHECKING:
    from gpurdma.fleet.probe_requests import Answer


def reprobe(
    nodes: Annotated[list[str] | None, typer.Argument(metavar="NODE", help="The nodes to probe.")] = None,
    selector: SelectorOption = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the new verdicts, and exit by them.")
    ] = False,
    timeout: Annotated[float, duration_option("How long to wait.")] = 300,
    output: FormatOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Ask the agents on these nodes to probe now. GPUs in use keep their results.

    With --wait, exits 0 if every node is capable, 1 if any is shown not to be or has moved wrong bytes, and
    otherwise 3 if any is unknown, could test no GPU or did not answer.
    """
    from gpurdma.fleet.probe_requests import ask, await_answers, new_request

    if bool(nodes) == bool(selector):
        fail("name the nodes, or select them with -l, but not both" if nodes else "name a node, or pass -l")
    if output is Format.MARKDOWN:
        fail("reprobe prints a table, json or yaml; markdown is for `explain NODE`")
    with cluster(kubeconfig, context) as client:
        names = chosen_nodes(client, list(dict.fromkeys(map(node_name, nodes or []))), selector)
        answers = list(ask(client, names, new_request()))
        if wait:
            asked = [answer.node for answer in answers if answer.result == "requested"]
            settled = [answer for answer in answers if answer.result != "requested"]
            answers = _show([settled, await_answers(client, asked, timeout)], names, output)
        else:
            _show([answers], names, output)
    if output is not Format.TABLE:
        print_data([asdict(answer) for answer in sorted(answers, key=lambda answer: answer.node)], output)
    raise typer.Exit(fleet_exit_code(answer.code for answer in answers))


def _show(sources: "list[Iterable[Answer]]", names: list[str], output: Format) -> "list[Answer]":
    """Print each answer as it comes, under a progress bar where there is a terminal."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
    from rich.text import Text

    from gpurdma.cli.render.fleet import hanging
    from gpurdma.cli.render.terminal import PATH_STYLES, console
    from gpurdma.fleet.outliers import counted

    screen = console()
    bar_screen = screen if screen.is_terminal else console(stderr=True)
    columns = ("Probing", BarColumn(30), MofNCompleteColumn(), TimeElapsedColumn())
    width = min(max(map(len, names)), 44)
    answers = []
    with Progress(
        *columns,
        console=bar_screen,
        transient=True,
        redirect_stdout=False,
        disable=not bar_screen.is_terminal,
    ) as progress:
        task = progress.add_task("", total=len(names))
        for answer in (answer for source in sources for answer in source):
            answers.append(answer)
            progress.advance(task)
            if output is Format.TABLE:
                said = "; ".join(filter(None, [answer.reason, answer.note]))
                lead = f"{answer.node:<{width}}  {answer.result:<9}  "
                lines = Text("\n").join(hanging(screen, lead, said, "", PATH_STYLES.get(answer.result, "")))
                lines.rstrip()
                screen.print(lines, soft_wrap=True)
    if output is Format.TABLE and len(answers) > 1:
        tally = Counter(answer.result for answer in answers).most_common()
        total = ", ".join(f"{count:,} {result}" for result, count in tally)
        screen.print(*hanging(screen, f"{counted(len(answers), 'node')}: ", total, "bold", "bold"), sep="\n")
    return answers
