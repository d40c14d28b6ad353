"""Times an idle GPU's rails, from GPU memory to GPU memory. Importing this loads pyverbs."""

import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from gpurdma.gpu.protocol import Memory, Runtime
from gpurdma.host import pci, training
from gpurdma.model import vocabulary as words
from gpurdma.model.failure import Failure
from gpurdma.probe.messages import GpuTask, Rates, slot
from gpurdma.probe.worker.journal import Journal
from gpurdma.probe.worker.nic_probe import NicProbe
from gpurdma.probe.worker.traffic import SHORT_WATCH_SECONDS, quiet_ports
from gpurdma.verbs.endpoint import Operation, Region
from gpurdma.verbs.stream import DEPTH, QUEUE_PAIRS, stream

_HALVES = (words.TIMED_BYTES // 2, words.TIMED_BYTES // 8, words.TIMED_BYTES // 32)
"""The smaller ones are for a memlock limit or a BAR that has no room for the first."""
_LONGEST_STREAM_SECONDS = 2
_LOOK_SECONDS = 0.05
_JOB_BYTES = 64 << 20


class TimedRail(NamedTuple):
    """A NIC, and the routes by which GPU memory has just passed on it, each with its mapping."""

    nic: NicProbe
    routes: Mapping[words.Route, words.Mapping]


class JobWatch:
    """Notices a job on a GPU that the probe itself is using, and that was idle before."""

    def __init__(self, gpu: Runtime) -> None:
        self._gpu = gpu
        self._ours = gpu.usage()
        self._next_look = time.monotonic() + _LOOK_SECONDS
        self._arrived = self._ours.processes > 1

    def arrived(self) -> bool:
        if not self._arrived and time.monotonic() >= self._next_look:
            usage = self._gpu.usage()
            grown = (usage.used_bytes or 0) - (self._ours.used_bytes or 0)
            self._arrived = usage.processes > self._ours.processes or grown > _JOB_BYTES
            self._next_look = time.monotonic() + _LOOK_SECONDS
        return self._arrived


class LinkWatch:
    """Follows the PCIe links of a GPU's card through a stream, since only a loaded GPU keeps them at their best."""

    def __init__(self, root: str, gpu: str) -> None:
        self._functions = pci.functions(os.path.realpath(root).rstrip("/"))
        self._gpu = self._functions.get(gpu)
        self.degraded: list[dict[str, Any]] = []
        """As of the last look. By the end of a stream a link has had time to wake, and a bad one to fall back."""

    def look(self) -> None:
        if self._gpu:
            self.degraded = [link._asdict() for link in training.degraded_on_card(self._gpu, self._functions)]


class Timing:
    """Streams from the second half of one buffer into its first, on one rail after another."""

    def __init__(self, task: GpuTask, journal: Journal, gpu: Runtime, memory: Memory) -> None:
        self._journal = journal
        self._memory = memory
        self._seconds = min(task["timeout"], _LONGEST_STREAM_SECONDS)
        self._job = JobWatch(gpu)
        self._links = LinkWatch(task["root"], task["pci"])
        self._pattern = os.urandom(_HALVES[0])

    def run(self, rails: Mapping[str, TimedRail]) -> dict[str, Rates]:
        """Time each rail in its turn. One that cannot be timed is left out, and a job ends it all."""
        waiting = list(rails)
        timed = {}
        while waiting and not self._job.arrived():
            if not (nic := self._journal.await_turn(waiting, self._job.arrived)):
                break
            waiting.remove(nic)
            self._journal.begin(slot("bandwidth", nic), "register")
            try:
                timed[nic] = self._time(nic, rails[nic])
            except Failure as failure:
                self._journal.tell({"untimed": {nic: failure.symbol}})
        return {} if self._job.arrived() else timed

    def _time(self, nic: str, rail: TimedRail) -> Rates:
        """Time the first route. If its bytes arrive wrong, the next one must stand the same test."""
        port = rail.nic.port.sysfs
        if not quiet_ports([port], SHORT_WATCH_SECONDS):
            raise Failure(words.PORT_BUSY)
        for route in rail.routes:
            if not self._journal.ask({"may_time": nic}):
                raise Failure(words.GPU_BUSY)
            try:
                rates = self._time_route(rail, route)
            except Failure as failure:
                if failure.symbol == words.MISMATCH:
                    self._journal.tell({"wrong_bytes": {nic: route}})
                    continue
                if not failure.is_of_a_transfer:
                    raise
                rates = Rates(write=None, read=None, error=failure.symbol)
            if not quiet_ports([port], SHORT_WATCH_SECONDS, after_our_stream=True):
                raise Failure(words.PORT_BUSY)
            return rates
        raise Failure(words.MISMATCH)

    def _time_route(self, rail: TimedRail, route: words.Route) -> Rates:
        operations: tuple[Operation, ...] = ("write", "read") if rail.nic.port.can_write else ("read",)
        with ExitStack() as held:
            region, half = self._register(held, rail, route)
            self._memory.fill(bytes(half) + self._pattern[:half])
            rates = {operation: self._stream(rail, operation, region, half) for operation in operations}
        return Rates(write=rates.get("write"), read=rates["read"], degraded_links=self._links.degraded)

    def _register(self, held: ExitStack, rail: TimedRail, route: words.Route) -> tuple[Region, int]:
        for half in _HALVES:
            registration = rail.nic.registered(self._memory, 2 * half, route, rail.routes[route])
            try:
                return held.enter_context(registration), half
            except Failure as failure:
                if failure.symbol != "ENOMEM":
                    raise
        raise Failure("ENOMEM")

    def _at_each_poll(self) -> bool:
        """Look at the GPU's links, and say whether the stream must stop for a job."""
        self._links.look()
        return self._job.arrived()

    def _stream(self, rail: TimedRail, operation: Operation, target: Region, half: int) -> float:
        source = target.at(half)
        near, far = (source, target) if operation == "write" else (target, source)
        self._memory.fill(bytes(half))
        with rail.nic.loopback(near, far, queue_pairs=QUEUE_PAIRS, depth=DEPTH) as (endpoint, _):
            self._journal.reach(operation)
            rate = stream(endpoint, operation, half, self._seconds, self._at_each_poll)
        self._journal.reach("compare")
        if self._memory.read_back(rate.longest) != self._pattern[: rate.longest]:
            raise Failure(words.MISMATCH)
        if rate.gbps is None:
            raise Failure(words.GPU_BUSY if self._job.arrived() else "QueueRanDry")
        return rate.gbps
