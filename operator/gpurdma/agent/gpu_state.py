"""When each GPU is probed next."""

from collections import Counter
from collections.abc import Iterable
from random import Random

from gpurdma.agent.settings import Settings


class Schedule:
    def __init__(self, settings: Settings, random: Random) -> None:
        self._settings = settings
        self._random = random
        self._due: dict[str, float] = {}
        self._tries: Counter[str] = Counter()

    @property
    def next_time(self) -> float:
        return min(self._due.values(), default=float("inf"))

    def due(self, now: float) -> list[str]:
        return [gpu for gpu, time in self._due.items() if time <= now]

    def clear(self) -> None:
        self._due.clear()
        self._tries.clear()

    def at_once(self, gpus: Iterable[str]) -> None:
        self._set(gpus, float("-inf"), tries=0)

    def tested(self, gpus: Iterable[str], now: float, ago: float = 0) -> None:
        """One draw serves them all, so that a node's GPUs stay in one probe."""
        self._set(gpus, now - ago + self._settings.reprobe_interval * self._random.uniform(0.9, 1.1), tries=0)

    def busy(self, gpus: Iterable[str], now: float, *, has_result: bool) -> None:
        """The gap between two jobs may be short, so a GPU with no result is tried at every look."""
        wait = self._settings.retry_max if has_result else self._settings.look_interval
        self._set(gpus, now + wait, tries=0)

    def not_tested(self, gpus: Iterable[str], now: float, latest: float = float("inf")) -> None:
        gpus = list(gpus)
        tries = min((self._tries[gpu] for gpu in gpus), default=0)
        wait = min(self._settings.retry_min * 2 ** min(tries, 30), self._settings.retry_max)
        self._set(gpus, min(now + wait, latest), tries + 1)

    def _set(self, gpus: Iterable[str], time: float, tries: int) -> None:
        for gpu in gpus:
            self._due[gpu], self._tries[gpu] = time, tries
