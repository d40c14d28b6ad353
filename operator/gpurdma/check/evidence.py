"""What the trials so far show of each rail. Pairing asks it what is still open, and blame what is settled.

A link passes only if both of its ends say so, and fails if either does. A rail is *good* once it has passed with
anyone. It is *guilty* if it has passed with nobody, and has failed with two good partners. So a node that lies can
spoil its own links, and is never more than one of the two witnesses that blame takes.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Literal, NamedTuple

from gpurdma.check import causes
from gpurdma.check.members import CheckedNode, Rail, RailPosition
from gpurdma.diagnosis.bandwidth import SHARE_OF_EXPECTED, SHARE_OF_LIKE_RAILS
from gpurdma.diagnosis.findings.rule import Rule
from gpurdma.model.check import CheckSpec
from gpurdma.model.task import EndResult

WITNESSES = 2

_LOSSY_PPM, _LOSSY_IF_SLOW_PPM = 1000, 10
_CAUSE_AT = {
    "connect": causes.UNREACHABLE,
    "small": causes.UNREACHABLE,
    "large": causes.MTU,
    "stream": causes.LOSS,
    "compare": causes.CORRUPTED,
}


class RailId(NamedTuple):
    """One rail of one node."""

    node: str
    place: RailPosition


class FabricLink(NamedTuple):
    """Two rails to join. The last two purposes only explain a failure, and use host memory."""

    near: RailId
    far: RailId
    purpose: Literal["first", "repeat", "other rail", "class 0"] = "first"

    @property
    def explains(self) -> bool:
        return self.purpose in ("other rail", "class 0")


@dataclass(frozen=True)
class LinkResult:
    """A link, and what each of its ends reported."""

    link: FabricLink
    near: EndResult
    far: EndResult

    @property
    def ends(self) -> tuple[tuple[RailId, EndResult], ...]:
        return (self.link.near, self.near), (self.link.far, self.far)

    @property
    def hindered(self) -> list[tuple[RailId, str]]:
        """The ends that had trouble of their own. To the partner that looks just like a dead fabric."""
        return [(spot, end.error) for spot, end in self.ends if end.error and end.stage not in _CAUSE_AT]

    @property
    def moved_bytes(self) -> bool:
        return all(end.sent and not end.error for _, end in self.ends)

    @property
    def gbps(self) -> float | None:
        both = [end.gbps for _, end in self.ends if end.gbps is not None]
        return min(both) if len(both) == 2 and self.moved_bytes else None


class Failure(NamedTuple):
    """Why a link failed, and the end that saw it."""

    cause: Rule
    trial: LinkResult
    sender: RailId
    result: EndResult
    floor: float = 0


class LinkEvidence:
    """The trials, by rail and by partner. Of several that show something of one link, the last counts."""

    def __init__(self, members: Iterable[CheckedNode], trials: Sequence[LinkResult], spec: CheckSpec) -> None:
        self.members, self.spec = {member.name: member for member in members}, spec
        self.tries: dict[RailId, dict[RailId, list[LinkResult]]] = defaultdict(lambda: defaultdict(list))
        self.explanations: dict[RailId, list[LinkResult]] = defaultdict(list)
        self.best: dict[RailId, float] = {}
        self.reaching: set[RailId] = set()
        for trial in trials:
            near, far, _ = trial.link
            if trial.link.explains:
                self.explanations[near].append(trial)
                continue
            for own, other in ((near, far), (far, near)):
                self.tries[own][other].append(trial)
                if trial.moved_bytes:
                    self.reaching.add(own)
                if trial.gbps is not None:
                    self.best[own] = max(trial.gbps, self.best.get(own, 0))
        self._usual = self._usual_rates()
        self.good: set[RailId] = set()
        self.failures: dict[RailId, dict[RailId, Failure]] = defaultdict(dict)
        for own, partners in self.tries.items():
            for other, tried in partners.items():
                telling = [trial for trial in tried if self.tells(trial)]
                if telling and (failure := self._failure(telling[-1])):
                    self.failures[own][other] = failure
                elif telling:
                    self.good.add(own)

    def rail(self, spot: RailId) -> Rail:
        return self.members[spot.node].rails[spot.place]

    def tells(self, trial: LinkResult) -> bool:
        """Whether it passed or failed. A low rate from a starved CPU does neither."""
        fast = self.spec.mode == "reach" or (trial.gbps is not None and trial.gbps >= self._floor(trial.link))
        passed = trial.moved_bytes and fast
        return not trial.hindered and (passed or self._failure(trial) is not None)

    def witnesses(self, spot: RailId) -> Mapping[RailId, Failure]:
        """Against a rail that reaches nobody, a partner need only have moved bytes, at whatever rate."""
        able = self.good if spot in self.reaching else self.reaching
        return {other: failure for other, failure in self.failures[spot].items() if other in able}

    def is_guilty(self, spot: RailId) -> bool:
        """Pairs that run together may share an uplink, so slowness must also show in a repeat, when few run."""
        against = self.witnesses(spot).values()
        confirmed = any(one.cause is not causes.SLOW or one.trial.link.purpose == "repeat" for one in against)
        return (
            spot not in self.good and len(against) >= WITNESSES and confirmed and not self._is_untimed(spot)
        )

    def _is_untimed(self, spot: RailId) -> bool:
        """It has moved bytes with someone, and might have passed on a CPU that was free."""
        trials = (tried[-1] for other, tried in self.tries[spot].items() if other not in self.failures[spot])
        return any(trial.moved_bytes for trial in trials)

    def _kind(self, spot: RailId) -> object:
        return self.members[spot.node].build, self.rail(spot).port_gbps

    def _usual_rates(self) -> dict[object, float]:
        """Over each rail's best link, since a slow rail drags down all of its partners' links with it."""
        like = defaultdict(list)
        for spot, gbps in self.best.items():
            like[self._kind(spot)].append(gbps)
        return {kind: median_low(figures) for kind, figures in like.items()}

    def _floor(self, link: FabricLink) -> float:
        spots, expect = (link.near, link.far), self.spec.expect
        return max(
            SHARE_OF_LIKE_RAILS * min(self._usual.get(self._kind(spot), 0) for spot in spots),
            SHARE_OF_EXPECTED * min(self.rail(spot).expected_gbps or 0 for spot in spots),
            (expect and expect.bandwidth_gbps) or 0,
        )

    def _failure(self, trial: LinkResult) -> Failure | None:
        for spot, end in trial.ends:
            if end.error and end.stage in _CAUSE_AT:
                return Failure(_CAUSE_AT[end.stage], trial, spot, end)
        if self.spec.mode == "reach":
            return None
        floor = self._floor(trial.link)
        timed = [(spot, end) for spot, end in trial.ends if end.gbps is not None and not end.starved]
        slow = [(spot, end) for spot, end in timed if (end.gbps or 0) < floor]
        for spot, end in sorted(trial.ends, key=lambda one: -(one[1].resent_ppm or 0)):
            if (end.resent_ppm or 0) >= (_LOSSY_IF_SLOW_PPM if (spot, end) in slow else _LOSSY_PPM):
                return Failure(causes.LOSS, trial, spot, end, floor)
        return next((Failure(causes.SLOW, trial, spot, end, floor) for spot, end in slow), None)
