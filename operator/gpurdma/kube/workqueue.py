"""Names that need a look. Each is queued once, and is with one worker at a time."""

import asyncio
import time

from gpurdma.kube.connection import backoff


class WorkQueue:
    """The names that wait for a worker, now or after a delay. A name that failed comes back by itself."""

    def __init__(self) -> None:
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._wanted: set[str] = set()
        self._taken: set[str] = set()
        self._postponed: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}
        self._moved = time.monotonic()

    def __len__(self) -> int:
        return len(self._wanted | self._taken | self._postponed)

    def stalled_for(self) -> float:
        return time.monotonic() - self._moved if self._wanted or self._taken else 0

    def add(self, name: str) -> None:
        if not self._wanted and not self._taken:
            self._moved = time.monotonic()
        self._postponed.discard(name)
        if name not in self._wanted:
            self._wanted.add(name)
            if name not in self._taken:
                self._ready.put_nowait(name)

    def add_after(self, name: str, delay: float) -> None:
        """Of several times, the earliest holds."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(name):
            if timer.when() <= loop.time() + delay:
                return
            timer.cancel()
        self._timers[name] = loop.call_later(delay, self._due, name)

    def postpone(self, name: str, delay: float) -> None:
        """For work that is due and cannot be done yet, and so still counts as queued."""
        self._postponed.add(name)
        self.add_after(name, delay)

    async def take(self) -> str:
        name = await self._ready.get()
        self._wanted.discard(name)
        self._taken.add(name)
        return name

    def finish(self, name: str, *, failed: bool) -> None:
        self._taken.discard(name)
        self._moved = time.monotonic()
        if failed:
            self._failures[name] = self._failures.get(name, 0) + 1
            self.postpone(name, backoff(self._failures[name]))
        else:
            self._failures.pop(name, None)
        if name in self._wanted:
            self._ready.put_nowait(name)

    def _due(self, name: str) -> None:
        del self._timers[name]
        self.add(name)
