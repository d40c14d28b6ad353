"""This node's end of one link to another node. Importing this loads pyverbs.

The buffer has two halves. This end works in the first. The second is its partner's target, and starts with bytes that
both derive from the task. So reading them shows that the partner's NIC sees the partner's memory, and reading back
what was written shows that it landed there, all without the partner's CPU.
"""

import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import NamedTuple

from gpurdma.gpu.protocol import Runtime
from gpurdma.host.counters import read_counters
from gpurdma.model import vocabulary as words
from gpurdma.model.counters import growth
from gpurdma.model.failure import Failure
from gpurdma.probe.messages import EndReport, LinkTask
from gpurdma.probe.worker.gpu_probe import reason_to_keep_off, runtime_of
from gpurdma.probe.worker.journal import Journal
from gpurdma.probe.worker.nic_probe import Buffer, NicProbe
from gpurdma.probe.worker.timing import JobWatch
from gpurdma.probe.worker.traffic import (
    LONG_WATCH_SECONDS,
    SHORT_WATCH_SECONDS,
    has_counters,
    quiet_ports,
)
from gpurdma.verbs.address import address_text, parse_address
from gpurdma.verbs.endpoint import Operation, Region
from gpurdma.verbs.stream import DEPTH, QUEUE_PAIRS, stream

_SMALL_BYTES = 128
_LARGE_BYTES = 8192
"""Two packets of the largest MTU."""
_LONGEST_STREAM_SECONDS = 5
_FEWEST_PACKETS = 1000
"""A slow link has its figure within three hundred, among which even a loss of 3% can leave too few gaps to tell."""
_CHANCE_RETRANSMISSIONS = 2
"""So few would weigh too much in a short stream."""


def _bytes_of(seed: str) -> bytes:
    return Random(seed).randbytes(_LARGE_BYTES)


class _Counters(NamedTuple):
    """A port's counters at one moment, by their names."""

    link_errors: dict[str, int]
    retransmissions: dict[str, int]


class LinkEnd:
    """Takes the steps of a check, in order, and keeps in `report` how far it got. No step raises."""

    def __init__(
        self, task: LinkTask, journal: Journal, handles: ExitStack, is_free: Callable[[], bool]
    ) -> None:
        """`is_free` asks whether every GPU that the NIC serves is still free of jobs."""
        self._is_free = is_free
        self._task = task
        self._journal = journal
        self._handles = handles
        self._job: JobWatch | None = None
        self._stage = "local"
        self._counters_before: _Counters | None = None
        self._packets = 0
        self.report: EndReport = {}

    def job_arrived(self) -> bool:
        return self._job is not None and self._job.arrived()

    def open(self) -> None:
        self._attempt(self._open)

    def connect(self, peer_address: str) -> None:
        def work() -> None:
            peer = parse_address(peer_address)
            self._stage = "connect"
            self._mtu = min(self._nic.port.mtu, peer["mtu"])
            self._endpoint.connect(peer, self._task["traffic_class"], self._task.get("service_level", 0))
            if self._job:
                self._counters_before = self._read_counters()

        self._attempt(work)

    def send(self) -> None:
        def work() -> None:
            with self._nic.owning_up_to_failures(self._endpoint):
                self._send()

        self._attempt(work)

    def close(self) -> None:
        """Check that the GPU and the port have stayed idle, and tell what the port has counted.

        A job on either node may have lowered the figure, or taken the buffer's place.
        """
        self._attempt(self._require_idle)
        if self._counters_before:
            self._report_growth(self._counters_before)

    def _read_counters(self) -> _Counters:
        port = str(self._nic.port.sysfs)
        return _Counters(read_counters(port, "link error"), read_counters(port, "gap", "timeout"))

    def _report_growth(self, before: _Counters) -> None:
        """Report how the port's counters have grown over both ends' streams.

        A port sees the errors of what it receives, so the partner's stream matters as much as its own. By now even
        a driver that writes its counters once a second has done so, as the port has been watched for traffic.
        """
        after = self._read_counters()
        if link_errors := growth(before.link_errors, after.link_errors):
            self.report["link_errors"] = link_errors
        resent = sum(growth(before.retransmissions, after.retransmissions).values())
        if self._packets and resent > _CHANCE_RETRANSMISSIONS:
            self.report["resent_ppm"] = min(math.ceil(resent * 10**6 / self._packets), 10**6)

    def _attempt(self, work: Callable[[], None]) -> None:
        self._stage = "local"
        try:
            work()
        except Failure as failure:
            on_the_wire = (
                self._stage == "connect" or failure.is_of_a_transfer or failure.symbol == words.MISMATCH
            )
            self.report.update({"stage": self._stage if on_the_wire else "local", "error": failure.symbol})

    def _require_idle(self) -> None:
        if self.job_arrived():
            raise Failure(words.GPU_BUSY)
        if self._job:
            self._require_quiet(SHORT_WATCH_SECONDS, after_our_stream=True)

    def _require_free(self) -> None:
        if not self._is_free():
            raise Failure(words.GPU_BUSY)

    def _require_quiet(self, seconds: float, *, after_our_stream: bool = False) -> None:
        port = self._nic.port.sysfs
        if has_counters(port) and not quiet_ports([port], seconds, after_our_stream=after_our_stream):
            raise Failure(words.PORT_BUSY)

    def _open_gpu(self, gpu: Runtime) -> None:
        self._require_quiet(LONG_WATCH_SECONDS)
        self._require_free()
        usage = gpu.usage()
        if reason := reason_to_keep_off(usage, spare=True, spare_exclusive=True):
            raise Failure(reason)
        if usage.exclusive is None or gpu.facts.get("mig"):
            raise Failure(words.GPU_RESERVED)
        gpu.load()
        gpu.start()
        self._handles.enter_context(gpu.context())

    def _open(self) -> None:
        task = self._task
        keep = self._handles.enter_context
        timed = task["gpu"]
        gpu = runtime_of(timed["runtime"])(Path(task["root"]), timed["pci"]) if timed else None
        coherent = bool(gpu and gpu.facts.get("coherent"))
        self._nic = nic = NicProbe(
            self._journal,
            self._handles,
            Path(task["root"]),
            task["target"],
            task["timeout"],
            coherent=coherent,
        )
        if not nic.port.can_read:
            raise Failure(words.NO_RDMA_READ)
        self._buffer: Buffer
        region: Region
        if gpu and timed:
            self._open_gpu(gpu)
            self._buffer = memory = keep(gpu.allocate(words.TIMED_BYTES))
            self._half = words.TIMED_BYTES // 2
            region = keep(nic.registered(memory, words.TIMED_BYTES, timed["route"], timed["mapping"]))
        else:
            self._buffer, region = nic.host_buffer()
            self._half = _LARGE_BYTES
        # The partner may read all of it, and GPU memory can hold what an earlier job left there.
        self._buffer.fill(bytes(self._half) + _bytes_of(task["own_seed"]).ljust(self._half, b"\0"))
        self._job = JobWatch(gpu) if gpu else None
        if self.job_arrived():
            raise Failure(words.GPU_BUSY)
        shape = {"queue_pairs": QUEUE_PAIRS, "depth": DEPTH} if gpu else {}
        self._endpoint = keep(nic.endpoint(region, **shape))
        self.report["card"] = address_text(
            {**self._endpoint.endpoint_address, "address": region.address + self._half}
        )
        self.report["mtu"] = nic.port.mtu
        if self._endpoint.is_link_local:
            self.report["link_local"] = True

    def _move(self, stage: str, operation: Operation, length: int) -> None:
        self._stage = stage
        self._endpoint.transfer(operation, length, self._task["timeout"])

    def _compare(self, expected: bytes) -> None:
        self._stage = "compare"
        if self._buffer.read_back(len(expected)) != expected:
            raise Failure(words.MISMATCH)

    def _send(self) -> None:
        self._move("small", "read", _SMALL_BYTES)
        self._move("large", "read", _LARGE_BYTES)
        self._compare(_bytes_of(self._task["peer_seed"]))
        if self._nic.port.can_write:
            written = os.urandom(self._half)
            self._buffer.fill(written)
            self._move("large", "write", _LARGE_BYTES)
            length = max(self._time("write"), _LARGE_BYTES)
            self._buffer.fill(bytes(length))
            self._move("stream" if self._job else "large", "read", length)
            self._compare(written[:length])
        else:
            # An early EFA only reads. The partner's own reads take the bytes the other way.
            self._time("read")
            self._compare(_bytes_of(self._task["peer_seed"]))
        self.report["sent"] = True

    def _time(self, operation: Operation) -> int:
        """Time a stream, and give the length of its longest message. Host memory is never timed."""
        if not self._job:
            return 0
        self._require_free()
        self._stage = "stream"
        least_bytes = _FEWEST_PACKETS * self._mtu
        rate = stream(
            self._endpoint, operation, self._half, _LONGEST_STREAM_SECONDS, self.job_arrived, least_bytes
        )
        self._packets = rate.moved // self._mtu
        self.report["gbps"] = float(f"{rate.gbps or rate.mean_gbps:.3g}")
        if rate.gbps is None and rate.ran_dry:
            self.report["starved"] = True
        return rate.longest


def serve(task: LinkTask, journal: Journal, handles: ExitStack) -> None:
    """Report after each step, and wait for the next: an address to connect to, "send", or nothing for the end."""
    end = LinkEnd(task, journal, handles, lambda: journal.ask({"may_time": task["target"]["nic"]}))
    end.open()
    while "error" not in end.report or end.report["stage"] != "local":
        journal.tell({"end": end.report})
        order = journal.await_turn([], end.job_arrived)
        if order is None:
            end.close()
            break
        if order == "send":
            end.send()
        else:
            end.connect(order.removeprefix("connect "))
    journal.tell({"end": end.report})
