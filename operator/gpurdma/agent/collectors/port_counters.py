"""Collects the state and the error counters of each rail's port.

Firmware answers many of these files, so a read can hang, or fail and log a line each time. Hence only rails are read,
and a file that has refused is left alone until its device is made anew.
"""

import errno
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpurdma.agent.collectors.link_events import LinkEvents
from gpurdma.agent.identity import DeviceId
from gpurdma.agent.watching.readings import PortReading, Rail
from gpurdma.host.files import entries, read, read_bytes, read_int
from gpurdma.host.stalls import READ_TIMEOUT, past_stalls, read_file
from gpurdma.model.counters import CARRIER_DROPS, COUNTERS, URGENT

_INTERFACE_UP = 0x1
_LONGEST_VALUE = 21
"""Twenty digits and the end of the line."""
_PASSING_ERRORS = (errno.ENOENT, errno.ENODEV, errno.ETIMEDOUT, errno.EINTR, errno.EMFILE, errno.ENOMEM)
"""These are no refusal: the device is going away, its port is set aside for a hung read, or we are short of something."""


@dataclass
class _Port:
    """Where one port's files are."""

    folder: str
    inode: int
    """sysfs gives the folder another when the device is made anew."""
    listed_for: Rail | None = None
    """Each scan makes its rails anew, and so has their counters listed again."""
    counters: list[str] = field(default_factory=list)
    urgent_counters: list[str] = field(default_factory=list)
    refused: set[str] = field(default_factory=set)
    interface: str | None = None
    """The folder of its network interface, on Ethernet."""
    interface_index: int | None = None
    carrier_drops: int | None = None


class PortCounters:
    """Reads the ports of one machine, again and again."""

    def __init__(self, root: Path, read_timeout: float = READ_TIMEOUT) -> None:
        self._root = root
        self._read_timeout = read_timeout
        self._ports: dict[DeviceId, _Port] = {}
        self._link_events = LinkEvents()

    def read(self, rails: Iterable[Rail], *, everything: bool) -> dict[DeviceId, PortReading]:
        """Read each rail's state with its urgent counters, or with all."""
        readings = past_stalls(
            lambda: {rail.id: self._read_rail(rail, everything=everything) for rail in rails},
            self._read_timeout,
        )
        # This comes last, so that it holds the cause of every drop that was read.
        switched_off = self._link_events.switched_off()
        self._ports = {rail: port for rail, port in self._ports.items() if rail in readings}
        for rail, port in self._ports.items():
            if port.interface_index in switched_off:
                readings[rail] = replace(readings[rail], was_switched_off=True)
        return readings

    def _read_rail(self, rail: Rail, *, everything: bool) -> PortReading:
        port = self._find(rail)
        if port is None:
            return PortReading()
        state = read_bytes(f"{port.folder}/state", _LONGEST_VALUE)
        is_up = b"ACTIVE" in state if state else None
        counters = {}
        for path in port.counters if everything else port.urgent_counters:
            value = _read_counter(port, path)
            if value is not None:
                counters[path] = value
        if rail.nic.link_layer == "Ethernet":
            if self._is_switched_off(port, rail, look_closely=everything or not is_up):
                return PortReading()
            if port.carrier_drops is not None:
                counters[CARRIER_DROPS] = port.carrier_drops
        return PortReading(f"{port.inode} {port.interface_index or bool(port.interface)}", is_up, counters)

    def _is_switched_off(self, port: _Port, rail: Rail, *, look_closely: bool) -> bool:
        """Read a port's interface and its drops. Whatever befalls it drops the carrier, so one read mostly does."""
        drops = _read_interface(port, "carrier_down_count")
        if drops is not None and drops == port.carrier_drops and not look_closely:
            return False
        index = _read_interface(port, "ifindex")
        if index is None or index != port.interface_index:
            self._find_interface(port, rail)
            drops = _read_interface(port, "carrier_down_count")
        flags = _read_interface(port, "flags")
        is_off = flags is not None and not flags & _INTERFACE_UP
        port.carrier_drops = None if is_off else drops
        return is_off

    def _find(self, rail: Rail) -> _Port | None:
        """Find a rail's port and the counters that it has, unless it is out of sight."""
        device, _, number = rail.nic.name.partition(":")
        folder = f"{self._root}/sys/class/infiniband/{device}/ports/{number or 1}"
        try:
            inode = os.stat(folder).st_ino  # noqa: PTH116
        except OSError:
            return None
        port = self._ports.get(rail.id)
        if port is None or port.inode != inode:
            port = self._ports[rail.id] = _Port(folder, inode)
        port.folder = folder
        # The kernel makes a port's folder before its counters.
        if rail is not port.listed_for or not port.counters:
            port.listed_for = rail
            present = {
                f"{kind}/{name}"
                for kind in ("counters", "hw_counters")
                for name in entries(f"{folder}/{kind}")
            }
            port.counters = [path for path in COUNTERS if path in present]
            port.urgent_counters = [path for path in port.counters if COUNTERS[path].signal in URGENT]
        return port

    def _find_interface(self, port: _Port, rail: Rail) -> None:
        """Find the interface of the port's first GID, as a bond is, or else the first of its PCI function."""
        function = f"{self._root}/sys/bus/pci/devices/{rail.nic.pci}/net"
        of_first_gid = read(f"{port.folder}/gid_attrs/ndevs/0") or read(f"{port.folder}/../../parent")
        folders = [f"{function}/{name}" for name in entries(function)]
        if of_first_gid:
            folders = [f"{self._root}/sys/class/net/{of_first_gid}", f"{function}/{of_first_gid}", *folders]
        port.interface = next(filter(os.path.isdir, folders), None)
        port.interface_index = _read_interface(port, "ifindex")
        # The running kernel's messages say nothing of a copy of sysfs.
        if port.interface and os.path.realpath(port.interface).startswith("/sys/"):
            self._link_events.subscribe()


def _read_interface(port: _Port, name: str) -> int | None:
    """Read a number of the port's network interface, if it has one."""
    return read_int(f"{port.interface}/{name}") if port.interface else None


def _read_counter(port: _Port, path: str) -> int | None:
    """Read a counter, unless it has refused before. Old kernels refuse with the text "N/A (no PMA)"."""
    if path in port.refused:
        return None
    try:
        text = read_file(f"{port.folder}/{path}", _LONGEST_VALUE + 1)
    except OSError as error:
        if error.errno not in _PASSING_ERRORS:
            port.refused.add(path)
        return None
    if text.startswith(b"N/A"):
        port.refused.add(path)
    return int(text) if len(text) <= _LONGEST_VALUE and text.strip().isdigit() else None
