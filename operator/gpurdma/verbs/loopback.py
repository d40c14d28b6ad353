"""Two queue pairs on one port, connected to each other. That tests PCIe and sends nothing over the fabric."""

import ipaddress
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from pyverbs.addr import AH, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr, QPInitAttrEx
from pyverbs.wr import SGE, SendWR

from gpurdma.model.failure import Failure
from gpurdma.model.vocabulary import NO_COMPLETION, NO_GID
from gpurdma.verbs import abi

_ACK_TIMEOUT = 16
"""0.27 s, so that seven retries end in a few seconds. NCCL's 20 would take half a minute."""
_QKEY = 0x67726D61


@dataclass(frozen=True)
class Region:
    """Registered memory, by the address that work requests use for it."""

    address: int
    lkey: int
    rkey: int

    def at(self, offset: int) -> "Region":
        return Region(self.address + offset, self.lkey, self.rkey)


@dataclass(frozen=True)
class Port:
    context: Any
    domain: Any
    number: int
    access: int
    """The access flags that the device has."""


class Loopback(ABC):
    def __init__(self, port: Port, handles: ExitStack, patience: float) -> None:
        self._port = port
        self._patience = patience
        self._completions = handles.enter_context(CQ(port.context, 4))
        self._connect(handles)

    @abstractmethod
    def _connect(self, handles: ExitStack) -> None: ...

    @abstractmethod
    def _post(self, opcode: int, local: SGE, remote: Region) -> None: ...

    def write(self, source: Region, target: Region, length: int) -> None:
        if self._port.access & abi.REMOTE_WRITE:
            self._transfer(abi.RDMA_WRITE, source, target, length)
        else:
            # The target pulls the bytes instead, and the NIC writes its memory all the same.
            self.read(source, target, length)

    def read(self, source: Region, target: Region, length: int) -> None:
        self._transfer(abi.RDMA_READ, target, source, length)

    def _transfer(self, opcode: int, local: Region, remote: Region, length: int) -> None:
        with abi.as_failure():
            self._post(opcode, SGE(local.address, length, local.lkey), remote)
            deadline = time.monotonic() + self._patience
            while True:
                # Read the clock first: a process that was not running must still look once more.
                overdue = time.monotonic() > deadline
                if completions := self._completions.poll(1)[1]:
                    break
                if overdue:
                    raise Failure(NO_COMPLETION)
                time.sleep(0.0002)
        if status := completions[0].status:
            raise Failure(abi.completion_symbol(int(status)))


def _roce_gid_index(port: Port, table_length: int) -> int:
    """RoCE v2 on IPv4 if there is one. The table has holes, most of all inside a pod."""
    ranked = []
    for index in range(table_length):
        with suppress(PyverbsError):
            entry = port.context.query_gid_ex(port.number, index)
            address = ipaddress.IPv6Address(entry.gid_str())
            if not address.is_unspecified:
                flaws = (
                    entry.gid_type != abi.GID_TYPE_ROCE_V2,
                    not address.ipv4_mapped,
                    address.is_link_local,
                )
                if not any(flaws):
                    return index
                ranked.append((flaws, index))
    if not ranked:
        raise Failure(NO_GID)
    return min(ranked)[1]


def _own_address(port: Port, gid_index: int | None, lid: int = 0) -> AHAttr:
    if gid_index is None:
        return AHAttr(port_num=port.number, dlid=lid)
    route = GlobalRoute(
        dgid=port.context.query_gid(port.number, gid_index), sgid_index=gid_index, hop_limit=255
    )
    return AHAttr(port_num=port.number, dlid=lid, is_global=1, gr=route)


def _capacity() -> QPCap:
    return QPCap(max_send_wr=2, max_recv_wr=2, max_send_sge=1, max_recv_sge=1)


class ReliableConnected(Loopback):
    """InfiniBand and RoCE."""

    def _connect(self, handles: ExitStack) -> None:
        port, queue = self._port, self._completions
        state = port.context.query_port(port.number)
        if state.link_layer == abi.LINK_LAYER_ETHERNET:
            address = _own_address(port, _roce_gid_index(port, state.gid_tbl_len))
        else:
            address = _own_address(port, 0 if state.flags & abi.PORT_GRH_REQUIRED else None, state.lid)
        self._sender, receiver = (
            handles.enter_context(
                QP(port.domain, QPInitAttr(qp_type=abi.QP_TYPE_RC, scq=queue, rcq=queue, cap=_capacity()))
            )
            for _ in range(2)
        )
        for pair, peer in ((self._sender, receiver), (receiver, self._sender)):
            settings = QPAttr(port_num=port.number, path_mtu=state.active_mtu)
            settings.ah_attr = address
            settings.dest_qp_num = peer.qp_num
            settings.qp_access_flags = port.access
            settings.max_rd_atomic = settings.max_dest_rd_atomic = 1
            settings.timeout, settings.retry_cnt = _ACK_TIMEOUT, 7
            settings.min_rnr_timer, settings.rnr_retry = 12, 6
            pair.to_rts(settings)

    def _post(self, opcode: int, local: SGE, remote: Region) -> None:
        request = SendWR(opcode=opcode, num_sge=1, sg=[local], send_flags=abi.SEND_SIGNALED)
        request.set_wr_rdma(remote.rkey, remote.address)
        self._sender.post_send(request)


class ScalableDatagram(Loopback):
    """EFA, which has no RC, and takes RDMA only through the extended queue pair."""

    def _connect(self, handles: ExitStack) -> None:
        from pyverbs.providers.efa.efadv import EfaQPInitAttr, SRDQPEx

        port, queue = self._port, self._completions
        if not port.access & abi.REMOTE_READ:
            raise Failure("EOPNOTSUPP")
        operations = abi.QP_WITH_RDMA_READ | (abi.QP_WITH_RDMA_WRITE if port.access & abi.REMOTE_WRITE else 0)
        self._address = handles.enter_context(AH(port.domain, attr=_own_address(port, 0)))
        kind = EfaQPInitAttr()
        kind.driver_qp_type = abi.EFA_QP_SRD
        settings = QPAttr(port_num=port.number)
        settings.qkey = _QKEY
        pairs = []
        for _ in range(2):
            shape = QPInitAttrEx(
                qp_type=abi.QP_TYPE_DRIVER,
                scq=queue,
                rcq=queue,
                cap=_capacity(),
                pd=port.domain,
                comp_mask=abi.QP_INIT_PD | abi.QP_INIT_SEND_OPS,
                send_ops_flags=operations,
            )
            pairs.append(handles.enter_context(SRDQPEx(port.context, shape, kind)))
            pairs[-1].to_rts(settings)
        self._sender, self._receiver = pairs

    def _post(self, opcode: int, local: SGE, remote: Region) -> None:
        sender = self._sender
        sender.wr_start()
        sender.wr_id, sender.wr_flags = 1, abi.SEND_SIGNALED
        (sender.wr_rdma_write if opcode == abi.RDMA_WRITE else sender.wr_rdma_read)(
            remote.rkey, remote.address
        )
        sender.wr_set_ud_addr(self._address, self._receiver.qp_num, _QKEY)
        sender.wr_set_sge(local)
        sender.wr_complete()
