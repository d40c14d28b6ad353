"""Functions with a ConnectX's vendor that are not what they seem: NVSwitch management, and Data Direct.

Their Vital Product Data (VPD) tells them apart. Only root may read it.
"""

from gpurdma.host import vpd
from gpurdma.host.files import entries, read, read_number
from gpurdma.host.pci import BRIDGE_CLASS, Function, Functions

_VENDOR = 0x15B3
_DATA_DIRECT = "15b3:2100"
_INFINIBAND_CLASS = 0x0207
_MANAGEMENT_BOARDS = ("MT_0000001121", "NVD0000000079")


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

    def _uuid(self, function: Function) -> bytes | None:
        """Read the identifier that a NIC shares with its Data Direct function."""
        return vpd.fields(function, self._boot).get(b"V3")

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
        return any(b"SMDL=SW_MNG" in text for text in vpd.fields(function, self._boot).values())
