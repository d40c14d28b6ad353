"""What every command prints with: its formats, its errors and its warnings."""

import json
import re
import sys
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from gpurdma.fleet import exit_codes
from gpurdma.model.text import printable

if TYPE_CHECKING:
    import yaml

_YAML_STRING = "tag:yaml.org,2002:str"
_WIDER_THAN_ANY_LINE = 1 << 30


class Format(StrEnum):
    """How a result is printed."""

    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    MARKDOWN = "markdown"


FormatOption = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]


def fail(message: str, code: int = exit_codes.ERROR) -> NoReturn:
    """End the command with one line on standard error."""
    print(f"error: {printable(message)}", file=sys.stderr)
    raise typer.Exit(code)


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def print_data(data: object, output: Format) -> None:
    """Print as JSON or YAML. Both escape whatever is not plain ASCII."""
    if output is Format.YAML:
        import yaml

        yaml.dump(data, sys.stdout, _quoting_dumper(), sort_keys=False, width=_WIDER_THAN_ANY_LINE)
    else:
        print(json.dumps(data, indent=2))


@cache
def _quoting_dumper() -> "type[yaml.CSafeDumper]":
    """Make a dumper that quotes every string, as kubectl takes for numbers some that PyYAML would leave bare.

    A key stays bare where it is a word of two or more characters. PyYAML itself quotes those that YAML reserves.
    """
    import yaml

    class QuotingDumper(yaml.CSafeDumper):
        """Quotes every string, but for plain keys."""

    def represent_text(dumper: QuotingDumper, text: str) -> yaml.Node:
        return dumper.represent_scalar(_YAML_STRING, text, style='"')

    def represent_mapping(dumper: QuotingDumper, mapping: dict[str, object]) -> yaml.Node:
        node = dumper.represent_dict(mapping)
        for key, _ in node.value:
            if re.fullmatch(r"[A-Za-z][\w./-]+", key.value):
                key.style = None
        return node

    QuotingDumper.add_representer(str, represent_text)
    QuotingDumper.add_representer(dict, represent_mapping)
    return QuotingDumper
