"""Reads lengths of time on the command line, written as in Kubernetes: 500ms, 30s, 1h30m."""

import re
from typing import Any

import typer


def duration_option(help: str, *, zero: bool = False) -> Any:
    """Make the option for `Annotated[float, duration_option("...")] = 30`, whose value is in seconds."""
    return typer.Option(parser=parse_duration if zero else _parse_positive, metavar="DURATION", help=help)


def parse_duration(given: str | float) -> float:
    """Return a length of time in seconds. A bare number is seconds already, and so is an option's default."""
    if not isinstance(given, str):
        return float(given)
    import durationpy  # Late, so that `probe` with its defaults starts without it.

    is_bare_number = re.fullmatch(r"[0-9.]+", given)
    try:
        seconds = durationpy.from_str(f"{given}s" if is_bare_number else given).total_seconds()
    except ValueError:
        raise typer.BadParameter(f"{given!r} is not a length of time such as 30s, 10m or 1h30m") from None
    if seconds < 0:
        raise typer.BadParameter("it cannot be negative")
    return seconds


def _parse_positive(given: str | float) -> float:
    seconds = parse_duration(given)
    if not seconds:
        raise typer.BadParameter("it must be longer than zero")
    return seconds
