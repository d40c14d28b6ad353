"""The tests on one NIC. Importing this loads pyverbs."""

import ctypes
import mmap
import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Protocol

from gpurdma.gpu.protocol import Memory
from gpurdma.model.failure import Failure
from gpurdma.model.vocabulary import MISMATCH, SYMBOL_MISSING, TESTED_BYTES, Mapping
from gpurdma.probe.messages import Answer, Target, slot
from gpurdma.probe.worker.journal import Journal
from gpurdma.verbs.adapter import Adapter, open_adapter
from gpurdma.verbs.loopback import Region

_HALF = TESTED_BYTES // 2


class _Buffer(Protocol):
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


class NicTests:
    def __init__(
        self, journal: Journal, handles: ExitStack, root: Path, target: Target, patience: float
    ) -> None:
        """Opens the NIC and registers the host's side of every transfer."""
        self._journal, self._target, self._patience = journal, target, patience
        journal.reach("open")
        self._adapter: Adapter = handles.enter_context(open_adapter(root, target["nic"]))
        journal.reach("register")
        self._host = _HostMemory()
        self._host_region = handles.enter_context(self._adapter.register(self._host.address, TESTED_BYTES))

    @property
    def has_loopback(self) -> bool:
        return self._journal.passed(slot("control", self._target["nic"]))

    def _round_trip(self, buffer: _Buffer, region: Region) -> None:
        """The NIC writes the buffer's first half and reads its second. Then both sides must hold the same."""
        inbound, outbound, poison = (os.urandom(_HALF) for _ in range(3))
        self._journal.reach("connect")
        with self._adapter.loopback(self._patience) as loopback:
            self._journal.reach("write")
            self._host.fill(inbound + poison)
            buffer.fill(poison + outbound)
            loopback.write(self._host_region, region, _HALF)
            # A PCIe read does not overtake writes, so this also makes sure that they have landed.
            self._journal.reach("read")
            try:
                loopback.read(region.at(_HALF), self._host_region.at(_HALF), _HALF)
            except Failure:
                # Failing at `read` says that writes work, so let it say that only if they did.
                if buffer.read_back(_HALF) == inbound:
                    raise
            self._journal.reach("compare")
            if not buffer.read_back(TESTED_BYTES) == self._host.read_back(TESTED_BYTES) == inbound + outbound:
                raise Failure(MISMATCH)

    def control(self) -> None:
        other = _HostMemory()
        with self._adapter.register(other.address, TESTED_BYTES) as region:
            self._round_trip(other, region)

    def peermem(self, memory: Memory) -> Answer:
        def work() -> None:
            self._journal.reach("register")
            with self._adapter.register(memory.address, TESTED_BYTES) as region:
                if self.has_loopback:
                    self._round_trip(memory, region)

        return self._journal.answer_of(work)

    def _through_dmabuf(self, memory: Memory, mapping: Mapping) -> None:
        self._journal.reach("export")
        with memory.export(TESTED_BYTES, mapping) as dmabuf:
            self._journal.reach("register")
            direct = mapping == "pcie" and self._target["data_direct"]
            with self._adapter.register_dmabuf(
                dmabuf.fd, dmabuf.offset, TESTED_BYTES, data_direct=direct
            ) as region:
                if self.has_loopback:
                    self._round_trip(memory, region)

    def dmabuf(self, memory: Memory, mappings: Sequence[Mapping], *, coherent: bool) -> Answer:
        """The wrong mapping registers and then faults, so the likelier goes first, and the other if it fails."""
        over_pcie = coherent and (self._target["shares_switch"] or self._target["data_direct"])
        answers: dict[Mapping, Answer] = {}
        for mapping in sorted(mappings, key=lambda mapping: (mapping == "pcie") != over_pcie):
            answers[mapping] = self._journal.answer_of(partial(self._through_dmabuf, memory, mapping))
            if answers[mapping]["result"] == "ok":
                break
        # Most GPUs refuse to export the PCIe mapping, which is no news.
        mapping = min(answers, key=lambda m: (answers[m]["result"] != "ok", answers[m]["stage"] == "export"))
        return answers[mapping] | {"mapping": mapping} if coherent or mapping == "pcie" else answers[mapping]

    def knows_dmabuf(self) -> Answer:
        """With no dma-buf at hand, offer a bad fd: a driver that knows the call objects to the fd."""

        def work() -> None:
            self._journal.reach("register")
            with self._adapter.register_dmabuf(-1, 0, mmap.PAGESIZE):
                pass

        answer = self._journal.answer_of(work)
        if answer.get("error") == "EBADF":
            return {"result": "ok", "stage": "register"}
        conclusive = answer.get("error") in ("EOPNOTSUPP", "EPROTONOSUPPORT", SYMBOL_MISSING)
        return answer if conclusive else {"result": "skipped"}
