"""Runs a check for a command: it tells of its progress, and deletes it if the command is stopped."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import typer

from gpurdma.check import submitting
from gpurdma.cli.output import warn
from gpurdma.fleet import exit_codes
from gpurdma.kube.api import CHECKS, Json, named
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.check import FINISHED, Check, CheckSpec
from gpurdma.model.text import printable

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_check(client: Client, spec: CheckSpec, metadata: Json | None = None) -> Check:
    """Make a check, and return it once it is finished."""
    name = submitting.new_name()
    with _deleted_unless_ended(client, name):
        return await_end(client, submitting.create(client, name, spec, metadata))


@contextmanager
def _deleted_unless_ended(client: Client, name: str) -> Iterator[None]:
    """Delete the check if we stop waiting for any reason, or it would load the fabric when nobody expects it."""
    # A signal that the caller ignores, as nohup does SIGHUP, stays ignored.
    signals = [number for number in _STOP_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    for number in signals:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    except BaseException:
        # A terminal that closes sends SIGHUP more than once. It takes no more output either, so we delete first.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        with suppress(ClusterError, OSError):
            client.request("DELETE", named(CHECKS, name))
            warn(f"{name} is deleted")
        raise


def await_end(client: Client, check: Check) -> Check:
    """Tell of the check's progress on standard error, and return it once it is finished."""
    try:
        for newest in submitting.follow(client, check):
            if newest.status and newest.status.phase not in FINISHED:
                print(printable(f"{newest.name}: {newest.status.message}"), file=sys.stderr)
    except submitting.Abandoned as reason:
        warn(str(reason))
        raise typer.Exit(exit_codes.UNKNOWN) from None
    except KeyboardInterrupt:
        raise typer.Exit(exit_codes.INTERRUPTED) from None
    return newest
