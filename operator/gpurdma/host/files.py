"""Reads of sysfs and procfs. A device can vanish at any moment, so what cannot be read is None."""

import os

from gpurdma.host.stalls import read_file
from gpurdma.model.failure import errno_symbol


def read(path: str) -> str | None:
    try:
        return read_file(path).decode(errors="replace").strip()
    except OSError:
        return None


def read_bytes(path: str, most: int) -> bytes:
    """The start of a file, or nothing."""
    try:
        return read_file(path, most)
    except OSError:
        return b""


def read_error(path: str) -> str | None:
    """Why a file cannot be read."""
    try:
        read_file(path)
    except OSError as error:
        return errno_symbol(error.errno or 0)
    return None


def read_int(path: str) -> int | None:
    try:
        return int(read(path) or "", 0)
    except ValueError:
        return None


def read_number(path: str) -> float | None:
    """The number that starts a text such as "400 Gb/sec (4X NDR)"."""
    first = (read(path) or "").partition(" ")[0]
    return float(first) if first.replace(".", "", 1).isdecimal() else None


def entries(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def link_target(path: str) -> str | None:
    """Where a link leads. The links of sysfs pass through no other link, so one step is enough."""
    try:
        return os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))
    except OSError:
        return None


def link_name(path: str) -> str | None:
    try:
        return os.readlink(path).rstrip("/").rpartition("/")[2]
    except OSError:
        return None
