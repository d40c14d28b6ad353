"""The tests on one NIC. Importing this loads pyverbs."""

import ctypes
import mmap
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

from gpurdma.gpu.protocol import Dmabuf, Memory
from gpurdma.model import vocabulary as words
from gpurdma.model.failure import Failure
from gpurdma.model.vocabulary import TESTED_BYTES, Mapping, Route
from gpurdma.probe.messages import Answer, Target, slot
from gpurdma.probe.worker.journal import Journal
from gpurdma.verbs.adapter import open_adapter
from gpurdma.verbs.endpoint import Endpoint, Region

_HALF = TESTED_BYTES // 2
_GID_OUT_OF_REACH = ("ENODEV", "ENODATA")
"""Its interface is in another network namespace, or it has just left the table."""
_UNANSWERED = ("IBV_WC_RETRY_EXC_ERR", words.NO_COMPLETION)


class Buffer(Protocol):
    """Memory on the host or on a GPU."""

    def fill(self, data: bytes) -> None: ...

    def read_back(self, length: int) -> bytes: ...


class _HostMemory:
    def __init__(self) -> None:
        self._pages = mmap.mmap(-1, TESTED_BYTES, flags=mmap.MAP_PRIVATE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._pages))

    def fill(self, data: bytes) -> None:
        self._pages[: len(data)] = data

    def read_back(self, length: int) -> bytes:
        return self._pages[:length]


class NicProbe:
    """An open NIC, and the transfers that show whether it reaches host memory and GPU memory."""

    def __init__(
        self,
        journal: Journal,
        handles: ExitStack,
        root: Path,
        target: Target,
        timeout: float,
        *,
        coherent: bool,
    ) -> None:
        self._coherent = coherent
        self._journal = journal
        self._handles = handles
        self._target = target
        self._timeout = timeout
        journal.reach("open")
        self._adapter = handles.enter_context(open_adapter(root, target["nic"]))
        self.port = self._adapter.port
        self._gid_index = target["gid_index"]
        self._host = _HostMemory()
        self._tell(mtu=self.port.mtu, atomics=self.port.atomics, pkey_index=self.port.pkey_index)
        if not self.port.shared_receive_queues:
            self._tell(shared_receive_queues=False)

    def _tell(self, **facts: object) -> None:
        self._journal.tell({"nics": {self._target["nic"]: facts}})

    @cached_property
    def _host_region(self) -> Region:
        """The host's side of every transfer."""
        return self._handles.enter_context(self._adapter.register(self._host.address, TESTED_BYTES))

    def host_buffer(self) -> tuple[Buffer, Region]:
        return self._host, self._host_region

    def endpoint(
        self, region: Region, *, queue_pairs: int = 1, depth: int = 1
    ) -> AbstractContextManager[Endpoint]:
        index = self._gid_index if self._gid_index >= 0 else next(self.port.gid_indexes(), None)
        if index is None:
            raise Failure(words.NO_GID)
        return self._adapter.endpoint(region, index, queue_pairs=queue_pairs, depth=depth)

    @contextmanager
    def loopback(
        self, near: Region, far: Region, *, queue_pairs: int = 1, depth: int = 1
    ) -> Iterator[tuple[Endpoint, Endpoint]]:
        """Connect two endpoints on this port to each other. `depth` is the near one's."""
        endpoint = partial(self.endpoint, queue_pairs=queue_pairs)
        self._journal.reach("open")
        with endpoint(near, depth=depth) as here, endpoint(far) as there:
            self._journal.reach("connect")
            here.connect(there.endpoint_address)
            there.connect(here.endpoint_address)
            with self.owning_up_to_failures(here):
                yield here, there

    @contextmanager
    def owning_up_to_failures(self, endpoint: Endpoint) -> Iterator[None]:
        """Tell of a transfer that fails. The port counts it too, and the agent must not take it for a job's."""
        try:
            yield
        except Failure as failure:
            if failure.is_of_a_transfer:
                self._journal.tell({"failed_connections": {self._target["nic"]: endpoint.queue_pairs}})
            raise

    def _round_trip(self, buffer: Buffer, region: Region) -> None:
        """Have the NIC write the buffer's first half and read its second. Then both sides must hold the same."""
        inbound, outbound, poison = (os.urandom(_HALF) for _ in range(3))
        with self.loopback(self._host_region, region) as (host, other):
            self._journal.reach("write")
            self._host.fill(inbound + poison)
            buffer.fill(poison + outbound)
            if self.port.can_write:
                host.transfer("write", _HALF, self._timeout)
            else:
                # The target pulls the bytes instead, and the NIC writes its memory all the same.
                other.transfer("read", _HALF, self._timeout)
            # A PCIe read does not overtake writes, so this also makes sure that they have landed.
            self._journal.reach("read")
            try:
                host.transfer("read", _HALF, self._timeout, offset=_HALF)
            except Failure:
                # Failing at `read` says that writes work, so let it say that only if they did.
                if buffer.read_back(_HALF) != inbound:
                    self._journal.reach("write")
                raise
            self._journal.reach("compare")
            if not buffer.read_back(TESTED_BYTES) == self._host.read_back(TESTED_BYTES) == inbound + outbound:
                raise Failure(words.MISMATCH)

    def control(self) -> Answer:
        """Move bytes between two host buffers. Raises where those cannot be registered."""
        other = _HostMemory()
        self._journal.reach("register")
        _ = self._host_region
        with self._adapter.register(other.address, TESTED_BYTES) as region:
            if not self.port.can_read:
                return {"result": "failed", "stage": "connect", "error": words.NO_RDMA_READ}
            return self._with_each_gid(other, region)

    def _with_each_gid(self, buffer: Buffer, region: Region) -> Answer:
        """Try each GID, up to the first result that another address could not change.

        Else the best GID's failure stands.
        """
        failures: dict[int, Answer] = {}
        deadline = time.monotonic() + self._timeout
        for index in self.port.gid_indexes():
            self._gid_index = index
            answer = self._journal.answer_of(partial(self._round_trip, buffer, region))
            if answer["result"] == "ok" and self.port.roce:
                self._tell(gid_index=index, routable_gid_index=self._routable_instead(index, failures))
            if answer["stage"] != "connect" and answer.get("error") not in _UNANSWERED:
                return answer
            if not (self.port.roce and answer["error"] in _GID_OUT_OF_REACH):
                failures[index] = answer
            if time.monotonic() > deadline:
                break
        no_gid: Answer = {"result": "failed", "stage": "connect", "error": words.NO_GID}
        return next(iter(failures.values()), no_gid)

    def _routable_instead(self, passed: int, failed: Iterable[int]) -> int | None:
        """Find the GID for other nodes, if not the one that passed. In a VRF a port cannot reach its own address."""
        if self.port.is_routable(passed):
            return None
        return next(filter(self.port.is_routable, failed), None)

    def _export(self, held: ExitStack, memory: Memory, length: int, mapping: Mapping) -> Dmabuf:
        try:
            return held.enter_context(memory.export(length, mapping))
        except Failure:
            if self._coherent or not self._target["data_direct"]:
                raise
            # A GPU that hangs on PCIe alone refuses the flag: the one mapping that it has is over PCIe.
            return held.enter_context(memory.export(length, "default"))

    @contextmanager
    def registered(self, memory: Memory, length: int, route: Route, mapping: Mapping) -> Iterator[Region]:
        with ExitStack() as held:
            if route == "peermem":
                self._journal.reach("register")
                region = held.enter_context(self._adapter.register(memory.address, length))
            else:
                self._journal.reach("export")
                fd, offset = self._export(held, memory, length, mapping)
                self._journal.reach("register")
                direct = self._target["data_direct"]
                with memory.staying_on_gpu():
                    region = held.enter_context(
                        self._adapter.register_dmabuf(fd, offset, length, data_direct=direct)
                    )
            yield region

    def _attempt(self, memory: Memory, route: Route, mapping: Mapping = "default") -> Answer:
        """Register GPU memory, and move bytes through it.

        Where the control failed, a transfer would show nothing, so it ends with the registration.
        """

        def work() -> None:
            with self.registered(memory, TESTED_BYTES, route, mapping) as region:
                if self._journal.passed(slot("control", self._target["nic"])):
                    self._round_trip(memory, region)

        return self._journal.answer_of(work)

    def peermem(self, memory: Memory) -> Answer:
        return self._attempt(memory, "peermem")

    def dmabuf(self, memory: Memory, mappings: Sequence[Mapping]) -> Answer:
        """Test GPU memory as a dma-buf.

        The wrong mapping registers and then faults, so the likelier goes first, and the other if it fails.
        """
        if self._target["data_direct"]:
            # NCCL takes no other way on such a NIC, so no other may pass for it.
            return self._attempt(memory, "dmabuf", "pcie") | {"mapping": "pcie"}
        coherent = self._coherent
        over_pcie = coherent and self._target["shares_switch"]
        answers: dict[Mapping, Answer] = {}
        for mapping in sorted(mappings, key=lambda mapping: (mapping == "pcie") != over_pcie):
            answers[mapping] = self._attempt(memory, "dmabuf", mapping)
            if answers[mapping]["result"] == "ok":
                break
            if answers[mapping].get("error") == words.MISMATCH:
                # A job would meet these wrong bytes too, so a pass with the other mapping must not hide them.
                answers = {mapping: answers[mapping]}
                break
        # Most GPUs refuse to export the PCIe mapping, which is no news.
        mapping = min(answers, key=lambda m: (answers[m]["result"] != "ok", answers[m]["stage"] == "export"))
        return answers[mapping] | {"mapping": mapping} if coherent or mapping == "pcie" else answers[mapping]

    def knows_dmabuf(self) -> Answer:
        """Find out whether the NIC's driver knows dma-buf at all.

        With no dma-buf at hand, offer a bad fd: a driver that knows the call objects to the fd.
        """

        def work() -> None:
            self._journal.reach("register")
            with self._adapter.register_dmabuf(-1, 0, mmap.PAGESIZE):
                pass

        answer = self._journal.answer_of(work)
        if answer.get("error") == "EBADF":
            return {"result": "ok", "stage": "register"}
        conclusive = answer.get("error") in ("EOPNOTSUPP", "EPROTONOSUPPORT", words.SYMBOL_MISSING)
        return answer if conclusive else {"result": "skipped"}
