"""Cuts the record around a marker out of its line, and says who wrote it and when.

A record is what a library wrote in one call. A launcher or a runtime puts its own prefix before it, and processes that
share a pipe can leave several records on one line.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from gpurdma.diagnosis.libraries.log_format import CUT
from gpurdma.job.logs.windows import COLOUR, MARGIN_BYTES, Window

_JSON_ESCAPE = re.compile(r'\\u00([0-9a-fA-F]{2})|\\(["\\/nrt])')
_JSON_LETTERS = {"n": "\r", "r": "\r", "t": "\t"}
_TEXT_COLOUR = re.compile(COLOUR.pattern.decode())

_POD = re.compile(r"\[pod/([a-z0-9.-]{1,253}+)/")
_RAY = re.compile(r"pid=(?P<pid>\d{1,9}+)(?:, ip=(?P<host>[0-9a-f.:]{1,45}+))?\)")
_RANKS = (
    re.compile(r"\[rank(\d{1,9}+)\]"),  # PyTorch
    re.compile(r"\[\d++,(\d{1,9}+)\]<std"),  # Open MPI's --tag-output
    re.compile(r"^ *+(\d{1,9}+): "),  # Slurm's --label
    re.compile(r"^\[(\d{1,9}+)\] "),  # MPICH's -prepend-rank
)
_TIME = re.compile(
    r"\d{4}-?\d\d-?\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d{1,9}+)?(?P<zone>Z|[+-]\d\d:?\d\d)?", re.ASCII
)
_MOST_SIGHTINGS = 32


class Writer(NamedTuple):
    """A process, as far as a line tells it from others."""

    pod: str | None
    host: str | None
    pid: int | None
    launcher_rank: int | None = None
    """Only where nothing else tells."""


@dataclass(slots=True)
class Record:
    """One record."""

    text: str
    line: str
    """The whole line, as far as it is seen."""
    writer: Writer
    gpu: int | None
    epoch: str | None

    @property
    def time(self) -> datetime | None:
        """When it was written. A time with a zone is preferred to one without."""
        if self.epoch:
            return datetime.fromtimestamp(float(self.epoch), UTC)
        for found in sorted(_TIME.finditer(self.line), key=lambda found: not found["zone"]):
            with suppress(ValueError, OverflowError):
                moment = datetime.fromisoformat(found[0])
                if moment.year in range(2000, 3000):
                    return moment.astimezone(UTC) if moment.tzinfo else moment
        return None


def record_at(window: Window, position: int, origin: re.Pattern[str] | None) -> Record:
    """Cut out the record whose marker begins here. `origin` matches the start of its library's records."""
    before = window.data[max(0, position - MARGIN_BYTES) : position].rpartition(b"\n")[2]
    after, newline, _ = window.data[position : position + MARGIN_BYTES].partition(b"\n")
    head = _plain(before)
    line = head + _plain(after)
    # A progress bar leaves lone carriage returns. They end a record, and not the line that a launcher has labelled.
    start = head.rfind("\r") + 1
    end = line.find("\r", len(head))
    is_cut = end < 0 and not newline and window.is_last and position + len(after) == len(window.data)
    if end < 0:
        end = len(line)

    own = None
    prefix_end = len(head)
    shares_line = False
    for found in origin.finditer(line, start, end) if origin else ():
        if found.start() > len(head):
            end = _start_of_joined(found, window)
            is_cut = False
            break
        if own:
            shares_line = True
        else:
            prefix_end = found.start()
        own = found
    fields = own.groupdict() if own else {}
    host = fields.get("host")
    if own and host and shares_line:
        host = line[_start_of_joined(own, window) : own.end("host")]
    writer = _writer(line[:prefix_end], start, host, fields.get("pid"))
    gpu = int(fields["gpu"]) if "gpu" in fields else -1
    text = line[own.start() if own else start : end]
    if is_cut:
        text += CUT
    return Record(text, line, writer, gpu if gpu >= 0 else None, fields.get("epoch"))


def _plain(raw: bytes) -> str:
    """Decode a piece of a line, without the escapes of a JSON log and without colours."""
    text = raw.decode("ascii", "ignore")
    if "\\" in text:
        text = _JSON_ESCAPE.sub(_unescaped, text)
    return _TEXT_COLOUR.sub("", text) if "\x1b" in text else text


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else _JSON_LETTERS.get(escape[2], escape[2])


def _start_of_joined(origin: re.Match[str], window: Window) -> int:
    """Find where a record begins that follows another on its line.

    Its host's name may have run together with the last word of the other. The process's other records show the name:
    it is the shortest ending of that word before which they have no further letter.
    """
    if "host" not in origin.re.groupindex or origin.start("host") != origin.start():
        return origin.start()
    word = origin["host"]
    pid = f":{origin['pid']}:".encode()
    shortest = len(word)
    position = 0
    for _ in range(_MOST_SIGHTINGS):
        position = window.data.find(pid, position + 1)
        if position < 0:
            break
        name = re.split(rb"[^\w.-]", window.data[max(0, position - len(word)) : position])[-1].decode()
        if name and word.endswith(name):
            shortest = min(shortest, len(name))
    return origin.end("host") - shortest


def _writer(prefix: str, record_start: int, host: str | None, pid: str | None) -> Writer:
    """Say who wrote a record. Where the library does not name its process, the launcher's prefix may."""
    pods = _POD.findall(prefix)
    pod = pods[-1] if pods else None
    if host and pid:
        return Writer(pod, host, int(pid))
    own_prefix = prefix[record_start:]
    if ray := _RAY.search(own_prefix):
        return Writer(pod, ray["host"], int(ray["pid"]))
    for pattern in _RANKS:
        if rank := pattern.search(own_prefix):
            return Writer(pod, None, None, int(rank[1]))
    return Writer(pod, None, int(pid) if pid else None)
