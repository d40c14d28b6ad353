"""Whether a node is due for a check, and why. Every time here is the operator's own, whatever an agent claims."""

import math
from enum import StrEnum
from typing import Final

from gpurdma.check.automatic.candidates import Candidate, LinkCheckSettings
from gpurdma.model.last_check import LastCheck

WINDOW: Final = 600
"""The seconds for which a check out of turn counts against its node's allowance, and the first wait under a mark."""
_DAY = 86_400
_MOST_DOUBLINGS = 20
_RETURNS = ("Boot", "RailUp")


class Reason(StrEnum):
    """Why a node is checked, the most urgent first."""

    DOUBT = "Doubt"
    """It has just failed and was not marked, perhaps for want of partners that it knows."""
    ERRORS = "Errors"
    RETURN = "Return"
    AGAIN = "Again"
    """It is marked, or still fails."""
    ROUTINE = "Routine"


ALLOWANCES: Final = {Reason.DOUBT: 1, Reason.ERRORS: 1, Reason.RETURN: 2}
"""The checks that a node may get in one window. Each reason has its own, so that a boot never delays a fault's name."""


def urgent_reason(node: Candidate, settings: LinkCheckSettings, now: float) -> Reason | None:
    """Say why a node is due ahead of its routine check, if it is."""
    last = node.last
    is_marked = settings.traffic_class in node.links.marked_in_classes
    has_waited = last is None or now >= last.time.timestamp() + _backoff(last.misses, settings.interval)
    if request := node.links.request:
        reason = Reason.RETURN if request.reason in _RETURNS else Reason.ERRORS
        is_new = last is None or request.id != last.request
        if (is_new or has_waited) and _is_allowed(last, reason, now):
            return reason
    if last and last.failures == 1 and not is_marked and _is_allowed(last, Reason.DOUBT, now):
        return Reason.DOUBT
    still_fails = last and last.failures and not node.links.is_not_joined
    if (is_marked or still_fails) and has_waited:
        return Reason.AGAIN
    return None


def routine_time(node: Candidate, phase: float, interval: float) -> float:
    """Give the time of a node's next routine check. `phase` says how far into each interval its turn comes."""
    since = node.last.time.timestamp() if node.last else node.links.created
    if node.links.is_not_joined:
        since += max(_DAY - interval, 0)
    return phase + (math.floor((since - phase) / interval) + 1) * interval


def _backoff(misses: int, interval: float) -> float:
    """Give the wait after so many checks in vain: one window, then ever longer, up to the interval."""
    doublings = min(max(misses - 1, 0), _MOST_DOUBLINGS)
    return min(WINDOW * 2.0**doublings, interval)


def _is_allowed(last: LastCheck | None, reason: Reason, now: float) -> bool:
    served = last.served if last else []
    used = sum(one.reason == reason and now < one.time.timestamp() + WINDOW for one in served)
    return used < ALLOWANCES[reason]
