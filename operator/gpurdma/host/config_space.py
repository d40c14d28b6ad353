"""Registers of a function's configuration space. Without CAP_SYS_ADMIN, reads stop silently at 64 bytes."""

import os

from gpurdma.host.files import read_bytes

_FIRST_EXTENDED_CAPABILITY = 0x100
_MOST_CAPABILITIES = 480
_ACS = 0x000D
_ATS = 0x000F
_ATS_ENABLED = 0x8000
_CAPABILITY_LIST = 0x34
_PCI_EXPRESS = 0x10
_RELAXED_ORDERING = 0x10


def acs_control(path: str) -> int | None:
    """Read a bridge's Access Control Services: 0 if it has none, and None if they cannot be read."""
    return _extended_control(path, _ACS)


def uses_ats(path: str) -> bool:
    """Say whether the function translates addresses itself, so that its requests need not pass the IOMMU."""
    return bool((_extended_control(path, _ATS) or 0) & _ATS_ENABLED)


def relaxed_ordering(path: str) -> bool | None:
    """Say whether the function may use relaxed ordering, where that can be read."""
    config = read_bytes(f"{path}/config", _FIRST_EXTENDED_CAPABILITY)
    if len(config) < _FIRST_EXTENDED_CAPABILITY:
        return None
    offset = config[_CAPABILITY_LIST] & 0xFC
    for _ in range(_MOST_CAPABILITIES):
        if not offset:
            break
        if config[offset] == _PCI_EXPRESS:
            # In a VF the whole Device Control register is reserved, and reads as zero.
            control = int.from_bytes(config[offset + 8 : offset + 10], "little")
            return bool(control & _RELAXED_ORDERING) if control else None
        offset = config[offset + 1] & 0xFC
    return None


def _extended_control(path: str, wanted: int) -> int | None:
    """Read an extended capability's control register: 0 if there is none, and None if it cannot be read."""
    try:
        with open(f"{path}/config", "rb", buffering=0) as config:
            return _search(config.fileno(), wanted)
    except OSError:
        return None


def _search(config: int, wanted: int) -> int | None:
    """Walk the list of extended capabilities in an open configuration space, up to the wanted one."""
    # Each word read is a bus cycle, or an exit from a VM, so follow the list and read no more.
    if not os.pread(config, 4, _FIRST_EXTENDED_CAPABILITY):
        is_conventional = bool(os.pread(config, 4, _FIRST_EXTENDED_CAPABILITY - 4))
        return 0 if is_conventional else None
    offset = _FIRST_EXTENDED_CAPABILITY
    for _ in range(_MOST_CAPABILITIES):
        capability = os.pread(config, 8, offset)
        header = int.from_bytes(capability[:4], "little")
        if len(capability) < 4 or header == 0xFFFFFFFF:
            return None
        if header & 0xFFFF == wanted:
            return int.from_bytes(capability[6:], "little") if len(capability) == 8 else None
        offset = header >> 20 & 0xFFC
        if offset < _FIRST_EXTENDED_CAPABILITY:
            return 0
    return None
