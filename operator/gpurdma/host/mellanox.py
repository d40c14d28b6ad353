"""Functions with a ConnectX's vendor that are not what they seem: NVSwitch management, and Data Direct."""

from collections.abc import Iterable

from gpurdma.host import vpd
from gpurdma.host.files import entries, read, read_number
from gpurdma.host.pci import Function, Functions

_VENDOR = 0x15B3
_DATA_DIRECT = "15b3:2100"
_INFINIBAND_CLASS = 0x0207
_MANAGEMENT_BOARDS = ("MT_0000001121", "NVD0000000079")


class Mellanox:
    """The node's Mellanox functions, sorted by what they are for."""

    def __init__(self, functions: Functions, boot: str | None) -> None:
        self._boot = boot
        own = [f for f in functions.values() if f.vendor == _VENDOR and f.physical == f.address]
        self._cards = [f for f in own if f.device_id != _DATA_DIRECT and f.device_class != 0x0604]
        # Only some functions of the management device carry its mark.
        self.management_slots = {f.slot for f in self._cards if self._manages_nvswitches(f)}
        self.data_direct = [f for f in own if f.device_id == _DATA_DIRECT and f.driver]
        by_uuid = {self._uuid(f): f for f in self.data_direct}
        self._direct_of = {
            card.address: by_uuid[uuid]
            for card in self._cards
            if by_uuid and (uuid := self._uuid(card)) and uuid in by_uuid
        }

    def _uuid(self, function: Function) -> bytes | None:
        return (vpd.fields(function, self._boot) or {}).get(b"V3")

    def _manages_nvswitches(self, function: Function) -> bool:
        if function.device_class not in (_INFINIBAND_CLASS, None):
            return False
        devices = f"{function.path}/infiniband"
        # No card that reaches a network is built for two lanes.
        return (
            read_number(f"{function.path}/max_link_width") == 2
            or any(read(f"{devices}/{name}/board_id") in _MANAGEMENT_BOARDS for name in entries(devices))
            or any(b"SMDL=SW_MNG" in text for text in (vpd.fields(function, self._boot) or {}).values())
        )

    def data_direct_of(self, nic: Function) -> Function | None:
        """The second function, on a GPU's switch, through which this NIC reaches that GPU."""
        return self._direct_of.get(nic.physical)

    def _unmatched(self) -> list[Function]:
        matched = {function.address for function in self._direct_of.values()}
        return [function for function in self.data_direct if function.address not in matched]

    def _all_read(self, functions: Iterable[Function]) -> bool:
        return all(self._uuid(function) for function in functions)

    def unreadable(self) -> list[str]:
        """Data Direct functions whose NIC cannot be told."""
        orphans = {function.address for function in self.orphans()}
        return [function.address for function in self._unmatched() if function.address not in orphans]

    def orphans(self) -> list[Function]:
        """Data Direct functions whose NIC is not on the bus."""
        matched = [card for card in self._cards if card.address in self._direct_of]
        models, slots = {None, *(card.device_id for card in matched)}, {card.slot for card in matched}
        like = [card for card in self._cards if card.device_id in models and card.slot not in slots]
        return [function for function in self._unmatched() if matched and self._all_read([function, *like])]
