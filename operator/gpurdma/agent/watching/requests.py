"""When the agent asks for a link check. A rail's wish waits until its reason may be given again, so none is lost."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Final

from gpurdma.agent.identity import DeviceId
from gpurdma.agent.watching.memory import RailRecord, WatchMemory
from gpurdma.agent.watching.readings import Rail
from gpurdma.model.watching import CheckReason, CheckRequest

_PAUSES: Final[dict[tuple[CheckReason, ...], timedelta]] = {
    ("TransportErrors", "LinkErrors"): timedelta(minutes=10),
    ("Boot",): timedelta(minutes=1),
    ("RailUp",): timedelta(minutes=10),
}
"""The reasons that share a pause, the most urgent first. A boot's check thus never delays one for errors."""
_URGENCY: Final = [reason for reasons in _PAUSES for reason in reasons]


def wishing(record: RailRecord, reason: CheckReason) -> RailRecord:
    """Note that a rail should be checked, unless it has a more urgent reason already."""
    return record.but(wish=min(reason, record.wish or reason, key=_URGENCY.index))


def after_a_look(record: RailRecord, rail: Rail) -> RailRecord:
    """Follow a rail away and back. One that a pod has borrowed was not away, and a flapping one is known to be bad."""
    if rail.nic.hidden:
        return record
    is_away = not rail.nic.testable
    if record.is_away and not is_away and not record.drops.flapping:
        record = wishing(record, "RailUp")
    return record.but(is_away=is_away)


def with_request(
    memory: WatchMemory, rails: Mapping[DeviceId, Rail], now: datetime, wall: datetime, *, is_starting: bool
) -> WatchMemory:
    """Make a new request where a wish is due. Withdraw the last one once none of its rails is left to try."""
    ready = {rail.id for rail in rails.values() if rail.nic.testable}
    wishes = {record.wish for record in memory.rails if record.wish and record.id in ready}
    if is_starting and len(ready) < len(rails):
        # Ports come up one after another, and one check should take them all.
        wishes.discard("Boot")
    due = [reason for reason in _URGENCY if reason in wishes and _may_be_given(reason, memory, now)]
    if due:
        records = [
            record.but(wish=None, is_requested=True) if record.wish in due and record.id in ready else record
            for record in memory.rails
        ]
        request = CheckRequest(id=f"{due[0].lower()}-{wall:%Y%m%d-%H%M%S}", time=wall, reason=due[0])
        requested_at = memory.requested_at | dict.fromkeys(due, now)
        memory = memory.but(rails=records, request=request, requested_at=requested_at)
    if memory.request is None:
        return memory
    nics = [
        rails[record.id].nic.name for record in memory.rails if record.is_requested and record.id in rails
    ]
    return memory.but(request=memory.request.but(nics=nics) if nics else None)


def _may_be_given(reason: CheckReason, memory: WatchMemory, now: datetime) -> bool:
    reasons, pause = next(row for row in _PAUSES.items() if reason in row[0])
    return all(now - memory.requested_at[each] >= pause for each in reasons if each in memory.requested_at)
