"""What every command shares: formats, exit codes and errors."""

import json
import sys
from enum import StrEnum
from typing import Annotated, NoReturn

import typer

from gpurdma.model.text import printable

WRONG_CALL = 2


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    MARKDOWN = "markdown"


FormatOption = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]


def fail(message: str, code: int = WRONG_CALL) -> NoReturn:
    """End with one line on standard error."""
    print(f"error: {printable(message)}", file=sys.stderr)
    raise typer.Exit(code)


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def some(names: list[str]) -> str:
    """As many names as one line of a message can bear."""
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def print_data(data: object, output: Format) -> None:
    """Print as JSON or YAML. Both escape whatever is not plain ASCII."""
    if output is Format.YAML:
        from gpurdma.cli.yaml_output import print_yaml

        print_yaml(data)
    else:
        print(json.dumps(data, indent=2))
