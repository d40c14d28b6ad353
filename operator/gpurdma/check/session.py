"""The agent's part in a check between nodes. `model.task` describes the steps."""

import logging
import queue
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from gpurdma.model.resource import Status
from gpurdma.model.task import PROTOCOL, End, EndResult, Task, TaskAnswer
from gpurdma.model.vocabulary import GPU_BUSY, NOT_VISIBLE
from gpurdma.probe.link_worker import LinkWorker
from gpurdma.probe.messages import LinkTask, Target, TimedGpu
from gpurdma.probe.prober import Prober

log = logging.getLogger(__name__)

_LONGEST_TRANSFER_SECONDS = 10
_FIRST_STEPS = ("open", "accept")
_LAST_STEPS = ("reply", "close")
_STEPS = ("attend", *_FIRST_STEPS, "send", *_LAST_STEPS)

Started = LinkWorker | str
"""The worker of one end, or the error that says why it has none."""


class LinkResult(NamedTuple):
    """What a check has shown of one of this node's NICs, with one partner. Either end may be why it failed."""

    check: str
    nic: str
    passed: bool
    error: str | None


class Session:
    """One task, through all its steps. `run` has a thread of its own, and the agent's loop passes it each step."""

    def __init__(
        self,
        task: Task,
        prober: Prober,
        report: Status,
        tell: Callable[[TaskAnswer, list[LinkResult]], None],
    ) -> None:
        """It opens only devices in `report`, whatever its task names."""
        self.task = task
        self.has_run = False
        self._finished: set[int] = set()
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
        while task:
            _take_step(started, task)
            if task.step in _LAST_STEPS:
                break
            self._answer(task, started)
            task = self._next_step(task.seconds)
        for worker in started:
            if isinstance(worker, LinkWorker):
                worker.close()
        if task:
            self._answer(task, started)
        else:
            ends = list(map(_result, started))
            self._tell(_answer_to(self.task).but(dropped="its next step did not come", ends=ends), [])

    def _answer(self, task: Task, started: list[Started]) -> None:
        """Tell how far each end is once it rests, and which ends have finished with this step."""
        ends = list(map(_result, started))
        finished = []
        for index, (end, result) in enumerate(zip(task.ends, ends, strict=False)):
            if index not in self._finished and _has_finished(task.step, end, result):
                self._finished.add(index)
                error = result.error or end.peer_error
                finished.append(LinkResult(task.check, end.nic, passed=error is None, error=error))
        self._tell(_answer_to(task).but(step=task.step, ends=ends), finished)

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
            service_level=end.service_level,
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


def _answer_to(task: Task) -> TaskAnswer:
    return TaskAnswer(protocol=PROTOCOL, task=task.id)


def _take_step(started: list[Started], task: Task) -> None:
    """Give the workers their orders, so that they all work at once."""
    if task.step in ("accept", "send"):
        for worker, peer in _going_on(started, task):
            worker.connect(peer)
    if task.step in ("send", "reply"):
        for worker, _ in _going_on(started, task):
            worker.send()


def _going_on(started: list[Started], task: Task) -> Iterator[tuple[LinkWorker, str]]:
    """Give each worker with its partner's address. An end that has failed, or whose partner has, rests."""
    for worker, end in zip(started, task.ends, strict=False):
        if (
            isinstance(worker, LinkWorker)
            and end.peer
            and not end.peer_error
            and "error" not in worker.wait()
        ):
            yield worker, end.peer


def _has_finished(step: str, end: End, result: EndResult) -> bool:
    """Say whether an end was really tried, and its result stands.

    A failure stands only at the last step, which comes once the partner has vouched that it was there. So does a
    timed pass. For an untimed one no last step may come.
    """
    if end.explains or not end.peer or result.has_own_trouble:
        return False
    if step in _LAST_STEPS:
        return bool(result.sent or result.error or end.peer_error)
    return bool(result.sent) and not result.error and not end.gpu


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
        self._results: list[LinkResult] = []

    def see(self, task: Task | None, *, held_back: bool) -> None:
        """Take in the task that the report has now. `held_back` says that no device may be opened."""
        before = self._task
        self._task = task
        if self._session and (held_back or task is None or task.id != self._session.task.id):
            self._session.follow(None)
            self._session = None
        if task and not held_back:
            # One task replaces another until the check is over, so its later rounds need start no process.
            self._prober.supervisor.keep_workers()
        else:
            self._prober.supervisor.dismiss_workers()
        if task is None:
            # This change alone is worth no write.
            self.answer = self.answer.but(ends=None)
        elif held_back:
            self._drop(task, "its agent is paused, or its driver is being changed")
        elif before and (before.id, before.step) == (task.id, task.step):
            return
        elif task.step not in _STEPS:
            self._drop(task, "its agent is of another version than the operator")
        elif task.step == "attend":
            self.answer = _answer_to(task).but(step=task.step)
        elif self._session:
            self._session.follow(task)
        elif task.step not in _FIRST_STEPS:
            self._drop(task, "its agent was restarted in the middle")

    def due(self, report: Status) -> Session | None:
        """Give the session that has yet to be run, if there is one."""
        task = self._task
        if self._session is None and task and task.step in _FIRST_STEPS and self.answer.task != task.id:
            self._session = Session(
                task, self._prober, report, lambda *told: self._post(partial(self._hear, *told))
            )
        return self._session if self._session and not self._session.has_run else None

    def take_results(self) -> list[LinkResult]:
        """Give each end that has finished since the last call. One that was never really tried is left out."""
        results = self._results
        self._results = []
        return results

    def _drop(self, task: Task, why: str) -> None:
        self.answer = _answer_to(task).but(dropped=why)

    def _hear(self, answer: TaskAnswer, results: list[LinkResult]) -> None:
        """Keep a session's answer and its results, unless that session has been ended meanwhile."""
        if self._session and self._session.task.id == answer.task:
            self.answer = answer
            self._results += results
