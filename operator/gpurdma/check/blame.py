"""The one function from a check's evidence to its result."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpurdma.check import causes
from gpurdma.check.evidence import PARTNERS_TO_BLAME, LinkEvidence, LinkFailure, RailId
from gpurdma.check.members import Build, CheckedNode, RailPosition
from gpurdma.diagnosis.findings.rule import Notice, Rule, devices_of, likewise
from gpurdma.model import vocabulary as words
from gpurdma.model.check import (
    MOST_NAMED,
    PASSED,
    CheckFinding,
    CheckStatus,
    NodeCounts,
    NodeOutcome,
    NodeResult,
    Phase,
    RailResult,
)
from gpurdma.model.conclusions import Finding
from gpurdma.model.text import joined, natural

UNDECIDED = "Undecided"
"""The result of a rail that failed, and may only have had bad partners."""
OWN_FAULT = "own"
"""The merge key of a fault that the node's own report shows, with no help from a link."""

_FEWEST_FOR_A_SWITCH = 3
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


def _notice(
    rule: Rule, message: str, nodes: Sequence[str], devices: Sequence[str] = (), merge_key: Hashable = None
) -> Notice:
    """Make a notice under one of a check's own codes."""
    return Notice(
        "error" if rule.fault else "warning",
        message,
        devices,
        code=rule.code,
        fault=rule.fault,
        fix=rule.fix,
        nodes=nodes,
        merge_key=merge_key,
    )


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
        self._present_of_build = Counter(node.build for node in evidence.nodes.values() if not node.absent)
        self._failing_alike: dict[tuple[Build, str, RailPosition, str], list[RailId]] = defaultdict(list)
        """The rails that are at fault, by their node's build and group, their place and their code."""
        self.blamed: dict[str, list[Notice]] = defaultdict(list)
        """The notices that make each node fail."""
        self.others: list[Notice] = []

    def judge_node(self, node: CheckedNode) -> NodeResult:
        """Give a node and each of its rails a result, and note what is wrong with them or was not tested."""
        for fault in node.faults:
            self.blamed[node.name].append(_own_fault(node.name, fault))
        rails = self._rail_results(node)
        if node.absent:
            message = f"{node.name} was not tested: {node.absent}."
            self.others.append(_notice(causes.NOT_TESTED, message, [node.name], merge_key=node.absent))
        if node.name in self.blamed:
            reason = self.blamed[node.name][0].code
            return NodeResult(name=node.name, result="Failed", reason=reason, rails=rails or None)
        all_passed = rails and not node.absent and all(rail.result == PASSED for rail in rails)
        return NodeResult(name=node.name, result="Passed" if all_passed else "Untested", rails=rails or None)

    def judge_fabric(self) -> None:
        """Note what is left once the nodes have had their blame."""
        self._suspect_shared_switches()
        unexplained = sorted(self._links_that_did_not_pass())
        self._note_failed_links(
            [link for link in unexplained if link[1] in self._evidence.failed_with(link[0])]
        )
        self._note_untested_links(unexplained)

    def _rail_results(self, node: CheckedNode) -> list[RailResult]:
        """Give each of a node's rails its result, and note why those that have none were not tested."""
        evidence = self._evidence
        rails = [RailId(node.name, place) for place in node.rails]
        blamed_with = self._blame_rails(node, [rail for rail in rails if rail in evidence.at_fault])
        first_own_fault = {device: fault.code for fault in reversed(node.faults) for device in fault.devices}
        untested: dict[str, list[str]] = defaultdict(list)
        results = []
        for rail in rails:
            nic = evidence.rail(rail).nic
            result = blamed_with.get(rail) or first_own_fault.get(nic) or self._unblamed_result(rail)
            if result is None:
                result = causes.NOT_TESTED.code
                untested[self._why_untested(node, rail)].append(nic)
            results.append(RailResult(nic=nic, result=result, gbps=evidence.best_gbps.get(rail)))
        if not node.absent:
            for why, nics in untested.items():
                message = f"{nics[0]} of {node.name} was not tested: {why}."
                self.others.append(_notice(causes.NOT_TESTED, message, [node.name], nics, merge_key=why))
        return results

    def _unblamed_result(self, rail: RailId) -> str | None:
        """Give the result of a rail that is not at fault, or None if its links show nothing about it."""
        if rail in self._evidence.good:
            return PASSED
        if any(partner not in self._evidence.at_fault for partner in self._evidence.failed_with(rail)):
            return UNDECIDED
        return None

    def _blame_rails(self, node: CheckedNode, rails: Sequence[RailId]) -> dict[RailId, str]:
        """Note one blame for each way in which these rails of a node fail, and give each rail's code."""
        codes = {}
        by_cause: dict[Rule, dict[RailId, str]] = defaultdict(dict)
        for rail in rails:
            failures = self._evidence.failed_partners(rail).values()
            cause, symptom = self._explained(rail, _commonest(failures))
            by_cause[cause][rail] = symptom
            self._failing_alike[node.build, node.group, rail.place, cause.code].append(rail)
            codes[rail] = cause.code
        for cause, symptoms in by_cause.items():
            nics = [self._evidence.rail(rail).nic for rail in symptoms]
            first = next(iter(symptoms))
            partners = sorted(
                (partner.node for partner in self._evidence.failed_partners(first)), key=natural
            )
            message = f"{_rails_fail(node, nics)} with {joined(partners)}, which pass with others: {symptoms[first]}."
            self.blamed[node.name].append(_notice(cause, message, [node.name], nics))
        return codes

    def _explained(self, rail: RailId, failure: LinkFailure) -> tuple[Rule, str]:
        """Give a failure's cause and its symptom. Where a rail reaches nobody, its further tries may tell why."""
        evidence = self._evidence
        passing = [result.link for result in evidence.explanations.get(rail, []) if result.moved_bytes]
        if failure.cause is not causes.UNREACHABLE or not passing:
            return failure.cause, self._symptom(failure)
        if any(link.purpose == "class 0" for link in passing):
            wanted = evidence.spec.traffic_class
            return causes.CLASS_DROPPED, f"nothing passes in traffic class {wanted}, and class 0 passes"
        reached = passing[0].far
        symptom = f"{evidence.rail(rail).nic} reaches {self._named(reached)}"
        if rightful := evidence.nodes[rail.node].rails.get(reached.place):
            symptom += f", which {rightful.nic} should reach"
        return causes.MISCABLED, symptom

    def _symptom(self, failure: LinkFailure) -> str:
        """Say what the sender saw, as a part of a sentence."""
        reported = failure.reported
        receiver = failure.link.far if failure.sender == failure.link.near else failure.link.near
        way = f"from {self._named(failure.sender)} to {self._named(receiver)}"
        if failure.cause is causes.UNREACHABLE:
            return f"nothing passes {way} ({reported.error})"
        if failure.cause is causes.MTU:
            return f"small messages pass {way}, and full packets do not ({reported.error})"
        if failure.cause is causes.CORRUPTED:
            return f"the bytes that went {way} and back differ"
        if failure.cause is causes.SLOW:
            return f"{reported.gbps:g} Gb/s pass {way}, where {failure.least_gbps:.3g} is the least that is sound"
        if reported.error:
            return f"a stream {way} broke off ({reported.error})"
        percent = (reported.resent_ppm or 0) / 10_000
        return f"{percent:.2g}% of the packets {way} had to be sent again"

    def _why_untested(self, node: CheckedNode, rail: RailId) -> str:
        """Say why a rail has no result, as a part of a sentence."""
        if unusable := self._evidence.rail(rail).unusable:
            return unusable
        if errors := self._evidence.local_errors(rail):
            return _LOCAL_ERRORS.get(errors[-1], f"its own end could not be made or kept ({errors[-1]})")
        if any(result.moved_bytes for result in self._evidence.results_of(rail)):
            return "its bytes were right, and a starved CPU kept them from being timed"
        if self._present_of_build[node.build] < 2:
            return "no other node with as many GPUs and the same kind of fabric took part"
        return "no partner's like rail could be tried with it"

    def _suspect_shared_switches(self) -> None:
        """Note each rail that is at fault in the same way on several nodes, and on half of their group."""
        sizes = Counter((node.build, node.group) for node in self._evidence.nodes.values())
        for (build, group, _, _), rails in self._failing_alike.items():
            if len(rails) >= max(_FEWEST_FOR_A_SWITCH, sizes[build, group] / 2):
                message = f"The rail of {self._named(rails[0])} fails alike on {len(rails)} nodes."
                self._note_shared(causes.SWITCH, message, rails, "many")

    def _links_that_did_not_pass(self) -> Iterator[tuple[RailId, RailId]]:
        """Give each such link once, unless a rail that is at fault accounts for it."""
        at_fault = self._evidence.at_fault
        for rail, histories in self._evidence.histories.items():
            for partner, history in histories.items():
                if not history.passed and rail < partner and rail not in at_fault and partner not in at_fault:
                    yield rail, partner

    def _note_failed_links(self, failed: Sequence[tuple[RailId, RailId]]) -> None:
        """Note the failures for which neither end can be blamed, and suspect a switch where they point to one."""
        evidence = self._evidence
        undecided = {rail for link in failed for rail in link if rail not in evidence.good}
        undecided_at = Counter((evidence.nodes[rail.node].build, rail.place) for rail in undecided)
        for link in failed:
            rail, partner = link
            node = evidence.nodes[rail.node]
            partners_group = evidence.nodes[partner.node].group
            cause, symptom = self._explained(rail, evidence.failures[rail][partner])
            if undecided.isdisjoint(link):
                across = f" between {node.group} and {partners_group}" if node.group != partners_group else ""
                message = f"Rails that pass with others fail with each other{across}: {symptom}."
                self._note_shared(causes.SWITCH, message, link, ("between", cause.code))
            elif undecided_at[node.build, rail.place] >= _FEWEST_FOR_A_SWITCH:
                message = f"The same rail fails on many nodes ({cause.code}): {symptom}."
                self._note_shared(causes.SWITCH, message, link, ("all", cause.code))
            else:
                message = (
                    f"A pair fails: {symptom}. To tell which end is at fault takes {PARTNERS_TO_BLAME} partners "
                    "that pass with others."
                )
                self._note_shared(cause, message, link, "pair")

    def _note_untested_links(self, links: Iterable[tuple[RailId, RailId]]) -> None:
        """Note the links between two good rails that showed nothing, as a split fabric could hide behind them."""
        evidence = self._evidence
        for link in links:
            rail, partner = link
            both_good = all(end in evidence.good and not evidence.nodes[end.node].absent for end in link)
            if both_good and not evidence.histories[rail][partner].is_conclusive:
                message = (
                    f"The link between {self._named(rail)} and {self._named(partner)} could not be tested."
                )
                self._note_shared(causes.NOT_TESTED, message, link, "link")

    def _note_shared(self, rule: Rule, message: str, rails: Sequence[RailId], merge_key: Hashable) -> None:
        """Note something that concerns rails of several nodes, and makes none of those nodes fail."""
        nodes = [rail.node for rail in rails]
        nics = [self._evidence.rail(rail).nic for rail in rails]
        self.others.append(_notice(rule, message, nodes, nics, merge_key))

    def _named(self, rail: RailId) -> str:
        return f"{self._evidence.rail(rail).nic} of {rail.node}"


def _commonest(failures: Iterable[LinkFailure]) -> LinkFailure:
    """Pick the first of the failures that have the commonest cause."""
    by_code = defaultdict(list)
    for failure in failures:
        by_code[failure.cause.code].append(failure)
    return max(by_code.values(), key=len)[0]


def _rails_fail(node: CheckedNode, nics: Sequence[str]) -> str:
    """Begin a sentence on these failing rails of a node."""
    if len(nics) == len(node.rails) and len(nics) > 2:
        return f"Every rail of {node.name} fails"
    verb = "fails" if len(nics) == 1 else "fail"
    return f"{joined(nics)} of {node.name} {verb}"


def _finding(notices: Sequence[Notice]) -> CheckFinding:
    """Merge notices into one finding, for which the first one speaks."""
    first = notices[0]
    nodes = list(dict.fromkeys(node for notice in notices for node in notice.nodes))
    other_nodes = len(nodes) - len(set(first.nodes))
    return CheckFinding(
        code=first.code,
        severity=first.severity,
        fault=first.fault or None,
        message=likewise(first.message, other_nodes, "node"),
        fix=first.fix,
        nodes=nodes[:MOST_NAMED],
        devices=devices_of(notices)[:MOST_NAMED],
    )


def _findings(notices: Sequence[Notice]) -> list[CheckFinding]:
    """Turn the notices into findings, the faults first.

    Each blamed node has a finding of its own, as it has a ticket of its own, unless there are too many.
    """
    are_few = sum(notice.merge_key is None for notice in notices) <= MOST_NAMED
    merged = defaultdict(list)
    for index, notice in enumerate(notices):
        stands_alone = are_few and notice.merge_key is None
        merged[notice.code, index if stands_alone else notice.merge_key].append(notice)
    return sorted(map(_finding, merged.values()), key=lambda finding: not finding.fault)


def _widespread(evidence: LinkEvidence) -> set[str]:
    """Find the codes that over half of the joined nodes share.

    Undecided rails count too: where most nodes fail, too few are left to speak against them all.
    """
    joined_nodes = {rail.node for rail in evidence.histories}
    failing = defaultdict(set)
    for rail, failures in evidence.failures.items():
        for partner, failure in failures.items():
            if rail not in evidence.good and partner not in evidence.at_fault:
                failing[failure.cause.code].add(rail.node)
    codes = {code for code, nodes in failing.items() if len(nodes) > len(joined_nodes) / 2}
    if causes.UNREACHABLE.code in codes:
        # These only say why a rail is unreachable.
        codes |= {causes.MISCABLED.code, causes.CLASS_DROPPED.code}
    return codes


def _with_reasons(results: Sequence[NodeResult], notices: Sequence[Notice]) -> list[NodeResult]:
    """Give each untested node the code of a notice that concerns it, a fault's rather than any other."""
    faults_last = sorted(notices, key=lambda notice: notice.fault)
    reasons = {node: notice.code for notice in faults_last for node in notice.nodes}
    return [one.but(reason=reasons.get(one.name)) if one.result == "Untested" else one for one in results]


def _phase(counts: NodeCounts, notices: Sequence[Notice]) -> Phase:
    """Fail the check on any fault, and pass it only if every node passed and there is nothing to say."""
    if any(notice.fault for notice in notices):
        return "Failed"
    if counts.selected and counts.passed == counts.selected and not notices:
        return "Passed"
    return "Incomplete"


def conclude(evidence: LinkEvidence, unfinished: str | None = None) -> Conclusion:
    """Draw a check's result from its evidence. `unfinished` says why rounds were left out, which is never a pass."""
    blamer = _Blamer(evidence)
    results = [blamer.judge_node(evidence.nodes[name]) for name in sorted(evidence.nodes, key=natural)]
    blamer.judge_fabric()
    notices = [notice for against_one in blamer.blamed.values() for notice in against_one]
    notices += blamer.others
    if unfinished:
        notices.append(_notice(causes.NOT_TESTED, unfinished, [], merge_key="unfinished"))

    tally: Counter[NodeOutcome] = Counter(result.result for result in results)
    counts = NodeCounts(
        selected=len(results), passed=tally["Passed"], failed=tally["Failed"], untested=tally["Untested"]
    )
    status = CheckStatus(
        phase=_phase(counts, notices),
        message=f"{counts.passed} of {len(results)} nodes passed, {counts.failed} failed, {counts.untested} untested.",
        nodes=counts,
        findings=_findings(notices),
        results=_with_reasons(results, notices),
    )
    return Conclusion(status, dict(blamer.blamed), _widespread(evidence))


def refusal(why: str) -> CheckStatus:
    """Make the result of a check whose spec cannot be carried out."""
    finding = _finding([_notice(causes.INVALID, why, [])]).but(severity="error")
    return CheckStatus(phase="Incomplete", message=finding.message, findings=[finding])
