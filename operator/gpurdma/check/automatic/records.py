"""What the operator remembers of a node's checks, from their beginning and from their end."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic import ValidationError

from gpurdma.check.automatic.candidates import Candidate
from gpurdma.check.automatic.due import ALLOWANCES, WINDOW, Reason
from gpurdma.check.evidence import LinkEvidence, RailId
from gpurdma.model.last_check import MOST_PARTNERS, MOST_SERVED, LastCheck, Served
from gpurdma.model.views import mapping

_MOST_COUNTED = 1000


class Outcome(NamedTuple):
    """What one check has shown of a node's links."""

    partners: list[str]
    """Those with which it passed on every rail that passed at all."""
    has_passed: bool
    """Every rail that could be tried has passed."""
    has_failed: bool
    """A rail has failed, and passed with nobody."""


def outcome_of(evidence: LinkEvidence, node: str) -> Outcome:
    rails = [RailId(node, place) for place in evidence.nodes[node].offered]
    good = [rail for rail in rails if rail in evidence.good]
    passed_with = [
        {partner.node for partner, history in evidence.tried_with(rail).items() if history.passed}
        for rail in good
    ]
    return Outcome(
        partners=sorted(set.intersection(*passed_with)) if good else [],
        has_passed=bool(good) and good == rails,
        has_failed=any(rail in evidence.failures and rail not in evidence.good for rail in rails),
    )


def recall(report: Mapping[str, Any], now: float) -> LastCheck | None:
    """Read a report's record. A time in the future, as after the clock was set back, would put every check off."""
    try:
        last = LastCheck.model_validate(mapping(report.get("spec")).get("lastCheck"))
    except ValidationError:
        return None
    served = [one.but(time=min(one.time, _stamp(now))) for one in last.served]
    return last.but(time=min(last.time, _stamp(now)), served=served)


def begun(node: Candidate, reason: Reason, now: float) -> LastCheck:
    """Note that a node gets its check, so that it is not due again at once even if that check never ends."""
    last = _at(node.last, now)
    if reason in (Reason.ERRORS, Reason.RETURN) and node.links.request:
        last = last.but(request=node.links.request.id)
    if reason in ALLOWANCES:
        served = [*last.served, Served(reason=reason.value, time=last.time)]
        last = last.but(served=served[-MOST_SERVED:])
    return last


def ended(before: LastCheck | None, outcome: Outcome, now: float, *, is_marked: bool) -> LastCheck:
    """Note a check's outcome. One that showed nothing of the node leaves its failures as they were."""
    last = _at(before, now)
    failures = last.failures
    if outcome.has_failed:
        failures += 1
    elif outcome.has_passed:
        failures = 0
    misses = 0 if outcome.has_passed and not is_marked else last.misses + 1
    return last.but(
        partners=list(dict.fromkeys(outcome.partners + last.partners))[:MOST_PARTNERS],
        misses=min(misses, _MOST_COUNTED),
        failures=min(failures, _MOST_COUNTED),
    )


def _at(last: LastCheck | None, now: float) -> LastCheck:
    """Move a record to this moment, without what no longer counts against an allowance."""
    if last is None:
        return LastCheck(time=_stamp(now))
    served = [one for one in last.served if now < one.time.timestamp() + WINDOW]
    return last.but(time=_stamp(now), served=served)


def _stamp(now: float) -> datetime:
    """Round up to the whole second that is stored, so that no wait is cut short."""
    return datetime.fromtimestamp(math.ceil(now), UTC)
