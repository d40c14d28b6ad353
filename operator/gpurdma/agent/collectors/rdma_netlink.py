"""Collects who holds each RDMA device's protection domains, from the kernel's RDMA netlink.

A domain counts the regions and queue pairs that are made in it, so neither is ever listed: a list of regions takes
quadratic time, and each listed queue pair costs a firmware command. pyroute2 has no RDMA family, and iproute2 would
cost a process.
"""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# From <linux/netlink.h> and <rdma/rdma_netlink.h>.
_NETLINK_RDMA = 20
_DUMP_REQUEST = 0x301
_ERROR = 2
_DONE = 3
_GET_DEVICES = 5 << 10 | 1
_GET_DOMAINS = 5 << 10 | 14
_DEVICE_INDEX = 1
_DEVICE_NAME = 2
_THREAD = 28
_KERNEL_NAME = 29
_USE_COUNT = 38
_DOMAINS = 46
_WITHOUT_FLAGS = 0x3FFF

_MESSAGE = struct.Struct("=IHHII")
"""Length, type, flags, sequence and port."""
_ATTRIBUTE = struct.Struct("=HH")
"""Length and type."""
_INDEX_ATTRIBUTE = struct.Struct("=HHI")
_LONGEST_DATAGRAM = 1 << 16
_TIMEOUT = 10


class Domain(NamedTuple):
    """A protection domain in which something is made."""

    device: str
    thread: int | None = None
    """The thread that made it, which the kernel calls its pid. None once that has ended, while its process may live."""
    module: str | None = None
    """The kernel module that made it, where no process did."""


def read_domains(root: str) -> list[Domain]:
    """List the domains in use on the devices of the machine whose sysfs is below `root`. Raises OSError."""
    if Path(f"{root}/sys/class/infiniband").stat().st_dev != Path("/sys/class").stat().st_dev:
        raise OSError("that sysfs is a copy, or another network namespace's")
    domains = []
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_RDMA) as link:
        link.settimeout(_TIMEOUT)
        for device in list(_dump(link, _GET_DEVICES)):
            name = _text(device[_DEVICE_NAME])
            which = _INDEX_ATTRIBUTE.pack(
                _INDEX_ATTRIBUTE.size, _DEVICE_INDEX, _number(device[_DEVICE_INDEX])
            )
            for message in _dump(link, _GET_DOMAINS, which):
                for _, entry in _attributes(message.get(_DOMAINS, b"")):
                    fields = dict(_attributes(entry))
                    if _number(fields.get(_USE_COUNT, b"")):
                        thread = _number(fields.get(_THREAD, b""))
                        module = _text(fields.get(_KERNEL_NAME, b""))
                        domains.append(Domain(name, thread or None, module or None))
    return domains


def _dump(link: socket.socket, command: int, attributes: bytes = b"") -> Iterator[dict[int, bytes]]:
    """Ask the kernel for a list, and give the attributes of each message of its answer."""
    link.send(_MESSAGE.pack(_MESSAGE.size + len(attributes), command, _DUMP_REQUEST, 0, 0) + attributes)
    while True:
        datagram = link.recv(_LONGEST_DATAGRAM)
        for kind, payload in _records(datagram, _MESSAGE):
            if kind not in (_ERROR, _DONE):
                yield dict(_attributes(payload))
            elif error := -int.from_bytes(payload[:4], sys.byteorder, signed=True):
                raise OSError(error, os.strerror(error))
            else:
                return


def _attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    return ((kind & _WITHOUT_FLAGS, payload) for kind, payload in _records(data, _ATTRIBUTE))


def _records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Split messages or attributes. Each begins with its length and its type, and is padded to four bytes."""
    start = 0
    while start + header.size <= len(data):
        length, kind = header.unpack_from(data, start)[:2]
        yield kind, data[start + header.size : start + length]
        start += (max(length, header.size) + 3) & ~3


def _number(raw: bytes) -> int:
    return int.from_bytes(raw, sys.byteorder)


def _text(raw: bytes) -> str:
    return raw.rstrip(b"\0").decode(errors="replace")
