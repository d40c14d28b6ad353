"""Finds the lines that the libraries describe, at the speed of a search for bytes.

Python cannot look at each of ten million lines in time, and need not: a huge log says the same again and again. So each
kind of line has an allowance, and is no longer looked for once that is spent. The other kinds still are, so the one
rank that differs and the error in the last line are found in a log of any size.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cache

from gpurdma.diagnosis.libraries.log_format import Line, LogFormat
from gpurdma.diagnosis.libraries.registry import LIBRARIES
from gpurdma.job.logs.windows import Window

MOST_LINES = 30_000
MOST_WRITERS = 4_096
"""A kind of line is read this many times, or until this many processes have written it."""

FORMATS: dict[str, LogFormat] = {name: library.log for name, library in LIBRARIES.items() if library.log}


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind of line, ready to be looked for."""

    library: str
    line: Line
    start: re.Pattern[bytes]
    """Its marker, with what must follow that."""
    pattern: re.Pattern[str]


@cache
def _kinds() -> list[Kind]:
    return [
        Kind(name, line, re.compile(_start(line.marker, [line])), re.compile(line.pattern, re.ASCII))
        for name, log in FORMATS.items()
        for line in log.lines
    ]


def _start(marker: bytes, lines: list[Line]) -> bytes:
    return re.escape(marker) + b"(?=" + b"|".join(line.then for line in lines) + b")"


def _holds(data: bytes, text: bytes) -> bool:
    """Say whether some bytes hold a text. In a window, CPython searches backwards three times as fast as forwards."""
    return data.rfind(text) >= 0


class Search:
    """The search through one log."""

    def __init__(self) -> None:
        self.gave_up = False
        """Some kind of line has spent its allowance, so the log may have more processes than were seen."""
        self._lines: Counter[Kind] = Counter()
        self._writers: defaultdict[Kind, set[Hashable]] = defaultdict(set)
        self._wanted: dict[bytes, dict[bytes, list[Kind]]] = {}
        """The kinds that are still looked for, by gate and by marker."""
        for kind in _kinds():
            markers = self._wanted.setdefault(kind.line.gate, {})
            markers.setdefault(kind.line.marker, []).append(kind)

    def find(self, window: Window) -> list[tuple[int, Kind]]:
        """Find where each wanted line's marker begins, in the order of the log."""
        found: list[tuple[int, Kind]] = []
        for gate, markers in self._wanted.items():
            if _holds(window.data, gate):
                for marker, kinds in markers.items():
                    if kinds and _holds(window.data, marker):
                        found += self._with_marker(window, marker, kinds)
        return sorted(found, key=lambda hit: hit[0])

    @staticmethod
    def _with_marker(window: Window, marker: bytes, kinds: list[Kind]) -> Iterator[tuple[int, Kind]]:
        any_kind = re.compile(_start(marker, [kind.line for kind in kinds]))
        for match in any_kind.finditer(window.data, window.start):
            position = match.start()
            if position >= window.end:
                return
            for kind in kinds:
                if kind.start.match(window.data, position):
                    yield position, kind
                    break

    def charge(self, kind: Kind, writer: Hashable) -> None:
        """Count a line against its kind's allowance."""
        self._lines[kind] += 1
        writers = self._writers[kind]
        writers.add(writer)
        if self._lines[kind] > MOST_LINES or len(writers) > MOST_WRITERS:
            kinds = self._wanted[kind.line.gate][kind.line.marker]
            if kind in kinds:
                kinds.remove(kind)
                self.gave_up = True
