"""How one endless loop is faring: for its own back-off, for the log and for the health endpoints."""

import asyncio
import logging
import time

from gpurdma.kube.connection import backoff

log = logging.getLogger(__name__)

_REPEAT_COMPLAINT = 60


class Health:
    """Whether one activity works, and if not, why and since when. It logs a lasting failure once a minute."""

    def __init__(self, activity: str) -> None:
        self.activity = activity
        self.last_success = time.monotonic()
        self.problem: str | None = "it has not begun"
        self._failures = 0
        self._complained = 0.0

    def succeed(self) -> None:
        if self._failures:
            log.info("%s works again", self.activity)
        self.last_success, self.problem, self._failures = time.monotonic(), None, 0

    def fail(self, problem: object) -> None:
        if not self._failures or time.monotonic() - self._complained > _REPEAT_COMPLAINT:
            log.warning("%s failed, and will be tried again: %s", self.activity, problem)
            self._complained = time.monotonic()
        self.problem = str(problem)
        self._failures += 1

    async def back_off(self, problem: object) -> None:
        """Note a failure, and wait the longer the more of them there were in a row."""
        self.fail(problem)
        await asyncio.sleep(backoff(self._failures, problem))
