"""Reads of sysfs and procfs. A device can vanish at any moment, so what cannot be read is None."""

import os

from gpurdma.host.stalls import read_file
from gpurdma.model.failure import errno_symbol


def read(path: str) -> str | None:
    """Read a text file, without the white space round it."""
    try:
        return read_file(path).decode(errors="replace").strip()
    except OSError:
        return None


def read_bytes(path: str, most: int) -> bytes:
    """Read the start of a file, or nothing."""
    try:
        return read_file(path, most)
    except OSError:
        return b""


def read_error(path: str) -> str | None:
    """Name the errno with which a file cannot be read, if it cannot."""
    try:
        read_file(path)
    except OSError as error:
        return errno_symbol(error.errno or 0)
    return None


def read_int(path: str) -> int | None:
    """Read a file that holds one integer, in decimal or with 0x."""
    try:
        return int(read(path) or "", 0)
    except ValueError:
        return None


def read_number(path: str) -> float | None:
    """Read the number that starts a text such as "400 Gb/sec (4X NDR)"."""
    first = (read(path) or "").partition(" ")[0]
    return float(first) if first.replace(".", "", 1).isdecimal() else None


def entries(path: str) -> list[str]:
    """List the names in a folder, in order. One that cannot be read has none."""
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def link_target(path: str) -> str | None:
    """Find where a link leads. The links of sysfs pass through no other link, so one step is enough."""
    try:
        return os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))
    except OSError:
        return None


def link_name(path: str) -> str | None:
    """Read the last name of the path that a link holds, such as that of a driver."""
    try:
        return os.readlink(path).rstrip("/").rpartition("/")[2]
    except OSError:
        return None
