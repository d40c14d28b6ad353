"""Lengths of time on the command line, written as in Kubernetes: 500ms, 30s, 1h30m."""

import re
from typing import Any

import typer

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = r"(\d{1,9}(?:\.\d+)?)(ms|s|m|h)"


def parse_duration(text: str | float) -> float:
    """Seconds. A bare number is seconds already."""
    text = str(text)
    with_unit = f"{text}s" if text[-1:].isdigit() and not re.search("[a-z]", text) else text
    if not re.fullmatch(f"(?:{_PART})+", with_unit):
        raise typer.BadParameter(f"{text!r} is not a length of time such as 30s, 10m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, with_unit))


def _parse_positive(text: str | float) -> float:
    if not (seconds := parse_duration(text)):
        raise typer.BadParameter("it must be longer than zero")
    return seconds


def duration_option(help: str, *, zero: bool = False) -> Any:
    """For `Annotated[float, duration_option("...")] = 30`. The default is in seconds."""
    return typer.Option(parser=parse_duration if zero else _parse_positive, metavar="DURATION", help=help)
