"""The one function from a check's evidence to its result."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpurdma.check import between, causes
from gpurdma.check.crossings import Crossings
from gpurdma.check.evidence import LinkEvidence, LinkFailure, RailId
from gpurdma.check.members import CheckedNode
from gpurdma.check.mtus import odd_mtus
from gpurdma.check.summary import finding_of, summed_up
from gpurdma.check.symptoms import explained, symptom_of
from gpurdma.check.thresholds import LINK_ERRORS_TO_FAIL, loss_limit
from gpurdma.diagnosis.findings.rule import Notice, Rule
from gpurdma.model import check as model
from gpurdma.model import vocabulary as words
from gpurdma.model.check import PASSED, CheckStatus, NodeResult, RailRecord, RailResult
from gpurdma.model.conclusions import Finding
from gpurdma.model.text import counted, joined, natural

UNDECIDED = model.UNDECIDED
OWN_FAULT = "own"
"""The merge key of a fault that the node's own report shows, with no help from a link."""

_MOST_RECORDS = 64
"""For rails that links blame, and as many for those with a fault of their own."""
_LOCAL_ERRORS = {
    words.GPU_BUSY: "its GPU is in use",
    words.GPU_RESERVED: "its GPU is in exclusive mode or under MIG, where the test could keep a job out",
    words.PORT_BUSY: "its port carries other traffic",
    words.BAD_CARD: "its partner's endpoint address was not valid",
}


class Conclusion(NamedTuple):
    """A check's result, and what it has against each node that failed."""

    status: CheckStatus
    blamed: dict[str, list[Notice]]
    widespread: set[str]
    """The codes of the ways in which over half of the nodes' links fail."""


class _Charge(NamedTuple):
    """What links hold against one rail."""

    cause: Rule
    grounds: str
    """The rest of a sentence that begins "mlx5_0 of gpu-1 fails"."""


def _own_fault(node: str, fault: Finding) -> Notice:
    """Make a notice of a fault in a node's own report."""
    return Notice(
        "error",
        f"{node}: {fault.message}",
        fault.devices,
        code=fault.code,
        fault=True,
        fix=fault.fix,
        nodes=[node],
        merge_key=OWN_FAULT,
    )


class _Blamer:
    """Draws the conclusions: first node by node, and then on the fabric between them."""

    def __init__(self, evidence: LinkEvidence) -> None:
        self._evidence = evidence
        self._crossings = Crossings(evidence)
        self._odd_mtus = odd_mtus(evidence)
        self._in_mtu_dispute = {
            end for rail, odd in self._odd_mtus.items() if not odd.is_sure for end in (rail, *odd.others)
        }
        self._present_of_build = Counter(node.build for node in evidence.nodes.values() if not node.absent)
        self._causes: dict[RailId, Rule] = {}
        self._records: Counter[bool] = Counter()
        """How many have been made, by whether links blame the rail."""
        self.blamed: dict[str, list[Notice]] = defaultdict(list)
        """The notices that make each node fail."""
        self.untested: list[Notice] = []

    def judge_node(self, node: CheckedNode) -> NodeResult:
        """Give a node and each of its rails a result, and note what is wrong with them or was not tested."""
        for fault in node.faults:
            self.blamed[node.name].append(_own_fault(node.name, fault))
        self._blame_rails(node)
        rails = self._rail_results(node)
        if node.absent:
            message = f"{node.name} was not tested: {node.absent}."
            self.untested.append(
                causes.notice(causes.NOT_TESTED, message, [node.name], merge_key=node.absent)
            )
        if node.name in self.blamed:
            reason = self.blamed[node.name][0].code
            return NodeResult(name=node.name, result="Failed", reason=reason, rails=rails or None)
        all_passed = rails and not node.absent and all(rail.result == PASSED for rail in rails)
        return NodeResult(name=node.name, result="Passed" if all_passed else "Untested", rails=rails or None)

    def judge_fabric(self) -> Iterator[Notice]:
        """Tell what is left once the nodes have had their blame."""
        evidence = self._evidence
        yield from between.shared_switches(evidence, self._causes)
        yield from between.like_links(evidence)
        yield from between.unlike_links(evidence, self._crossings)
        yield from between.unsure_mtus(evidence, self._odd_mtus)
        yield from between.unjoined_groups(evidence)
        yield from between.forced_classes(evidence)

    def _blame_rails(self, node: CheckedNode) -> None:
        """Note one blame for each way in which rails of a node fail."""
        by_cause: dict[str, dict[RailId, _Charge]] = defaultdict(dict)
        for place in node.rails:
            rail = RailId(node.name, place)
            if charge := self._charge(rail):
                by_cause[charge.cause.code][rail] = charge
                self._causes[rail] = charge.cause
        for charges in by_cause.values():
            nics = [self._evidence.rail(rail).nic for rail in charges]
            rail, charge = next(iter(charges.items()))
            message = f"{_rails_fail(node, nics)} {charge.grounds}."
            notice = causes.notice(charge.cause, message, [node.name], nics)
            if charge.cause is causes.UNREACHABLE and self._evidence.rail(rail).network == "efa":
                notice = replace(notice, fix=causes.SECURITY_GROUP.fix)
            self.blamed[node.name].append(notice)

    def _charge(self, rail: RailId) -> _Charge | None:
        """Find what a rail is to be blamed with, if anything."""
        evidence = self._evidence
        if rail in evidence.at_fault:
            failures = evidence.failed_partners(rail)
            cause, symptom = explained(evidence, rail, _commonest(failures.values()))
            return _Charge(cause, f"with {_nodes_of(failures)}, which pass with others: {symptom}")
        if rail in self._crossings.at_fault:
            across = self._crossings.failures[rail]
            partners = _nodes_of(failure.link.other_end(rail) for failure in across)
            failure = _commonest(across)
            symptom = symptom_of(evidence, failure)
            return _Charge(
                failure.cause, f"with unlike rails of {partners}, which pass with others: {symptom}"
            )
        if (odd := self._odd_mtus.get(rail)) and odd.is_sure:
            others = counted(len(odd.others), "other node")
            return _Charge(causes.MTU_DIFFERS, f"with an MTU of {odd.mtu}, where {others} have {odd.usual}")
        return None

    def _rail_results(self, node: CheckedNode) -> list[RailResult]:
        """Give each of a node's rails its result, and note why those that have none were not tested.

        What a rail's links show comes before a fault in the node's report, so that a repaired cable can be seen.
        """
        evidence = self._evidence
        first_own_fault = {device: fault.code for fault in reversed(node.faults) for device in fault.devices}
        untested: dict[str, list[str]] = defaultdict(list)
        results = []
        for place, checked in node.rails.items():
            rail = RailId(node.name, place)
            own_fault = first_own_fault.get(checked.nic)
            cause = self._causes.get(rail)
            result = cause.code if cause else self._unblamed_result(node, rail) or own_fault
            if result is None:
                result = causes.NOT_TESTED.code
                untested[self._why_untested(node, rail)].append(checked.nic)
            results.append(
                RailResult(
                    nic=checked.nic,
                    result=result,
                    gbps=evidence.best_gbps.get(rail),
                    own_fault=own_fault,
                    record=self._record(rail) if cause or own_fault else None,
                )
            )
        if not node.absent:
            for why, nics in untested.items():
                message = f"{nics[0]} of {node.name} was not tested: {why}."
                self.untested.append(causes.notice(causes.NOT_TESTED, message, [node.name], nics, why))
        return results

    def _unblamed_result(self, node: CheckedNode, rail: RailId) -> str | None:
        """Give the result of a rail that is not at fault, or None if its links show nothing about it."""
        evidence = self._evidence
        if rail not in evidence.good:
            has_failed = any(partner not in evidence.at_fault for partner in evidence.failed_with(rail))
            return UNDECIDED if has_failed else None
        if rail in self._in_mtu_dispute:
            return UNDECIDED
        if evidence.spec.cross_rails and node.rail_after(rail.place) and rail not in self._crossings.passed:
            return UNDECIDED if rail in self._crossings.failures else None
        return PASSED

    def _why_untested(self, node: CheckedNode, rail: RailId) -> str:
        """Say why a rail has no result, as a part of a sentence."""
        evidence = self._evidence
        if unusable := evidence.rail(rail).unusable:
            return unusable
        if rail in evidence.good:
            why = self._crossings.why_untested.get(rail, "no partner had one that passes")
            return f"it passes with like rails, and could not be tried with an unlike one: {why}"
        if errors := evidence.local_errors(rail):
            return _LOCAL_ERRORS.get(errors[-1], f"its own end could not be made or kept ({errors[-1]})")
        if any(result.moved_bytes for result in evidence.results_of(rail)):
            return "its bytes were right, and a starved CPU kept them from being timed"
        if barriers := evidence.barriers(rail):
            return barriers[-1]
        if self._present_of_build[node.build] < 2:
            return f"no other node with as many GPUs on {node.fabric} took part"
        return "no partner's like rail could be tried with it"

    def _record(self, rail: RailId) -> RailRecord | None:
        """Give a blamed rail's parts, with what its streams showed and what they were held to."""
        evidence = self._evidence
        checked = evidence.rail(rail)
        by_links = rail in self._causes
        if not checked.record or self._records[by_links] >= _MOST_RECORDS:
            return None
        self._records[by_links] += 1
        record = RailRecord.model_validate_json(checked.record)
        results = evidence.results_of(rail)
        if evidence.spec.mode == "reach" or not results:
            return record
        grown = [end.link_errors or {} for result in results for owner, end in result.ends if owner == rail]
        limit = loss_limit(checked.network)
        return record.but(
            link_errors=max(grown, key=lambda counts: sum(counts.values())) or None,
            link_errors_to_fail=LINK_ERRORS_TO_FAIL,
            resent_ppm=max(end.resent_ppm or 0 for result in results for _, end in result.ends) or None,
            resent_ppm_to_fail=limit.ppm,
            least_gbps=float(f"{evidence.least_gbps(results[-1].link):.3g}") or None,
        )


def _commonest(failures: Iterable[LinkFailure]) -> LinkFailure:
    """Pick the first of the failures that have the commonest cause."""
    by_code = defaultdict(list)
    for failure in failures:
        by_code[failure.cause.code].append(failure)
    return max(by_code.values(), key=len)[0]


def _nodes_of(rails: Iterable[RailId]) -> str:
    return joined(sorted({rail.node for rail in rails}, key=natural))


def _rails_fail(node: CheckedNode, nics: Sequence[str]) -> str:
    """Begin a sentence on these failing rails of a node."""
    if len(nics) == len(node.rails) and len(nics) > 2:
        return f"Every rail of {node.name} fails"
    verb = "fails" if len(nics) == 1 else "fail"
    return f"{joined(nics)} of {node.name} {verb}"


def _widespread(evidence: LinkEvidence, strangers: Collection[RailId]) -> set[str]:
    """Find the codes that over half of the joined nodes share.

    Undecided rails count too: where most nodes fail, too few are left to speak against them all.
    """
    joined_nodes = {rail.node for rail in evidence.histories}
    failing = defaultdict(set)
    for rail, failures in evidence.failures.items():
        if rail in evidence.good or rail in strangers:
            continue
        for partner, failure in failures.items():
            if partner not in evidence.at_fault:
                failing[failure.cause.code].add(rail.node)
    codes = {code for code, nodes in failing.items() if len(nodes) > len(joined_nodes) / 2}
    if causes.UNREACHABLE.code in codes:
        # These only say why a rail is unreachable.
        codes |= {causes.MISCABLED.code, causes.CLASS_DROPPED.code}
    return codes


def conclude(
    evidence: LinkEvidence, unfinished: str | None = None, strangers: Collection[RailId] = ()
) -> Conclusion:
    """Draw a check's result from its evidence.

    `unfinished` says why rounds were left out, which is never a pass. `strangers` are rails that may be on another
    fabric than their partners, so their failures make no fault widespread.
    """
    blamer = _Blamer(evidence)
    results = [blamer.judge_node(evidence.nodes[name]) for name in sorted(evidence.nodes, key=natural)]
    notices = [notice for against_one in blamer.blamed.values() for notice in against_one]
    notices += blamer.untested
    notices += blamer.judge_fabric()
    if unfinished:
        notices.append(causes.notice(causes.NOT_TESTED, unfinished, [], merge_key="unfinished"))
    return Conclusion(summed_up(results, notices), dict(blamer.blamed), _widespread(evidence, strangers))


def refusal(why: str) -> CheckStatus:
    """Make the result of a check whose spec cannot be carried out."""
    finding = finding_of([causes.notice(causes.INVALID, why, [])]).but(severity="error")
    return CheckStatus(phase="Incomplete", message=finding.message, findings=[finding])
