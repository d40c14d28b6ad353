"""The entry points, which see to it that exit code 1 only ever means a verdict.

Python, typer and rich all exit 1 when something goes wrong. This module imports no library, so that it also catches
a failure to load one.
"""

import errno
import os
import sys
from contextlib import suppress
from typing import NoReturn

from gpurdma.fleet import exit_codes
from gpurdma.model.text import clipped, printable

_DAEMONS = ("agent", "operator")


def main() -> None:
    try:
        code = _run()
    except KeyboardInterrupt:
        code = exit_codes.INTERRUPTED
    except BaseException as error:  # A panic in pydantic's core, as for lack of memory, is no Exception.
        _end_with(error)
    sys.exit(code)


def complete_for_kubectl() -> None:
    """Complete a command line. kubectl reads a candidate from each line, and then a directive."""
    from gpurdma.cli.dispatch import complete

    try:
        complete(sys.argv[1:])
    finally:
        print(":0")


def _run() -> int | str | None:
    """Run the command, and return its exit code once all of its output is written."""
    import typer

    from gpurdma.cli.dispatch import dispatch

    code = None
    try:
        dispatch(sys.argv[1:], as_plugin=os.path.basename(sys.argv[0]) == "kubectl-gpurdma")  # noqa: PTH119
    except SystemExit as ending:
        # typer and rich turn a closed pipe into an exit with 1. A command's own comes from `typer.Exit`.
        cause = ending.__context__
        if ending.code == exit_codes.FAILED and cause and not isinstance(cause, typer.Exit):
            raise cause from None
        code = ending.code
    if sys.stdout:
        sys.stdout.flush()
    return code


def _end_with(error: BaseException) -> NoReturn:
    """Tell of a crash in one line, and exit. A daemon's log gets the traceback too."""
    with suppress(OSError, MemoryError):
        if sys.argv[1:2] and sys.argv[1] in _DAEMONS:
            sys.excepthook(type(error), error, error.__traceback__)
        print(f"error: {printable(_described(error))}", file=sys.stderr, flush=True)
    # Python flushes both streams as it exits, and would complain again of one that is full or closed.
    for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
        try:
            stream.flush()
        except (OSError, AttributeError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    sys.exit(exit_codes.ERROR)


def _described(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, OSError) and error.errno == errno.EPIPE:
        return "the output was closed before all was written"
    if isinstance(error, OSError) and error.strerror:
        cause = error.strerror.lower()
        return f"{error.filename}: {cause}" if error.filename else cause
    return f"gpurdma crashed{_place_of(error)} with {type(error).__name__}: {clipped(str(error), 300)}"


def _place_of(error: BaseException) -> str:
    """Name the last line of our own that the error passed through, for a bug report."""
    place = ""
    step = error.__traceback__
    while step:
        module = step.tb_frame.f_globals.get("__name__", "")
        if module.startswith("gpurdma."):
            place = f" in {module}, line {step.tb_lineno},"
        step = step.tb_next
    return place
