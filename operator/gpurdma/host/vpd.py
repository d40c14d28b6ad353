"""Vital Product Data, which tells NVIDIA's NIC functions apart. Only root may read it."""

import os
from functools import lru_cache

from gpurdma.host.pci import Function
from gpurdma.host.stalls import read_file

_LARGE_RESOURCE, _READ_ONLY_FIELDS = 0x80, 0x90


def _fields(data: bytes) -> dict[bytes, bytes]:
    """A resource is a tag and a 16-bit length. A field in one is two letters and an 8-bit length."""
    while len(data) > 3 and data[0] & _LARGE_RESOURCE and data[0] != _READ_ONLY_FIELDS:
        data = data[3 + int.from_bytes(data[1:3], "little") :]
    if not data.startswith(bytes([_READ_ONLY_FIELDS])):
        return {}
    fields, data = {}, data[3 : 3 + int.from_bytes(data[1:3], "little")]
    while len(data) >= 3:
        fields[data[:2]], data = data[3 : 3 + data[2]], data[3 + data[2] :]
    return fields


@lru_cache(maxsize=1024)
def _read_once(path: str, inode: int, boot: str | None) -> dict[bytes, bytes]:
    """The card's firmware serves it four bytes at a time. A card that is plugged in anew has a new inode."""
    return _fields(read_file(path))


def fields(function: Function, boot: str | None) -> dict[bytes, bytes] | None:
    path = f"{function.path}/vpd"
    try:
        return _read_once(path, os.stat(path).st_ino, boot)
    except OSError:
        return None
