"""Collects what the kernel has logged about GPUs, NICs and PCIe, from /dev/kmsg."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpurdma.agent.collectors.collector import Failed, NotHere
from gpurdma.agent.collectors.kernel_lines import event_of
from gpurdma.agent.watching.readings import KernelEvent, LogReading, Meaning

_RECORD = re.compile(rb"[0-7],(?P<sequence>[0-9]{1,20}),(?P<microseconds>[0-9]{1,16}),[^;]*;")
"""The start of a record of the kernel's own. What user space writes has a facility, and so a priority of 8 or more."""
_LONGEST_RECORD = 8192
_LONGEST_LINE = 512
_MOST_LINES = 20_000
"""One reading takes no more. The rest waits for the next, or the kernel overwrites it."""
_MOST_EVENTS = 256
_MERE_HISTORY = (Meaning.NOTHING_MORE, Meaning.GPU_ERROR)
_OVERFLOW = KernelEvent(None, "The kernel log overflowed, so some of its lines were not read.")


class KernelLog:
    """Reads the log from its oldest record on, and then what each reading finds added."""

    def __init__(self, root: Path) -> None:
        self._path = root / "dev/kmsg"
        self._descriptor: int | None = None
        self._unfinished = b""
        self._has_caught_up = False
        self._has_overflowed = False

    def read(self, after: int) -> LogReading | NotHere | Failed:
        """Give the events of the records that are new, and whose sequence numbers are above `after`."""
        is_backlog = not self._has_caught_up
        firsts: dict[KernelEvent, float] = {}
        counts: Counter[KernelEvent] = Counter()
        try:
            for line in self._lines():
                record = _RECORD.match(line)
                if record is None or int(record["sequence"]) <= after:
                    continue
                event = event_of(line[record.end() :][:_LONGEST_LINE].decode("ascii", "replace"))
                if event is None:
                    continue
                after = int(record["sequence"])
                if event in firsts or len(firsts) < _MOST_EVENTS or event.meaning not in _MERE_HISTORY:
                    firsts[event] = firsts.pop(event, int(record["microseconds"]) / 1e6)
                    counts[event] += 1
        except FileNotFoundError:
            self._has_caught_up = True
            return NotHere(f"there is no {self._path}")
        except OSError as error:
            return Failed(f"{self._path} cannot be read: {error.strerror}")
        events = [replace(event, uptime=uptime, count=counts[event]) for event, uptime in firsts.items()]
        if self._has_overflowed and not is_backlog:
            events.append(_OVERFLOW)
        return LogReading(events, after, is_backlog)

    def _lines(self) -> Iterator[bytes]:
        """Give the lines that are there, without waiting for more."""
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        self._has_overflowed = False
        taken = 0
        while taken < _MOST_LINES:
            try:
                data = os.read(self._descriptor, _LONGEST_RECORD)
            except BlockingIOError:
                data = b""
            except BrokenPipeError:
                # The next read gives the oldest record that is left.
                self._has_overflowed = True
                taken += 1
                continue
            if not data:
                self._has_caught_up = True
                return
            *lines, unfinished = (self._unfinished + data).split(b"\n")
            self._unfinished = unfinished[:_LONGEST_RECORD]
            taken += len(lines) or 1
            yield from lines
