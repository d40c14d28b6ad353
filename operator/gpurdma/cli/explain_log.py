"""Explains a job's log, for `gpurdma explain --log`: streams it, holds it against any reports, and draws the answer."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from gpurdma.cli.output import Format, fail, print_data
from gpurdma.cli.render import markdown, terminal
from gpurdma.fleet import exit_codes
from gpurdma.job.logs.causes import WeighedCause
from gpurdma.job.logs.explanation import LogExplanation, explain_log
from gpurdma.job.logs.joining import join
from gpurdma.job.logs.naming import titles
from gpurdma.job.logs.reading import Log, chunks_of, read_log
from gpurdma.job.logs.windows import CompressedLogError
from gpurdma.model.resource import Capability
from gpurdma.model.text import listed

_ANSWERS = {"clear": "nothing is wrong", "blocked": "something is wrong", "unknown": "cannot tell"}
_ANSWER_STYLES = {"clear": "bold green", "blocked": "bold red", "unknown": "bold yellow"}
_TRANSPORTS = {
    "gpudirect": "from GPU memory",
    "host": "by RDMA, staged through host memory",
    "tcp": "without RDMA",
    "mixed": "not the same for every rank",
    "local": "the job has one node",
    "unknown": "the log does not show it",
}
_STANDINGS = {"holds": "Cause", "possible": "Possibly", "ruled-out": "Ruled out"}
_STANDING_STYLES = {"holds": "bold", "possible": "", "ruled-out": "dim"}


def explain_log_file(source: str, reports: Sequence[Capability], output: Format) -> int:
    """Explain the log in a file, or on standard input for "-", and return the exit code.

    `reports` are judged reports of the job's nodes. There may be none.
    """
    title = "standard input" if source == "-" else source
    nodes = {report.name or "the node": report.status for report in reports if report.status}
    explanation = explain_log(join({None: _read(source, title)}), nodes)
    if output is Format.TABLE:
        _print_table(title, explanation, has_reports=bool(nodes))
    elif output is Format.MARKDOWN:
        _print_markdown(title, explanation)
    else:
        print_data({"metadata": {"name": title}, "status": explanation.to_json()}, output)
    return exit_codes.OF_POD[explanation.answer]


def _read(source: str, title: str) -> Log:
    try:
        with sys.stdin.buffer if source == "-" else Path(source).open("rb") as stream:
            return read_log(chunks_of(stream))
    except OSError as error:
        fail(f"cannot read {title}: {(error.strerror or str(error)).lower()}")
    except CompressedLogError as error:
        fail(f"{title} {error}")


def _print_table(title: str, explanation: LogExplanation, *, has_reports: bool) -> None:
    screen = terminal.console()
    decided = {cause.code for cause in explanation.causes if cause.standing == "holds"}
    heading = f"{title}: {_ANSWERS[explanation.answer]}"
    lines = list(terminal.wrapped(screen, heading, style=_ANSWER_STYLES[explanation.answer]))
    for subject, fact in _facts(explanation):
        lines += terminal.wrapped(screen, fact, lead=f"{subject}:".ljust(15))
    for finding in explanation.findings:
        lines += terminal.findings(screen, [finding.but(fix="")])
        lines += cause_lines(screen, [cause for cause in explanation.causes if cause.code == finding.code])
        # Each cause that is still open comes with its own next step.
        if finding.code in decided:
            lines += terminal.wrapped(screen, finding.fix, lead="  Fix: ")
    if not has_reports and any(finding.code not in decided for finding in explanation.findings):
        lines.append(Text())
        lines += terminal.wrapped(
            screen, "Name the node or its saved report as well, to tell these causes apart."
        )
    terminal.show(screen, lines)


def cause_lines(screen: Console, causes: Sequence[WeighedCause]) -> Iterator[Text]:
    """Draw a finding's causes. Where one holds, those that are merely possible are left out."""
    for cause in _worth_showing(causes):
        lead = f"  {_STANDINGS[cause.standing]}: "
        yield from terminal.wrapped(screen, _told(cause), lead=lead, style=_STANDING_STYLES[cause.standing])


def _worth_showing(causes: Sequence[WeighedCause]) -> Sequence[WeighedCause]:
    return [cause for cause in causes if cause.standing == "holds"] or causes


def _told(cause: WeighedCause) -> str:
    """Tell a cause with its evidence, and with the next step where it is still open."""
    parts = [cause.message, cause.evidence, cause.fix if cause.standing == "possible" else None]
    return " ".join(filter(None, parts))


def _print_markdown(title: str, explanation: LogExplanation) -> None:
    blocks = [
        f"## {markdown.escaped(title)}: {_ANSWERS[explanation.answer]}",
        markdown.bullets(f"{subject}: {fact}" for subject, fact in _facts(explanation)),
    ]
    for finding in explanation.findings:
        causes = _worth_showing([cause for cause in explanation.causes if cause.code == finding.code])
        blocks += markdown.findings([finding])
        blocks.append(markdown.bullets(f"{_STANDINGS[cause.standing]}: {_told(cause)}" for cause in causes))
    print(markdown.document(blocks))


def _facts(explanation: LogExplanation) -> Iterator[tuple[str, str]]:
    """Yield the lines under the heading, each as its subject and its text."""
    yield "Transport", f"{explanation.transport} ({_TRANSPORTS[explanation.transport]})"
    if explanation.libraries:
        yield "Libraries", titles(explanation.libraries)
    for group in explanation.groups:
        transport = "RDMA" if group.transport == "unknown" else group.transport
        nics = f", through {listed(group.nics)}" if group.nics else ""
        yield titles([group.library]), f"{transport}{nics}: {group.members}"
    for remark in explanation.remarks:
        yield "Also", f"{remark}."
    for unseen in explanation.unseen:
        yield "Could not see", f"{unseen}."
