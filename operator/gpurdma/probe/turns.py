"""Decides which rails are timed together.

All run at once, as under a job, since a shared uplink shows only then. But two streams through one GPU or one card
would halve each other on a healthy machine, so those take turns.
"""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

_POLL_SECONDS = 0.1


class Turns:
    """Holds each GPU's worker back until the others are ready. Its methods are called from those workers' threads."""

    def __init__(self, cards: Mapping[str, str], gather: float = 3, longest: float = 10) -> None:
        """`cards` names each NIC's card. A waiting worker holds a context, so the last two bound its wait, in seconds:
        for workers that are still testing, and for a turn to end."""
        self._cards = cards
        self._gather = gather
        self._longest = longest
        self._changed = threading.Condition()
        self._testing: set[str] = set()
        self._waiting: dict[str, Sequence[str]] = {}
        self._timing: dict[str, str] = {}
        self._began = 0.0

    @contextmanager
    def taking_part(self, gpu: str) -> Iterator[None]:
        with self._changed:
            self._testing.add(gpu)
        try:
            yield
        finally:
            with self._changed:
                self._step_back(gpu)

    def _step_back(self, gpu: str) -> None:
        self._testing.discard(gpu)
        self._timing.pop(gpu, None)
        self._changed.notify_all()

    def take(self, gpu: str, nics: Sequence[str]) -> str | None:
        """End the GPU's last turn, and wait for its next. Gives the NIC to time now, or None to give up."""
        with self._changed:
            self._step_back(gpu)
            self._waiting[gpu] = nics
            since = time.monotonic()
            while gpu in self._waiting:
                now = time.monotonic()
                if self._timing and now > self._began + self._longest:
                    del self._waiting[gpu]
                elif not self._timing and (not self._testing or now > since + self._gather):
                    self._deal(now)
                else:
                    self._changed.wait(_POLL_SECONDS)
            return self._timing.get(gpu)

    def _deal(self, now: float) -> None:
        for gpu, nics in list(self._waiting.items()):
            taken = {self._cards[nic] for nic in self._timing.values()}
            if free := [nic for nic in nics if self._cards[nic] not in taken]:
                self._timing[gpu] = free[0]
                del self._waiting[gpu]
        # Whoever is still testing has been waited for once.
        self._testing.clear()
        self._began = now
        self._changed.notify_all()
