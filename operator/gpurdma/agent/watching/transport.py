"""What retries, timeouts, loss and congestion become, and whose traffic they were.

None of them is a fault: a peer that merely exits causes retries on a sound port. Only a link check decides.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from typing import Final

from gpurdma.agent.identity import DeviceId
from gpurdma.agent.watching.history import entry
from gpurdma.model.counters import Signal, name_of, of_signal
from gpurdma.model.history import Entry

COUNTERS_LAG_SECONDS: Final = 2
"""bnxt_re writes its counters once a second."""

_SENTENCES: Final[dict[Signal, str]] = {
    "gave up": "A connection ran out of retries",
    "timeout": "A packet was not acknowledged in time",
    "gap": "Packets that it sent were lost or out of order",
    "loss": "Packets for it were lost or out of order",
    "resent": "Packets were sent again",
    "congestion": "Packets were marked for congestion",
}
"""The gravest first."""
_MOST_RAILS_NAMED: Final = 4


def asks_for_a_check(grown: Mapping[str, int]) -> bool:
    return bool(of_signal(grown, "gave up") or of_signal(grown, "timeout"))


def entries(grown_by_nic: Mapping[str, Mapping[str, int]], wall: datetime, note: str = "") -> Iterator[Entry]:
    """Tell the gravest thing that each rail has met. What many have met at once, as when a job dies, is one entry."""
    met: dict[str, dict[str, int]] = defaultdict(dict)
    for nic, grown in grown_by_nic.items():
        for signal, sentence in _SENTENCES.items():
            if counters := of_signal(grown, signal):
                path = next(iter(counters))
                met[f"{sentence} ({name_of(path)}){note}"][nic] = counters[path]
                break
    for sentence, counts in met.items():
        if len(counts) > _MOST_RAILS_NAMED:
            yield entry(wall, "TransportErrors", f"{sentence}, on many rails.", count=sum(counts.values()))
        else:
            for nic, count in counts.items():
                yield entry(wall, "TransportErrors", f"{sentence}.", nic, count)


@dataclass
class _Tests:
    """Our own transfers on one rail, from the first one's start until its counters have shown the last."""

    over_at: float = inf
    was_used: bool = False
    failed_connections: int = 0
    grown: Counter[str] = field(default_factory=Counter)


class OwnTraffic:
    """Sets aside what a rail's counters show while a probe or a check uses it, until it is known how that ended."""

    def __init__(self) -> None:
        self._tests: dict[DeviceId, _Tests] = {}
        self._running: Mapping[str, DeviceId] = {}

    def begin(self, rails: Mapping[str, DeviceId]) -> None:
        """`rails` are by the names of their NICs."""
        self._running = rails
        for rail in rails.values():
            self._tests.setdefault(rail, _Tests()).over_at = inf

    def end(self, used: Collection[str], failed_connections: Mapping[str, int], now: float) -> None:
        """Take in what the test has done on each NIC. A probe that leaves a GPU alone may not use its rails."""
        for nic, rail in self._running.items():
            tests = self._tests[rail]
            tests.over_at = now + COUNTERS_LAG_SECONDS
            tests.was_used |= nic in used
            tests.failed_connections += failed_connections.get(nic, 0)
        self._running = {}

    def sort(
        self, rail: DeviceId, grown: Mapping[str, int], now: float
    ) -> tuple[Mapping[str, int], Mapping[str, int]]:
        """Split a reading's growth into that of others, and what may be either's.

        A connection runs out of retries only once, so any more than ours that failed were a job's. That is all that a
        dead job ever shows. Timeouts cannot be told apart, but a job's go on after the test or end in that way.
        """
        tests = self._tests.get(rail)
        if tests is None:
            return grown, {}
        tests.grown.update(grown)
        if now < tests.over_at:
            return {}, {}
        del self._tests[rail]
        ours = tests.failed_connections
        if not tests.was_used and not ours:
            return tests.grown, {}
        gave_up = of_signal(tests.grown, "gave up")
        of_others = {path: count - ours for path, count in gave_up.items() if count > ours}
        if of_others or ours:
            return of_others, {}
        return {}, of_signal(tests.grown, "timeout")
