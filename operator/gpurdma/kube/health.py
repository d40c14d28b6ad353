"""How one activity is faring: for its own back-off, for the log and for the health endpoints."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from gpurdma.kube.api import is_transient
from gpurdma.kube.connection import backoff
from gpurdma.kube.credentials import ClusterError

log = logging.getLogger(__name__)

T = TypeVar("T")

_SECONDS_BETWEEN_WARNINGS = 60


class Health:
    """Whether one activity works, and if not, why and since when. It logs a lasting failure once a minute."""

    def __init__(self, activity: str) -> None:
        self.activity = activity
        self.last_success = time.monotonic()
        self.problem: str | None = "it has not begun"
        self._failures = 0
        self._last_warning = 0.0

    def succeed(self) -> None:
        if self._failures:
            log.info("%s works again", self.activity)
        self.last_success = time.monotonic()
        self.problem = None
        self._failures = 0

    def fail(self, problem: object) -> None:
        if not self._failures or time.monotonic() - self._last_warning > _SECONDS_BETWEEN_WARNINGS:
            log.warning("%s failed, and will be tried again: %s", self.activity, problem)
            self._last_warning = time.monotonic()
        self.problem = str(problem)
        self._failures += 1

    async def back_off(self, problem: object) -> None:
        """Notes a failure, and waits the longer the more of them there were in a row."""
        self.fail(problem)
        await asyncio.sleep(backoff(self._failures, problem))

    async def retry(self, request: Callable[[], Awaitable[T]], *, refusal_timeout: float = math.inf) -> T:
        """Repeats a request until it is answered, and notes each failure. Success is the caller's to note.

        A refusal is repeated too, as a server that is starting answers 403 or 404 for a moment. One that has lasted
        for `refusal_timeout` seconds is raised.
        """
        refused_since = None
        while True:
            try:
                return await request()
            except ClusterError as error:
                if is_transient(error):
                    refused_since = None
                elif refused_since is None:
                    refused_since = time.monotonic()
                elif time.monotonic() - refused_since > refusal_timeout:
                    raise
                await self.back_off(error)
