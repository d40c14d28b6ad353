"""A pod's explanation, on a terminal or for a ticket."""

from collections.abc import Iterator

from rich.text import Text

from gpurdma.cli.render import markdown, table
from gpurdma.cli.render.terminal import console
from gpurdma.job.explanation import Explanation
from gpurdma.model.text import clipped

_ANSWERS = {
    "clear": ("nothing stands in its way", "bold green"),
    "blocked": ("something stands in its way", "bold red"),
    "unknown": ("cannot tell", "bold yellow"),
}


def _facts(explanation: Explanation) -> Iterator[tuple[str, str]]:
    yield "Container", explanation.container
    health = ", unhealthy" if explanation.healthy is False else ""
    yield "Node", f"{explanation.node} ({explanation.path}{health})"
    if explanation.gpus:
        yield "GPUs", ", ".join(explanation.gpus)
    if explanation.rdma_devices is not None:
        yield "RDMA devices", ", ".join(explanation.rdma_devices) or "none"
    if variables := explanation.variables.items():
        yield "Variables", " ".join(f"{name}={clipped(value, 200)}" for name, value in variables)
    for unseen in explanation.unseen:
        yield "Could not see", unseen


def print_table(name: str, explanation: Explanation) -> None:
    out = console()
    answer, style = _ANSWERS[explanation.answer]
    lines = [Text(f"{name}: {answer}", style)]
    for title, fact in _facts(explanation):
        lines += table.wrapped(fact, out.width, f"{title}:".ljust(15))
    table.show(out, [*lines, *table.conclusions(explanation.findings, explanation.advice, out.width)])


def print_markdown(name: str, explanation: Explanation) -> None:
    blocks = [
        f"## {markdown.escaped(name)}: {_ANSWERS[explanation.answer][0]}",
        "\n".join(f"- {title}: {markdown.escaped(fact)}" for title, fact in _facts(explanation)),
        *markdown.conclusions(explanation.findings, explanation.advice),
    ]
    print("\n\n".join(filter(None, blocks)))
