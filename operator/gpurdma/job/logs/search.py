"""Finds the lines that the libraries describe, at the speed of a search for bytes.

Python cannot look at each of ten million lines in time, and need not: a huge log says the same again and again. So each
kind of line has an allowance, and is no longer looked for once that is spent. The other kinds still are, so the one
rank that differs and the error in the last line are found in a log of any size.
"""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from gpurdma.diagnosis.libraries.log_format import Line, LogFormat
from gpurdma.diagnosis.libraries.registry import LIBRARIES
from gpurdma.job.logs.windows import MARGIN_BYTES, Window

MOST_WRITERS = 2_048
MOST_LINES = 10_000
MOST_REPEATS = 25_000
"""A kind's allowance: how many processes may write it, how many lines are read, and how many are passed over."""

_BEFORE_A_MARKER = 8
"""So many bytes before a marker count in telling a repeat, which keeps a channel's two directions apart."""
_LONGEST_START = 256
_RARE = 64
"""Times in a window."""

FORMATS: dict[str, LogFormat] = {name: library.log for name, library in LIBRARIES.items() if library.log}


@dataclass(eq=False)
class Kind:
    """A kind of line in one log, and how much of its allowance it has used."""

    library: str
    line: Line
    is_routine: bool
    writers: set[Hashable] = field(default_factory=set)
    lines: int = 0
    repeats: int = 0
    said: set[bytes] = field(default_factory=set)

    @cached_property
    def start(self) -> re.Pattern[bytes]:
        """Its marker, with what must follow that."""
        return _start_of_any([self.line])

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.line.pattern, re.ASCII)

    @property
    def is_spent(self) -> bool:
        return len(self.writers) > MOST_WRITERS or self.lines > MOST_LINES or self.repeats > MOST_REPEATS

    def charge(self, writer: Hashable) -> None:
        """Count a line that was read."""
        self.lines += 1
        self.writers.add(writer)

    def is_repeat(self, data: bytes, position: int) -> bool:
        """Say whether the process has written this routine line before, at a tenth of the cost of reading it."""
        gate = data.rfind(self.line.gate, max(0, position - _LONGEST_START), position + len(self.line.gate))
        end = data.find(b"\n", position, position + MARGIN_BYTES)
        if gate < 0 or end < 0:
            return False
        prefix = data[max(0, gate - _LONGEST_START) : gate].rpartition(b"\n")[2]
        # Two pods on one host's network can have the same host and pid.
        pod = prefix.partition(b" ")[0] if prefix.startswith(b"[pod/") else b""
        gist = b"".join([pod, *prefix.rsplit(None, 2)[-2:], data[position - _BEFORE_A_MARKER : end]])
        if gist in self.said:
            self.repeats += 1
            return True
        self.said.add(gist)
        return False


def _start_of_any(lines: list[Line]) -> re.Pattern[bytes]:
    return re.compile(re.escape(lines[0].marker) + b"(?:" + b"|".join(line.then for line in lines) + b")")


class _Sieve:
    """Says which texts a window holds, and searches as little as it can."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._absent_bytes: set[int] = set()
        self._present_bytes: set[int] = set()
        self._absent_texts: list[bytes] = []

    def holds(self, text: bytes) -> bool:
        """Look first for the text's bytes, which is ten times as fast, and then backwards, which is thrice as fast."""
        if not self._absent_bytes.isdisjoint(text) or any(part in text for part in self._absent_texts):
            return False
        for byte in set(text) - self._present_bytes:
            if byte not in self._data:
                self._absent_bytes.add(byte)
                return False
            self._present_bytes.add(byte)
        if self._data.rfind(text) < 0:
            self._absent_texts.append(text)
            return False
        return True


class Search:
    """The search through one log."""

    def __init__(self) -> None:
        self.gave_up = False
        """Some kind of line has spent its allowance, so the log may have more processes than were seen."""
        self._wanted: dict[bytes, dict[bytes, list[Kind]]] = {}
        """The kinds that are still looked for, by gate and by marker."""
        for library, log in FORMATS.items():
            for line in log.lines:
                markers = self._wanted.setdefault(line.gate, {})
                markers.setdefault(line.marker, []).append(Kind(library, line, line.gate == log.routine))

    def find(self, window: Window) -> list[tuple[int, Kind]]:
        """Find where each wanted line's marker begins, in the order of the log."""
        sieve = _Sieve(window.data)
        found: list[tuple[int, Kind]] = []
        for gate, markers in self._wanted.items():
            if sieve.holds(gate):
                for marker, kinds in markers.items():
                    self._drop_spent(kinds)
                    if kinds and sieve.holds(marker):
                        found += _occurrences(window, kinds)
        return sorted(found, key=lambda hit: hit[0])

    def _drop_spent(self, kinds: list[Kind]) -> None:
        for kind in [kind for kind in kinds if kind.is_spent]:
            kinds.remove(kind)
            self.gave_up = True


def _occurrences(window: Window, kinds: list[Kind]) -> Iterator[tuple[int, Kind]]:
    """Find the lines of the kinds that share a marker, in one pass."""
    for position in _candidates(window, kinds):
        for kind in kinds:
            if kind.start.match(window.data, position):
                if not (kind.is_routine and kind.is_repeat(window.data, position)):
                    yield position, kind
                break


def _candidates(window: Window, kinds: list[Kind]) -> Iterator[int]:
    """Find a marker, in order. A search for bytes is faster where it is rare, and a pattern where it is common."""
    marker = kinds[0].line.marker
    last_ones: list[int] = []
    end = window.end
    while len(last_ones) < _RARE:
        position = window.data.rfind(marker, window.start, end + len(marker) - 1)
        if position < 0:
            break
        last_ones.append(position)
        end = position
    if len(last_ones) == _RARE:
        for match in _start_of_any([kind.line for kind in kinds]).finditer(window.data, window.start):
            if match.start() >= end:
                break
            yield match.start()
    yield from reversed(last_ones)
