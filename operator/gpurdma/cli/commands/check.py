"""`gpurdma check`: test the links between nodes, and name the one at fault."""

import math
import signal
import sys
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from gpurdma.cli.durations import duration_option
from gpurdma.cli.options import ExpectOption, read_expect
from gpurdma.cli.output import Format, fail, print_data, warn
from gpurdma.cli.sources import (
    ContextOption,
    KubeconfigOption,
    SelectorOption,
    chosen_nodes,
    cluster,
    node_name,
)
from gpurdma.model.text import printable

if TYPE_CHECKING:
    from gpurdma.kube.client import Client
    from gpurdma.model.check import Check

_INTERRUPTED = 130


class Mode(StrEnum):
    BANDWIDTH = "bandwidth"
    REACH = "reach"


class CheckFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    MARKDOWN = "markdown"
    JUNIT = "junit"


def check(
    nodes: Annotated[list[str] | None, typer.Argument(metavar="NODE", help="The nodes to check.")] = None,
    selector: SelectorOption = None,
    mode: Annotated[
        Mode, typer.Option(help="bandwidth needs idle nodes. reach opens no GPU, and is safe beside jobs.")
    ] = Mode.BANDWIDTH,
    expect: ExpectOption = None,
    traffic_class: Annotated[
        int, typer.Option(min=0, max=255, metavar="N", help="The jobs' traffic class, as NCCL_IB_TC.")
    ] = 0,
    group_by: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Pair within each value of this label, then across.")
    ] = None,
    mark_nodes: Annotated[
        bool | None,
        typer.Option(
            "--mark-nodes/--no-mark-nodes",
            help="By default a node whose links are blamed is not healthy until as strict a check passes them.",
        ),
    ] = None,
    timeout: Annotated[float, duration_option("How long the check may run.")] = 300,
    show: Annotated[
        str | None, typer.Option(metavar="CHECK", help="Print a check that exists, in place of a new one.")
    ] = None,
    output: Annotated[
        CheckFormat, typer.Option("--output", "-o", help="How to print the result.")
    ] = CheckFormat.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Move bytes between these nodes on every rail, and name the NIC and the cause where that fails.

    Exits 0 if all passed, 1 if anything failed, and 3 if nothing failed but something was not tested.
    Ctrl-C stops the check and deletes it.
    """
    from gpurdma.check import submitting
    from gpurdma.kube.api import CHECKS, named
    from gpurdma.model.check import MOST_NODES, Check, CheckSpec

    if sum(map(bool, (nodes, selector, show))) != 1:
        fail("name the nodes, select them with -l, or name a check with --show: one of the three")
    if show and (expect or traffic_class or group_by or mark_nodes is not None or mode is not Mode.BANDWIDTH):
        fail("--show prints a check as it was made, and takes none of a new one's settings")
    if not 10 <= timeout <= 86_400:
        fail("--timeout must be from 10s to 24h")
    expected = read_expect(expect)
    with cluster(kubeconfig, context) as client:
        client.get(CHECKS, {"limit": 1})
        if show:
            stored = client.find(named(CHECKS, show.rpartition("/")[2] or show))
            made = Check.model_validate(stored or fail(f"there is no check named {show}"))
        else:
            names = chosen_nodes(client, list(dict.fromkeys(map(node_name, nodes or []))), selector)
            if len(names) > MOST_NODES:
                fail(f"a check takes at most {MOST_NODES:,} nodes")
            spec = CheckSpec(
                node_names=names,
                mode=mode.value,
                expect=expected,
                traffic_class=traffic_class,
                group_by=group_by,
                mark_nodes=mark_nodes is not False,
                timeout_seconds=math.ceil(timeout),
            )
            made = submitting.create(client, spec)
        ended = _await_end(client, made, own=not show)
        _print(client, ended, output)
    assert ended.status
    raise typer.Exit(submitting.EXIT_CODES[ended.status.phase])


def _await_end(client: "Client", check: "Check", *, own: bool) -> "Check":
    """A check of our own is deleted if we stop waiting, or it would load the fabric when nobody expects it."""
    from gpurdma.check import submitting
    from gpurdma.kube.api import CHECKS, named
    from gpurdma.kube.credentials import ClusterError
    from gpurdma.model.check import FINISHED

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for newest in submitting.follow(client, check):
            if newest.status and newest.status.phase not in FINISHED:
                print(printable(f"{newest.name}: {newest.status.message}"), file=sys.stderr)
    except (KeyboardInterrupt, submitting.Abandoned) as reason:
        warn(str(reason) or f"{check.name} was interrupted")
        if own:
            with suppress(ClusterError):
                client.request("DELETE", named(CHECKS, check.name))
                warn(f"{check.name} is deleted")
        interrupted = isinstance(reason, KeyboardInterrupt)
        raise typer.Exit(_INTERRUPTED if interrupted else submitting.EXIT_CODES["Incomplete"]) from None
    return newest


def _print(client: "Client", check: "Check", output: CheckFormat) -> None:
    from gpurdma.check.submitting import hardware
    from gpurdma.cli.render import check as render

    assert check.status
    if output in (CheckFormat.JSON, CheckFormat.YAML):
        metadata = {key: value for key, value in check.metadata.items() if key != "managedFields"}
        print_data(check.but(metadata=metadata).to_json(), Format(output.value))
    elif output is CheckFormat.TABLE:
        render.print_terminal(check, check.status)
    else:
        devices = hardware(client, [result.name for result in check.status.results if result.rails])
        write = render.markdown if output is CheckFormat.MARKDOWN else render.junit
        print(write(check, check.status, devices))
