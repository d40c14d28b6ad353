"""The agent's part in a check between nodes. `model.task` describes the steps."""

import logging
import queue
from collections.abc import Callable
from functools import partial

from gpurdma.model.observations import Nic
from gpurdma.model.resource import Status
from gpurdma.model.task import End, EndResult, Task, TaskAnswer
from gpurdma.model.vocabulary import GPU_BUSY, NOT_VISIBLE
from gpurdma.probe.link_worker import LinkWorker
from gpurdma.probe.messages import LinkTask, Target, TimedGpu
from gpurdma.probe.prober import Prober

log = logging.getLogger(__name__)

_STEPS = ("open", "connect", "send", "close")
_LONGEST_TRANSFER_SECONDS = 10

Started = LinkWorker | str
"""The worker of one end, or the error that says why it has none."""


class Session:
    """One task, from `open` to `close`. `run` has a thread of its own, and the agent's loop passes it each step."""

    def __init__(
        self, task: Task, start: Callable[[], list[Started]], tell: Callable[[TaskAnswer], None]
    ) -> None:
        self.task, self._start, self._tell = task, start, tell
        self._steps: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self.has_run = False

    def follow(self, task: Task | None) -> None:
        """None ends the session."""
        self._steps.put(task)

    def run(self) -> None:
        self.has_run = True
        task: Task | None = self.task
        log.info("The check %s joins %s", self.task.check, ", ".join(end.nic for end in self.task.ends))
        workers = self._start()
        while task and task.step != "close":
            for worker, end in zip(workers, task.ends, strict=False):
                if isinstance(worker, LinkWorker) and end.peer and "error" not in worker.wait():
                    if task.step == "connect":
                        worker.connect(end.peer)
                    elif task.step == "send":
                        worker.send()
            self._answer(workers, step=task.step)
            try:
                task = self._steps.get(timeout=task.seconds)
            except queue.Empty:
                task = None
        for worker in workers:
            if isinstance(worker, LinkWorker):
                worker.close()
        self._answer(workers, **{"step": "close"} if task else {"dropped": "its next step did not come"})

    def _answer(self, workers: list[Started], **how: str) -> None:
        ends = [
            EndResult(stage="local", error=worker)
            if isinstance(worker, str)
            else EndResult.model_validate(worker.wait())
            for worker in workers
        ]
        self._tell(TaskAnswer.model_validate({"task": self.task.id, "ends": ends, **how}))


class Checks:
    """Follows `spec.check`, and keeps the answer. Only the agent's loop calls it."""

    def __init__(self, prober: Prober, post: Callable[[Callable[[], None]], None]) -> None:
        """`post` has the loop call a function."""
        self._prober = prober
        self._post = post
        self._task: Task | None = None
        self._session: Session | None = None
        self._answer = TaskAnswer()
        self._joined: tuple[Status, TaskAnswer, Status] | None = None

    def see(self, task: Task | None, *, held_back: bool) -> None:
        """`held_back` says that no device may be opened now."""
        before, self._task = self._task, task
        if self._session and (held_back or not task or task.id != self._session.task.id):
            self._session.follow(None)
            self._session = None
        if task is None:
            self._answer = TaskAnswer() if before else self._answer
        elif held_back:
            self._drop(task, "its agent is paused, or its driver is being changed")
        elif before and (before.id, before.step) == (task.id, task.step):
            return
        elif task.step == "attend":
            self._answer = TaskAnswer(task=task.id, step=task.step)
        elif task.step not in _STEPS:
            self._drop(task, "its agent is older than the operator")
        elif self._session:
            self._session.follow(task)
        elif task.step != "open":
            self._drop(task, "its agent was restarted in the middle")

    def _drop(self, task: Task, why: str) -> None:
        if (dropped := TaskAnswer(task=task.id, dropped=why)) != self._answer:
            self._answer = dropped

    def due(self, report: Status) -> Session | None:
        """A session that has yet to be run. It opens only devices in `report`, whatever its task names."""
        task = self._task
        if self._session or not task or task.step != "open" or self._answer.task == task.id:
            return self._session if self._session and not self._session.has_run else None

        def take(answer: TaskAnswer) -> None:
            self._answer = answer if self._session is session else self._answer

        self._session = session = Session(
            task, partial(self._start, task, report), lambda answer: self._post(lambda: take(answer))
        )
        return session

    def _start(self, task: Task, report: Status) -> list[Started]:
        """Start a worker for each end. One that would be timed gets none while its NIC serves a GPU in use."""
        occupancy = self._prober.occupancy(report)
        timed = [end for end in task.ends if end.gpu]
        free = occupancy.free_nics([end.nic for end in timed]) if timed else set()
        # From here on the driver would take our own workers for jobs. Each of those watches its own GPU.
        ours = [end.gpu for end in timed if end.gpu and end.nic in free]

        def is_free(nic: str) -> bool:
            return nic in occupancy.free_nics([nic], known_idle=ours)

        workers: list[Started] = []
        for index, end in enumerate(task.ends):
            work = self._link_task(task, index, end, report)
            if work is None:
                workers.append(NOT_VISIBLE)
            elif end.gpu and end.nic not in free:
                workers.append(GPU_BUSY)
            else:
                workers.append(LinkWorker(self._prober.supervisor, work, partial(is_free, end.nic)))
        return workers

    def _link_task(self, task: Task, index: int, end: End, report: Status) -> LinkTask | None:
        nic: Nic | None = next(
            (nic for nic in report.known_nics if nic.name == end.nic and nic.testable), None
        )
        served = [gpu for gpu in report.known_gpus if end.nic in (gpu.rail_names)]
        runtime = next((gpu.maker.runtime for gpu in served if gpu.pci == end.gpu), None)
        timed = None
        if end.gpu and end.route and runtime:
            timed = TimedGpu(pci=end.gpu, runtime=runtime, route=end.route, mapping=end.mapping or "default")
        if nic is None or (end.gpu and not timed):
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
            gpu=timed,
            traffic_class=end.traffic_class,
            own_seed=f"{task.id} {index} {task.first}",
            peer_seed=f"{task.id} {index} {not task.first}",
            patience=_LONGEST_TRANSFER_SECONDS,
        )

    def answered(self, report: Status) -> Status:
        """The report with the answer. The same object as before, while neither has changed."""
        if not self._joined or self._joined[0] is not report or self._joined[1] is not self._answer:
            self._joined = report, self._answer, report.but(check=self._answer)
        return self._joined[2]
