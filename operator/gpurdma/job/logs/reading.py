"""Reads one log as a stream, into a summary whose size does not grow with the log's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import BinaryIO

from gpurdma.diagnosis.libraries.log_facts import Fact
from gpurdma.job.logs.records import Record, Writer, record_at
from gpurdma.job.logs.search import FORMATS, Kind, Search
from gpurdma.job.logs.testimony import Testimony
from gpurdma.job.logs.windows import WINDOW_BYTES, windows

_WINDOWS_FOR_MENTIONS = 4
_RAY_REPEATS = "x across cluster]"

_SPEAKS_AS = {"rccl": "nccl", "aws-ofi-nccl": "nccl"}
"""The libraries whose lines are part of another's account of the same connections."""


@dataclass
class Log:
    """What one log holds."""

    testimonies: defaultdict[tuple[Writer, str], Testimony] = field(
        default_factory=lambda: defaultdict(Testimony)
    )
    """By process and library, in the order in which they first spoke."""
    libraries: set[str] = field(default_factory=set)
    """Those of which a line is known."""
    mentioned: set[str] = field(default_factory=set)
    """Those whose name is near the log's start or end."""
    records: int = 0
    """How many known ones were read."""
    is_empty: bool = True
    sampled: bool = False
    """It is so large that not every process is in here."""
    deduplicated: bool = False
    """Ray has left out lines that it took for repeats."""


def chunks_of(stream: BinaryIO) -> Iterator[bytes]:
    """Yield a file's bytes. Its lines would not do, as one may have a gigabyte."""
    return iter(partial(stream.read, WINDOW_BYTES), b"")


def read_log(chunks: Iterable[bytes]) -> Log:
    """Read a log from chunks of any size, or from lines with their ends. An archive raises CompressedLogError."""
    log = Log()
    search = Search()
    pods: dict[Writer, str] = {}
    last_data = b""
    for number, window in enumerate(windows(chunks)):
        if number < _WINDOWS_FOR_MENTIONS:
            log.mentioned |= _mentioned(window.data)
        if not window.is_last:
            last_data = window.data
        log.is_empty = log.is_empty and not window.data.strip()
        for position, kind in search.find(window):
            record = record_at(window, position, FORMATS[kind.library].origin)
            writer = _with_pod(record.writer, pods, log)
            kind.charge(writer)
            _take(log, kind, record, writer)
    log.mentioned |= _mentioned(last_data)
    log.sampled = search.gave_up
    return log


def _mentioned(data: bytes) -> set[str]:
    lower = data.lower()
    return {name for name, log in FORMATS.items() if any(word in lower for word in log.mentions)}


def _with_pod(writer: Writer, pods: dict[Writer, str], log: Log) -> Writer:
    """Keep a process in its pod, although a long progress bar has pushed kubectl's prefix out of sight of some lines."""
    if writer.host is None or not (writer.pod or pods):
        return writer
    if writer.pod is None:
        return writer._replace(pod=pods.get(writer))
    podless = writer._replace(pod=None)
    if podless not in pods:
        for library in FORMATS:
            if (podless, library) in log.testimonies:
                log.testimonies[writer, library] = log.testimonies.pop((podless, library))
    pods[podless] = writer.pod
    return writer


def _take(log: Log, kind: Kind, record: Record, writer: Writer) -> None:
    found = kind.pattern.search(record.text)
    if found is None:
        return
    log.records += 1
    log.libraries.add(kind.library)
    log.deduplicated = log.deduplicated or _RAY_REPEATS in record.line
    for fact in kind.line.read(found):
        testimony = log.testimonies[writer, _SPEAKS_AS.get(kind.library, kind.library)]
        testimony.hear(_shared(fact), record, kind.library, log.records)


@lru_cache(maxsize=1024)
def _shared(fact: Fact) -> Fact:
    """Give one object for equal facts, since thousands of processes say the same."""
    return fact
