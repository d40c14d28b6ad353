"""One GPU, from the first look to the last transfer."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpurdma.gpu.protocol import Memory, Runtime, Usage
from gpurdma.model import vocabulary as words
from gpurdma.model.failure import Failure
from gpurdma.probe.messages import Answer, GpuTask, Target, Test, slot
from gpurdma.probe.worker.journal import Journal

if TYPE_CHECKING:
    from gpurdma.probe.worker.nic_tests import NicTests

_ALLOCATION_BYTES = 2 << 20
"""One whole large page of the GPU, shared with nothing."""
_ROOM_BYTES = 4 << 30
"""A context takes over 500 MiB, and the job may want more at any moment."""


def reason_to_keep_off(usage: Usage, *, spare: bool) -> str | None:
    if usage.no_instance:
        return words.MIG_UNAVAILABLE
    if spare and usage.busy is not False:
        return words.GPU_BUSY
    if usage.busy and (usage.exclusive is not False or (usage.free_bytes or 0) < _ROOM_BYTES):
        return words.GPU_BUSY
    return None


def _runtime(task: GpuTask) -> Runtime:
    if task["vendor"] == "amd":
        from gpurdma.gpu.rocm import Rocm

        return Rocm(Path(task["root"]), task["pci"])
    from gpurdma.gpu.cuda import Cuda

    return Cuda(Path(task["root"]), task["pci"])


class GpuTests:
    def __init__(self, task: GpuTask, journal: Journal, handles: ExitStack) -> None:
        self._task, self._journal, self._handles = task, journal, handles
        self._nics: dict[str, NicTests] = {}
        journal.begin("export", "load")
        self._gpu = _runtime(task)

    def run(self) -> None:
        if not self._may_open():
            return
        if self._task["targets"]:
            # The controls come first so that the context is short-lived. A job may have started meanwhile.
            for target in self._task["targets"]:
                self._control(target)
            if not self._may_open():
                return
        with ExitStack() as context:
            if memory := self._export("export", partial(self._first_allocation, context)):
                for nic in self._nics:
                    self._both_routes(nic, memory, "export", "dmabuf", "peermem")
                self._second_allocator(context)

    def _may_open(self) -> bool:
        self._journal.begin("export", "init")
        usage = self._gpu.usage()
        self._journal.tell(
            {"gpu": self._gpu.facts | {"busy": usage.busy, "exclusive": usage.exclusive or None}}
        )
        reason = reason_to_keep_off(usage, spare=self._task["spare"])
        if reason and "export" not in self._journal.answers:
            self._journal.settle("export", {"result": "skipped", "error": reason})
        return not reason

    def _control(self, target: Target) -> None:
        def open_nic() -> None:
            try:
                from gpurdma.probe.worker.nic_tests import NicTests
                from gpurdma.verbs.adapter import rdma_core_version
            except ImportError as error:
                raise Failure(words.LIBRARY_MISSING) from error
            journal.tell({"host": {"rdma_core": rdma_core_version()}})
            root, patience = Path(self._task["root"]), self._task["patience"]
            nic = NicTests(journal, self._handles, root, target, patience)
            self._nics[target["nic"]] = nic
            if not earlier:
                nic.control()

        journal, name = self._journal, slot("control", target["nic"])
        earlier = journal.answers.get(name)
        if earlier and not _took_host_memory(earlier):
            return
        journal.begin(name, "load")
        answer = journal.answer_of(open_nic)
        if not earlier:
            journal.settle(name, answer)
        if not _took_host_memory(earlier or answer):
            self._nics.pop(target["nic"], None)

    def _first_allocation(self, context: ExitStack) -> Memory:
        self._journal.reach("load")
        self._gpu.load()
        self._journal.reach("init")
        self._gpu.start()
        self._journal.tell({"gpu": self._gpu.facts})
        context.enter_context(self._gpu.context())
        return self._allocated(context, self._gpu.allocate(_ALLOCATION_BYTES))

    def _allocated(self, context: ExitStack, allocation: AbstractContextManager[Memory]) -> Memory:
        self._journal.reach("allocate")
        return context.enter_context(allocation)

    def _export(self, test: Test, allocate: Callable[[], Memory]) -> Memory | None:
        """Gives the memory even if it does not export, for peer memory needs no dma-buf."""
        journal, allocated = self._journal, []
        earlier = journal.answers.get(test)
        if earlier and earlier.get("stage") != "export":
            return None
        journal.begin(test, "init")
        answer = journal.answer_of(lambda: allocated.append(allocate()))
        if not earlier:
            journal.settle(test, self._try_mappings(allocated[0]) if allocated else answer)
        return allocated[0] if allocated else None

    def _try_mappings(self, memory: Memory) -> Answer:
        def export(mapping: words.Mapping) -> None:
            self._journal.reach("export")
            with memory.export(words.TESTED_BYTES, mapping):
                pass

        refusals = []
        for mapping in self._gpu.mappings:
            answer = self._journal.answer_of(partial(export, mapping))
            if answer["result"] == "ok":
                return answer
            refusals.append(answer)
        return refusals[0]

    def _once(self, test: Test, nic: str, work: Callable[[], Answer]) -> None:
        name = slot(test, nic)
        if name not in self._journal.answers:
            self._journal.begin(name, "register")
            self._journal.settle(name, work())

    def _both_routes(self, nic: str, memory: Memory, export: Test, dmabuf: Test, peermem: Test) -> None:
        tests, coherent = self._nics[nic], bool(self._gpu.facts.get("coherent"))
        if self._journal.passed(export):
            self._once(dmabuf, nic, partial(tests.dmabuf, memory, self._gpu.mappings, coherent=coherent))
        elif export == "export":
            self._once("import", nic, tests.knows_dmabuf)
        self._once(peermem, nic, partial(tests.peermem, memory))

    def _second_allocator(self, context: ExitStack) -> None:
        allocation = self._gpu.allocate_vmm(_ALLOCATION_BYTES)
        memory = allocation and self._export("vmm-export", partial(self._allocated, context, allocation))
        if memory and self._nics:
            # The allocator is the GPU's matter, so one NIC is enough: the one on which most has passed.
            def passes(nic: str) -> int:
                return sum(self._journal.passed(slot(route, nic)) for route in words.ROUTES)

            self._both_routes(max(self._nics, key=passes), memory, "vmm-export", "vmm-dmabuf", "vmm-peermem")


def _took_host_memory(control: Answer) -> bool:
    """Only then does the NIC's answer to GPU memory mean anything. One that hung or crashed is left alone."""
    return control.get("stage") not in ("load", "open", "register") and not words.is_interruption(
        control.get("error")
    )
