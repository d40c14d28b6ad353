"""The agent's decisions on a sysfs tree, with simulated time and with scripted answers in place of workers."""

import json
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import groupby
from random import Random
from typing import Any

from gpurdma.agent.collectors.kernel_log import KernelLog
from gpurdma.agent.collectors.pcie_errors import read_pcie_errors
from gpurdma.agent.collectors.port_counters import PortCounters
from gpurdma.agent.collectors.sysfs import Scanner
from gpurdma.agent.memory import AgentMemory
from gpurdma.agent.publishing import is_news
from gpurdma.agent.reporting import Report
from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.storing import encode, read_status, recall
from gpurdma.agent.tracker import DueProbe, Tracker
from gpurdma.agent.watching.breakdowns import probe_results
from gpurdma.agent.watching.clock import Moment
from gpurdma.agent.watching.readings import LogReading
from gpurdma.agent.watching.transport import COUNTERS_LAG_SECONDS
from gpurdma.host.scanning import scan
from gpurdma.model.allocations import Allocations
from gpurdma.model.failure import Failure
from gpurdma.model.labels import FAULT_LABEL, labels_for
from gpurdma.model.resource import Spec, Status
from gpurdma.probe.messages import slot
from gpurdma.probe.restraint import Restraint
from gpurdma.probe.results import Record, with_records
from tests.lab.sysfs import Tree

Script = Callable[[str, str, str], dict[str, str] | None]
"""Given a GPU, a test and a NIC, an answer to give in place of success."""

MINUTE, HOUR = 60, 3600


def failure(stage: str, error: str) -> dict[str, str]:
    return {"result": "failed", "stage": stage, "error": error}


class Simulation:
    """A node with its agent's tracker, which a test drives through time."""

    def __init__(self, tree: Tree, seed: int = 0, uptime: float = HOUR, **settings: Any) -> None:
        self.tree, self.settings, self.spec = tree, AgentSettings(**settings), Spec()
        self.now = 0.0
        self.busy: set[str] = set()
        self.pods: dict[str, str] = {}
        """The pod that the kubelet has given each GPU to."""
        self.exclusive: set[str] = set()
        self.controls: list[tuple[float, str]] = []
        self.script: Script = lambda *_: None
        self.facts: dict[str, dict[str, Any]] = {}
        """What NVML says of each GPU."""
        self.extras: Callable[[Status], Status] = lambda fresh: fresh
        """Adds to what a probe found."""
        self.during_probe: Callable[[], object] = lambda: None
        self.opened: list[tuple[float, str]] = []
        self.asked: list[tuple[float, str]] = []
        self.labels: list[dict[str, str]] = []
        self.report: Status = Status()
        self._memory: AgentMemory | None = None
        self.writes = 0
        """How many reports were news, and so would not have waited for a heartbeat."""
        self._written: Report | None = None
        self._last_heard: datetime | None = None
        self._random = Random(seed)
        self.reboot(uptime)

    @property
    def paths(self) -> list[str | None]:
        """The path label at each change of any label, but for those that only name the fault and the network."""
        verdicts = (labels | {FAULT_LABEL: "", "gpurdma.io/network": ""} for labels in self.labels)
        return [labels.get("gpurdma.io/path") for labels, _ in groupby(verdicts)]

    def reboot(self, uptime: float = HOUR) -> None:
        self.tree.file("proc/sys/kernel/random/boot_id", f"boot-{self._random.getrandbits(32)}")
        self._booted_at = self.now - uptime
        self.restart()

    def restart(self, stored: dict[str, Any] | None = None, **settings: Any) -> None:
        """A new agent, which has nothing but the stored status: by default, the last one's."""
        self.settings = replace(self.settings, **settings)
        self.tree.file("proc/uptime", f"{self.now - self._booted_at:.2f} 0")
        last = self.report.but(memory=self.memory).to_json()
        status = read_status(json.loads(json.dumps(stored or last)))
        memory = recall(status, self.now, self._booted_at)
        self._scanner = Scanner(self.tree.root, scan, 24 * HOUR)
        self._counters = PortCounters(self.tree.root)
        self._kernel_log = KernelLog(self.tree.root)
        self.tracker = Tracker(
            self.settings, memory, status.conditions, self.now, self._random, self._last_heard
        )

    def end_for_a_restart(self) -> None:
        """As when the agent ends itself, and the kubelet starts it again."""
        self._publish(waiting=False, restarting=True)
        self.restart()

    @property
    def memory(self) -> str | None:
        """The text of `status.memory`."""
        return self._memory and encode(self._memory)

    def run(self, seconds: float = 0) -> Status:
        """Look now, and go on for this long."""
        end = self.now + seconds
        while True:
            self.tracker.see_relearn_request(self.spec.relearn_request)
            self._look()
            self.watch()
            self.tracker.see_clear_request(self.spec.clear_request, self.moment)
            self.tracker.see_allocations(self._allocations())
            while job := self.tracker.due_probe(self.spec, self.now):
                self.tracker.watcher.begin_test(job.nics)
                fresh, failed_connections = self._probe(job)
                self._look()
                self.tracker.finish(job, fresh, self.now, self.wall)
                self._end_test(probe_results(fresh), failed_connections)
                self._publish(waiting=True)
            self._publish(waiting=False)
            if self.now >= end:
                return self.report
            next_probe = end if self.spec.paused else self.tracker.next_probe
            self.now = min(end, self.now + self.settings.look_interval, next_probe)

    def port(self, name: str, *, up: bool, then: float = 0) -> Status:
        self.tree.port(name, active=up)
        return self.run(then)

    @property
    def wall(self) -> datetime:
        return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=int(self.now))

    @property
    def moment(self) -> Moment:
        return Moment(self.now, self.wall)

    def check(self, during: Callable[[], object] = lambda: None, **errors: str | None) -> Status:
        """Take part in a link check with these NICs, each of which ends with its error or passes."""
        self.tracker.watcher.begin_test(errors)
        during()
        self.watch()
        results = [("check-1", nic, error is None, error) for nic, error in errors.items()]
        self.tracker.see_link_results([(nic, passed) for _, nic, passed, _ in results], self.wall)
        self.tracker.watcher.see_link_results(results, self.moment)
        self._end_test(errors, Counter(nic for nic, error in errors.items() if error))
        return self.run()

    def _end_test(self, used: Collection[str], failed_connections: Counter[str]) -> None:
        """Here a test takes no time, and the counters do not lag behind it."""
        long_enough_ago = Moment(self.now - COUNTERS_LAG_SECONDS, self.wall)
        self.tracker.watcher.end_test(used, failed_connections, long_enough_ago)
        self.watch()

    def watch(self) -> None:
        """Read the counters and the kernel log."""
        watcher = self.tracker.watcher
        watcher.see_pcie(read_pcie_errors(self.tree.root, watcher.rails), self.moment)
        lines = self._kernel_log.read(watcher.log_sequence)
        if isinstance(lines, LogReading):
            watcher.see_log(lines, self.moment)
        watcher.see_ports(self._counters.read(watcher.rails, everything=True), self.moment)
        self.tracker.follow_the_watcher(self.moment)

    def _allocations(self) -> Allocations:
        return Allocations(asked=True, holders={gpu: [pod] for gpu, pod in self.pods.items()})

    def _look(self) -> None:
        self.tracker.see(self._scanner.look(self.now), self.now, self.wall)

    def _publish(self, *, waiting: bool, restarting: bool = False) -> None:
        report, memory = self.tracker.report(self.wall, restarting=restarting)
        if not (waiting and report.path == "unknown"):
            self.report = report
            self._memory = memory
            self._last_heard = datetime.fromtimestamp(self.now, UTC)
            if is_news(Report(report, memory), self._written):
                self.writes += 1
                self._written = Report(report, memory)
            if self.labels[-1:] != [labels_for(report)]:
                self.labels.append(labels_for(report))

    def _probe(self, job: DueProbe) -> tuple[Status, Counter[str]]:
        usable = {nic.name for nic in job.planned.nics or () if nic.testable}
        pairs = [pair for pair in job.planned.pairs or () if pair.nic in usable]
        tried = {gpu: [pair.nic for pair in pairs if pair.gpu == gpu] for gpu in job.gpus}
        records = {gpu: self._worker(gpu, nics, job.restraint) for gpu, nics in tried.items()}
        self.during_probe()
        fresh = self.extras(with_records(job.planned, records, tried))
        failed_connections = Counter(
            name.split()[-1]
            for record in records.values()
            for name, answer in record.answers.items()
            if Failure(answer.get("error", "")).is_of_a_transfer
        )
        gpus = [gpu.but(probed_at=gpu.probed_at and self.wall) for gpu in fresh.gpus or ()]
        return fresh.but(gpus=gpus), failed_connections

    def _worker(self, gpu: str, nics: list[str], restraint: Restraint) -> Record:
        self.asked.append((self.now, gpu))
        answers: dict[str, Any] = {}
        busy = gpu in self.busy or gpu in self.pods
        record = Record(gpu={"busy": busy, **self.facts.get(gpu, {})}, answers=answers)
        record.note_allocation(gpu, self._allocations())

        def run(*tests: str) -> None:
            for nic in nics:
                for test in tests:
                    answers[slot(test, nic)] = self.script(gpu, test, nic) or {
                        "result": "ok",
                        "stage": "compare",
                    }

        reserved = gpu in self.exclusive and gpu in restraint.spare_exclusive
        if (busy and gpu in restraint.spare) or reserved:
            answers["export"] = {"result": "skipped", "error": "GpuBusy" if busy else "GpuReserved"}
            if gpu not in restraint.controlled:
                self.controls.append((self.now, gpu))
                run("control")
            return record
        answers["export"] = self.script(gpu, "export", "") or {"result": "ok", "stage": "export"}
        if answers["export"].get("stage") == "export":
            self.opened.append((self.now, gpu))
            run("control", "dmabuf", "peermem")
        return record
