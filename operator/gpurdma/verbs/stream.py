"""Times a connection by keeping its queues full.

Python posts fast enough for any link. The danger is losing the CPU, and the cure is a long queue: a tenth of a second of
work, at the rate seen so far. That rate is never above the link's, so the queue starts short, grows within a few
polls, and ends in time however slow the link is.

The figure is the slope of bytes against time, over a stretch in which the NIC never lacked work. A poll says how far
the NIC has come whenever it is made, so a process that is stopped for a while only has fewer points on the same line.
"""

import time
from collections.abc import Callable
from statistics import linear_regression
from typing import NamedTuple

from gpurdma.model.failure import Failure
from gpurdma.model.vocabulary import NO_COMPLETION
from gpurdma.verbs.endpoint import Batch, Endpoint, Operation

QUEUE_PAIRS = 4
DEPTH = 512
"""With messages of 8 MiB, the queues hold 0.17 s at 800 Gb/s."""

_QUEUE_SECONDS = 0.1
_SHORTEST_MESSAGE = 32 << 10
_FEWEST_BATCHES = 8
_USUAL_BATCHES = 32
_LONGEST_CHAIN = 16
_STRETCH_SECONDS = 0.2
_STRETCH_POINTS = 24
_NAP_SECONDS = 0.008
_SLOW_POLL_SECONDS = 0.002


class Rate(NamedTuple):
    """What a stream showed."""

    gbps: float | None
    """None if the queue kept running dry: the rate would then be this process's, and not the link's."""
    moved: int
    longest: int
    """The longest message. That much of the target has been overwritten."""
    mean_gbps: float
    """Over the whole stream, and so coarser. If the queue ran dry, the link's rate is only known to be no less."""
    ran_dry: bool


class _Queues:
    """The work that an endpoint's queue pairs hold."""

    def __init__(self, endpoint: Endpoint, operation: Operation, room: int) -> None:
        self._endpoint = endpoint
        self._operation = operation
        self._room = min(room, endpoint.port.longest_message)
        self._requests = [0] * endpoint.queue_pairs
        self.queued = self.moved = self.longest = 0

    def collect(self) -> bool:
        ended = self._endpoint.completed()
        for batch in ended:
            self._requests[batch.queue_pair] -= batch.requests
            self.queued -= batch.requests * batch.length
            self.moved += batch.requests * batch.length
        return bool(ended)

    def top_up(self, wanted: float) -> int:
        """Fill the queues up to `wanted` bytes, and give how many that added.

        Sizes are powers of two, so that few kinds of batch are built.
        """
        share = max(_SHORTEST_MESSAGE, 1 << int(wanted / _USUAL_BATCHES).bit_length() >> 1)
        length = min(share, self._room)
        chain = min(share // length, _LONGEST_CHAIN)
        before = self.queued
        batches = []
        while self.queued < max(wanted, _FEWEST_BATCHES * length):
            emptiest = self._requests.index(min(self._requests))
            if self._requests[emptiest] + chain > self._endpoint.depth:
                break
            batches.append(Batch(self._operation, length, requests=chain, queue_pair=emptiest))
            self._requests[emptiest] += chain
            self.queued += chain * length
            self.longest = max(self.longest, length)
        self._endpoint.post(*batches)
        return self.queued - before


def stream(
    endpoint: Endpoint,
    operation: Operation,
    room: int,
    seconds: float,
    should_stop: Callable[[], bool] = lambda: False,
    least_bytes: int = 0,
) -> Rate:
    """Repeat `operation` on the first `room` bytes of both regions, until there is a figure or for `seconds`.

    The queues are empty when it returns. `should_stop` is asked at each poll, and True leaves no figure.
    Within its time it goes on until `least_bytes` have been moved, even if it has a figure sooner.
    """
    queues = _Queues(endpoint, operation, room)
    start = time.monotonic()
    times: list[float] = []
    moved: list[int] = []
    gbps = None
    wanted = 0.0
    added = queues.top_up(0)
    mean = 0.0
    ran_dry = False
    first = True
    while time.monotonic() < start + seconds:
        if should_stop():
            gbps = None
            break
        time.sleep(_NAP_SECONDS)
        polled = time.monotonic()
        advanced = queues.collect()
        now = time.monotonic()
        mean = queues.moved * 8 / (now - start) / 1e9
        ran_dry = ran_dry or queues.queued <= (0 if first else added)
        first = False
        if queues.queued <= added:
            # All that was queued before the last top-up has ended, perhaps before that top-up was made.
            times = []
            moved = []
        elif advanced and now - polled < _SLOW_POLL_SECONDS:
            times.append(now)
            moved.append(queues.moved)
        if len(times) >= _STRETCH_POINTS and times[-1] - times[0] >= _STRETCH_SECONDS:
            gbps = linear_regression(times, moved).slope * 8 / 1e9
        if gbps is not None and queues.moved >= least_bytes:
            break
        wanted = max(wanted, _QUEUE_SECONDS * queues.moved / (now - start))
        added = queues.top_up(wanted)
    _drain(queues, seconds)
    return Rate(gbps, queues.moved, queues.longest, mean, ran_dry)


def _drain(queues: _Queues, seconds: float) -> None:
    """Wait until the queues are empty.

    A queue pair that is destroyed with work in flight leaves errors in the port's counters.
    """
    deadline = time.monotonic() + seconds
    while queues.queued:
        time.sleep(_NAP_SECONDS)
        overdue = time.monotonic() > deadline
        if not queues.collect() and overdue:
            raise Failure(NO_COMPLETION)
