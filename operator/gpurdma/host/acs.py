"""Whether a bridge's Access Control Services send peer traffic up to the CPU."""

import os

_FIRST_EXTENDED_CAPABILITY = 0x100
_MOST_CAPABILITIES = 480
_ACS = 0x000D
_CONTROL = 6
_REDIRECTING = (
    0x04 | 0x08 | 0x20
)  # request redirect, completion redirect, egress control: as the kernel counts


def redirects(bridge_path: str) -> bool | None:
    """None if its configuration cannot be read: without CAP_SYS_ADMIN, reads stop silently at 64 bytes."""
    try:
        with open(f"{bridge_path}/config", "rb", buffering=0) as config:
            return _search(config.fileno())
    except OSError:
        return None


def _search(config: int) -> bool | None:
    # Each word read is a bus cycle, or an exit from a VM, so follow the list and read no more.
    if not os.pread(config, 4, _FIRST_EXTENDED_CAPABILITY):
        is_conventional = bool(os.pread(config, 4, _FIRST_EXTENDED_CAPABILITY - 4))
        return False if is_conventional else None
    offset = _FIRST_EXTENDED_CAPABILITY
    for _ in range(_MOST_CAPABILITIES):
        capability = os.pread(config, 8, offset)
        header = int.from_bytes(capability[:4], "little")
        if len(capability) < 4 or header == 0xFFFFFFFF:
            return None
        if header & 0xFFFF == _ACS:
            return bool(capability[_CONTROL] & _REDIRECTING) if len(capability) == 8 else None
        offset = header >> 20 & 0xFFC
        if offset < _FIRST_EXTENDED_CAPABILITY:
            return False
    return None
