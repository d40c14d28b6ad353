"""`gpurdma history`: show what has happened on the nodes, as one timeline."""

import json
import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from gpurdma.cli.durations import parse_duration
from gpurdma.cli.output import Format, FormatOption, fail, print_data, warn
from gpurdma.cli.render import timeline as rendering
from gpurdma.cli.selection import NodeSelection
from gpurdma.cli.sources import (
    AllOption,
    ContextOption,
    FilesOption,
    KubeconfigOption,
    NodesArgument,
    PodsNamespaceOption,
    PodsOption,
    SavedReports,
    SelectorOption,
    cluster,
)
from gpurdma.fleet.timeline import Item, Period, grouped, items_of
from gpurdma.kube.api import Json
from gpurdma.kube.client import Client
from gpurdma.model.text import clipped, listed


def history(
    nodes: NodesArgument = None,
    selector: SelectorOption = None,
    pods: PodsOption = None,
    namespace: PodsNamespaceOption = None,
    files: FilesOption = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="AGE|TIME", help="Only what happened since then: 2h ago, or 2026-12-26T02:00:00Z."
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="AGE|TIME", help="Only what happened until then.")
    ] = None,
    everything: AllOption = False,
    output: FormatOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show what has happened on the nodes, oldest first: boots, changes, drops, errors, checks and faults.

    Like entries of about the same time are one row. With -o json or yaml each is one of `items`, with its `node`.
    """
    now = datetime.now(UTC)
    period = Period(_read_time("--since", since, now), _read_time("--until", until, now))
    if period.since and period.until and period.since > period.until:
        fail("--since is later than --until")
    selection = NodeSelection.from_arguments(nodes, selector, pods, namespace)
    if files:
        histories = _from_files(files, selection, period)
    else:
        with cluster(kubeconfig, context) as client:
            histories = _from_cluster(client, selection, period)
    timeline = sorted(item for items in histories.values() for item in items)
    if output is Format.JSON:
        _print_json(timeline)
    elif output is Format.YAML:
        print_data({"items": [item.to_json() for item in timeline]}, output)
    elif not timeline:
        print("Nothing is recorded for that time." if any(period) else "Nothing is recorded.")
    elif output is Format.MARKDOWN:
        rendering.print_markdown(grouped(timeline), everything=everything)
    else:
        rendering.print_table(grouped(timeline), everything=everything)


def _read_time(flag: str, given: str | None, now: datetime) -> datetime | None:
    """Read an age or a time. A time with no zone is in UTC, as all that are printed are."""
    if given is None:
        return None
    try:
        time = datetime.fromisoformat(given) if re.match(r"[0-9]{4}-", given) else now - _read_age(given)
    except (ValueError, OverflowError, typer.BadParameter):
        shown = clipped(given, 60)
        fail(f"{flag}: {shown!r} is neither an age such as 2h, nor a time such as 2026-12-26T02:00:00Z")
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _read_age(given: str) -> timedelta:
    """Read a length of time. It needs its unit, as a bare number could be meant as a year or a Unix time."""
    if not given[-1:].isalpha():
        raise ValueError("there is no unit")
    return timedelta(seconds=parse_duration(given))


def _from_files(files: list[str], selection: NodeSelection, period: Period) -> dict[str, list[Item]]:
    if selection.selector or selection.pods:
        fail("a saved list has no labels and no pods: with -f, choose nodes by name")
    histories = {}
    for _, report in SavedReports(files):
        name = report.name or "(unnamed)"
        entries = (report.status and report.status.history) or []
        histories[name] = items_of(name, [entry.to_json() for entry in entries], period)
    if missing := [name for name in selection.names if name not in histories]:
        fail(f"there is no report of {listed(missing)} in {listed(files)}")
    return {name: histories[name] for name in selection.names or histories}


def _from_cluster(client: Client, selection: NodeSelection, period: Period) -> dict[str, list[Item]]:
    def keep(report: Json) -> tuple[str, list[Item]]:
        name = report["metadata"]["name"]
        return name, items_of(name, report.get("status", {}).get("history", ()), period)

    nodes, kept = selection.fetch_fleet(client, keep)
    histories = dict(kept)
    silent = [node.name for node in nodes if node.name not in histories]
    if silent and not selection.is_every_node:
        warn(f"there is no report of {listed(silent)}: `kubectl gpurdma status` says why")
    return {node.name: histories[node.name] for node in nodes if node.name in histories}


def _print_json(timeline: list[Item]) -> None:
    """Write one item on each line, so that only one is held at a time. A large fleet has half a million."""
    print('{"items": [')
    for number, item in enumerate(timeline, 1):
        print(" ", json.dumps(item.to_json()), end=",\n" if number < len(timeline) else "\n")
    print("]}")
