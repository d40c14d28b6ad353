"""Decides which unhealthy nodes get a remedy, so that one cause that they all share cannot idle the fleet."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NoReturn

from gpurdma.controller.labels.reconciler import Reconciler
from gpurdma.controller.labels.views import NodeView
from gpurdma.controller.remediation.plan import Allotment, allot, share

log = logging.getLogger(__name__)

BETWEEN_PASSES = 0.5


class NodeCap:
    """Allots the places under one remedy's cap. That is one decision for the whole fleet, so any change starts a pass.

    Only a new remedy waits for a pass. Its keeper lifts one without asking, so a full cap holds back no recovery.
    """

    def __init__(
        self,
        reconciler: Reconciler,
        remedy: str,
        has_remedy: Callable[[NodeView], bool],
        max_percent: int,
        after: float = 0,
    ) -> None:
        """A node is due for the remedy once it has been unhealthy for `after` seconds."""
        self._reconciler = reconciler
        self._cache = reconciler.cache
        self._has_remedy = has_remedy
        self._max_percent = max_percent
        self._after = after
        self._due = True
        self.remedy = remedy
        self.allotment = Allotment()
        reconciler.followers.append(self._note_node)

    async def run(self, tell: Callable[[str], None]) -> NoReturn:
        """Makes passes, and tells the name of each node that has just been admitted or turned away."""
        while True:
            # On half a list, the fleet would seem small and its remedies few.
            if self._due and self._reconciler.sees_all():
                before = self.allotment
                self.allot(time.monotonic())
                after = self.allotment
                for name in (after.admitted - before.admitted) | (after.capped - before.capped):
                    tell(name)
                if after.capped and not before.capped:
                    log.error(
                        "the %s has reached its cap, and %d more nodes are unhealthy",
                        self.remedy,
                        len(after.capped),
                    )
            await asyncio.sleep(BETWEEN_PASSES)

    def count_applied(self) -> int:
        """Counts the Nodes that have the remedy."""
        return sum(map(self._has_remedy, self._cache.nodes.values()))

    def allot(self, now: float) -> None:
        """Makes one pass."""
        holders = {name for name, node in self._cache.nodes.items() if self._has_remedy(node)}
        for name in self.allotment.admitted - holders:
            # Its write may be on the way. Once its labels say otherwise, that write has been seen or must conflict.
            if name in self._cache.nodes:
                verdict = self._reconciler.labelled_verdict(name)
                if verdict is None or verdict.healthy is False:
                    holders.add(name)
        waiting = {}
        for name, report in self._cache.reporting():
            if report.unhealthy_since is not None and name not in holders:
                verdict = self._reconciler.labelled_verdict(name)
                if verdict and verdict.healthy is False:
                    waiting[name] = report.unhealthy_since
        due = {name: since for name, since in waiting.items() if now - since >= self._after}
        # No event will say that a node's wait is over.
        self._due = len(due) < len(waiting)
        fleet = self._cache.gpu_nodes() | holders
        self.allotment = allot(holders, due, share(len(fleet), self._max_percent))

    def _note_node(self, _: str) -> None:
        self._due = True
