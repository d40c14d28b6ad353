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
from gpurdma.probe.messages import Allocation, Answer, GpuTask, Rates, Target, Test, slot
from gpurdma.probe.worker.journal import Journal
from gpurdma.probe.worker.traffic import LONG_WATCH_SECONDS, quiet_ports

if TYPE_CHECKING:
    from gpurdma.probe.worker.nic_probe import NicProbe

_ALLOCATION_BYTES = 2 << 20
"""One whole large page of the GPU, shared with nothing."""
_ROOM_BYTES = 4 << 30
"""A context takes over 500 MiB, and the job may want more at any moment."""


def runtime_of(name: str) -> Callable[[Path, str], Runtime]:
    """Import a vendor's module, and give its class of GPUs."""
    runtime: Callable[[Path, str], Runtime] = importlib.import_module(f"gpurdma.gpu.{name}").RUNTIME
    return runtime


def reason_to_keep_off(usage: Usage, *, spare: bool, spare_exclusive: bool) -> str | None:
    """Say why a GPU must not be opened, as an attempt's `error`, or None if it may be."""
    if usage.faulty:
        return words.GPU_FAULTY
    if usage.busy is None:
        return words.GPU_BUSY
    has_room = usage.exclusive is False and (usage.free_bytes or 0) >= _ROOM_BYTES
    if usage.busy and (spare or not has_room):
        return words.GPU_BUSY
    if usage.no_instance:
        return words.MIG_UNAVAILABLE
    if spare_exclusive and usage.exclusive:
        return words.GPU_RESERVED
    return None


class _LeftAlone(Exception):
    """The GPU was taken at the last moment. The message is the attempt's `error`."""


class GpuProbe:
    """All that one worker tries on its GPU. It skips what the journal has an answer for."""

    def __init__(self, task: GpuTask, journal: Journal, handles: ExitStack) -> None:
        self._task = task
        self._journal = journal
        self._handles = handles
        self._nics: dict[str, NicProbe] = {}
        self._context = ExitStack()
        self._rates: dict[str, Rates] = {}
        journal.begin("export", "load")
        runtime = runtime_of(task["runtime"])
        journal.reach("init")
        self._gpu = runtime(Path(task["root"]), task["pci"])

    def run(self) -> None:
        if reason := self._look(self._task["allocation"]):
            self._leave_alone(reason)
            if self._task["control_in_use"]:
                self._controls()
            return
        # Whatever needs no GPU comes first, so that the context is short-lived.
        self._controls()
        quiet = self._quiet_rails()
        try:
            with self._context:
                if self._export("export", self._first_allocation):
                    for nic in self._nics:
                        self._both_routes(nic, "export", "dmabuf", "peermem")
                    self._second_allocator()
                    self._time_rails(quiet)
        except _LeftAlone as left_alone:
            self._leave_alone(str(left_alone))
        # Beside its own context, the probe can miss a job that came with it.
        if self._rates and self._gpu.usage().busy is False:
            self._journal.tell({"rates": self._rates})

    def _look(self, allocation: Allocation) -> str | None:
        """Join the driver's word with the kubelet's, tell it, and give the reason to keep off, if there is one."""
        usage = self._gpu.usage()
        if allocation == "held":
            usage = usage._replace(busy=True)
        elif allocation == "unknown" and not usage.busy:
            usage = usage._replace(busy=None)
        self._usage = usage
        facts = {"busy": usage.busy, "exclusive": usage.exclusive, "usage_error": usage.doubt}
        self._journal.tell({"gpu": self._gpu.facts | facts})
        return reason_to_keep_off(
            usage, spare=self._task["spare"], spare_exclusive=self._task["spare_exclusive"]
        )

    def _leave_alone(self, reason: str) -> None:
        """Settle the export as skipped. A driver that cannot be asked may not load either, which says more."""
        if "export" in self._journal.answers:
            return
        answer: Answer = {"result": "skipped", "error": reason}
        if reason == words.GPU_BUSY and self._usage.doubt:
            started = self._journal.answer_of(partial(self._start, fully=self._gpu.starts_without_memory))
            if started["result"] == "failed":
                answer = started
        self._journal.settle("export", answer)

    def _controls(self) -> None:
        for target in self._task["targets"]:
            self._control(target)

    def _quiet_rails(self) -> list[Target]:
        """Find the rails that may be timed, by a long watch on their ports."""
        rails = [t for t in self._task["targets"] if t["timed_routes"] and t["nic"] in self._nics]
        if not rails or not self._may_be_timed():
            return []
        ports = {rail["nic"]: self._nics[rail["nic"]].port.sysfs for rail in rails}
        quiet = quiet_ports(ports.values(), min(LONG_WATCH_SECONDS, self._task["timeout"]))
        return [rail for rail in rails if ports[rail["nic"]] in quiet]

    def _may_be_timed(self) -> bool:
        """Say whether the GPU is idle, and may be held for as long as a stream takes.

        While the probe holds a GPU in exclusive mode, a job is refused. Under MIG, instances share the link.
        """
        return self._usage.busy is False and self._usage.exclusive is False and not self._gpu.facts.get("mig")

    def _control(self, target: Target) -> None:
        """Open a NIC, and run its control.

        A NIC that opens is offered GPU memory whatever its control says, unless that hung or crashed.
        """

        def open_and_control() -> None:
            try:
                from gpurdma.probe.worker.nic_probe import NicProbe
                from gpurdma.verbs.adapter import rdma_core_version
            except ImportError as error:
                raise Failure(words.LIBRARY_MISSING) from error
            journal.tell({"host": {"rdma_core": rdma_core_version()}})
            root = Path(self._task["root"])
            timeout = self._task["timeout"]
            coherent = bool(self._gpu.facts.get("coherent"))
            nic = NicProbe(journal, self._handles, root, target, timeout, coherent=coherent)
            self._nics[target["nic"]] = nic
            if name not in journal.answers:
                journal.settle(name, nic.control())

        journal = self._journal
        name = slot("control", target["nic"])
        if name in journal.answers and words.is_interruption(journal.answers[name].get("error")):
            return
        journal.begin(name, "load")
        answer = journal.answer_of(open_and_control)
        if name not in journal.answers:
            journal.settle(name, answer)

    def _start(self, *, fully: bool = True) -> None:
        self._journal.reach("load")
        self._gpu.load()
        if fully:
            self._journal.reach("init")
            self._gpu.start()
            self._journal.tell({"gpu": self._gpu.facts})

    def _first_allocation(self) -> None:
        """Open the GPU. A job may have come since the first look, so this looks again as late as it can."""
        starts_first = self._gpu.starts_without_memory
        if starts_first:
            self._start()
        if reason := self._look(self._journal.ask({"may_open": True})):
            raise _LeftAlone(reason)
        if not starts_first:
            self._start()
        self._context.enter_context(self._gpu.context())
        self._allocate(self._gpu.allocate(_ALLOCATION_BYTES))

    def _allocate(self, allocation: AbstractContextManager[Memory]) -> None:
        """Allocate the memory that the following tests use."""
        self._journal.reach("allocate")
        self._memory = self._context.enter_context(allocation)

    def _export(self, test: Test, allocate: Callable[[], None]) -> bool:
        """Allocate memory and try to export it. Says whether there is memory, since peer memory needs no dma-buf."""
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
        probe = self._nics[nic]
        if self._journal.passed(export):
            self._once(dmabuf, nic, partial(self._dmabuf, probe))
        elif export == "export":
            self._once("import", nic, probe.knows_dmabuf)
        self._once(peermem, nic, partial(probe.peermem, self._memory))

    def _dmabuf(self, probe: NicProbe) -> Answer:
        """Test a NIC through dma-buf.

        A buffer that moved stays where it went, so it is replaced. A job can evict one too, but hardly two.
        """
        for _ in range(2):
            answer = probe.dmabuf(self._memory, self._gpu.mappings)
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

            for nic in sorted(self._nics, key=passes, reverse=True):
                self._both_routes(nic, "vmm-export", "vmm-dmabuf", "vmm-peermem")
                answers = [
                    self._journal.answers.get(slot(test, nic)) for test in ("vmm-dmabuf", "vmm-peermem")
                ]
                # Wrong bytes fail a pair, and the GPU must not pass through a rail that was spared this test.
                if not any(answer and answer.get("error") == words.MISMATCH for answer in answers):
                    break

    def _time_rails(self, quiet: list[Target]) -> None:
        """Time these rails. This comes last, so that nothing which goes wrong here can cost a result."""
        if not quiet or not self._may_be_timed():
            return
        from gpurdma.probe.worker.timing import TimedRail, Timing

        journal = self._journal
        rails: dict[str, TimedRail] = {}
        for target in quiet:
            nic = target["nic"]
            passed = [route for route in target["timed_routes"] if journal.passed(slot(route, nic))]
            mappings = {
                route: journal.answers[slot(route, nic)].get("mapping", "default") for route in passed
            }
            if mappings and journal.passed(slot("control", nic)):
                rails[nic] = TimedRail(self._nics[nic], mappings)
        if rails:
            journal.begin(slot("bandwidth"), "allocate")
            allocated = journal.answer_of(partial(self._allocate, self._gpu.allocate(words.TIMED_BYTES)))
            if allocated["result"] == "ok":
                self._rates = Timing(self._task, journal, self._gpu, self._memory).run(rails)
