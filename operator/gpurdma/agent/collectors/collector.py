"""Runs the reading of one source on a thread of its own, so that a source which hangs stops nothing else."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from math import inf
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class NotHere:
    """The answer of a source that this machine does not have."""

    why: str


@dataclass(frozen=True)
class Failed:
    """The answer of a source that is there, and could not be read in time."""

    why: str


class Collector(Generic[T]):
    """Reads one source when it is asked to, one reading at a time. Only the agent's loop calls it."""

    def __init__(
        self, source: str, read: Callable[[], T | NotHere | Failed], timeout: float, wake: Callable[[], None]
    ) -> None:
        """`source` names what is read, for messages. `wake` tells the loop that an answer is ready."""
        self._source = source
        self._read = read
        self._timeout = timeout
        self._wake = wake
        self._reading: Future[T | NotHere | Failed] | None = None
        self._is_wanted = False
        self.deadline = inf
        """When the reading in progress counts as failed."""

    def ask(self) -> None:
        """Ask for a reading that begins from now on."""
        self._is_wanted = True

    @property
    def is_up_to_date(self) -> bool:
        """Whether the last answer comes from a reading that began after the last `ask`."""
        return self._reading is None and not self._is_wanted

    def poll(self, now: float) -> T | NotHere | Failed | None:
        """Give the answer that has come since the last call, if any, and begin the next reading if one is wanted."""
        answer = self._take_answer(now)
        if self._is_wanted and self._reading is None:
            self._is_wanted = False
            self._reading = Future()
            self.deadline = now + self._timeout
            threading.Thread(target=self._run, args=(self._reading,), daemon=True).start()
        return answer

    def _take_answer(self, now: float) -> T | NotHere | Failed | None:
        if self._reading is None:
            return None
        if self._reading.done():
            answer = self._reading.result()
            self._reading = None
            self.deadline = inf
            return answer
        if now < self.deadline:
            return None
        # The reading is left to go on. A second one would only hang beside it.
        self.deadline = inf
        return Failed(f"{self._source} was not read within {self._timeout:g}s")

    def _run(self, reading: "Future[T | NotHere | Failed]") -> None:
        try:
            reading.set_result(self._read())
        except Exception as error:
            log.exception("Cannot read %s", self._source)
            reading.set_result(Failed(f"reading {self._source} failed with {error!r}"))
        self._wake()
