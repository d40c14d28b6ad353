"""What the results so far show of each rail. Pairing asks it what is still open, and blame what is settled.

A link passes only if both of its ends say so, and fails if either does. A rail is *good* once it has passed with
anyone. It is *at fault* if it has passed with nobody, and has failed with two good partners. So a node that lies can
spoil its own links, and is never more than one of the two partners that blame takes.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Literal, NamedTuple

from gpurdma.check import causes
from gpurdma.check.members import Build, CheckedNode, CheckedRail, RailPosition
from gpurdma.check.thresholds import LINK_ERRORS_TO_FAIL, loss_limit
from gpurdma.diagnosis.bandwidth import SHARE_OF_LIKE_RAILS
from gpurdma.diagnosis.findings.rule import Rule
from gpurdma.model.check import CheckSpec
from gpurdma.model.task import EndResult

PARTNERS_TO_BLAME = 2
"""The number of good partners with which a rail must fail before it is at fault."""

_CAUSE_AT_STAGE = {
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
    """Two rails to join. "across" joins unlike rails, and the last two purposes only explain a failure."""

    near: RailId
    far: RailId
    purpose: Literal["first", "repeat", "across", "other rail", "class 0"] = "first"

    @property
    def explains(self) -> bool:
        """Whether it is tried only to find the cause of another link's failure."""
        return self.purpose in ("other rail", "class 0")

    @property
    def may_be_timed(self) -> bool:
        """Whether it uses GPU memory in the mode bandwidth. Other links move a few KiB of host memory."""
        return self.purpose in ("first", "repeat")

    def other_end(self, rail: RailId) -> RailId:
        """Give the partner of one of its two rails."""
        return self.far if rail == self.near else self.near


@dataclass(frozen=True)
class LinkResult:
    """A link, and what each of its ends reported."""

    link: FabricLink
    near: EndResult
    far: EndResult

    @property
    def ends(self) -> tuple[tuple[RailId, EndResult], ...]:
        """Each of the two rails, with what it reported."""
        return (self.link.near, self.near), (self.link.far, self.far)

    @property
    def local_errors(self) -> dict[RailId, str]:
        """The error of each end that had trouble of its own. To its partner that looks just like a dead fabric."""
        return {rail: end.error for rail, end in self.ends if end.error and end.stage not in _CAUSE_AT_STAGE}

    @property
    def moved_bytes(self) -> bool:
        """Whether both ends sent their bytes without an error."""
        return bool(self.near.sent and self.far.sent) and not (self.near.error or self.far.error)

    @property
    def gbps(self) -> float | None:
        """The rate of the slower direction, where both were timed."""
        if self.near.gbps is None or self.far.gbps is None or not self.moved_bytes:
            return None
        return min(self.near.gbps, self.far.gbps)

    @property
    def breakdown(self) -> "LinkFailure | None":
        """The first error that an end met on the wire."""
        for rail, end in self.ends:
            if end.error and end.stage in _CAUSE_AT_STAGE:
                return LinkFailure(_CAUSE_AT_STAGE[end.stage], self.link, rail, end)
        return None


class LinkFailure(NamedTuple):
    """Why a link failed, and the end that saw it."""

    cause: Rule
    link: FabricLink
    sender: RailId
    reported: EndResult
    least_gbps: float = 0
    """The lowest rate that would have been sound."""
    by_link_errors: bool = False
    """The port's own error counters show it, and not its retransmissions."""


@dataclass(slots=True)
class LinkHistory:
    """Every try of one link, which its two rails share. The last try that showed anything counts."""

    results: list[LinkResult]
    passed: bool = False
    failure: LinkFailure | None = None
    barrier: str | None = None
    """What kept the two rails apart through no fault of either, as a part of a sentence."""

    @property
    def is_conclusive(self) -> bool:
        """Whether it passed or failed. A local error does neither, and nor does a low rate from a starved CPU."""
        return self.passed or self.failure is not None


class LinkEvidence:
    """The results of a check, by rail and by partner. Each result is weighed once."""

    def __init__(self, nodes: Iterable[CheckedNode], results: Sequence[LinkResult], spec: CheckSpec) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.spec = spec
        self.histories: dict[RailId, dict[RailId, LinkHistory]] = {}
        """Each rail's links to like rails, by partner."""
        self.explanations: dict[RailId, list[LinkResult]] = {}
        """The tries that were made to explain why a rail reaches nobody."""
        self.crossings: list[LinkResult] = []
        """The tries between unlike rails. They make no rail good, and put none at fault here."""
        self.mtus: dict[RailId, int] = {}
        self.best_gbps: dict[RailId, float] = {}
        self.good: set[RailId] = set()
        self._reaching: set[RailId] = set()
        """The rails that have moved bytes with anyone, at whatever rate."""
        for result in results:
            self._file(result)

        self._usual_gbps = self._usual_rates()
        for result in results:
            if result.link.may_be_timed:
                self._weigh(result)

        self.failures: dict[RailId, dict[RailId, LinkFailure]] = {}
        """The links that have failed, by each of their rails and then by its partner."""
        for rail, histories in self.histories.items():
            for partner, history in histories.items():
                if history.failure:
                    self.failures.setdefault(rail, {})[partner] = history.failure
                elif history.passed:
                    self.good.add(rail)
        self.at_fault = {rail for rail in self.failures if self._is_at_fault(rail)}

    def rail(self, rail: RailId) -> CheckedRail:
        """Look up what its node's report says of a rail."""
        return self.nodes[rail.node].rails[rail.place]

    def tried_with(self, rail: RailId) -> Mapping[RailId, LinkHistory]:
        """Give every partner that a rail has had, with what came of it."""
        return self.histories.get(rail, {})

    def passed_with(self, rail: RailId) -> list[RailId]:
        """List every partner that a rail has passed with."""
        return [partner for partner, history in self.tried_with(rail).items() if history.passed]

    def failed_with(self, rail: RailId) -> Mapping[RailId, LinkFailure]:
        """Give every partner that a rail has failed with, whichever of the two is to blame."""
        return self.failures.get(rail, {})

    def failed_partners(self, rail: RailId) -> Mapping[RailId, LinkFailure]:
        """Give the partners that fail with this rail and pass with others, and so speak against it.

        Against a rail that reaches nobody, a partner need only have moved bytes, at whatever rate.
        """
        able = self.good if rail in self._reaching else self._reaching
        return {partner: failure for partner, failure in self.failed_with(rail).items() if partner in able}

    def results_of(self, rail: RailId) -> list[LinkResult]:
        """List every try of a rail with a like rail."""
        return [result for history in self.tried_with(rail).values() for result in history.results]

    def local_errors(self, rail: RailId) -> list[str]:
        """List the errors that a rail has had at its own end."""
        return [error for result in self.results_of(rail) if (error := result.local_errors.get(rail))]

    def barriers(self, rail: RailId) -> list[str]:
        """List what has kept a rail from each partner that it could not be expected to reach."""
        return [history.barrier for history in self.tried_with(rail).values() if history.barrier]

    def barrier(self, result: LinkResult) -> str | None:
        """Say why two sound rails might not reach each other, where these two did not."""
        failure = result.breakdown
        if failure is None or failure.cause is not causes.UNREACHABLE:
            return None
        near = self.rail(result.link.near)
        far = self.rail(result.link.far)
        if result.near.link_local or result.far.link_local:
            return "an end has only a link-local RoCE address, which passes no router"
        if near.subnet_prefix and far.subnet_prefix and near.subnet_prefix != far.subnet_prefix:
            return "the ends are in two InfiniBand subnets, and a check passes no InfiniBand router"
        if near.network == "efa" and (failure.reported.stage, failure.reported.error) == (
            "connect",
            "EINVAL",
        ):
            return "EFA refused the partner's address with EINVAL, as it does that of another zone"
        return None

    def least_gbps(self, link: FabricLink) -> float:
        """Find the lowest sound rate of a link: by its peers, by its ends' floors and by what the user expects."""
        rails = (link.near, link.far)
        usual = min(self._usual_gbps.get(self._peer_group(rail), 0) for rail in rails)
        floor = min(self.rail(rail).floor_gbps for rail in rails)
        demanded = self.spec.expect.bandwidth_gbps if self.spec.expect else None
        return max(SHARE_OF_LIKE_RAILS * usual, floor, demanded or 0)

    def _file(self, result: LinkResult) -> None:
        """Put a result under both of its rails."""
        near = result.link.near
        far = result.link.far
        if result.link.explains:
            self.explanations.setdefault(near, []).append(result)
            return
        if result.link.purpose == "across":
            self.crossings.append(result)
            return
        for rail, end in result.ends:
            if end.mtu:
                self.mtus[rail] = end.mtu
        if history := self.tried_with(near).get(far):
            history.results.append(result)
        else:
            history = LinkHistory([result])
            self.histories.setdefault(near, {})[far] = history
            self.histories.setdefault(far, {})[near] = history
        if result.moved_bytes:
            self._reaching.update((near, far))
        if (gbps := result.gbps) is not None:
            for rail in (near, far):
                self.best_gbps[rail] = max(gbps, self.best_gbps.get(rail, 0))

    def _weigh(self, result: LinkResult) -> None:
        """Let a result settle its link, if it passed or failed."""
        if result.local_errors:
            return
        history = self.histories[result.link.near][result.link.far]
        least_gbps = self.least_gbps(result.link)
        failure = result.breakdown or self._shortfall(result, least_gbps)
        if failure and (barrier := self.barrier(result)) and not self._are_neighbours(result):
            history.barrier = barrier
            return
        gbps = result.gbps
        fast_enough = self.spec.mode == "reach" or (gbps is not None and gbps >= least_gbps)
        if failure or (result.moved_bytes and fast_enough):
            history.failure = failure
            history.passed = failure is None

    def _are_neighbours(self, failed: LinkResult) -> bool:
        """Say whether another rail joins the two nodes of a failed link, which shows that nothing keeps them apart.

        A routable rail shows nothing of the way between two link-local addresses.
        """
        near = failed.link.near.node
        far = failed.link.far.node
        needs_link_local = failed.near.link_local and failed.far.link_local
        histories = (
            self.tried_with(RailId(near, place)).get(RailId(far, place)) for place in self.nodes[near].rails
        )
        return any(
            result.moved_bytes and (result.near.link_local or not needs_link_local)
            for history in histories
            if history
            for result in history.results
        )

    def _is_at_fault(self, rail: RailId) -> bool:
        """Say whether enough good partners fail with a rail that has passed with nobody."""
        if rail in self.good:
            return False
        failures = self.failed_partners(rail).values()
        if len(failures) < PARTNERS_TO_BLAME or self._is_untimed(rail):
            return False
        # Pairs that run together may share an uplink, so slowness and loss must also show in a repeat, when few run.
        return any(failure.reported.error or failure.link.purpose == "repeat" for failure in failures)

    def _is_untimed(self, rail: RailId) -> bool:
        """Say whether a rail has moved bytes with someone, and might have passed on a CPU that was free."""
        histories = self.tried_with(rail).values()
        return any(history.results[-1].moved_bytes for history in histories if not history.failure)

    def _peer_group(self, rail: RailId) -> tuple[Build, float | None]:
        """Give what the rails have in common whose rates can be compared with this one's."""
        return self.nodes[rail.node].build, self.rail(rail).port_gbps

    def _usual_rates(self) -> dict[tuple[Build, float | None], float]:
        """Find each peer group's median rate.

        Only each rail's best link counts, since a slow rail drags down all of its partners' links with it.
        """
        rates = defaultdict(list)
        for rail, gbps in self.best_gbps.items():
            rates[self._peer_group(rail)].append(gbps)
        return {group: median_low(figures) for group, figures in rates.items()}

    def _shortfall(self, result: LinkResult, least_gbps: float) -> LinkFailure | None:
        """Find what is wrong with a try that met no error: the link's own errors, lost packets, or a low rate."""
        ends = result.ends
        if self.spec.mode == "reach":
            return None

        def is_slow(end: EndResult) -> bool:
            return end.gbps is not None and not end.starved and end.gbps < least_gbps

        for rail, end in ends:
            if end.link_errors and sum(end.link_errors.values()) >= LINK_ERRORS_TO_FAIL:
                return LinkFailure(causes.LOSS, result.link, rail, end, least_gbps, by_link_errors=True)
        most_resent_first = (
            ends if (result.near.resent_ppm or 0) >= (result.far.resent_ppm or 0) else ends[::-1]
        )
        for rail, end in most_resent_first:
            if not end.resent_ppm:
                continue
            limit = loss_limit(self.rail(rail).network)
            if end.resent_ppm >= (limit.ppm_if_slow if is_slow(end) else limit.ppm):
                return LinkFailure(causes.LOSS, result.link, rail, end, least_gbps)
        for rail, end in ends:
            if is_slow(end):
                return LinkFailure(causes.SLOW, result.link, rail, end, least_gbps)
        return None
