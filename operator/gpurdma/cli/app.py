"""The entry point. A command's module is imported only when it runs, so `probe` never pays for kopf."""

import importlib
import io
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpurdma import __version__
from gpurdma.cli.imports import importing

COMMANDS = (
    "probe",
    "topo",
    "explain",
    "crosscheck",
    "status",
    "diff",
    "reprobe",
    "check",
    "agent",
    "operator",
    "prune",
)
"""Each is a module in `commands`, with a function of the same name."""


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gpurdma {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Try GPUDirect RDMA, label the nodes where it works, and say why where it does not."""


def _command_first(arguments: list[str]) -> list[str]:
    """kubectl users put flags such as --context before the command, too."""
    if arguments and arguments[0].startswith("-") and arguments[0] not in ("-h", "--help", "--version"):
        for index, word in enumerate(arguments):
            is_value = index > 0 and arguments[index - 1].startswith("-") and "=" not in arguments[index - 1]
            if word in COMMANDS and not is_value:
                return [word, *arguments[:index], *arguments[index + 1 :]]
    return arguments


def complete_for_kubectl() -> None:
    """kubectl runs this with the words so far, and reads a candidate from each line and then a directive."""
    words = ["gpurdma", *_command_first(sys.argv[1:-1]), *(sys.argv[1:][-1:] or [""])]
    os.environ.update(
        _GPURDMA_COMPLETE="complete_bash", COMP_WORDS=shlex.join(words), COMP_CWORD=str(len(words) - 1)
    )
    try:
        _run(words[1:-1], as_plugin=False)
    finally:
        print(":0")


def main() -> None:
    _run(_command_first(sys.argv[1:]), as_plugin=Path(sys.argv[0]).name == "kubectl-gpurdma")


def _run(arguments: list[str], *, as_plugin: bool) -> None:
    # Looking for plugins reads every installed package's metadata.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A report may hold any name, and the locale may be ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=not as_plugin,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_top)
    with importing():
        for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
            app.command(name)(getattr(importlib.import_module(f"gpurdma.cli.commands.{name}"), name))
    app(arguments, prog_name="kubectl gpurdma" if as_plugin else "gpurdma")
