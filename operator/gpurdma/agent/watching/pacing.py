"""When what the watcher has seen is worth a new report. Errors that never cease must not keep the agent writing."""

from math import inf
from typing import Final

from gpurdma.agent.watching.memory import WatchMemory
from gpurdma.agent.watching.watcher import Watcher

_CAN_FLOOD: Final = ("TransportErrors", "LinkErrors", "Kernel")
_SHORTEST_PAUSE: Final = 5.0
_LONGEST_PAUSE: Final = 300.0


class Pace:
    """Holds the watcher against the last report.

    What bears on the verdict or asks for a check goes out at once. New entries of the kinds that can flood do so after
    a pause, which doubles while they keep coming. Mere repeats and counts are no news to the publisher, and only need
    to be fresh for the next heartbeat.
    """

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._shown = WatchMemory()
        self._shown_essence: object = None
        self._shown_at = -inf
        self._flooded_at = -inf
        self._pause = 0.0

    def has_news(self, now: float) -> bool:
        memory = self._watcher.memory
        if self._essence(memory, now) != self._shown_essence:
            return True
        if now >= self._shown_at + _LONGEST_PAUSE:
            return memory != self._shown
        return now >= self._flooded_at + self._pause and self._has_new_entries(memory)

    def show(self, now: float) -> WatchMemory:
        """Give the watcher's memory for a report."""
        memory = self._watcher.memory
        if self._has_new_entries(memory):
            was_quiet = now > self._flooded_at + 2 * _LONGEST_PAUSE
            self._pause = _SHORTEST_PAUSE if was_quiet else min(2 * self._pause, _LONGEST_PAUSE)
            self._flooded_at = now
        self._shown = memory
        self._shown_essence = self._essence(memory, now)
        self._shown_at = now
        return memory

    def _essence(self, memory: WatchMemory, now: float) -> object:
        return (
            self._watcher.watched(now),
            self._watcher.between_flaps(now),
            memory.request,
            memory.served_clear_request,
            [record.drops.recent for record in memory.rails],
            [(each.time, each.message) for each in memory.history if each.kind not in _CAN_FLOOD],
        )

    def _has_new_entries(self, memory: WatchMemory) -> bool:
        if memory.history is self._shown.history:
            return False
        shown = {(each.time, each.device, each.message) for each in self._shown.history}
        return any(
            each.kind in _CAN_FLOOD and (each.time, each.device, each.message) not in shown
            for each in memory.history
        )
