"""Cuts a stream of bytes into overlapping windows of a bounded size, however long its lines are."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

WINDOW_BYTES = 256 << 10
MARGIN_BYTES = 1024
"""How much of a line is seen on either side of its marker."""

COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,32}+[A-Za-z]")
_MOST_COLOURS = 200_000
"""After this many, colours are taken out only around a marker, and no longer from the middle of one."""

_ARCHIVES = {
    b"\x1f\x8b\x08": ("gzip", "zcat"),
    b"\x28\xb5\x2f\xfd": ("zstd", "zstdcat"),
    b"\xfd7zXZ\x00": ("xz", "xzcat"),
    b"BZh9": ("bzip2", "bzcat"),
    b"PK\x03\x04": ("zip", "unzip -p"),
}
_CRI_START = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.+Z-]++ (?P<stream>stdout|stderr) (?P<tag>[FP]) ")


class CompressedLogError(Exception):
    """The log is an archive. The message follows the log's name."""


@dataclass(frozen=True)
class Window:
    """A stretch of the log. A marker belongs to the window in which it begins between `start` and `end`."""

    data: bytes
    start: int
    end: int
    is_last: bool = False


def windows(chunks: Iterable[bytes]) -> Iterator[Window]:
    """Yield the log's windows, without colours and NULs. Dropping the NULs also makes ASCII of UTF-16."""
    kept = b""
    start = 0
    colours = 0
    for block in _whole_records(_blocks(chunks)):
        data = kept + block
        if b"\0" in data:
            data = data.replace(b"\0", b"")
        if colours < _MOST_COLOURS and b"\x1b" in data:
            data, count = COLOUR.subn(b"", data)
            colours += count
        end = max(start, len(data) - MARGIN_BYTES)
        yield Window(data, start, end)
        start = min(end, MARGIN_BYTES)
        kept = data[end - start :]
    yield Window(kept, start, len(kept), is_last=True)


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup chunks of any size into blocks of one size, so that the answer does not hang on how bytes arrive."""
    waiting = bytearray()
    for chunk in chunks:
        if not waiting and len(chunk) == WINDOW_BYTES:
            yield chunk
            continue
        waiting += chunk
        while len(waiting) >= WINDOW_BYTES:
            yield bytes(waiting[:WINDOW_BYTES])
            del waiting[:WINDOW_BYTES]
    yield bytes(waiting)


def _whole_records(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Look at the first block to see what kind of file this is, and undo what its writer did to the lines."""
    first = next(blocks)
    for magic, (name, program) in _ARCHIVES.items():
        if first.startswith(magic):
            raise CompressedLogError(
                f"is compressed with {name}: pipe it through `{program}`, and give --log -"
            )
    every = chain([first], blocks)
    return _joined_parts(every) if _CRI_START.match(first) else every


def _joined_parts(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Join the lines that a container runtime has written in parts, of which all but the last have the tag P."""
    unfinished_line = b""
    open_stream = None
    for block in blocks:
        text = unfinished_line + block
        cut = text.rfind(b"\n") + 1 or len(text)
        unfinished_line = text[cut:]
        if open_stream is None and b" P " not in text:
            yield text[:cut]
            continue
        pieces = []
        for line in text[:cut].splitlines(keepends=True):
            start = _CRI_START.match(line)
            piece = line
            if start and start["stream"] == open_stream:
                piece = line[start.end() :]
            elif start and open_stream:
                piece = b"\n" + line
            if start:
                open_stream = start["stream"] if start["tag"] == b"P" else None
            pieces.append(piece.removesuffix(b"\n") if open_stream else piece)
        yield b"".join(pieces)
    yield unfinished_line
