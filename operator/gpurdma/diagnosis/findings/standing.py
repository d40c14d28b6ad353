"""Gives findings the past of their faults, as an agent has followed it."""

from gpurdma.diagnosis.findings.catalog import RULES
from gpurdma.model.base import format_time
from gpurdma.model.conclusions import Finding
from gpurdma.model.faults import HOLD, StandingFault
from gpurdma.model.observations import Observations
from gpurdma.model.text import clipped

_FIXES = {rule.code: rule.fix for rule in RULES}
_LONGEST_QUOTE = 600


def with_their_past(findings: list[Finding], observed: Observations) -> list[Finding]:
    """Say since when each fault has stood, and add the faults that are gone for now and still count."""
    past = {fault.code: fault for fault in observed.faults or ()}
    present = {finding.code for finding in findings if finding.fault}
    not_held = present.union(observed.ignored_findings or ())
    held = {code: fault for code, fault in past.items() if fault.gone_since and code not in not_held}
    dated = [
        finding.but(since=past[finding.code].since) if finding.fault and finding.code in past else finding
        for finding in findings
        if finding.code not in held
    ]
    information = [finding for finding in dated if finding.severity == "info"]
    first_aside = dated.index(information[0]) if information else len(dated)
    return [*dated[:first_aside], *map(_held_finding, held.values()), *dated[first_aside:]]


def _held_finding(fault: StandingFault) -> Finding:
    gone_since = fault.gone_since or fault.since
    return Finding(
        code=fault.code,
        severity="warning",
        fault=True,
        since=fault.since,
        message=f"This keeps returning, so it counts until {format_time(gone_since + HOLD)}, "
        f"although it is gone for now: {clipped(fault.message or '', _LONGEST_QUOTE)}",
        fix=_FIXES.get(fault.code, ""),
        devices=fault.devices or [],
    )
