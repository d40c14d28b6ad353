"""Keeps a read that never returns from stopping a scan.

Many files in sysfs are answered by a device's firmware, and a read of one cannot be interrupted. So a scan runs on a
thread that can be left behind. A file that holds it up is set aside until that read returns, and the scan starts
again, with ETIMEDOUT for that file.
"""

import errno
import io
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import NamedTuple, TypeVar

T = TypeVar("T")

READ_TIMEOUT = 10.0
_PORT = re.compile(r".*/infiniband/[^/]+/ports/[^/]+/")


class _Read(NamedTuple):
    path: str
    began: float


_reads: dict[int, _Read] = {}
"""The read that each thread is in."""
_stalled: dict[int, str] = {}
"""The real path of each read that is overdue, by its thread."""


def stalled_files() -> list[str]:
    """List the files that are set aside."""
    return sorted(set(_stalled.copy().values()))


def _is_set_aside(path: str) -> bool:
    """Say whether this file has stalled. All files of a port stall together, as one firmware answers them."""
    real = os.path.realpath(path)
    for stalled in stalled_files():
        port = _PORT.match(stalled)
        if real == stalled or (port and real.startswith(port[0])):
            return True
    return False


def read_file(path: str, most: int | None = None) -> bytes:
    """Read a file, or its first `most` bytes. Raises OSError, at once where the file is set aside."""
    if _stalled and _is_set_aside(path):
        raise OSError(errno.ETIMEDOUT, "an earlier read has not returned", path)
    thread = threading.get_ident()
    _reads[thread] = _Read(path, time.monotonic())
    try:
        return _read(path, most)
    finally:
        del _reads[thread]
        _stalled.pop(thread, None)


def _read(path: str, most: int | None) -> bytes:
    """Read without a file object, which makes system calls of its own. The agent reads over a thousand files a look."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if most is not None:
            return os.read(descriptor, most)
        return b"".join(iter(lambda: os.read(descriptor, io.DEFAULT_BUFFER_SIZE), b""))
    finally:
        os.close(descriptor)


def past_stalls(scan: Callable[[], T], timeout: float) -> T:
    """Run `scan`, and run it again without each file that holds it up for `timeout` seconds."""
    while True:
        outcome: Future[T] = Future()
        thread = threading.Thread(target=_settle, args=(outcome, scan), daemon=True)
        thread.start()
        assert thread.ident is not None
        while not _set_aside_if_overdue(thread.ident, timeout):
            if wait([outcome], timeout / 10).done:
                return outcome.result()


def _settle(outcome: Future[T], scan: Callable[[], T]) -> None:
    try:
        outcome.set_result(scan())
    except BaseException as error:
        outcome.set_exception(error)


def _set_aside_if_overdue(thread: int, timeout: float) -> bool:
    read = _reads.get(thread)
    if read is None or time.monotonic() - read.began < timeout:
        return False
    _stalled[thread] = os.path.realpath(read.path)
    if _reads.get(thread) is not read:
        # It has returned at this very moment, and so would never take the file off the list.
        _stalled.pop(thread, None)
        return False
    return True
