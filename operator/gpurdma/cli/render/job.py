"""Prints the answer for a pod or for a whole job."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import Console
from rich.text import Text

from gpurdma.cli.output import Format, print_data
from gpurdma.cli.render import markdown, terminal
from gpurdma.job.answer import JobExplanation, NodeEntry, PodExplanation, PodGroup
from gpurdma.model.base import format_time
from gpurdma.model.conclusions import Finding
from gpurdma.model.text import clipped, counted, listed

Fact = tuple[str, str]
"""A line under the heading: its subject, and its text."""

_OF_POD = {
    "clear": "nothing stands in its way",
    "blocked": "something stands in its way",
    "unknown": "cannot tell",
}
_OF_JOB = {
    "clear": "nothing is wrong with its RDMA",
    "blocked": "something is wrong",
    "unknown": "cannot tell",
}
_ANSWER_STYLES = {"clear": "bold green", "blocked": "bold red", "unknown": "bold yellow"}
_LONGEST_VALUE = 200
_MOST_NAMES = 4
_MOST_LINES = 8
_MOST_FINDINGS = 12
_REST = "more, which -o json has"


def print_pod(namespace: str, name: str, answer: PodExplanation, output: Format) -> None:
    """Print what is known of the pod, and then its findings."""
    title = f"{namespace}/{name}: {_OF_POD[answer.answer]}"
    findings = [_with_few_names(finding, with_pods=False) for finding in answer.findings]
    if output is Format.TABLE:
        screen = terminal.console()
        lines = [Text(title, _ANSWER_STYLES[answer.answer]), *_fact_lines(screen, _facts_of_pod(answer))]
        terminal.show(
            screen, [*lines, *terminal.findings(screen, findings), *terminal.advice(screen, answer.advice)]
        )
    elif output is Format.MARKDOWN:
        blocks = [f"## {markdown.escaped(title)}", _bullets(_facts_of_pod(answer))]
        print(markdown.document([*blocks, *markdown.findings(findings), *markdown.advice(answer.advice)]))
    else:
        print_data({"metadata": {"name": name, "namespace": namespace}, "status": answer.to_json()}, output)


def print_job(namespace: str, name: str, answer: JobExplanation, output: Format) -> None:
    """Print a job's findings first, as the first one says what is wrong, and then what is known of its pods."""
    title = f"{name} in {namespace}: {_OF_JOB[answer.answer]}"
    findings = [_with_few_names(finding, with_pods=True) for finding in answer.findings[:_MOST_FINDINGS]]
    if output is Format.TABLE:
        screen = terminal.console()
        lines = [*terminal.wrapped(screen, title, style=_ANSWER_STYLES[answer.answer])]
        lines += [*terminal.findings(screen, findings), Text(), *_fact_lines(screen, _facts_of_job(answer))]
        terminal.show(screen, [*lines, *terminal.advice(screen, answer.advice)])
    elif output is Format.MARKDOWN:
        blocks = [f"## {markdown.escaped(title)}", *markdown.findings(findings)]
        blocks += ["### The job", _bullets(_facts_of_job(answer))]
        print(markdown.document([*blocks, *markdown.advice(answer.advice)]))
    else:
        print_data({"metadata": {"name": name, "namespace": namespace}, "status": answer.to_json()}, output)


def _with_few_names(finding: Finding, *, with_pods: bool) -> Finding:
    """Cut a finding's lists of pods and nodes to a few names, as a job has hundreds."""
    written = finding.to_json()
    for key in ("pods", "nodes"):
        names = written.pop(key, [])
        if names and with_pods:
            written[key] = [listed(names, _MOST_NAMES)]
    return Finding.model_validate(written)


def _fact_lines(screen: Console, facts: Iterator[Fact]) -> Iterator[Text]:
    """Draw the facts, with each subject only before its first."""
    last_subject = None
    for subject, fact in facts:
        lead = "" if subject == last_subject else f"{subject}:"
        yield from terminal.wrapped(screen, fact, lead=lead.ljust(15))
        last_subject = subject


def _bullets(facts: Iterator[Fact]) -> str:
    return markdown.bullets(f"{subject}: {fact}" for subject, fact in facts)


def _first_few(subject: str, lines: Sequence[str]) -> Iterator[Fact]:
    yield from ((subject, line) for line in lines[:_MOST_LINES])
    if len(lines) > _MOST_LINES:
        yield subject, f"{len(lines) - _MOST_LINES:,} {_REST}"


def _judged_for(libraries: Mapping[str, str]) -> Iterator[Fact]:
    if libraries:
        yield "Judged for", "; ".join(f"{library}, as {why}" for library, why in libraries.items())


def _history(entries: Sequence[NodeEntry]) -> Iterator[Fact]:
    """Give the last of what the nodes saw."""
    if len(entries) > _MOST_LINES:
        yield "History", f"{len(entries) - _MOST_LINES:,} earlier entries, which -o json has"
    for entry in entries[-_MOST_LINES:]:
        place = " ".join(filter(None, [entry.node, entry.device]))
        repeats = f" ({entry.count:,} times)" if entry.count else ""
        yield "History", f"{format_time(entry.time)} {place}: {entry.message}{repeats}"


def _facts_of_pod(answer: PodExplanation) -> Iterator[Fact]:
    yield "Container", answer.container
    health = ", unhealthy" if answer.healthy is False else ""
    yield "Node", f"{answer.node} ({answer.path}{health})"
    if answer.gpus:
        yield "GPUs", ", ".join(answer.gpus)
    if answer.rdma_devices is not None:
        yield "RDMA devices", ", ".join(answer.rdma_devices) or "none"
    yield from _judged_for(answer.libraries)
    if settings := [f"{name}={clipped(value, _LONGEST_VALUE)}" for name, value in answer.variables.items()]:
        yield "Variables", " ".join(settings)
    yield "Transport", f"{answer.transport}. {answer.transport_evidence}"
    yield from _history(answer.history)
    yield from (("Could not see", unseen) for unseen in answer.unseen)


def _group_line(group: PodGroup) -> str:
    traits = [group.state]
    if not group.has_gpu:
        traits.append("no GPU")
    elif group.transport != "unknown":
        traits.append(group.transport)
    traits += group.findings
    return f"{len(group.pods):,} {', '.join(traits)}: {listed(group.pods, _MOST_NAMES)}"


def _facts_of_job(answer: JobExplanation) -> Iterator[Fact]:
    if len(answer.findings) > _MOST_FINDINGS:
        yield "Findings", f"{len(answer.findings) - _MOST_FINDINGS:,} {_REST}"
    yield "Transport", f"{answer.transport}. {answer.transport_evidence}"
    pods = sum(len(group.pods) for group in answer.groups)
    nodes = {node for group in answer.groups for node in group.nodes}
    yield "Pods", f"{pods:,} on {counted(len(nodes), 'node')}"
    yield from _first_few("Pods", [_group_line(group) for group in answer.groups])
    yield from _judged_for(answer.libraries)
    yield from _history(answer.history)
    yield from _first_few("Could not see", answer.unseen)
