"""What the operator remembers of a node's checks, from their beginning and from their end."""

import math
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic import ValidationError

from gpurdma.check.automatic.candidates import Candidate
from gpurdma.check.automatic.due import ALLOWANCES, WINDOW, Reason
from gpurdma.check.automatic.reach import Reach
from gpurdma.check.evidence import LinkEvidence, RailId
from gpurdma.model.last_check import (
    MOST_PARTNERS,
    MOST_PLACES,
    MOST_SERVED,
    LastCheck,
    Partners,
    Search,
    Served,
)
from gpurdma.model.views import mapping

_MOST_COUNTED = 1000


class Outcome(NamedTuple):
    """What one check has shown of a node's links."""

    partners: dict[str, list[str]]
    """The nodes with which it has passed, by the place of the rail."""
    failing: list[str]
    """The places of the rails that have failed, and passed with nobody."""
    has_passed: bool
    """Every rail that could be tried has passed."""
    search: Search | None = None
    is_inconsistent: bool = False
    """A rail has passed, and has also failed within its own fabric. Only another check can tell which holds."""


def outcome_of(evidence: LinkEvidence, node: str, reach: Reach | None) -> Outcome:
    """`reach` is absent where a person has chosen the nodes."""
    rails = [RailId(node, place) for place in evidence.nodes[node].offered]
    good = [rail for rail in rails if rail in evidence.good]
    is_inconsistent = reach is not None and any(map(reach.is_inconsistent, good))
    return Outcome(
        partners={
            rail.place.key: sorted(other.node for other in evidence.passed_with(rail)) for rail in good
        },
        failing=[rail.place.key for rail in rails if rail in evidence.failures and rail not in good],
        has_passed=bool(good) and good == rails and not is_inconsistent,
        search=reach.search_of(node) if reach else None,
        is_inconsistent=is_inconsistent,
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
    # It counts as a miss until it has passed. Checks as a mere partner do not add up, as many may come in a minute.
    last = last.but(misses=min(last.misses + 1, _MOST_COUNTED))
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
    if outcome.failing or outcome.is_inconsistent:
        failures += 1
    elif outcome.has_passed:
        failures = 0
    misses = 0 if outcome.has_passed and not is_marked else max(last.misses, 1)
    failing = [
        place for place in dict.fromkeys(outcome.failing + last.failing) if place not in outcome.partners
    ]
    is_search_open = last.search and set(last.search.places) & set(failing)
    return last.but(
        partners=_latest_partners(last, outcome),
        failing=failing[:MOST_PLACES],
        search=outcome.search or (last.search if is_search_open else None),
        misses=misses,
        failures=min(failures, _MOST_COUNTED),
    )


def _latest_partners(last: LastCheck, outcome: Outcome) -> list[Partners]:
    """Put each rail's new partners before its earlier ones."""
    earlier = [place for entry in last.partners for place in entry.places]
    places_of = defaultdict(list)
    for place in list(dict.fromkeys([*outcome.partners, *earlier]))[:MOST_PLACES]:
        nodes = dict.fromkeys([*outcome.partners.get(place, []), *last.partners_at(place)])
        places_of[tuple(nodes)[:MOST_PARTNERS]].append(place)
    return [Partners(places=places, nodes=list(nodes)) for nodes, places in places_of.items()]


def _at(last: LastCheck | None, now: float) -> LastCheck:
    """Move a record to this moment, without what no longer counts against an allowance."""
    if last is None:
        return LastCheck(time=_stamp(now))
    served = [one for one in last.served if now < one.time.timestamp() + WINDOW]
    return last.but(time=_stamp(now), served=served)


def _stamp(now: float) -> datetime:
    """Round up to the whole second that is stored, so that no wait is cut short."""
    return datetime.fromtimestamp(math.ceil(now), UTC)
