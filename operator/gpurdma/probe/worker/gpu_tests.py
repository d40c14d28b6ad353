"""One GPU, from the first look to the last transfer."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpurdma.gpu.protocol import Memory, Runtime, Usage
from gpurdma.model import vocabulary as words
from gpurdma.model.failure import Failure
from gpurdma.probe.messages import Answer, GpuTask, Rates, Target, Test, slot
from gpurdma.probe.worker.journal import Journal
from gpurdma.probe.worker.traffic import has_counters

if TYPE_CHECKING:
    from gpurdma.probe.worker.nic_tests import NicTests

_ALLOCATION_BYTES = 2 << 20
"""One whole large page of the GPU, shared with nothing."""
_ROOM_BYTES = 4 << 30
"""A context takes over 500 MiB, and the job may want more at any moment."""


def reason_to_keep_off(usage: Usage, *, spare: bool) -> str | None:
    if usage.faulty:
        return words.GPU_FAULTY
    if usage.no_instance:
        return words.MIG_UNAVAILABLE
    if spare and usage.busy is not False:
        return words.GPU_BUSY
    if usage.busy and (usage.exclusive is not False or (usage.free_bytes or 0) < _ROOM_BYTES):
        return words.GPU_BUSY
    return None


class GpuTests:
    """All that one worker tries on its GPU. It skips what the journal has an answer for."""

    def __init__(self, task: GpuTask, journal: Journal, handles: ExitStack) -> None:
        self._task, self._journal, self._handles = task, journal, handles
        self._nics: dict[str, NicTests] = {}
        self._context = ExitStack()
        self._rates: dict[str, Rates] = {}
        journal.begin("export", "load")
        runtime = importlib.import_module(f"gpurdma.gpu.{task['runtime']}").RUNTIME
        journal.reach("init")
        self._gpu: Runtime = runtime(Path(task["root"]), task["pci"])

    def run(self) -> None:
        if not self._may_open():
            return
        if self._task["targets"]:
            # The controls come first so that the context is short-lived. A job may have started meanwhile.
            for target in self._task["targets"]:
                self._control(target)
            if not self._may_open():
                return
        with self._context:
            if self._export("export", self._first_allocation):
                for nic in self._nics:
                    self._both_routes(nic, "export", "dmabuf", "peermem")
                self._second_allocator()
                self._time_rails()
        # Beside its own context, the probe can miss a job that came with it.
        if self._rates and self._gpu.usage().busy is False:
            self._journal.tell({"rates": self._rates})

    def _may_open(self) -> bool:
        self._journal.begin("export", "init")
        usage = self._usage = self._gpu.usage()
        self._journal.tell({"gpu": self._gpu.facts | {"busy": usage.busy, "exclusive": usage.exclusive}})
        reason = reason_to_keep_off(usage, spare=self._task["spare"])
        if reason and "export" not in self._journal.answers:
            self._journal.settle("export", {"result": "skipped", "error": reason})
        return not reason

    def _control(self, target: Target) -> None:
        """A NIC that opens is offered GPU memory whatever its control says, unless that hung or crashed."""

        def open_and_control() -> None:
            try:
                from gpurdma.probe.worker.nic_tests import NicTests
                from gpurdma.verbs.adapter import rdma_core_version
            except ImportError as error:
                raise Failure(words.LIBRARY_MISSING) from error
            journal.tell({"host": {"rdma_core": rdma_core_version()}})
            root, patience = Path(self._task["root"]), self._task["patience"]
            coherent = bool(self._gpu.facts.get("coherent"))
            nic = NicTests(journal, self._handles, root, target, patience, coherent=coherent)
            self._nics[target["nic"]] = nic
            if name not in journal.answers:
                journal.settle(name, nic.control())

        journal, name = self._journal, slot("control", target["nic"])
        if name in journal.answers and words.is_interruption(journal.answers[name].get("error")):
            return
        journal.begin(name, "load")
        answer = journal.answer_of(open_and_control)
        if name not in journal.answers:
            journal.settle(name, answer)

    def _first_allocation(self) -> None:
        self._journal.reach("load")
        self._gpu.load()
        self._journal.reach("init")
        self._gpu.start()
        self._journal.tell({"gpu": self._gpu.facts})
        self._context.enter_context(self._gpu.context())
        self._allocate(self._gpu.allocate(_ALLOCATION_BYTES))

    def _allocate(self, allocation: AbstractContextManager[Memory]) -> None:
        """The tests that follow use this memory."""
        self._journal.reach("allocate")
        self._memory = self._context.enter_context(allocation)

    def _export(self, test: Test, allocate: Callable[[], None]) -> bool:
        """True if there is memory, even if it does not export, for peer memory needs no dma-buf."""
        journal = self._journal
        earlier = journal.answers.get(test)
        if earlier and earlier.get("stage") != "export":
            return False
        journal.begin(test, "init")
        answer = journal.answer_of(allocate)
        allocated = answer["result"] == "ok"
        if not earlier:
            journal.settle(test, self._try_mappings() if allocated else answer)
        return allocated

    def _try_mappings(self) -> Answer:
        def export(mapping: words.Mapping) -> None:
            self._journal.reach("export")
            with self._memory.export(words.TESTED_BYTES, mapping):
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

    def _both_routes(self, nic: str, export: Test, dmabuf: Test, peermem: Test) -> None:
        tests = self._nics[nic]
        if self._journal.passed(export):
            self._once(dmabuf, nic, partial(self._dmabuf, tests))
        elif export == "export":
            self._once("import", nic, tests.knows_dmabuf)
        self._once(peermem, nic, partial(tests.peermem, self._memory))

    def _dmabuf(self, tests: NicTests) -> Answer:
        """A buffer that moved stays where it went, so it is replaced. A job can evict one too, but hardly two."""
        for _ in range(2):
            answer = tests.dmabuf(self._memory, self._gpu.mappings)
            if answer.get("error") != words.MOVED_TO_HOST:
                break
            replaced = self._journal.answer_of(partial(self._allocate, self._gpu.allocate(_ALLOCATION_BYTES)))
            if replaced["result"] != "ok":
                return replaced
        return answer

    def _second_allocator(self) -> None:
        allocation = self._gpu.allocate_vmm(_ALLOCATION_BYTES)
        if allocation and self._export("vmm-export", partial(self._allocate, allocation)) and self._nics:
            # The allocator is the GPU's matter, so one NIC is enough: the one on which most has passed.
            def passes(nic: str) -> int:
                return sum(self._journal.passed(slot(route, nic)) for route in words.ROUTES)

            self._both_routes(max(self._nics, key=passes), "vmm-export", "vmm-dmabuf", "vmm-peermem")

    def _time_rails(self) -> None:
        """Last, so that nothing which goes wrong here can cost a result.

        While the probe holds a GPU in exclusive mode, a job is refused. Under MIG, other instances share the link.
        """
        idle = self._usage.busy is False and self._usage.exclusive is False and not self._gpu.facts.get("mig")
        if not idle or not self._nics:
            return
        from gpurdma.probe.worker.timing import Rail, Timing

        journal, rails = self._journal, {}
        for target in self._task["targets"]:
            nic = target["nic"]
            route = next(
                (route for route in target["timed_routes"] if journal.passed(slot(route, nic))), None
            )
            tests = self._nics.get(nic)
            if route and tests and journal.passed(slot("control", nic)) and has_counters(tests.port.sysfs):
                rails[nic] = Rail(tests, route, journal.answers[slot(route, nic)].get("mapping", "default"))
        if rails:
            journal.begin(slot("bandwidth"), "allocate")
            allocated = journal.answer_of(partial(self._allocate, self._gpu.allocate(words.TIMED_BYTES)))
            if allocated["result"] == "ok":
                self._rates = Timing(journal, self._gpu, self._memory, self._task["patience"]).run(rails)
