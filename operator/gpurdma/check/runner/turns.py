"""Checks that share a node take turns: in the order in which they came, but a person's before the operator's own."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gpurdma.check.automatic.planning import Occupied


@dataclass(eq=False)
class Turn:
    """A check's place in the queue."""

    check: str
    nodes: frozenset[str]
    is_automatic: bool
    has_begun: bool = False
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Turns:
    """The checks that run or wait."""

    def __init__(self) -> None:
        self._queue: list[Turn] = []

    @contextmanager
    def taken(self, turn: Turn) -> Iterator[None]:
        self._queue.append(turn)
        try:
            yield
        finally:
            self._queue.remove(turn)
            turn.over.set()

    def last_ahead_of(self, turn: Turn) -> Turn | None:
        """Finds the last check before this one that shares a node. The first would change with each that ends."""
        in_order = sorted(self._queue, key=lambda other: (not other.has_begun, other.is_automatic))
        earlier = in_order[: in_order.index(turn)]
        return next((other for other in reversed(earlier) if not other.nodes.isdisjoint(turn.nodes)), None)

    def is_running_on(self, node: str) -> bool:
        return any(turn.has_begun and node in turn.nodes for turn in self._queue)

    def occupied(self) -> Occupied:
        return Occupied(
            automatic={node for turn in self._queue if turn.is_automatic for node in turn.nodes},
            others={node for turn in self._queue if not turn.is_automatic for node in turn.nodes},
        )
