"""A PCI function's Vital Product Data (VPD), which only root may read."""

import os
import re
from functools import lru_cache

from gpurdma.host.pci import Function
from gpurdma.host.stalls import read_file

_LARGE_RESOURCE = 0x80
_PRODUCT_NAME = 0x82
_READ_ONLY_FIELDS = 0x90
_HEADER_BYTES = 3
_NAME = b"name"
_INFINIBAND_GBPS = {"FDR": 56, "EDR": 100, "HDR100": 100, "HDR": 200, "NDR200": 200, "NDR": 400, "XDR": 800}


def _resource(vpd: bytes, tag: int) -> bytes:
    """Find the resource with this tag. Each starts with its tag and a 16-bit length."""
    while len(vpd) > _HEADER_BYTES and vpd[0] & _LARGE_RESOURCE:
        end = _HEADER_BYTES + int.from_bytes(vpd[1:_HEADER_BYTES], "little")
        if vpd[0] == tag:
            return vpd[_HEADER_BYTES:end]
        vpd = vpd[end:]
    return b""


def parse(vpd: bytes) -> dict[bytes, bytes]:
    """Parse the product's name and the read-only fields. Each of those starts with two letters and an 8-bit length."""
    found = {_NAME: _resource(vpd, _PRODUCT_NAME)}
    rest = _resource(vpd, _READ_ONLY_FIELDS)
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


def rated_gbps(product: dict[bytes, bytes], link_layer: str | None) -> int | None:
    """Give the rate of a card's ports on this link layer, where its name tells. Of several, the lowest counts."""
    name = text(product.get(_NAME)) or ""
    if link_layer == "InfiniBand":
        rates = [_INFINIBAND_GBPS[word] for word in re.findall(r"\w+", name) if word in _INFINIBAND_GBPS]
    else:
        rates = [int(number) for number in re.findall(r"(?<![0-9.])([0-9]{1,4}) ?GbE", name)]
    return min(rates, default=None)
