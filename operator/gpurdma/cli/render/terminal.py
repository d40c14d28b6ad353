"""Where text for people goes."""

from rich.console import Console

PATH_STYLES = {"dmabuf": "green", "peermem": "green", "partial": "yellow", "none": "red", "unknown": "yellow"}
_WIDTH_OFF_TERMINAL = 80
_WIDEST = 120


def console(*, stderr: bool = False) -> Console:
    """It honours pipes and NO_COLOR, and reads no markup or emoji into the text that it is given."""
    terminal = Console(stderr=stderr)
    width = min(terminal.width, _WIDEST) if terminal.is_terminal else _WIDTH_OFF_TERMINAL
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)
