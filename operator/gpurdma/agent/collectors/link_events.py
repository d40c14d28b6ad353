"""Collects which network interfaces were switched off or left the host, from the kernel's routing messages.

In sysfs, `ip link set down` and `up` between two readings look just like a cable that dropped. The socket only
receives, and only from the kernel. Its messages begin with two fixed headers, which is all that is needed of them.
"""

import errno
import logging
import socket
import struct

log = logging.getLogger(__name__)

_RTMGRP_LINK = 1
_RTM_NEWLINK = 16
_RTM_DELLINK = 17
_IFF_UP = 0x1
_HEADERS = struct.Struct("=4xH10xB3xiI")
"""The type from `nlmsghdr`, and then the family, the index and the flags from `ifinfomsg`."""
_BUFFER_BYTES = 1 << 20
_MOST_MESSAGES = 10_000


class LinkEvents:
    """Keeps the kernel's messages about interfaces between two readings."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._has_tried = False

    def subscribe(self) -> None:
        """Begin to receive, unless that has been tried."""
        if self._has_tried:
            return
        self._has_tried = True
        try:
            self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
            self._socket.setblocking(False)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
            self._socket.bind((0, _RTMGRP_LINK))
        except OSError as error:
            log.warning("An interface that is switched off only briefly will count as a drop: %s", error)

    def switched_off(self) -> set[int]:
        """Give the indexes of the interfaces that were down or gone at some time since the last call."""
        indexes: set[int] = set()
        if self._socket is None:
            return indexes
        for _ in range(_MOST_MESSAGES):
            try:
                # The kernel sends one event in each datagram, and discards what is not asked for.
                message = self._socket.recv(_HEADERS.size)
            except OSError as error:
                if error.errno == errno.ENOBUFS:
                    continue
                break
            kind, family, index, flags = _HEADERS.unpack(message.ljust(_HEADERS.size, b"\0"))
            is_off = kind == _RTM_DELLINK or (kind == _RTM_NEWLINK and not flags & _IFF_UP)
            if is_off and family == socket.AF_UNSPEC:
                indexes.add(index)
        return indexes
