"""Functions with a ConnectX's vendor that are not what they seem: NVSwitch management, and Data Direct.

Their Vital Product Data (VPD) tells them apart. Only root may read it.
"""

import os
from functools import lru_cache

from gpurdma.host.files import entries, read, read_number
from gpurdma.host.pci import BRIDGE_CLASS, Function, Functions
from gpurdma.host.stalls import read_file

_VENDOR = 0x15B3
_DATA_DIRECT = "15b3:2100"
_INFINIBAND_CLASS = 0x0207
_MANAGEMENT_BOARDS = ("MT_0000001121", "NVD0000000079")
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


def vpd_fields(vpd: bytes) -> dict[bytes, bytes]:
    """Parse the read-only fields of a function's VPD. Each starts with two letters and an 8-bit length."""
    fields = {}
    rest = _read_only_resource(vpd)
    while len(rest) >= _HEADER_BYTES:
        keyword = rest[:2]
        end = _HEADER_BYTES + rest[2]
        fields[keyword] = rest[_HEADER_BYTES:end]
        rest = rest[end:]
    return fields


@lru_cache(maxsize=1024)
def _read_vpd_once(path: str, inode: int, boot: str | None) -> dict[bytes, bytes]:
    """Read VPD once a boot, as firmware serves it four bytes at a time. A NIC plugged in anew has a new inode."""
    return vpd_fields(read_file(path))


class Mellanox:
    """The node's Mellanox functions, sorted by what they are for."""

    def __init__(self, functions: Functions, boot: str | None) -> None:
        self._boot = boot
        own = [one for one in functions.values() if one.vendor == _VENDOR and not one.is_virtual]
        self._nics = [
            one for one in own if one.device_id != _DATA_DIRECT and one.device_class != BRIDGE_CLASS
        ]
        # Only some functions of the management device carry its mark.
        self.management_slots = {nic.slot for nic in self._nics if self._manages_nvswitches(nic)}
        self.data_direct = [one for one in own if one.device_id == _DATA_DIRECT and one.driver]
        self._direct_of = self._match_data_direct()

    def data_direct_of(self, nic: Function) -> Function | None:
        """Find the second function, on a GPU's switch, through which this NIC reaches that GPU."""
        return self._direct_of.get(nic.physical)

    def unreadable(self) -> list[str]:
        """Give the addresses of the Data Direct functions whose NIC cannot be told."""
        orphans = {function.address for function in self.orphans()}
        return [function.address for function in self._unmatched() if function.address not in orphans]

    def orphans(self) -> list[Function]:
        """List the Data Direct functions whose NIC is shown not to be on the bus."""
        matched = [nic for nic in self._nics if nic.address in self._direct_of]
        if not matched:
            return []
        models = {None, *(nic.device_id for nic in matched)}
        matched_slots = {nic.slot for nic in matched}
        possible_owners = [
            nic for nic in self._nics if nic.device_id in models and nic.slot not in matched_slots
        ]
        unmatched = [function for function in self._unmatched() if self._uuid(function)]
        return unmatched if all(map(self._uuid, possible_owners)) else []

    def _vpd(self, function: Function) -> dict[bytes, bytes]:
        """Give a function's VPD fields, or none where they cannot be read."""
        path = f"{function.path}/vpd"
        try:
            return _read_vpd_once(path, os.stat(path).st_ino, self._boot)
        except OSError:
            return {}

    def _uuid(self, function: Function) -> bytes | None:
        """Read the identifier that a NIC shares with its Data Direct function."""
        return self._vpd(function).get(b"V3")

    def _match_data_direct(self) -> dict[str, Function]:
        """Find each NIC's Data Direct function, by the NIC's address. On a node with none, no VPD is read."""
        if not self.data_direct:
            return {}
        by_uuid = {uuid: function for function in self.data_direct if (uuid := self._uuid(function))}
        return {
            nic.address: by_uuid[uuid] for nic in self._nics if (uuid := self._uuid(nic)) and uuid in by_uuid
        }

    def _unmatched(self) -> list[Function]:
        """List the Data Direct functions for which no NIC was found."""
        matched = {function.address for function in self._direct_of.values()}
        return [function for function in self.data_direct if function.address not in matched]

    def _manages_nvswitches(self, function: Function) -> bool:
        """Say whether a function is the one through which a baseboard's NVSwitches are managed."""
        if function.device_class not in (_INFINIBAND_CLASS, None):
            return False
        # No NIC that reaches a network is built for two lanes.
        if read_number(f"{function.path}/max_link_width") == 2:
            return True
        devices = f"{function.path}/infiniband"
        if any(read(f"{devices}/{name}/board_id") in _MANAGEMENT_BOARDS for name in entries(devices)):
            return True
        return any(b"SMDL=SW_MNG" in text for text in self._vpd(function).values())
