"""A PCI function's Vital Product Data (VPD), which only root may read."""

import os
from functools import lru_cache

from gpurdma.host.pci import Function
from gpurdma.host.stalls import read_file

_LARGE_RESOURCE = 0x80
_READ_ONLY_FIELDS = 0x90
_HEADER_BYTES = 3


def _read_only_resource(vpd: bytes) -> bytes:
    """Find the resource that holds the read-only fields. Each starts with a tag and a 16-bit length."""
    while len(vpd) > _HEADER_BYTES and vpd[0] & _LARGE_RESOURCE:
        end = _HEADER_BYTES + int.from_bytes(vpd[1:_HEADER_BYTES], "little")
        if vpd[0] == _READ_ONLY_FIELDS:
            return vpd[_HEADER_BYTES:end]
        vpd = vpd[end:]
    return b""


def parse(vpd: bytes) -> dict[bytes, bytes]:
    """Parse the read-only fields. Each starts with two letters and an 8-bit length."""
    found = {}
    rest = _read_only_resource(vpd)
    while len(rest) >= _HEADER_BYTES:
        keyword = rest[:2]
        end = _HEADER_BYTES + rest[2]
        found[keyword] = rest[_HEADER_BYTES:end]
        rest = rest[end:]
    return found


@lru_cache(maxsize=1024)
def _read_once(path: str, inode: int, boot: str | None) -> dict[bytes, bytes]:
    """Read VPD once a boot, as firmware serves it four bytes at a time. A NIC plugged in anew has a new inode."""
    return parse(read_file(path))


def fields(function: Function, boot: str | None) -> dict[bytes, bytes]:
    """Give a function's read-only fields by their keywords, or none where they cannot be read."""
    path = f"{function.path}/vpd"
    try:
        return _read_once(path, os.stat(path).st_ino, boot)
    except OSError:
        return {}


def text(field: bytes | None) -> str | None:
    """Give a field without its padding, if it is printable ASCII."""
    content = (field or b"").strip(b" \0").decode(errors="replace")
    return content if content and content.isascii() and content.isprintable() else None
