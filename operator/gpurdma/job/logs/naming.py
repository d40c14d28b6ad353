"""Names processes in a sentence, also thousands of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpurdma.diagnosis.libraries.registry import LIBRARIES
from gpurdma.job.logs.joining import Process
from gpurdma.model.text import joined, listed, natural

_MOST_PLACES = 4


def titles(libraries: Iterable[str]) -> str:
    """Name some libraries as a sentence does."""
    return joined(LIBRARIES[name].title for name in dict.fromkeys(libraries))


def named(processes: Sequence[Process]) -> str:
    """Name processes by their ranks and places: "ranks 8-15 on node-2; rank 17 on node-3"."""
    by_place = defaultdict(list)
    for process in processes:
        by_place[process.place or ""].append(process)
    places = sorted(by_place, key=natural)
    parts = [_at_place(by_place[place], place) for place in places[:_MOST_PLACES]]
    if rest := sum(len(by_place[place]) for place in places[_MOST_PLACES:]):
        parts.append(f"and {rest:,} more")
    return "; ".join(parts)


def _at_place(processes: Sequence[Process], place: str) -> str:
    ranks = {process.rank for process in processes if process.rank is not None}
    pids = {process.pid for process in processes if process.rank is None and process.pid is not None}
    parts = []
    if ranks:
        parts.append(f"{'rank' if len(ranks) == 1 else 'ranks'} {listed(_ranges(ranks))}")
    if pids:
        parts.append(f"{'process' if len(pids) == 1 else 'processes'} {listed(map(str, sorted(pids)))}")
    who = " and ".join(parts) or "a process"
    return f"{who} on {place}" if place else who


def _ranges(numbers: Iterable[int]) -> list[str]:
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
