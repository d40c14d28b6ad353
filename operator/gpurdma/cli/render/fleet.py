"""Draws the fleet on one screen."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from gpurdma.cli.render.terminal import PATH_STYLES, show, wrapped
from gpurdma.fleet.bandwidth import RankedRate
from gpurdma.fleet.changes import Change, Comparison
from gpurdma.fleet.summary import NOT_SELECTED, UNREPORTED, SharedCause, Summary
from gpurdma.model.text import clipped, counted, listed
from gpurdma.model.vocabulary import CAPABLE_PATHS

T = TypeVar("T")

_GROUPS_SHOWN = 3
_CHANGES_SHOWN = 12
_WAITING_SHOWN = 8
_NAMES_SHOWN = 5
_LEAST_ROOM = 20
_TRANSPORT_STYLES = {"gpudirect": "green", "host": "yellow"}


class FleetView:
    """Prints a summary or a comparison, with a few groups in each section or with `everything`."""

    def __init__(self, screen: Console, *, everything: bool, saved: bool = False) -> None:
        self._screen = screen
        self._everything = everything
        self._saved = saved
        self._groups_left_out = 0

    def print(self, summary: Summary) -> None:
        sections = [
            self._paths,
            self._causes,
            self._checks,
            self._waiting,
            self._pods,
            self._outliers,
            self._rates,
            self._versions,
            self._silent,
            self._notes,
            self._next_step,
        ]
        lines: list[Text] = []
        for section in sections:
            drawn = list(section(summary))
            if lines and drawn:
                lines.append(Text())
            lines += drawn
        show(self._screen, lines)

    def print_changes(self, comparison: Comparison) -> None:
        counts = f"{len(comparison.changed):,} changed, {len(comparison.worse):,} worse"
        worse = [change for change in comparison.changes if change.worse]
        others = [change for change in comparison.changes if not change.worse]
        lines = [
            Text(f"{counted(comparison.nodes, 'node')}, {counts}", "bold"),
            *self._changes("Worse", worse, "red"),
            *self._changes("Other changes", self._first(others, _CHANGES_SHOWN), ""),
            *self._more(),
        ]
        show(self._screen, lines)

    def _changes(self, title: str, changes: Sequence[Change], style: str) -> Iterator[Text]:
        if changes:
            yield Text()
            yield Text(title, "bold")
        for change in changes:
            yield from self._line(f"  {counted(len(change.nodes), 'node')}: ", change.change, style)
            yield from self._names("    ", change.nodes)

    def _paths(self, summary: Summary) -> Iterator[Text]:
        capable = sum(len(summary.paths.get(path, [])) for path in CAPABLE_PATHS)
        heading = f"{counted(summary.nodes, 'node')}, {capable:,} capable of GPUDirect RDMA"
        heading += f", {len(summary.unhealthy):,} unhealthy"
        if checks := {cause.check for cause in summary.checks}:
            heading += f", {counted(len(checks), 'failed check')}"
        yield from wrapped(self._screen, heading, style="bold")
        if summary.unhealthy:
            yield from self._tally("unhealthy", summary.unhealthy, "bold red")
            yield Text()
        for path in sorted(summary.paths, key=lambda path: path in (UNREPORTED, NOT_SELECTED)):
            yield from self._tally(path, summary.paths[path], PATH_STYLES.get(path, ""))

    def _tally(self, title: str, nodes: list[str], style: str) -> Iterator[Text]:
        return self._names(f"  {title:<12} {len(nodes):>5,}  ", nodes, style)

    def _causes(self, summary: Summary) -> Iterator[Text]:
        if summary.causes:
            yield Text("Causes", "bold")
        in_full = self._first(summary.causes)
        for cause in in_full:
            yield from self._names(_cause_lead(cause), cause.nodes, _cause_style(cause))
            whose = f"On {cause.nodes[0]}: " if len(cause.nodes) > 1 else ""
            yield from self._line("    ", whose + cause.message)
            if cause.fix:
                yield from self._line("    Fix: ", cause.fix, "bold")
        # However many there are, each error and each fault gets its line.
        for cause in summary.causes[len(in_full) :]:
            if cause.fault or cause.severity == "error":
                lead = _cause_lead(cause)
                room = max(self._screen.width - cell_len(lead), _LEAST_ROOM)
                names = clipped(_as_many_as_fit(cause.nodes, room), room)
                yield from self._line(lead, names, _cause_style(cause))

    def _checks(self, summary: Summary) -> Iterator[Text]:
        if summary.checks:
            yield Text("Failed checks", "bold")
        for cause in self._first(summary.checks):
            when = f" at {cause.ended}" if cause.ended else ""
            yield from wrapped(
                self._screen, f"{cause.check} found {cause.code}{when}", lead="  ", style="red"
            )
            if cause.blamed:
                yield from self._names("    Blamed: ", cause.blamed)
            if cause.involved:
                yield from self._names("    Involved: ", cause.involved)
            if cause.message:
                yield from self._line("    ", cause.message)

    def _waiting(self, summary: Summary) -> Iterator[Text]:
        if not summary.waiting:
            return
        gpus = counted(sum(len(group.gpus) for group in summary.waiting), "GPU")
        nodes = counted(len({group.node for group in summary.waiting}), "node")
        yield from wrapped(self._screen, f"Waiting for a test: {gpus} on {nodes}", style="bold")
        for group in self._first(summary.waiting, _WAITING_SHOWN):
            yield from self._line("  ", f"{group.node}: {group.describe()}")
            if self._everything and len(group.gpus) > 1:
                yield from self._names("    GPUs: ", group.gpus)

    def _pods(self, summary: Summary) -> Iterator[Text]:
        if summary.pods:
            yield Text("Pods on GPUs, by transport", "bold")
        for transport, pods in summary.pods.items():
            lead = f"  {transport:<12} {pods.count:>5,}  on "
            yield from self._names(lead, pods.nodes, _TRANSPORT_STYLES.get(transport, ""))

    def _outliers(self, summary: Summary) -> Iterator[Text]:
        if summary.odd:
            yield Text("Odd ones out", "bold")
        for outlier in self._first(summary.odd):
            lead = f"  {len(outlier.nodes):,} of {outlier.of:,}: "
            yield from self._line(lead, ", ".join(outlier.differences), "yellow")
            yield from self._line("    ", f"Most with {outlier.peer_group}: {', '.join(outlier.usual)}")
            yield from self._names("    ", outlier.nodes)

    def _rates(self, summary: Summary) -> Iterator[Text]:
        if summary.bandwidth:
            yield Text("Bandwidth, in Gb/s", "bold")
        for ranking in self._first(summary.bandwidth):
            heading = f"{ranking.peer_group}: {counted(ranking.timed, 'rail')}, median {ranking.median:g}"
            if ranking.expected:
                heading += f", expected {ranking.expected:g}"
            yield from self._line("  ", heading)
            yield from self._slowest("    Slowest rails: ", ranking.rails, ranking.median)
            if len(ranking.nodes) > 1:
                yield from self._slowest("    Slowest nodes: ", ranking.nodes, ranking.median)

    def _slowest(self, lead: str, rates: list[RankedRate], median: float) -> Iterator[Text]:
        shown = rates if self._everything else rates[:_GROUPS_SHOWN]
        return self._line(lead, ", ".join(_beside_median(rate, median) for rate in shown))

    def _versions(self, summary: Summary) -> Iterator[Text]:
        if any(summary.versions.values()):
            yield Text("Versions", "bold")
        for name, versions in summary.versions.items():
            lead = f"  {name:<9} "
            if self._everything:
                for version, nodes in versions.items():
                    yield from self._names(f"{lead}{version} ({len(nodes):,}): ", nodes)
            elif versions:
                tallies = [f"{version} ({len(nodes):,})" for version, nodes in versions.items()]
                yield from self._names(lead, tallies, fewest=2)

    def _silent(self, summary: Summary) -> Iterator[Text]:
        if summary.silent:
            yield Text("Not reporting", "bold")
        for group in self._first(summary.silent):
            yield from self._names(f"  {counted(len(group.nodes), 'node')}: ", group.nodes, "yellow")
            yield from self._line("    ", group.why)

    def _notes(self, summary: Summary) -> Iterator[Text]:
        if summary.paused:
            yield from self._names(f"Paused, {counted(len(summary.paused), 'node')}: ", summary.paused)
        if summary.mislabelled:
            lead = f"Not labelled as reported, {counted(len(summary.mislabelled), 'node')}: "
            yield from self._names(lead, summary.mislabelled)
            yield from self._line("  ", "If that lasts, look at the operator's log.")

    def _next_step(self, summary: Summary) -> Iterator[Text]:
        yield from self._more()
        troubled = summary.unhealthy or [cause.nodes[0] for cause in summary.causes if not cause.ordinary]
        if troubled and not self._saved:
            yield from wrapped(
                self._screen, f"For one node: kubectl gpurdma explain {troubled[0]}", style="dim"
            )

    def _more(self) -> Iterator[Text]:
        if self._groups_left_out:
            groups = counted(self._groups_left_out, "more group")
            yield from wrapped(self._screen, f"--all shows {groups} in full.", style="dim")

    def _first(self, groups: Sequence[T], most: int = _GROUPS_SHOWN) -> Sequence[T]:
        """Choose the groups to show, and count those that are left out."""
        shown = groups if self._everything else groups[:most]
        self._groups_left_out += len(groups) - len(shown)
        return shown

    def _names(self, lead: str, names: list[str], lead_style: str = "", fewest: int = 1) -> Iterator[Text]:
        """Draw as many names as fit beside the lead, or with `everything` all of them."""
        if self._everything:
            return self._line(lead, ", ".join(names), lead_style)
        room = self._screen.width - cell_len(lead)
        return self._line(lead, _as_many_as_fit(names, room, fewest), lead_style)

    def _line(self, lead: str, text: str, lead_style: str = "") -> Iterator[Text]:
        return wrapped(self._screen, text, lead=lead, lead_style=lead_style)


def _cause_lead(cause: SharedCause) -> str:
    kind = f"{cause.severity}, a fault" if cause.fault else cause.severity
    return f"  {cause.code} ({kind}), {counted(len(cause.nodes), 'node')}: "


def _cause_style(cause: SharedCause) -> str:
    return "red" if cause.severity == "error" else "yellow"


def _beside_median(rate: RankedRate, median: float) -> str:
    where = f"{rate.node} {rate.nic}" if rate.nic else rate.node
    share = f" ({rate.gbps / median:.0%})" if median else ""
    return f"{where} {rate.gbps:g}{share}"


def _as_many_as_fit(names: list[str], room: int, fewest: int = 1) -> str:
    """List as many names as the room takes, but no fewer than `fewest`, and count the rest."""
    for count in range(_NAMES_SHOWN, fewest, -1):
        text = listed(names, count)
        if len(text) <= room:
            return text
    return listed(names, fewest)
