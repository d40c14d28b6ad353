"""The agent's part in a check between nodes. `model.task` describes the steps."""

import logging
import queue
from collections.abc import Callable
from functools import partial

from gpurdma.model.resource import Status
from gpurdma.model.task import End, EndResult, Task, TaskAnswer
from gpurdma.model.vocabulary import GPU_BUSY, NOT_VISIBLE
from gpurdma.probe.link_worker import LinkWorker
from gpurdma.probe.messages import LinkTask, Target, TimedGpu
from gpurdma.probe.prober import Prober

log = logging.getLogger(__name__)

_LONGEST_TRANSFER_SECONDS = 10

Started = LinkWorker | str
"""The worker of one end, or the error that says why it has none."""


class Session:
    """One task, from `open` to `close`. `run` has a thread of its own, and the agent's loop passes it each step."""

    def __init__(
        self, task: Task, prober: Prober, report: Status, tell: Callable[[TaskAnswer], None]
    ) -> None:
        """It opens only devices in `report`, whatever its task names."""
        self.task = task
        self.has_run = False
        self._prober = prober
        self._report = report
        self._tell = tell
        self._steps: queue.SimpleQueue[Task | None] = queue.SimpleQueue()

    def follow(self, task: Task | None) -> None:
        """Pass on the next step, or None to end the session."""
        self._steps.put(task)

    def run(self) -> None:
        """Take each step as it comes, and answer it."""
        self.has_run = True
        log.info("The check %s joins %s", self.task.check, ", ".join(end.nic for end in self.task.ends))
        started = self._start()
        task: Task | None = self.task
        while task and task.step != "close":
            for worker, end in zip(started, task.ends, strict=False):
                if isinstance(worker, LinkWorker):
                    _take_step(worker, task.step, end)
            self._tell(TaskAnswer(task=task.id, step=task.step, ends=list(map(_result, started))))
            task = self._next_step(task.seconds)
        for worker in started:
            if isinstance(worker, LinkWorker):
                worker.close()
        last = TaskAnswer(task=self.task.id, ends=list(map(_result, started)))
        self._tell(last.but(step="close") if task else last.but(dropped="its next step did not come"))

    def _next_step(self, timeout: float) -> Task | None:
        try:
            return self._steps.get(timeout=timeout)
        except queue.Empty:
            return None

    def _start(self) -> list[Started]:
        """Start a worker for each end. One that would be timed gets none while its NIC serves a GPU in use."""
        occupancy = self._prober.occupancy(self._report)
        timed = [end for end in self.task.ends if end.gpu]
        free = occupancy.free_nics([end.nic for end in timed]) if timed else set()
        # From here on the driver would take our own workers for jobs. Each of those watches its own GPU.
        ours = [end.gpu for end in timed if end.gpu and end.nic in free]

        def is_free(nic: str) -> bool:
            return nic in occupancy.free_nics([nic], known_idle=ours)

        started: list[Started] = []
        for index, end in enumerate(self.task.ends):
            work = self._link_task(index, end)
            if work is None:
                started.append(NOT_VISIBLE)
            elif end.gpu and end.nic not in free:
                started.append(GPU_BUSY)
            else:
                started.append(LinkWorker(self._prober.supervisor, work, partial(is_free, end.nic)))
        return started

    def _link_task(self, index: int, end: End) -> LinkTask | None:
        """Make the task for one end's worker, unless the end names a device that the node cannot use."""
        nic = next((nic for nic in self._report.known_nics if nic.name == end.nic and nic.testable), None)
        gpu = self._timed_gpu(end)
        if nic is None or (end.gpu and gpu is None):
            return None
        target = Target(
            nic=nic.name,
            shares_switch=False,
            data_direct=bool(nic.data_direct),
            gid_index=-1 if nic.fabric_gid_index is None else nic.fabric_gid_index,
            timed_routes=[],
        )
        return LinkTask(
            kind="link",
            root=str(self._prober.root.absolute()),
            target=target,
            gpu=gpu,
            traffic_class=end.traffic_class,
            own_seed=f"{self.task.id} {index} {self.task.first}",
            peer_seed=f"{self.task.id} {index} {not self.task.first}",
            timeout=_LONGEST_TRANSFER_SECONDS,
        )

    def _timed_gpu(self, end: End) -> TimedGpu | None:
        for gpu in self._report.known_gpus:
            if gpu.pci == end.gpu and end.nic in gpu.rail_names and end.route and gpu.maker.runtime:
                return TimedGpu(
                    pci=gpu.pci, runtime=gpu.maker.runtime, route=end.route, mapping=end.mapping or "default"
                )
        return None


def _take_step(worker: LinkWorker, step: str, end: End) -> None:
    """Give a worker its order. An end that has failed, or whose partner has, rests until `close`."""
    if not end.peer or "error" in worker.wait():
        return
    if step == "connect":
        worker.connect(end.peer)
    elif step == "send":
        worker.send()


def _result(started: Started) -> EndResult:
    if isinstance(started, str):
        return EndResult(stage="local", error=started)
    return EndResult.model_validate(started.wait())


class CheckFollower:
    """Follows `spec.check`, and keeps the answer. Only the agent's loop calls it."""

    def __init__(self, prober: Prober, post: Callable[[Callable[[], None]], None]) -> None:
        """`post` has the loop call a function."""
        self.answer = TaskAnswer()
        self._prober = prober
        self._post = post
        self._task: Task | None = None
        self._session: Session | None = None

    def see(self, task: Task | None, *, held_back: bool) -> None:
        """Take in the task that the report has now. `held_back` says that no device may be opened."""
        before = self._task
        self._task = task
        if self._session and (held_back or task is None or task.id != self._session.task.id):
            self._session.follow(None)
            self._session = None
        if task is None:
            self.answer = TaskAnswer()
        elif held_back:
            self.answer = TaskAnswer(
                task=task.id, dropped="its agent is paused, or its driver is being changed"
            )
        elif before and (before.id, before.step) == (task.id, task.step):
            return
        elif task.step == "attend":
            self.answer = TaskAnswer(task=task.id, step=task.step)
        elif self._session:
            self._session.follow(task)
        elif task.step != "open":
            self.answer = TaskAnswer(task=task.id, dropped="its agent was restarted in the middle")

    def due(self, report: Status) -> Session | None:
        """Give the session that has yet to be run, if there is one."""
        task = self._task
        if self._session is None and task and task.step == "open" and self.answer.task != task.id:
            self._session = Session(
                task, self._prober, report, lambda answer: self._post(partial(self._hear, answer))
            )
        return self._session if self._session and not self._session.has_run else None

    def _hear(self, answer: TaskAnswer) -> None:
        """Keep a session's answer, unless that session has been ended meanwhile."""
        if self._session and self._session.task.id == answer.task:
            self.answer = answer
