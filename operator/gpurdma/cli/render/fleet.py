"""The fleet on one screen."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from gpurdma.cli.render.terminal import PATH_STYLES
from gpurdma.fleet.bandwidth import Rate
from gpurdma.fleet.changes import Comparison
from gpurdma.fleet.outliers import counted
from gpurdma.fleet.summary import NO_REPORT, NOT_SELECTED, Summary
from gpurdma.model.text import clipped, printable
from gpurdma.model.vocabulary import CAPABLE_PATHS

T = TypeVar("T")

_GROUPS_SHOWN = 3
_CHANGES_SHOWN = 12
_WAITING_SHOWN = 8


def hanging(screen: Console, lead: str, text: str, style: str = "", lead_style: str = "") -> Iterator[Text]:
    """`text` wrapped beside `lead`. All output passes here, so none of it can drive the terminal."""
    lead = printable(lead)
    if cell_len(lead) > screen.width * 3 // 4:
        yield from hanging(screen, "", lead, lead_style)
        lead = "    "
    for line in Text(printable(text), style).wrap(screen, screen.width - cell_len(lead), overflow="fold"):
        line.rstrip()
        yield Text.assemble((lead, lead_style), line)
        lead = " " * cell_len(lead)


class FleetView:
    """Prints a summary or a comparison, with a few groups in each section or with `everything`."""

    def __init__(self, screen: Console, *, everything: bool, saved: bool = False) -> None:
        self._saved = saved
        self._screen = screen
        self._everything = everything
        self._left_out = 0

    def print(self, summary: Summary) -> None:
        sections = [
            self._paths,
            self._causes,
            self._checks,
            self._waiting,
            self._odd,
            self._rates,
            self._versions,
            self._silent,
            self._notes,
            self._next_step,
        ]
        blocks = [Text("\n").join(lines) for section in sections if (lines := list(section(summary)))]
        self._screen.print(Text("\n\n").join(blocks), soft_wrap=True)

    def print_changes(self, comparison: Comparison) -> None:
        counts = f"{len(comparison.changed):,} changed, {len(comparison.worse):,} worse"
        lines = [Text(f"{counted(comparison.nodes, 'node')}, {counts}", "bold")]
        for title, worse in (("Worse", True), ("Other changes", False)):
            changes = [change for change in comparison.changes if change.worse == worse]
            lines += [Text(), Text(title, "bold")] if changes else []
            for change in changes if worse else self._first(changes, _CHANGES_SHOWN):
                lead = f"  {counted(len(change.nodes), 'node')}: "
                lines += hanging(self._screen, lead, change.change, lead_style="red" if worse else "")
                lines += self._names("    ", change.nodes)
        lines += self._more()
        self._screen.print(Text("\n").join(lines), soft_wrap=True)

    def _paths(self, summary: Summary) -> Iterator[Text]:
        capable = sum(len(summary.paths.get(path, [])) for path in CAPABLE_PATHS)
        heading = f"{counted(summary.nodes, 'node')}, {capable:,} capable of GPUDirect RDMA"
        heading += f", {len(summary.unhealthy):,} unhealthy"
        if checks := {failure.check for failure in summary.checks}:
            heading += f", {counted(len(checks), 'failed check')}"
        yield from hanging(self._screen, "", heading, "bold")
        if summary.unhealthy:
            yield from self._names(
                f"  {'unhealthy':<12} {len(summary.unhealthy):>5,}  ", summary.unhealthy, "bold red"
            )
            yield Text()
        last = (NO_REPORT, NOT_SELECTED)
        for path, names in sorted(summary.paths.items(), key=lambda item: item[0] in last):
            lead = f"  {path:<12} {len(names):>5,}  "
            yield from self._names(lead, names, PATH_STYLES.get(path, ""))

    def _causes(self, summary: Summary) -> Iterator[Text]:
        if summary.causes:
            yield Text("Causes", "bold")
        for index, cause in enumerate(summary.causes):
            kind = cause.severity + (", a fault" if cause.fault else "")
            lead = f"  {cause.code} ({kind}), {counted(len(cause.nodes), 'node')}: "
            style = "red" if cause.severity == "error" else "yellow"
            if index >= _GROUPS_SHOWN and not self._everything:
                self._left_out += 1
                # However many there are, each error and each fault gets its line.
                if cause.fault or cause.severity == "error":
                    room = max(self._screen.width - cell_len(lead), 20)
                    names = clipped(_as_many_as_fit(cause.nodes, room), room)
                    yield from hanging(self._screen, lead, names, lead_style=style)
                continue
            yield from self._names(lead, cause.nodes, style)
            whose = f"On {cause.nodes[0]}: " if len(cause.nodes) > 1 else ""
            yield from hanging(self._screen, "    ", whose + cause.message)
            if cause.fix:
                yield from hanging(self._screen, "    Fix: ", cause.fix, lead_style="bold")

    def _checks(self, summary: Summary) -> Iterator[Text]:
        if summary.checks:
            yield Text("Failed checks", "bold")
        for failure in self._first(summary.checks):
            when = f" at {failure.ended}" if failure.ended else ""
            yield from hanging(self._screen, "  ", f"{failure.check} found {failure.code}{when}", "red")
            if failure.blamed:
                yield from self._names("    Blamed: ", failure.blamed)
            if failure.involved:
                yield from self._names("    Involved: ", failure.involved)
            if failure.message:
                yield from hanging(self._screen, "    ", failure.message)

    def _waiting(self, summary: Summary) -> Iterator[Text]:
        if not summary.waiting:
            return
        gpus = counted(sum(len(group.gpus) for group in summary.waiting), "GPU")
        nodes = counted(len({group.node for group in summary.waiting}), "node")
        yield from hanging(self._screen, "", f"Waiting for a test: {gpus} on {nodes}", "bold")
        for group in self._first(summary.waiting, _WAITING_SHOWN):
            yield from hanging(self._screen, "  ", f"{group.node}: {group.describe()}")
            if self._everything and len(group.gpus) > 1:
                yield from self._names("    GPUs: ", group.gpus)

    def _odd(self, summary: Summary) -> Iterator[Text]:
        if summary.odd:
            yield Text("Odd ones out", "bold")
        for odd in self._first(summary.odd):
            lead = f"  {len(odd.nodes):,} of {odd.of:,}: "
            yield from hanging(self._screen, lead, ", ".join(odd.differences), lead_style="yellow")
            yield from hanging(self._screen, "    ", f"Most with {odd.like}: {', '.join(odd.usual)}")
            yield from self._names("    ", odd.nodes)

    def _rates(self, summary: Summary) -> Iterator[Text]:
        def listed(rates: list[Rate], median: float) -> str:
            shown = rates if self._everything else rates[:_GROUPS_SHOWN]
            return ", ".join(_beside(rate, median) for rate in shown)

        if summary.bandwidth:
            yield Text("Bandwidth, in Gb/s", "bold")
        for group in self._first(summary.bandwidth):
            expected = f", expected {group.expected:g}" if group.expected else ""
            text = f"{group.like}: {counted(group.timed, 'rail')}, median {group.median:g}{expected}"
            yield from hanging(self._screen, "  ", text)
            yield from hanging(self._screen, "    Slowest rails: ", listed(group.rails, group.median))
            if len(group.nodes) > 1:
                yield from hanging(self._screen, "    Slowest nodes: ", listed(group.nodes, group.median))

    def _versions(self, summary: Summary) -> Iterator[Text]:
        if any(summary.versions.values()):
            yield Text("Versions", "bold")
        for name, versions in summary.versions.items():
            lead = f"  {name:<9} "
            if self._everything:
                for version, nodes in versions.items():
                    yield from self._names(f"{lead}{version} ({len(nodes):,}): ", nodes)
            elif versions:
                yield from self._names(
                    lead, [f"{version} ({len(on):,})" for version, on in versions.items()], fewest=2
                )

    def _silent(self, summary: Summary) -> Iterator[Text]:
        if summary.silent:
            yield Text("Not reporting", "bold")
        for silence in self._first(summary.silent):
            yield from self._names(f"  {counted(len(silence.nodes), 'node')}: ", silence.nodes, "yellow")
            yield from hanging(self._screen, "    ", silence.why)

    def _notes(self, summary: Summary) -> Iterator[Text]:
        if summary.paused:
            yield from self._names(f"Paused, {counted(len(summary.paused), 'node')}: ", summary.paused)
        if behind := summary.mislabelled:
            yield from self._names(f"Not labelled as reported, {counted(len(behind), 'node')}: ", behind)
            yield from hanging(self._screen, "  ", "If that lasts, look at the operator's log.")

    def _next_step(self, summary: Summary) -> Iterator[Text]:
        yield from self._more()
        troubled = summary.unhealthy or [cause.nodes[0] for cause in summary.causes if not cause.ordinary]
        if troubled and not self._saved:
            yield from hanging(
                self._screen, "", f"For one node: kubectl gpurdma explain {troubled[0]}", "dim"
            )

    def _more(self) -> Iterator[Text]:
        if self._left_out:
            yield from hanging(
                self._screen, "", f"--all shows {counted(self._left_out, 'more group')} in full.", "dim"
            )

    def _first(self, groups: Sequence[T], most: int = _GROUPS_SHOWN) -> Sequence[T]:
        shown = groups if self._everything else groups[:most]
        self._left_out += len(groups) - len(shown)
        return shown

    def _names(self, lead: str, names: list[str], lead_style: str = "", fewest: int = 1) -> Iterator[Text]:
        room = self._screen.width - cell_len(lead)
        text = ", ".join(names) if self._everything else _as_many_as_fit(names, room, fewest)
        yield from hanging(self._screen, lead, text, lead_style=lead_style)


def _beside(rate: Rate, median: float) -> str:
    where = f"{rate.node} {rate.nic}" if rate.nic else rate.node
    return f"{where} {rate.gbps:g}" + (f" ({rate.gbps / median:.0%})" if median else "")


def _as_many_as_fit(names: list[str], room: int, fewest: int = 1) -> str:
    for count in range(min(len(names), 5), 0, -1):
        more = f" and {len(names) - count:,} more" if count < len(names) else ""
        if len(text := ", ".join(names[:count]) + more) <= room or count <= fewest:
            break
    return text
