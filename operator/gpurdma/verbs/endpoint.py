"""One end of an RDMA connection.

Each end gives its address, and connects to the other's. They share nothing else, so they can be on two nodes. Two on one
port are a loopback, which crosses PCIe and sends nothing over the fabric. An end that only serves needs no CPU, but
must be connected before the other starts and must outlive its transfers.
"""

import random
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Any, Literal, NamedTuple, TypedDict

from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr, QPInitAttrEx
from pyverbs.wr import SGE, SendWR

from gpurdma.model.failure import Failure
from gpurdma.model.vocabulary import NO_COMPLETION
from gpurdma.verbs import abi
from gpurdma.verbs.port import Port

Operation = Literal["write", "read"]

_ACK_TIMEOUT = 16
"""0.27 s, so that the retries end in two seconds. NCCL's 20 would take half a minute."""
_RETRIES = 6
"""soft-RoCE takes 7 to mean for ever."""
_QKEY = 0x67726D61
_GID_PREFIX = slice(len("fe80:0000:0000:0000"))


class Region(NamedTuple):
    """Registered memory, by the address that work requests use for it."""

    address: int
    lkey: int
    rkey: int

    def at(self, offset: int) -> "Region":
        return self._replace(address=self.address + offset)


class EndpointAddress(TypedDict):
    """All that one end tells the other. It is plain JSON."""

    gid: str
    lid: int
    qpns: list[int]
    psn: int
    mtu: int
    """In bytes."""
    reads: int
    """How many reads a queue pair serves at once."""
    address: int
    rkey: int


class Batch(NamedTuple):
    """`requests` like transfers on one queue pair, each between the same offset of both ends' regions."""

    operation: Operation
    length: int
    offset: int = 0
    requests: int = 1
    queue_pair: int = 0


class Endpoint(ABC):
    """Queue pairs on one port, and the region that they move bytes into and out of."""

    def __init__(
        self, port: Port, handles: ExitStack, region: Region, gid_index: int, queue_pairs: int, depth: int
    ) -> None:
        self.port = port
        self.depth = min(depth, port.deepest_queue)
        self._handles = handles
        self._region = region
        self._gid_index = gid_index
        self._completions = handles.enter_context(CQ(port.context, queue_pairs * self.depth))
        capacity = QPCap(max_send_wr=self.depth, max_recv_wr=1, max_send_sge=1, max_recv_sge=1)
        self._pairs = [handles.enter_context(self._queue_pair(capacity)) for _ in range(queue_pairs)]
        self._signalled: list[Batch] = []
        """What a completion stands for, by its work request's id."""
        self._prepared: dict[Batch, Any] = {}
        self.endpoint_address = EndpointAddress(
            gid=port.gid(gid_index),
            lid=port.lid,
            qpns=[pair.qp_num for pair in self._pairs],
            psn=random.getrandbits(24),
            mtu=port.mtu,
            reads=port.reads_served,
            address=region.address,
            rkey=region.rkey,
        )

    @abstractmethod
    def _queue_pair(self, capacity: QPCap) -> Any: ...

    @abstractmethod
    def _connect(self, path: AHAttr) -> None: ...

    @abstractmethod
    def _prepare(self, batch: Batch, local: SGE) -> Any: ...

    @abstractmethod
    def _post(self, batch: Batch, prepared: Any) -> None: ...

    def connect(self, peer: EndpointAddress, traffic_class: int = 0, service_level: int = 0) -> None:
        """Join the queue pairs in order, as many as both ends have, with the lower of the two MTUs."""
        port = self.port
        self._peer = peer
        del self._pairs[len(peer["qpns"]) :]
        with abi.as_failure():
            if port.needs_gid or peer["gid"][_GID_PREFIX] != self.endpoint_address["gid"][_GID_PREFIX]:
                route = GlobalRoute(
                    GID(peer["gid"]), sgid_index=self._gid_index, hop_limit=255, traffic_class=traffic_class
                )
                path = AHAttr(port_num=port.number, dlid=peer["lid"], sl=service_level, is_global=1, gr=route)
            else:
                path = AHAttr(port_num=port.number, dlid=peer["lid"], sl=service_level)
            self._connect(path)

    @property
    def is_link_local(self) -> bool:
        """Whether its address is a RoCE one that no router passes."""
        return self.port.roce and not self.port.is_routable(self._gid_index)

    @property
    def queue_pairs(self) -> int:
        return len(self._pairs)

    def post(self, *batches: Batch) -> None:
        """Queue these batches.

        A batch's work requests are kept, since building one costs twenty times as much as posting it.
        """
        with abi.as_failure():
            for batch in batches:
                if batch not in self._prepared:
                    local = SGE(self._region.address + batch.offset, batch.length, self._region.lkey)
                    self._prepared[batch] = self._prepare(batch, local)
                self._post(batch, self._prepared[batch])

    def _id_of(self, signalled: Batch) -> int:
        self._signalled.append(signalled)
        return len(self._signalled) - 1

    def completed(self) -> list[Batch]:
        """Give what has ended since the last call. A batch may end in parts, and a failed one raises."""
        with abi.as_failure():
            completions = self._completions.poll(self.queue_pairs * self.depth)[1]
        for completion in completions:
            if completion.status:
                raise Failure(abi.completion_symbol(int(completion.status)))
        return [self._signalled[completion.wr_id] for completion in completions]

    def transfer(self, operation: Operation, length: int, timeout: float, offset: int = 0) -> None:
        """Post one request, and wait for its end."""
        self.post(Batch(operation, length, offset))
        deadline = time.monotonic() + timeout
        while True:
            # Read the clock first: a process that was not running must still look once more.
            overdue = time.monotonic() > deadline
            if self.completed():
                return
            if overdue:
                raise Failure(NO_COMPLETION)
            time.sleep(0.0002)


class ReliableConnected(Endpoint):
    """An endpoint on InfiniBand or RoCE."""

    def _queue_pair(self, capacity: QPCap) -> Any:
        queue = self._completions
        shape = QPInitAttr(qp_type=abi.QP_TYPE_RC, scq=queue, rcq=queue, cap=capacity, sq_sig_all=0)
        return QP(self.port.domain, shape)

    def _connect(self, path: AHAttr) -> None:
        port = self.port
        peer = self._peer
        # The verbs number an MTU from 1, for 256 bytes.
        settings = QPAttr(port_num=port.number, path_mtu=min(port.mtu, peer["mtu"]).bit_length() - 8)
        settings.ah_attr = path
        settings.pkey_index = port.pkey_index or 0
        settings.qp_access_flags = port.access
        settings.sq_psn = self.endpoint_address["psn"]
        settings.rq_psn = peer["psn"]
        settings.max_rd_atomic = min(port.reads_sent, peer["reads"])
        settings.max_dest_rd_atomic = port.reads_served
        settings.timeout = _ACK_TIMEOUT
        settings.retry_cnt = _RETRIES
        settings.min_rnr_timer = 12
        settings.rnr_retry = _RETRIES
        for pair, number in zip(self._pairs, peer["qpns"], strict=False):
            settings.dest_qp_num = number
            pair.to_rts(settings)

    def _prepare(self, batch: Batch, local: SGE) -> list[SendWR]:
        """Build a chain from its signalled last request. All are kept, as each points at the next without owning it."""
        chain: list[SendWR] = []
        for _ in range(batch.requests):
            request = SendWR(
                wr_id=0 if chain else self._id_of(batch),
                opcode=abi.RDMA_WRITE if batch.operation == "write" else abi.RDMA_READ,
                num_sge=1,
                sg=[local],
                send_flags=0 if chain else abi.SEND_SIGNALED,
                next_wr=chain[-1] if chain else None,
            )
            request.set_wr_rdma(self._peer["rkey"], self._peer["address"] + batch.offset)
            chain.append(request)
        return chain

    def _post(self, batch: Batch, prepared: list[SendWR]) -> None:
        self._pairs[batch.queue_pair].post_send(prepared[-1])


class ScalableDatagram(Endpoint):
    """An endpoint on EFA, which has no RC, and takes RDMA only through the extended queue pair."""

    def _queue_pair(self, capacity: QPCap) -> Any:
        from pyverbs.providers.efa.efadv import EfaQPInitAttr, SRDQPEx

        port = self.port
        kind = EfaQPInitAttr()
        kind.driver_qp_type = abi.EFA_QP_SRD
        shape = QPInitAttrEx(
            qp_type=abi.QP_TYPE_DRIVER,
            scq=self._completions,
            rcq=self._completions,
            cap=capacity,
            pd=port.domain,
            comp_mask=abi.QP_INIT_PD | abi.QP_INIT_SEND_OPS,
            send_ops_flags=abi.QP_WITH_RDMA_READ | (abi.QP_WITH_RDMA_WRITE if port.can_write else 0),
        )
        return SRDQPEx(port.context, shape, kind)

    def _connect(self, path: AHAttr) -> None:
        # The end that only serves needs the handle too, or EFA refuses its peer.
        self._path = self._handles.enter_context(AH(self.port.domain, attr=path))
        settings = QPAttr(port_num=self.port.number)
        settings.qkey = _QKEY
        for pair in self._pairs:
            pair.to_rts(settings)

    def _prepare(self, batch: Batch, local: SGE) -> tuple[int, SGE]:
        """Give the id that each request carries, since EFA signals every one, and the local range."""
        return self._id_of(batch._replace(requests=1)), local

    def _post(self, batch: Batch, prepared: tuple[int, SGE]) -> None:
        pair = self._pairs[batch.queue_pair]
        peer = self._peer
        add = pair.wr_rdma_write if batch.operation == "write" else pair.wr_rdma_read
        pair.wr_start()
        for _ in range(batch.requests):
            pair.wr_id = prepared[0]
            pair.wr_flags = abi.SEND_SIGNALED
            add(peer["rkey"], peer["address"] + batch.offset)
            pair.wr_set_ud_addr(self._path, peer["qpns"][batch.queue_pair], _QKEY)
            pair.wr_set_sge(prepared[1])
        pair.wr_complete()
