"""`gpurdma check`: test the links between nodes, and name the one at fault."""

import math
from enum import StrEnum
from typing import Annotated

import typer

from gpurdma.check import submitting
from gpurdma.cli.checking import await_end, run_check
from gpurdma.cli.durations import duration_option
from gpurdma.cli.options import ExpectOption, read_expect
from gpurdma.cli.output import Format, fail, print_data
from gpurdma.cli.render import check as render
from gpurdma.cli.selection import NodeSelection
from gpurdma.cli.sources import (
    ContextOption,
    KubeconfigOption,
    PodsNamespaceOption,
    PodsOption,
    SelectorOption,
    cluster,
)
from gpurdma.fleet import exit_codes
from gpurdma.kube.api import CHECKS, METADATA_LIST, named
from gpurdma.kube.client import Client
from gpurdma.model.check import MOST_NODES, Check, CheckSpec, CheckStatus


class CheckMode(StrEnum):
    """What a check moves."""

    BANDWIDTH = "bandwidth"
    REACH = "reach"


class CheckFormat(StrEnum):
    """Every command's formats, and one more for CI systems."""

    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    MARKDOWN = "markdown"
    JUNIT = "junit"


def check(
    nodes: Annotated[list[str] | None, typer.Argument(metavar="NODE", help="The nodes to check.")] = None,
    selector: SelectorOption = None,
    pods: PodsOption = None,
    namespace: PodsNamespaceOption = None,
    mode: Annotated[
        CheckMode,
        typer.Option(help="bandwidth needs idle nodes. reach opens no GPU, and is safe beside jobs."),
    ] = CheckMode.BANDWIDTH,
    expect: ExpectOption = None,
    traffic_class: Annotated[
        int, typer.Option(min=0, max=255, metavar="N", help="The jobs' traffic class on RoCE, as NCCL_IB_TC.")
    ] = 0,
    service_level: Annotated[
        int,
        typer.Option(
            min=0, max=15, metavar="N", help="The jobs' service level on InfiniBand, as NCCL_IB_SL."
        ),
    ] = 0,
    cross_rails: Annotated[
        bool, typer.Option("--cross-rails", help="Also join unlike rails, as prefill and decode do.")
    ] = False,
    parallel: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MOST_NODES,
            metavar="N",
            help="The most pairs to load at once. By default 16 while other nodes are busy, and else all.",
        ),
    ] = None,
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
    selection = NodeSelection.from_arguments(nodes, selector, pods, namespace)
    if selection.is_every_node == (not show):
        fail("name the nodes, select them with -l or --pods, or name a check with --show: one of the three")
    settings = (expect, traffic_class, service_level, cross_rails, parallel, group_by)
    has_settings = any(settings) or mark_nodes is not None or mode is not CheckMode.BANDWIDTH
    if show and has_settings:
        fail("--show prints a check as it was made, and takes none of a new one's settings")
    if not 10 <= timeout <= 86_400:
        fail("--timeout must be from 10s to 24h")
    expected = read_expect(expect)
    with cluster(kubeconfig, context) as client:
        # This tells a missing CRD from a missing check.
        client.get(CHECKS, {"limit": 1}, METADATA_LIST)
        if show:
            ended = await_end(client, _existing_check(client, show))
        else:
            names = selection.fetch_names(client)
            if len(names) > MOST_NODES:
                fail(f"a check takes at most {MOST_NODES:,} nodes")
            spec = CheckSpec(
                node_names=names,
                mode=mode.value,
                expect=expected,
                traffic_class=traffic_class,
                service_level=service_level,
                cross_rails=cross_rails,
                parallel=parallel,
                group_by=group_by,
                mark_nodes=mark_nodes is not False,
                timeout_seconds=math.ceil(timeout),
            )
            ended = run_check(client, spec)
        assert ended.status
        _print(client, ended, ended.status, output)
    raise typer.Exit(exit_codes.OF_CHECK[ended.status.phase])


def _existing_check(client: Client, argument: str) -> Check:
    """Fetch a check by its name, which may follow its kind as `kubectl get -o name` prints it."""
    name = argument.rpartition("/")[2] or argument
    stored = client.find(named(CHECKS, name))
    if stored is None:
        fail(f"there is no check named {argument}")
    return Check.model_validate(stored)


def _print(client: Client, check: Check, status: CheckStatus, output: CheckFormat) -> None:
    if output in (CheckFormat.JSON, CheckFormat.YAML):
        metadata = {key: value for key, value in check.metadata.items() if key != "managedFields"}
        print_data(check.but(metadata=metadata).to_json(), Format(output.value))
    elif output is CheckFormat.TABLE:
        render.print_terminal(check, status)
    else:
        devices = submitting.fetch_devices(client, [result.name for result in status.results if result.rails])
        write = render.as_markdown if output is CheckFormat.MARKDOWN else render.as_junit
        print(write(check, status, devices))
