"""What retries, timeouts, loss and congestion become, and whose traffic they were.

None of them is a fault: a peer that merely exits causes retries on a sound port. Only a link check decides.
"""

from collections import defaultdict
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
class _Test:
    """Our own transfers on one rail, from their start until its counters have shown them."""

    over_at: float = inf
    passed: bool | None = None
    was_idle: bool = False
    grown: dict[str, int] = field(default_factory=dict)


class OwnTraffic:
    """Sets aside what a rail's counters show while a probe or a check uses it, until it is known how that ended."""

    def __init__(self) -> None:
        self._tests: dict[DeviceId, _Test] = {}

    def begin(self, rails: Collection[DeviceId]) -> None:
        for rail in rails:
            test = self._tests.setdefault(rail, _Test())
            test.over_at = inf
            test.was_idle = False

    def see_result(self, rail: DeviceId, *, passed: bool) -> None:
        if test := self._tests.get(rail):
            test.passed = passed and test.passed is not False

    def see_no_traffic(self, rail: DeviceId) -> None:
        """Take in that a rail was not used after all, as by a probe that left its GPU alone."""
        if (test := self._tests.get(rail)) and test.passed is None:
            test.was_idle = True

    def end(self, now: float) -> None:
        for test in self._tests.values():
            test.over_at = min(test.over_at, now + COUNTERS_LAG_SECONDS)

    def sort(
        self, rail: DeviceId, grown: Mapping[str, int], now: float
    ) -> tuple[Mapping[str, int], Mapping[str, int]]:
        """Split a reading's growth into that of others, and what may be either's.

        Transfers that passed never ran out of retries, so that was a job. Their timeouts may be ours, and a job's go on
        after the test. Transfers that failed explain everything, and their failure is looked into anyway.
        """
        test = self._tests.get(rail)
        if test is None:
            return grown, {}
        for path, amount in grown.items():
            test.grown[path] = test.grown.get(path, 0) + amount
        if now < test.over_at:
            return {}, {}
        del self._tests[rail]
        if test.was_idle:
            return test.grown, {}
        if not test.passed:
            return {}, {}
        if gave_up := of_signal(test.grown, "gave up"):
            return gave_up, {}
        return {}, of_signal(test.grown, "timeout")
