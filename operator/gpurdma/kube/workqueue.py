"""Names that need a look, and the workers that look at them.

A name is queued once however often it is added, and is with one worker at a time. If it is added meanwhile, it gets
another look afterwards. If its look fails, it comes back by itself, the later the more often that has happened.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn

from gpurdma.kube.api import is_conflict
from gpurdma.kube.connection import backoff
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.health import Health

log = logging.getLogger(__name__)

Work = Callable[[str], Awaitable[None]]

_POLL_SECONDS = 0.02


class WorkQueue:
    """The names that wait for a worker, now or after a delay."""

    def __init__(self, activity: str) -> None:
        self.health = Health(activity)
        """It has a problem for as long as the work on any name has."""
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._wanted: set[str] = set()
        self._taken: set[str] = set()
        self._postponed: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}
        self._problems: dict[str, str] = {}
        self._last_moved = time.monotonic()
        self._stopped = False

    def __len__(self) -> int:
        return len(self._wanted | self._taken | self._postponed)

    def stalled_for(self) -> float:
        """Gives the seconds for which names have waited and none has been finished."""
        if not self._wanted and not self._taken:
            return 0
        return time.monotonic() - self._last_moved

    def add(self, name: str) -> None:
        if not self._wanted and not self._taken:
            self._last_moved = time.monotonic()
        self._postponed.discard(name)
        if name in self._wanted:
            return
        self._wanted.add(name)
        if name not in self._taken:
            self._ready.put_nowait(name)

    def add_after(self, name: str, delay: float) -> None:
        """Adds a name after so many seconds. Of several times, the earliest holds."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(name):
            if timer.when() <= loop.time() + delay:
                return
            timer.cancel()
        self._timers[name] = loop.call_later(delay, self._on_timer, name)

    def postpone(self, name: str, delay: float) -> None:
        """Puts off work that is due and cannot be done yet. It still counts as queued."""
        self._postponed.add(name)
        self.add_after(name, delay)

    async def run(self, work: Work, workers: int) -> None:
        """Calls `work` with each name, for so many names at a time, until it is cancelled."""
        self.health.succeed()
        async with asyncio.TaskGroup() as group:
            for _ in range(workers):
                group.create_task(self._serve(work))

    async def stop(self) -> None:
        """Hands out no more names, and waits for those that are with a worker."""
        self._stopped = True
        while self._taken:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async def drain(self) -> None:
        """Waits until no name is left."""
        while len(self):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async def _serve(self, work: Work) -> NoReturn:
        while True:
            name = await self._ready.get()
            if self._stopped:
                continue
            self._wanted.discard(name)
            self._taken.add(name)
            pause = await self._attempt(work, name)
            self._taken.discard(name)
            self._last_moved = time.monotonic()
            if name in self._wanted:
                self._ready.put_nowait(name)
            if pause:
                await asyncio.sleep(pause)

    async def _attempt(self, work: Work, name: str) -> float:
        """Works on one name, and gives the seconds for which the worker should spare the server afterwards."""
        try:
            await work(name)
        except ClusterError as error:
            self._try_again(name, error)
            if is_conflict(error):
                return 0  # The watch is about to bring what we missed.
            self._note_problem(name, str(error))
            return backoff(2, error)
        except Exception as error:  # One name's oddity must not stop the others.
            log.exception("%s failed for %s", self.health.activity, name)
            self._try_again(name, error)
            self._note_problem(name, repr(error))
        else:
            self._note_success(name)
        return 0

    def _try_again(self, name: str, error: Exception) -> None:
        self._failures[name] = self._failures.get(name, 0) + 1
        self.postpone(name, backoff(self._failures[name], error))

    def _note_problem(self, name: str, problem: str) -> None:
        self._problems[name] = f"{name}: {problem}"
        self.health.fail(self._problems[name])

    def _note_success(self, name: str) -> None:
        self._failures.pop(name, None)
        self._problems.pop(name, None)
        if self._problems:
            self.health.problem = next(iter(self._problems.values()))
        else:
            self.health.succeed()

    def _on_timer(self, name: str) -> None:
        del self._timers[name]
        self.add(name)
