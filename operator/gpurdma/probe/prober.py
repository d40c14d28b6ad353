"""Tests a machine: one worker for each GPU, in parallel."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpurdma.host import scanning
from gpurdma.model.observations import Gpu
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import SHARES_SWITCH, WORKER_STUCK
from gpurdma.probe.messages import Event, GpuTask, SurveyTask, Target
from gpurdma.probe.results import Record, with_records
from gpurdma.probe.supervisor import Supervisor

Progress = Callable[[str, str | None], None]
"""Given a GPU's address, and what its worker now starts or None at its end. Called from several threads."""

_MOST_AT_ONCE = 8
"""The agent's memory limit has room for this many."""
_MOST_WORKERS_FOR_A_GPU = 4
_LONGEST_TRANSFER_SECONDS = 10


@dataclass(frozen=True)
class ProbeSettings:
    """What a user can change about a probe."""

    root: Path = Path("/")
    timeout: float = 30
    """Seconds that one stage may take."""
    busy_gpus: Literal["when-safe", "never"] = "when-safe"
    accept_registration: bool = False
    bandwidth: bool = True
    """Whether idle rails are timed."""


def _targets(planned: Status, gpu: Gpu) -> list[Target]:
    nics = {nic.name: nic for nic in planned.nics or () if nic.testable}
    pairs = [pair for pair in planned.pairs or () if pair.gpu == gpu.pci and pair.nic in nics]
    # Rails first: a far pair may raise a fault that spoils whatever follows.
    pairs.sort(key=lambda pair: pair.nic not in (gpu.rails or ()))
    return [
        Target(
            nic=pair.nic,
            shares_switch=pair.distance in SHARES_SWITCH,
            data_direct=bool(nics[pair.nic].data_direct),
            gid_index=0,
        )
        for pair in pairs
    ]


class Prober:
    """Scans a machine, and tests its GPUs in worker processes."""

    def __init__(self, settings: ProbeSettings, supervisor: Supervisor | None = None) -> None:
        self._settings = settings
        self._supervisor = supervisor or Supervisor(settings.timeout)
        self._surveyed: scanning.Survey | None = None

    def close(self) -> None:
        """Kill any worker. Safe from another thread; what `run` then returns is no observation."""
        self._supervisor.close()

    def scan(self, root: Path) -> Status:
        """A scan of sysfs. Where that shows no GPU, as in some sandboxes, the driver is asked."""
        seen = scanning.scan(root)
        if not seen.gpus and not seen.host.vfio_gpus:
            seen = scanning.scan(root, self._surveyed or self._survey())
        return self._with_settings(seen)

    def _survey(self) -> scanning.Survey:
        found: list[str] = []
        error = self._supervisor.run(
            SurveyTask(kind="survey"), lambda event: found.extend(event.get("gpus", ()))
        )
        survey = scanning.Survey(gpus=found)
        self._surveyed = None if error else survey
        return survey

    def _with_settings(self, status: Status) -> Status:
        return status.but(accept_registration=self._settings.accept_registration or None)

    def run(
        self,
        planned: Status,
        only: Collection[str] | None = None,
        spare: Collection[str] = (),
        progress: Progress = lambda gpu, doing: None,
    ) -> Status:
        """Test the planned pairs of the GPUs in `only`. One in `spare` is opened only if it is idle."""
        gpus = [gpu for gpu in planned.gpus or () if only is None or gpu.pci in only]
        tasks = {
            gpu.pci: self._task(planned, gpu, runtime, spare=gpu.pci in spare)
            for gpu in gpus
            if (runtime := gpu.maker.runtime) and not gpu.lost
        }
        records = {pci: Record() for pci in tasks}
        room = threading.Semaphore(_MOST_AT_ONCE)

        def examine(pci: str) -> None:
            with room:
                self._examine(tasks[pci], records[pci], progress)
            progress(pci, None)

        # Daemon threads, so that a process which is told to end need not wait for a deadline.
        threads = [threading.Thread(target=examine, args=(pci,), daemon=True) for pci in tasks]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        tried = {pci: [target["nic"] for target in task["targets"]] for pci, task in tasks.items()}
        return self._with_settings(with_records(planned, records, tried))

    def _task(self, planned: Status, gpu: Gpu, runtime: str, *, spare: bool) -> GpuTask:
        return GpuTask(
            kind="gpu",
            root=str(self._settings.root.absolute()),
            pci=gpu.pci,
            runtime=runtime,
            targets=_targets(planned, gpu),
            spare=spare or self._settings.busy_gpus == "never",
            patience=min(self._settings.timeout / 2, _LONGEST_TRANSFER_SECONDS),
            settled={},
        )

    def _examine(self, task: GpuTask, record: Record, progress: Progress) -> None:
        """A crash or a hang costs one result: another worker takes up the rest."""

        def hear(event: Event) -> None:
            record.hear(event)
            if "stage" in event:
                progress(task["pci"], f"{event['slot']}: {event['stage']}")

        for _ in range(_MOST_WORKERS_FOR_A_GPU):
            error = self._supervisor.run(record.resumed(task), hear)
            if not error or not record.blame(error) or error == WORKER_STUCK:
                return
            export = record.answers.get("export")
            if export and export.get("stage") != "export":
                return
