"""The one function from a check's trials to its result."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpurdma.check import causes
from gpurdma.check.evidence import WITNESSES, Failure, LinkEvidence, RailId
from gpurdma.check.members import CheckedNode
from gpurdma.diagnosis.findings.rule import Rule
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
from gpurdma.model.text import clipped, natural

UNDECIDED = "Undecided"
"""A rail that failed, and may only have had bad partners."""

_FEWEST_FOR_A_SWITCH = 3
_OWN = "own"
_HINDRANCES = {
    words.GPU_BUSY: "its GPU is in use",
    words.GPU_RESERVED: "its GPU is in exclusive mode or under MIG, where the test could keep a job out",
    words.PORT_BUSY: "its port carries other traffic",
    words.BAD_CARD: "its partner's card was not valid",
}


class Case(NamedTuple):
    """One node's share in a finding. The cases of a code that are `alike` make one finding."""

    code: str
    fix: str
    message: str
    nodes: Sequence[str]
    devices: Sequence[str] = ()
    fault: bool = True
    alike: object = None

    @property
    def is_own(self) -> bool:
        """The node's own report shows it, with no help from a link."""
        return self.alike == _OWN


def _case(
    rule: Rule, message: str, nodes: Sequence[str], devices: Sequence[str] = (), alike: object = None
) -> Case:
    return Case(rule.code, rule.fix, message, nodes, devices, rule.fault, alike)


def _listed(names: Iterable[str]) -> str:
    *first, last = names
    return " and ".join(filter(None, (", ".join(first), last)))


class _Blame:
    """Draws the conclusions, node by node."""

    def __init__(self, evidence: LinkEvidence) -> None:
        self._evidence = evidence
        self._builds = Counter(member.build for member in evidence.members.values() if not member.absent)
        self._guilty: dict[tuple[object, ...], list[RailId]] = defaultdict(list)
        self.blamed: dict[str, list[Case]] = defaultdict(list)
        self.others: list[Case] = []

    def _named(self, spot: RailId) -> str:
        return f"{self._evidence.rail(spot).nic} of {spot.node}"

    def _symptom(self, failure: Failure) -> str:
        sender, result, link = self._named(failure.sender), failure.result, failure.trial.link
        way = f"from {sender} to {self._named(link.far if failure.sender == link.near else link.near)}"
        if failure.cause is causes.UNREACHABLE:
            return f"nothing passes {way} ({result.error})"
        if failure.cause is causes.MTU:
            return f"small messages pass {way}, and full packets do not ({result.error})"
        if failure.cause is causes.CORRUPTED:
            return f"the bytes that went {way} and back differ"
        if failure.cause is causes.SLOW:
            return f"{result.gbps:g} Gb/s pass {way}, where {failure.floor:.3g} is the least that is sound"
        if result.error:
            return f"a stream {way} broke off ({result.error})"
        return f"{(result.resent_ppm or 0) / 1e4:.2g}% of the packets {way} had to be sent again"

    def _explained(self, spot: RailId, failure: Failure) -> tuple[Rule, str]:
        passing = [trial.link for trial in self._evidence.explanations[spot] if trial.moved_bytes]
        if failure.cause is not causes.UNREACHABLE or not passing:
            return failure.cause, self._symptom(failure)
        if any(link.purpose == "class 0" for link in passing):
            wanted = self._evidence.spec.traffic_class
            return causes.CLASS_DROPPED, f"nothing passes in traffic class {wanted}, and class 0 passes"
        reached = passing[0].far
        own = self._evidence.members[spot.node].rails.get(reached.place)
        belongs = f", which {own.nic} should reach" if own else ""
        return causes.MISCABLED, f"{self._evidence.rail(spot).nic} reaches {self._named(reached)}{belongs}"

    def _convict(self, member: CheckedNode, spots: Sequence[RailId]) -> dict[RailId, str]:
        evidence, codes = self._evidence, {}
        by_cause: dict[Rule, list[tuple[RailId, str]]] = defaultdict(list)
        for spot in spots:
            failures = list(evidence.witnesses(spot).values())
            commonest = Counter(failure.cause for failure in failures).most_common(1)[0][0]
            cause, symptom = self._explained(spot, next(one for one in failures if one.cause is commonest))
            by_cause[cause].append((spot, symptom))
            self._guilty[member.build, member.group, spot.place, cause].append(spot)
            codes[spot] = cause.code
        for cause, found in by_cause.items():
            nics, (first, symptom) = [evidence.rail(spot).nic for spot, _ in found], found[0]
            partners = _listed(sorted((other.node for other in evidence.witnesses(first)), key=natural))
            which = "Every rail" if len(nics) == len(member.rails) > 2 else _listed(nics)
            fails = "fail" if which != "Every rail" and len(nics) > 1 else "fails"
            message = f"{which} of {member.name} {fails} with {partners}, which pass with others: {symptom}."
            self.blamed[member.name].append(_case(cause, message, [member.name], nics))
        return codes

    def _why_untested(self, member: CheckedNode, spot: RailId) -> str:
        if unusable := self._evidence.rail(spot).unusable:
            return unusable
        trials = [trial for tried in self._evidence.tries[spot].values() for trial in tried]
        if errors := [error for trial in trials for own, error in trial.hindered if own == spot]:
            return _HINDRANCES.get(errors[-1], f"its own end could not be made or kept ({errors[-1]})")
        if any(trial.moved_bytes for trial in trials):
            return "its bytes were right, and a starved CPU kept them from being timed"
        if self._builds[member.build] < 2:
            return "no other node with as many GPUs and the same kind of fabric took part"
        return "no partner's like rail could be tried with it"

    def node(self, member: CheckedNode) -> NodeResult:
        evidence, name = self._evidence, member.name
        for fault in member.faults:
            own = Case(fault.code, fault.fix, f"{name}: {fault.message}", [name], fault.devices, alike=_OWN)
            self.blamed[name].append(own)
        spots = [RailId(name, place) for place in member.rails]
        codes = self._convict(member, [spot for spot in spots if evidence.is_guilty(spot)])
        faulty = {device: fault.code for fault in reversed(member.faults) for device in fault.devices}
        untested: dict[str, list[str]] = defaultdict(list)
        rails = []
        for spot in spots:
            nic = evidence.rail(spot).nic
            suspect = not all(map(evidence.is_guilty, evidence.failures[spot]))
            unblamed = PASSED if spot in evidence.good else UNDECIDED if suspect else None
            result = codes.get(spot) or faulty.get(nic) or unblamed
            if not result:
                untested[self._why_untested(member, spot)].append(nic)
            rails.append(
                RailResult(nic=nic, result=result or causes.NOT_TESTED.code, gbps=evidence.best.get(spot))
            )
        if member.absent:
            message = f"{name} was not tested: {member.absent}."
            self.others.append(_case(causes.NOT_TESTED, message, [name], alike=member.absent))
        for why, nics in () if member.absent else untested.items():
            message = f"{nics[0]} of {name} was not tested: {why}."
            self.others.append(_case(causes.NOT_TESTED, message, [name], nics, alike=why))
        if name in self.blamed:
            return NodeResult(
                name=name, result="Failed", reason=self.blamed[name][0].code, rails=rails or None
            )
        whole = rails and not member.absent and all(rail.result == PASSED for rail in rails)
        return NodeResult(name=name, result="Passed" if whole else "Untested", rails=rails or None)

    def _links(self) -> Iterator[tuple[RailId, RailId]]:
        """Each once, and none that a guilty rail accounts for."""
        evidence = self._evidence
        guilty = {spot for spots in self._guilty.values() for spot in spots}
        for own, partners in sorted(evidence.tries.items()):
            yield from (
                (own, other) for other in sorted(partners) if own < other and not guilty & {own, other}
            )

    def fabric(self) -> None:
        """What is left once the nodes have had their blame."""
        evidence, members = self._evidence, self._evidence.members
        sizes = Counter((member.build, member.group) for member in members.values())
        for (build, group, _, _), spots in self._guilty.items():
            if len(spots) >= max(_FEWEST_FOR_A_SWITCH, sizes[build, group] / 2):  # type: ignore[index]
                message = f"The rail of {self._named(spots[0])} fails alike on {len(spots)} nodes."
                self.others.append(self._shared(causes.SWITCH, message, spots, "many"))
        failed = [(own, other) for own, other in self._links() if other in evidence.failures[own]]
        undecided = {spot for link in failed for spot in link if spot not in evidence.good}
        at_place = Counter((members[spot.node].build, spot.place) for spot in undecided)
        for own, other in failed:
            cause, symptom = self._explained(own, evidence.failures[own][other])
            groups = members[own.node].group, members[other.node].group
            if not undecided & {own, other}:
                across = " between {} and {}".format(*groups) * (groups[0] != groups[1])
                message = f"Rails that pass with others fail with each other{across}: {symptom}."
                self.others.append(self._shared(causes.SWITCH, message, [own, other], ("between", cause)))
            elif at_place[members[own.node].build, own.place] >= _FEWEST_FOR_A_SWITCH:
                message = f"The same rail fails on many nodes ({cause.code}): {symptom}."
                self.others.append(self._shared(causes.SWITCH, message, [own, other], ("all", cause)))
            else:
                message = (
                    f"A pair fails: {symptom}. To tell which end is at fault takes {WITNESSES} partners that pass "
                    "with others."
                )
                self.others.append(self._shared(cause, message, [own, other], "pair"))
        for own, other in self._links():
            present = not (members[own.node].absent or members[other.node].absent)
            if (
                present
                and {own, other} <= evidence.good
                and not any(map(evidence.tells, evidence.tries[own][other]))
            ):
                message = f"The link between {self._named(own)} and {self._named(other)} could not be tested."
                self.others.append(self._shared(causes.NOT_TESTED, message, [own, other], "link"))

    def _shared(self, rule: Rule, message: str, spots: Sequence[RailId], alike: object) -> Case:
        nics = [self._evidence.rail(spot).nic for spot in spots]
        return _case(rule, message, [spot.node for spot in spots], nics, alike)


def _finding(cases: Sequence[Case]) -> CheckFinding:
    first = cases[0]
    nodes = list(dict.fromkeys(node for case in cases for node in case.nodes))
    devices = sorted({device for case in cases for device in case.devices}, key=natural)
    more = len(nodes) - len(set(first.nodes))
    return CheckFinding(
        code=first.code,
        severity="error" if first.fault else "warning",
        fault=first.fault or None,
        message=clipped(first.message, 900)
        + f" Likewise for {more} more node{'s' * (more > 1)}." * bool(more),
        fix=first.fix,
        nodes=nodes[:MOST_NAMED],
        devices=devices[:MOST_NAMED],
    )


def _findings(cases: Sequence[Case]) -> list[CheckFinding]:
    """Each blamed node has a finding of its own, as it has a ticket of its own, unless there are too many."""
    few = sum(case.alike is None for case in cases) <= MOST_NAMED
    grouped = defaultdict(list)
    for index, case in enumerate(cases):
        grouped[case.code, index if few and case.alike is None else case.alike].append(case)
    return sorted(map(_finding, grouped.values()), key=lambda finding: not finding.fault)


class Conclusion(NamedTuple):
    """A check's result, and for each node that failed the cases against it."""

    status: CheckStatus
    blamed: dict[str, list[Case]]
    widespread: set[str]
    """The codes of the ways in which over half of the nodes' links fail."""


def _widespread(evidence: LinkEvidence) -> set[str]:
    """The codes that over half of the joined nodes share.

    Undecided rails count too: where most nodes fail, too few are left to witness against them all.
    """
    joined = {spot.node for spot, partners in evidence.tries.items() if partners}
    failing = defaultdict(set)
    for spot, failures in list(evidence.failures.items()):
        if spot in evidence.good:
            continue
        for other, failure in failures.items():
            if not evidence.is_guilty(other):
                failing[failure.cause.code].add(spot.node)
    codes = {code for code, nodes in failing.items() if len(nodes) > len(joined) / 2}
    if causes.UNREACHABLE.code in codes:
        # These only say why a rail is unreachable.
        codes |= {causes.MISCABLED.code, causes.CLASS_DROPPED.code}
    return codes


def conclude(evidence: LinkEvidence, unfinished: str | None = None) -> Conclusion:
    """`unfinished` says why rounds were left out, which is never a pass."""
    blame = _Blame(evidence)
    results = [blame.node(evidence.members[name]) for name in sorted(evidence.members, key=natural)]
    blame.fabric()
    cases = [case for own in blame.blamed.values() for case in own] + blame.others
    cases += [_case(causes.NOT_TESTED, unfinished, [], alike="unfinished")] if unfinished else []
    reasons = {node: case.code for case in sorted(cases, key=lambda case: case.fault) for node in case.nodes}
    results = [one.but(reason=reasons.get(one.name)) if one.result == "Untested" else one for one in results]
    tally: Counter[NodeOutcome] = Counter(result.result for result in results)
    whole = results and not cases and tally["Passed"] == len(results)
    phase: Phase = "Failed" if any(case.fault for case in cases) else "Passed" if whole else "Incomplete"
    counts = NodeCounts(
        selected=len(results), passed=tally["Passed"], failed=tally["Failed"], untested=tally["Untested"]
    )
    message = (
        f"{counts.passed} of {len(results)} nodes passed, {counts.failed} failed, {counts.untested} untested."
    )
    status = CheckStatus(
        phase=phase, message=message, nodes=counts, findings=_findings(cases), results=results
    )
    return Conclusion(status, dict(blame.blamed), _widespread(evidence))


def refusal(why: str) -> CheckStatus:
    finding = _finding([_case(causes.INVALID, why, [])])
    return CheckStatus(phase="Incomplete", message=finding.message, findings=[finding.but(severity="error")])
