"""What each GPU's worker is doing, on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gpurdma.probe.prober import Progress


@contextmanager
def showing_progress(gpus: list[str]) -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield lambda gpu, doing: None
        return
    from rich.live import Live
    from rich.text import Text

    from gpurdma.cli.render.terminal import console
    from gpurdma.model.text import printable

    states: dict[str, str | None] = dict.fromkeys(gpus, "waiting")

    def view() -> Text:
        return Text("\n".join(printable(f"{gpu}  {doing or 'done'}") for gpu, doing in states.items()))

    with Live(console=console(stderr=True), get_renderable=view, transient=True, refresh_per_second=10):
        yield states.__setitem__
