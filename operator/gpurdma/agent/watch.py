"""Runs the collectors that watch a node between probes, and gives their answers to the watcher."""

import logging
from collections.abc import Callable
from math import inf
from pathlib import Path

from gpurdma.agent.collectors.collector import Collector, Failed
from gpurdma.agent.collectors.kernel_log import KernelLog
from gpurdma.agent.collectors.pcie_errors import read_pcie_errors
from gpurdma.agent.collectors.port_counters import PortCounters
from gpurdma.agent.identity import DeviceId
from gpurdma.agent.watching.clock import Moment
from gpurdma.agent.watching.readings import LogReading, PcieReading, PortReading
from gpurdma.agent.watching.watcher import Watcher

log = logging.getLogger(__name__)

READING_SECONDS = 10
"""Drops, retries and the kernel log are read this often, so that a fault has its name within a minute."""


class Watch:
    """Reads the urgent counters and the log often, and all else once in a look. Only the agent's loop calls it."""

    def __init__(
        self,
        watcher: Watcher,
        root: Path,
        wake: Callable[[], None],
        *,
        look_interval: float,
        timeout: float,
        read_timeout: float,
    ) -> None:
        """`timeout` is that of a whole reading, and `read_timeout` that of one file."""
        self._watcher = watcher
        self._look_interval = look_interval
        self._reading_interval = min(READING_SECONDS, look_interval)
        self._next_reading = 0.0
        self._asked_times: list[float] = []
        self._next_full_reading = 0.0
        self._next_pcie_reading = 0.0
        self._reads_everything = True
        self._has_the_ways = False
        self._complaint = ""
        ports = PortCounters(root, read_timeout)
        kernel_log = KernelLog(root)
        self._ports: Collector[dict[DeviceId, PortReading]] = Collector(
            "the ports' counters",
            lambda: ports.read(watcher.rails, everything=self._reads_everything),
            timeout,
            wake,
        )
        self._log: Collector[LogReading] = Collector(
            "the kernel log", lambda: kernel_log.read(watcher.log_sequence), timeout, wake
        )
        self._pcie: Collector[PcieReading] = Collector(
            "the PCIe errors", lambda: read_pcie_errors(root, watcher.rails), timeout, wake
        )

    @property
    def next_time(self) -> float:
        """When there is next something to do, unless an answer comes first."""
        deadlines = (self._ports.deadline, self._log.deadline, self._pcie.deadline)
        return min(self._next_due, self._next_pcie_reading, *deadlines)

    @property
    def _next_due(self) -> float:
        return min([self._next_reading, *self._asked_times])

    def read_at(self, time: float) -> None:
        """Have a reading begin at this time. One that begins earlier does not stand for it."""
        self._asked_times.append(time)

    def turn(self, at: Moment) -> bool:
        """Begin the readings that are due, take in those that have ended, and say whether there were any."""
        now = at.seconds
        if now >= self._next_pcie_reading:
            self._next_pcie_reading = inf
            self._pcie.ask()
        if now >= self._next_due:
            self._ask(now)
        pcie = self._pcie.poll(now)
        self._has_the_ways = self._has_the_ways or pcie is not None
        if isinstance(pcie, PcieReading):
            self._watcher.see_pcie(pcie, at)
        # Until the rails' ways are known, a bridge's lines would be taken for those of some other device.
        lines = self._log.poll(now) if self._has_the_ways else None
        if isinstance(lines, LogReading):
            self._watcher.see_log(lines, at)
        ports = self._ports.poll(now)
        if isinstance(ports, dict):
            self._watcher.see_ports(ports, at)
        for answer in (pcie, lines, ports):
            if isinstance(answer, Failed) and answer.why != self._complaint:
                self._complaint = answer.why
                log.warning("The node is not fully watched, as %s", answer.why)
        return (pcie, lines, ports) != (None, None, None)

    def _ask(self, now: float) -> None:
        self._next_reading = now + self._reading_interval
        self._asked_times = [time for time in self._asked_times if time > now]
        self._reads_everything = now >= self._next_full_reading
        if self._reads_everything:
            self._next_full_reading = now + self._look_interval
            # Two threads that read at once pass the GIL to and fro at every file, which takes a third more CPU.
            self._next_pcie_reading = now + self._reading_interval / 2
        self._ports.ask()
        self._log.ask()
