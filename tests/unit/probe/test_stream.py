"""The timed stream in simulated time, on a link that serves its queue pairs in turn as a NIC does."""

from collections import deque
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.pyverbs

streams = pytest.importorskip("gpurdma.verbs.stream", reason="needs the OS package python3-pyverbs")


class Link:
    """An endpoint and a clock. `stall` gives the seconds for which the process stops, just before it posts."""

    queue_pairs, depth, port = 4, 512, SimpleNamespace(longest_message=1 << 30)

    def __init__(self, gbps, stall):
        self.now, self._bytes_a_second, self._stall = 0.0, gbps * 1e9 / 8, stall
        self._queues, self._ended = [deque() for _ in range(self.queue_pairs)], []

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        room = seconds * self._bytes_a_second
        while room > 1 and (heads := [queue[0] for queue in self._queues if queue]):
            step = min(room / len(heads), *(head.left for head in heads))
            room -= step * len(heads)
            for head in heads:
                head.left -= step
                if head.left <= 0:
                    self._ended.append(self._queues[head.batch.queue_pair].popleft().batch)

    def post(self, *batches):
        self.sleep(self._stall(self.now))
        for batch in batches:
            self._queues[batch.queue_pair].append(
                SimpleNamespace(batch=batch, left=batch.requests * batch.length)
            )

    def completed(self):
        ended, self._ended = self._ended, []
        return ended


@pytest.fixture
def timed(monkeypatch):
    def run(gbps, stall=lambda now: 0):
        link = Link(gbps, stall)
        monkeypatch.setattr(streams, "time", link)
        return streams.stream(link, "write", 8 << 20, seconds=2).gbps, link.now

    return run


@pytest.mark.parametrize("gbps", [0.25, 4, 23, 97, 196, 390, 780])
def test_any_link_reads_its_rate_within_half_a_second(timed, gbps):
    figure, seconds = timed(gbps)
    assert figure == pytest.approx(gbps, rel=0.02)
    assert seconds < 0.5


def test_a_stop_that_empties_the_queue_between_a_poll_and_a_post_does_not_lower_the_figure(timed):
    """The first stop makes the next top-up large, so that the queue is not empty at the poll after the second."""
    stops = iter([0.04, 0.3])
    assert timed(390, lambda now: next(stops, 0) if now > 0.15 else 0)[0] == pytest.approx(390, rel=0.02)


def test_a_process_that_is_always_too_late_gets_no_figure(timed):
    assert timed(390, lambda now: 0.12)[0] is None
