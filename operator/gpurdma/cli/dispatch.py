"""Finds the command and runs it. A command's module is imported only then, so `probe` never pays for kopf."""

import importlib
import io
import os
import shlex
import sys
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
    "history",
    "diff",
    "reprobe",
    "check",
    "verify",
    "agent",
    "operator",
    "prune",
)
"""Each is a module in `commands`, with a function of the same name."""
_OWN_FLAGS = ("-h", "--help", "--version")


def dispatch(arguments: list[str], *, as_plugin: bool) -> None:
    """Run a command line. It ends by raising SystemExit."""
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
    arguments = _command_first(arguments)
    needed = [arguments[0]] if arguments and arguments[0] in COMMANDS else COMMANDS
    with importing():
        for name in needed:
            module = importlib.import_module(f"gpurdma.cli.commands.{name}")
            app.command(name)(getattr(module, name))
    app(arguments, prog_name="kubectl gpurdma" if as_plugin else "gpurdma")


def complete(words: list[str]) -> None:
    """Print the candidates for the last of these words, by asking typer as bash would."""
    finished = _command_first(words[:-1])
    unfinished = words[-1] if words else ""
    os.environ["_GPURDMA_COMPLETE"] = "complete_bash"
    os.environ["COMP_WORDS"] = shlex.join(["gpurdma", *finished, unfinished])
    os.environ["COMP_CWORD"] = str(len(finished) + 1)
    dispatch(finished, as_plugin=False)


def _command_first(arguments: list[str]) -> list[str]:
    """Move the command to the front. kubectl users put flags such as --context before it, too."""
    if not arguments or not arguments[0].startswith("-") or arguments[0] in _OWN_FLAGS:
        return arguments
    for index in range(1, len(arguments)):
        previous = arguments[index - 1]
        is_value = previous.startswith("-") and "=" not in previous
        if arguments[index] in COMMANDS and not is_value:
            return [arguments[index], *arguments[:index], *arguments[index + 1 :]]
    return arguments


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
