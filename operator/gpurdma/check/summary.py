"""Sums a check's results and notices up: its phase, its message and its findings."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from gpurdma.diagnosis.findings.rule import Notice, devices_of, likewise
from gpurdma.model.check import MOST_NAMED, CheckFinding, CheckStatus, NodeCounts, NodeResult, Phase
from gpurdma.model.text import counted


def finding_of(notices: Sequence[Notice]) -> CheckFinding:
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
    return sorted(map(finding_of, merged.values()), key=lambda finding: not finding.fault)


def _with_reasons(results: Sequence[NodeResult], notices: Sequence[Notice]) -> list[NodeResult]:
    """Give each untested node the code of a notice that concerns it, a fault's rather than any other."""
    faults_last = sorted(notices, key=lambda notice: notice.fault)
    reasons = {node: notice.code for notice in faults_last for node in notice.nodes}
    return [one.but(reason=reasons.get(one.name)) if one.result == "Untested" else one for one in results]


def _phase(counts: NodeCounts, problems: Sequence[Notice]) -> Phase:
    """Fail the check on any fault, and pass it only if every node passed and nothing was left out."""
    if any(notice.fault for notice in problems):
        return "Failed"
    if counts.selected and counts.passed == counts.selected and not problems:
        return "Passed"
    return "Incomplete"


def _message(phase: Phase, outcomes: Counter[str], problems: Sequence[Notice]) -> str:
    """Count the nodes. Where the counts alone would not bear the phase out, say first what does."""
    total = outcomes.total()
    if phase == "Failed" and not outcomes["Failed"]:
        code = next(notice.code for notice in problems if notice.fault)
        words = {"Passed": "passed with some partner", "Undecided": "undecided", "Untested": "untested"}
        parts = ", ".join(f"{outcomes[key]} {word}" for key, word in words.items() if outcomes[key])
        return (
            f"Links fail ({code}), and no node can be blamed for that. Of {counted(total, 'node')}: {parts}."
        )
    if phase == "Incomplete" and problems and outcomes["Passed"] == total:
        return f"All {total} nodes passed with their partners, but not all links were tested ({problems[0].code})."
    rest = f"{outcomes['Untested']} untested"
    if outcomes["Undecided"]:
        rest = f"{outcomes['Undecided']} undecided" + (f", {rest}" if outcomes["Untested"] else "")
    return f"{outcomes['Passed']} of {total} nodes passed, {outcomes['Failed']} failed, {rest}."


def summed_up(results: Sequence[NodeResult], notices: Sequence[Notice]) -> CheckStatus:
    """Make a finished check's status."""
    outcomes = Counter(result.outcome for result in results)
    counts = NodeCounts(
        selected=len(results),
        passed=outcomes["Passed"],
        failed=outcomes["Failed"],
        untested=outcomes["Untested"] + outcomes["Undecided"],
        undecided=outcomes["Undecided"] or None,
    )
    problems = [notice for notice in notices if notice.severity != "info"]
    phase = _phase(counts, problems)
    return CheckStatus(
        phase=phase,
        message=_message(phase, outcomes, problems),
        nodes=counts,
        findings=_findings(notices),
        results=_with_reasons(results, problems),
    )
