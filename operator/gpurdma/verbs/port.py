"""What a port can do, and the addresses that it answers to."""

import ipaddress
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pyverbs.pyverbs_error import PyverbsError

from gpurdma.verbs import abi

_AMAZON = 0x1D0F
_MOST_READS = 128
"""Some devices claim 256, and a queue pair's field is one byte."""


def split_name(name: str) -> tuple[str, int]:
    """Split DEVICE or DEVICE:PORT into the device and the port's number."""
    found = re.fullmatch(r"(.*):([0-9]+)", name)
    return (found[1], int(found[2])) if found else (name, 1)


class Port:
    """One port of an open device."""

    def __init__(self, context: Any, domain: Any, number: int, sysfs: Path, *, iwarp: bool) -> None:
        self.context = context
        self.domain = domain
        self.number = number
        self.sysfs = sysfs
        device = context.query_device()
        state = context.query_port(number)
        self.efa: bool = device.vendor_id == _AMAZON
        self.roce: bool = state.link_layer == abi.LINK_LAYER_ETHERNET and not (iwarp or self.efa)
        self.lid: int = state.lid
        self.mtu: int = 128 << int(state.active_mtu)
        self.needs_gid: bool = self.efa or self.roce or bool(state.flags & abi.PORT_GRH_REQUIRED)
        self.atomics = bool(device.atomic_caps)
        self.shared_receive_queues = bool(device.max_srq)
        self.reads_sent: int = min(device.max_qp_init_rd_atom, _MOST_READS)
        self.reads_served: int = min(device.max_qp_rd_atom, _MOST_READS)
        self.deepest_queue: int = device.max_qp_wr
        self.longest_message: int = state.max_msg_sz
        self.access = abi.LOCAL_WRITE | abi.REMOTE_WRITE | abi.REMOTE_READ
        if self.efa:
            self._narrow_to_efa()
        # iWARP connects only through rdma_cm.
        self.can_read = bool(self.access & abi.REMOTE_READ) and not iwarp
        self.can_write = bool(self.access & abi.REMOTE_WRITE) and not iwarp
        infiniband = state.link_layer == abi.LINK_LAYER_INFINIBAND and not self.efa
        self.pkey_index = self._full_member(state.pkey_tbl_len) if infiniband else None
        self._gid_table: int = state.gid_tbl_len

    def _narrow_to_efa(self) -> None:
        """Keep to what this EFA can do. EFA refuses a registration that asks for any access that it lacks."""
        from pyverbs.providers.efa.efadv import EfaContext

        with EfaContext(name=self.context.name) as context:
            efa = context.query_efa_device()
        self.longest_message = efa.max_rdma_size
        self.deepest_queue = efa.max_sq_wr
        for ability, access in ((abi.EFA_CAN_READ, abi.REMOTE_READ), (abi.EFA_CAN_WRITE, abi.REMOTE_WRITE)):
            if not efa.device_caps & ability:
                self.access &= ~access

    def _full_member(self, table_length: int) -> int:
        """Find the index of a partition key with full membership.

        Two limited members of a partition cannot talk, so neither can one with itself.
        """
        for index in range(table_length):
            with suppress(PyverbsError):
                # pyverbs leaves the key in network order. The membership bit alone is an empty entry.
                if socket.ntohs(self.context.query_pkey(self.number, index)) > abi.PKEY_FULL_MEMBER:
                    return index
        return 0

    def gid(self, index: int) -> str:
        return str(self.context.query_gid(self.number, index).gid)

    def gid_indexes(self) -> Iterator[int]:
        """Give the GIDs, the best first.

        On RoCE that is one which sysfs shows, then version 2, then IPv4, then a routable one.
        """
        if not self.roce:
            yield 0
            return
        flawed = []
        for index in range(self._gid_table):
            try:
                entry = self.context.query_gid_ex(self.number, index)
            except PyverbsError:  # The table has holes, most of all inside a pod.
                continue
            address = ipaddress.IPv6Address(entry.gid_str())
            if address.is_unspecified:
                continue
            version_1 = entry.gid_type != abi.GID_TYPE_ROCE_V2
            flaws = (not self._shown(index), version_1, not address.ipv4_mapped, address.is_link_local)
            if any(flaws):
                flawed.append((flaws, index))
            else:
                yield index
        yield from (index for _, index in sorted(flawed))

    def is_routable(self, index: int) -> bool:
        """Say whether a RoCE GID can be reached from another subnet."""
        try:
            entry = self.context.query_gid_ex(self.number, index)
        except PyverbsError:  # It has just left the table.
            return False
        address = ipaddress.IPv6Address(entry.gid_str())
        return entry.gid_type == abi.GID_TYPE_ROCE_V2 and not address.is_link_local

    def _shown(self, index: int) -> bool:
        """Say whether sysfs shows this GID.

        With NVIDIA's OFED, a GID of another network namespace is zeros here, and cannot be connected.
        """
        try:
            return bool((self.sysfs / "gids" / str(index)).read_text().strip("0:\n"))
        except OSError:
            return False
