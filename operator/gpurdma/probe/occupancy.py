"""Finds out which GPUs are in use while a probe or a check runs, and so which NICs may be timed.

The kubelet knows a GPU whose pod has not opened it yet, and the driver knows one that is used behind the kubelet's
back. Both are asked from processes that end.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpurdma.model.allocations import Allocations
from gpurdma.model.observations import Gpu, Observations
from gpurdma.probe.messages import Event, UsageTask
from gpurdma.probe.supervisor import Supervisor


@dataclass(frozen=True)
class DriverAnswer:
    """What the driver says of some GPUs, by their addresses."""

    idle: list[str]
    faulty: list[str]
    error: str | None
    """How the worker ended, if it did so before it had asked about all."""


def runtimes_of(gpus: Iterable[Gpu]) -> dict[str, str]:
    """Give the runtime of each GPU that a worker can be started for, by its address."""
    return {gpu.pci: gpu.maker.runtime for gpu in gpus if gpu.maker.runtime and not gpu.lost}


def ask_driver(supervisor: Supervisor, root: Path, runtimes: Mapping[str, str]) -> DriverAnswer:
    """Have a worker look at these GPUs, each given with its runtime, and open none."""
    events: list[Event] = []
    task = UsageTask(kind="usage", root=str(root.absolute()), runtimes=dict(runtimes))
    error = supervisor.run(task, events.append)
    idle = [event["idle"] for event in events if "idle" in event]
    faulty = [event["faulty"] for event in events if "faulty" in event]
    return DriverAnswer(idle, faulty, error)


@dataclass(frozen=True)
class _Look:
    """What the kubelet and the driver said, when they were last asked together."""

    began: float
    allocations: Allocations
    asked: Collection[str]
    idle: Collection[str]


class Occupancy:
    """Answers the questions of one probe's or one check's workers. Its methods are called from their threads."""

    def __init__(
        self, whole: Observations, ask_kubelet: Callable[[], Allocations], supervisor: Supervisor, root: Path
    ) -> None:
        """`whole` has every GPU with its rails, also those GPUs that a setting leaves untested."""
        self._ask_kubelet = ask_kubelet
        self._supervisor = supervisor
        self._root = root
        self._runtimes = runtimes_of(whole.known_gpus)
        self._served: dict[str, set[str]] = defaultdict(set)
        for gpu in whole.known_gpus:
            if gpu.pci in self._runtimes:
                for nic in gpu.rail_names:
                    self._served[nic].add(gpu.pci)
        self._lock = threading.Lock()
        self._last: _Look | None = None
        self._ours: dict[str, Callable[[], bool]] = {}

    @contextmanager
    def held_by_us(self, gpu: str, is_idle: Callable[[], bool]) -> Iterator[None]:
        """Take a worker's own word for its GPU, since the driver would show that worker as a job."""
        self._ours[gpu] = is_idle
        try:
            yield
        finally:
            del self._ours[gpu]

    def allocations(self) -> Allocations:
        """Ask the kubelet afresh."""
        return self._look(()).allocations

    def free_nics(self, nics: Collection[str], known_idle: Collection[str] = ()) -> set[str]:
        """Find those of these NICs that serve no GPU in use. The driver is not asked about `known_idle`."""
        ours = dict(self._ours)
        served = {gpu for nic in nics for gpu in self._served.get(nic, ())}
        look = self._look(served - ours.keys() - set(known_idle))
        idle = {*known_idle, *look.idle, *(gpu for gpu, is_idle in ours.items() if is_idle())}
        free = {gpu for gpu in served & idle if look.allocations.is_free(gpu)}
        return {nic for nic in nics if self._served.get(nic, set()) <= free}

    def _look(self, gpus: Collection[str]) -> _Look:
        """Ask the kubelet, and the driver about `gpus`. Workers that ask at the same time share one answer."""
        asked_at = time.monotonic()
        with self._lock:
            last = self._last
            if last and last.began >= asked_at and all(gpu in last.asked for gpu in gpus):
                return last
            began = time.monotonic()
            allocations = self._ask_kubelet()
            idle = self._idle({gpu: self._runtimes[gpu] for gpu in gpus if allocations.is_free(gpu)})
            self._last = _Look(began, allocations, gpus, idle)
            return self._last

    def _idle(self, runtimes: Mapping[str, str]) -> list[str]:
        """Ask the driver which of these GPUs are idle. One that it gives no answer for is not."""
        return ask_driver(self._supervisor, self._root, runtimes).idle if runtimes else []
