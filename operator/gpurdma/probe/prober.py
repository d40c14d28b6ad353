"""Tests a machine: one worker for each GPU, in parallel, and then one for each rail that was slow."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gpurdma.diagnosis.bandwidth import slow_rails
from gpurdma.diagnosis.rails import plan
from gpurdma.host import scanning
from gpurdma.host.stalls import READ_TIMEOUT
from gpurdma.kubelet.claims import FindClaim
from gpurdma.kubelet.client import Kubelet
from gpurdma.model.allocations import POD_RESOURCES_PATH, Allocations
from gpurdma.model.observations import Gpu
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import ROUTES, SHARES_SWITCH, WORKER_STUCK
from gpurdma.probe import contention
from gpurdma.probe.messages import Allocation, Event, GpuTask, SurveyTask, Target
from gpurdma.probe.occupancy import Occupancy, runtimes_of
from gpurdma.probe.restraint import Restraint
from gpurdma.probe.results import Record, with_rates, with_records
from gpurdma.probe.supervisor import Supervisor
from gpurdma.probe.turns import Turns

log = logging.getLogger(__name__)

Progress = Callable[[str, str | None], None]
"""Given a GPU's address, and what its worker now starts or None at its end. Called from several threads."""

_MOST_AT_ONCE = 8
"""The agent's memory limit has room for this many."""
_MOST_WORKERS_FOR_A_GPU = 4
_LONGEST_TRANSFER_SECONDS = 10
_LONGEST_KUBELET_SECONDS = 10
_REPEATS_SECONDS = 60
"""No further repeat is begun after this long."""


@dataclass(frozen=True)
class ProbeSettings:
    """What a user can change about a probe."""

    root: Path = Path("/")
    timeout: float = 30
    """Seconds that one stage may take."""
    busy_gpus: Literal["when-safe", "never"] = "never"
    accept_registration: bool = False
    bandwidth: bool = True
    """Whether idle rails are timed."""
    pod_resources_path: Path | None = None
    """The folder of the kubelet's socket, if not the usual one below `root`."""


def _targets(planned: Status, gpu: Gpu, *, timed: bool) -> list[Target]:
    # On such a kernel a dma-buf lies in host memory, and its rate is not the rail's.
    routes = ROUTES[1:] if gpu.maker.migrates_dmabuf and planned.host.p2pdma is False else ROUTES
    nics = {nic.name: nic for nic in planned.known_nics if nic.testable}
    pairs = [pair for pair in planned.known_pairs if pair.gpu == gpu.pci and pair.nic in nics]
    # Rails first: a far pair may raise a fault that spoils whatever follows.
    pairs.sort(key=lambda pair: pair.nic not in (gpu.rail_names))
    return [
        Target(
            nic=pair.nic,
            shares_switch=pair.distance in SHARES_SWITCH,
            data_direct=bool(nics[pair.nic].data_direct),
            gid_index=0,
            timed_routes=list(routes) if timed and pair.nic in (gpu.rail_names) else [],
        )
        for pair in pairs
    ]


def _turns(planned: Status) -> Turns:
    """Make the turns in which rails are timed.

    The ports of one card are functions of one PCI slot, and share its link.
    """
    return Turns({nic.name: (nic.pci or "").rpartition(".")[0] or nic.name for nic in planned.known_nics})


@dataclass(frozen=True)
class _Crew:
    """What the workers of one probe share."""

    turns: Turns
    occupancy: Occupancy
    progress: Progress


def _void_disturbed_rates(records: Mapping[str, Record], occupancy: Occupancy) -> None:
    """Drop the figures of each NIC that a job has come to share, since that job may have lowered them."""
    timed = {nic for record in records.values() for nic in record.rates}
    if not timed:
        return
    # A worker gives figures only if its own GPU stayed idle to the end.
    known_idle = [pci for pci, record in records.items() if record.has_figures]
    free = occupancy.free_nics(timed, known_idle)
    for record in records.values():
        record.rates = {nic: rates for nic, rates in record.rates.items() if nic in free}


def _for_each_gpu(gpus: Iterable[str], work: Callable[[str], object], progress: Progress) -> None:
    """Do the work for all GPUs at once, as far as there is room."""
    room = threading.Semaphore(_MOST_AT_ONCE)

    def do(pci: str) -> None:
        with room:
            work(pci)
        progress(pci, None)

    # Daemon threads, so that a process which is told to end need not wait for a deadline.
    threads = [threading.Thread(target=do, args=(pci,), daemon=True) for pci in gpus]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _only_timing(task: GpuTask, nics: Collection[str]) -> GpuTask:
    """Narrow a task whose tests are settled to the timing of these NICs."""
    return {**task, "targets": [target for target in task["targets"] if target["nic"] in nics], "spare": True}


class Prober:
    """Scans a machine, and tests its GPUs in worker processes."""

    def __init__(
        self,
        settings: ProbeSettings,
        supervisor: Supervisor | None = None,
        find_claim: FindClaim | None = None,
    ) -> None:
        self._settings = settings
        self.root = settings.root
        self.supervisor = supervisor or Supervisor(settings.timeout)
        folder = settings.pod_resources_path or settings.root / POD_RESOURCES_PATH.lstrip("/")
        self.kubelet = Kubelet(
            folder, settings.root, min(settings.timeout, _LONGEST_KUBELET_SECONDS), find_claim
        )
        self.read_timeout = min(settings.timeout, READ_TIMEOUT)
        self._surveyed: scanning.Survey | None = None

    def close(self) -> None:
        """Kill any worker. Safe from another thread; what `run` then returns is no observation."""
        self.supervisor.close()

    def scan(self, root: Path) -> Status:
        """Scan sysfs. Where that shows no GPU, as in some sandboxes, ask the driver."""
        seen = scanning.scan(root, read_timeout=self.read_timeout)
        if not seen.gpus and not seen.host.vfio_gpus:
            seen = scanning.scan(root, self._surveyed or self._survey(), self.read_timeout)
        return self._with_settings(seen)

    def _survey(self) -> scanning.Survey:
        found: list[str] = []
        error = self.supervisor.run(
            SurveyTask(kind="survey"), lambda event: found.extend(event.get("gpus", ()))
        )
        survey = scanning.Survey(gpus=found)
        self._surveyed = None if error else survey
        return survey

    def _with_settings(self, status: Status) -> Status:
        return status.but(accept_registration=self._settings.accept_registration or None)

    def occupancy(self, planned: Status) -> Occupancy:
        """Make a judge of what is in use. A GPU that a setting leaves out still has a claim on its NICs."""
        whole = planned
        if planned.host.excluded_gpus:
            left_out = plan(self.scan(self.root), planned.host.excluded_gpus)
            whole = planned.but(gpus=[*(planned.known_gpus), *(left_out.known_gpus)])
        return Occupancy(whole, self.kubelet.allocations, self.supervisor, self.root)

    def run(
        self,
        planned: Status,
        only: Collection[str] | None = None,
        restraint: Restraint | None = None,
        progress: Progress = lambda gpu, doing: None,
    ) -> Status:
        """Test the planned pairs of the GPUs in `only`.

        Figures that `planned` has stand where no new one is made, and new ones are compared with them.
        """
        gpus = [gpu for gpu in planned.known_gpus if only is None or gpu.pci in only]
        runtimes = runtimes_of(gpus)
        records = {pci: Record() for pci in runtimes}
        occupancy = self.occupancy(planned)
        allocations = occupancy.allocations() if runtimes else Allocations()
        tasks: dict[str, GpuTask] = {}
        for gpu in gpus:
            if runtime := runtimes.get(gpu.pci):
                allocation = records[gpu.pci].note_allocation(gpu.pci, allocations)
                tasks[gpu.pci] = self._task(planned, gpu, runtime, allocation, restraint or Restraint())
        crew = _Crew(_turns(planned), occupancy, progress)
        _for_each_gpu(tasks, lambda pci: self._examine(tasks[pci], records[pci], crew), progress)
        tried = {pci: [target["nic"] for target in task["targets"]] for pci, task in tasks.items()}
        observed = self._with_settings(with_records(planned, records, tried))
        resumed = {pci: records[pci].resumed(task) for pci, task in tasks.items()}
        return self._with_confirmed_rates(observed, resumed, records, crew)

    def _with_confirmed_rates(
        self, observed: Status, tasks: Mapping[str, GpuTask], records: Mapping[str, Record], crew: _Crew
    ) -> Status:
        """Add the workers' rates. A slow rail is timed again alone, and if it is fast then, all again together."""
        _void_disturbed_rates(records, crew.occupancy)
        first = contention.figures(records)
        repeats = self._repeat_slow_rails(with_rates(observed, records, alone=False), tasks, records, crew)
        _void_disturbed_rates(repeats, crew.occupancy)
        timed = with_rates(with_rates(observed, records, alone=False), repeats, alone=True)
        own = contention.figures(records) | contention.figures(repeats)
        again: dict[str, Record] = {}
        if contention.is_suspected(first, own):
            again = self._repeat_together(first, tasks, replace(crew, turns=_turns(observed)))
        timed = contention.with_contention(self.root, timed, own, first, contention.figures(again))
        # Of that last run only wrong bytes are left to tell.
        return with_rates(
            timed, {pci: replace(record, rates={}) for pci, record in again.items()}, alone=False
        )

    def _repeat_together(
        self, rails: Collection[contention.Rail], tasks: Mapping[str, GpuTask], crew: _Crew
    ) -> dict[str, Record]:
        """Time these rails once more as in the first run, in new workers."""
        records = {pci: Record() for pci, _ in rails}

        def time_rails(pci: str) -> None:
            nics = [nic for gpu, nic in rails if gpu == pci]
            self._work(_only_timing(tasks[pci], nics), records[pci], crew)

        _for_each_gpu(records, time_rails, crew.progress)
        _void_disturbed_rates(records, crew.occupancy)
        return records

    def _repeat_slow_rails(
        self, timed: Status, tasks: Mapping[str, GpuTask], records: Mapping[str, Record], crew: _Crew
    ) -> dict[str, Record]:
        """Time each slow rail again, alone and in a new worker.

        Its first figure is taken out of `records`, whether or not it gets another.
        """
        repeats = {pci: Record() for pci in records}
        deadline = time.monotonic() + _REPEATS_SECONDS
        for pair in slow_rails(timed):
            record = records.get(pair.gpu)
            if record and record.rates.pop(pair.nic, None) and time.monotonic() < deadline:
                alone = replace(crew, turns=_turns(timed))
                self._work(_only_timing(tasks[pair.gpu], [pair.nic]), repeats[pair.gpu], alone)
                crew.progress(pair.gpu, None)
        return repeats

    def _task(
        self, planned: Status, gpu: Gpu, runtime: str, allocation: Allocation, restraint: Restraint
    ) -> GpuTask:
        return GpuTask(
            kind="gpu",
            root=str(self._settings.root.absolute()),
            pci=gpu.pci,
            runtime=runtime,
            targets=_targets(planned, gpu, timed=self._settings.bandwidth),
            spare=gpu.pci in restraint.spare or self._settings.busy_gpus == "never",
            spare_exclusive=gpu.pci in restraint.spare_exclusive,
            control_in_use=gpu.pci not in restraint.controlled,
            allocation=allocation,
            timeout=min(self._settings.timeout / 2, _LONGEST_TRANSFER_SECONDS),
            settled={},
        )

    def _work(self, task: GpuTask, record: Record, crew: _Crew) -> str | None:
        """Run one worker to its end, and answer its questions."""
        pci = task["pci"]

        def hear(event: Event) -> str | bool | None:
            record.hear(event)
            if "stage" in event:
                crew.progress(pci, f"{event['slot']}: {event['stage']}")
            for nic, why in event.get("untimed", {}).items():
                log.info("GPU %s with %s has no bandwidth figure: %s", pci, nic, why)
            if "may_open" in event:
                return record.note_allocation(pci, crew.occupancy.allocations())
            if "may_time" in event:
                return bool(crew.occupancy.free_nics([event["may_time"]]))
            return crew.turns.take(pci, event["turn"]) if "turn" in event else None

        with (
            crew.turns.taking_part(pci),
            crew.occupancy.held_by_us(pci, lambda: record.gpu.get("busy") is False),
        ):
            error = self.supervisor.run(task, hear)
        record.note_end(error)
        return error

    def _examine(self, task: GpuTask, record: Record, crew: _Crew) -> None:
        """Test one GPU. A crash or a hang costs one result: another worker takes up the rest."""
        for _ in range(_MOST_WORKERS_FOR_A_GPU):
            error = self._work(record.resumed(task), record, crew)
            if not error or record.reached_timing or not record.blame(error) or error == WORKER_STUCK:
                return
            export = record.answers.get("export")
            if export and export["result"] == "failed" and export.get("stage") != "export":
                return
