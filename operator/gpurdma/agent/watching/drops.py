"""Which of a link's drops count, and when it is flapping. One drop is an event, and repeats are a fault."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Final

from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.watching.memory import Drops, RailRecord
from gpurdma.agent.watching.readings import PortReading
from gpurdma.model.counters import drop_counter
from gpurdma.model.observations import Nic, Observations
from gpurdma.model.watching import DROPS_OF_A_FLAPPING_LINK

_AROUND: Final = timedelta(seconds=30)
"""A driver's load, a move or `ip link set down` excuses the drops this long before and after it."""
_LONGEST_FLAP: Final = timedelta(minutes=10)


def is_disturbed(record: RailRecord, reading: PortReading) -> bool:
    """Say whether the host itself has done something to the port since the last reading."""
    has_changed = record.counters is not None and reading.incarnation != record.incarnation
    return has_changed or reading.was_switched_off


def counted(record: RailRecord, reading: PortReading) -> int:
    """Count the drops since the last reading: by one counter, or without any by the port's state."""
    before = record.counters
    if before is None or record.drops.excused_until or is_disturbed(record, reading):
        return 0
    if path := drop_counter(before, reading.counters):
        return max(reading.counters[path] - before[path], 0)
    return 1 if record.up and reading.up is False else 0


def excused(record: RailRecord, reading: PortReading, now: datetime, boot_wait_ends: datetime) -> Drops:
    """Begin or end the time in which no drop counts. A port goes down before its device goes, so that is taken back."""
    drops = record.drops
    if is_disturbed(record, reading):
        recent = [moment for moment in drops.recent if now - moment > _AROUND]
        return drops.but(recent=recent, excused_until=max(now + _AROUND, boot_wait_ends), up_since=None)
    if now < boot_wait_ends and (drops.excused_until or now) < boot_wait_ends:
        return drops.but(excused_until=boot_wait_ends)
    if drops.excused_until and now >= drops.excused_until:
        return drops.but(excused_until=None)
    return drops


def with_more(
    drops: Drops, count: int, now: datetime, unwatched: timedelta, settings: AgentSettings
) -> Drops:
    """Take in drops that count. Of those from a long time with no reading, only a window's share is recent."""
    window = timedelta(seconds=settings.flap_window)
    if not window:
        return drops.but(up_since=None)
    if unwatched > window:
        count = int(count * (window / unwatched))
    recent = [moment for moment in drops.recent if now - moment < window]
    recent += [now] * min(count, DROPS_OF_A_FLAPPING_LINK)
    if drops.flapping or len(recent) >= DROPS_OF_A_FLAPPING_LINK:
        return drops.but(recent=[], flapping=True, up_since=None, down_since=None)
    return drops.but(recent=recent)


def held(drops: Drops, *, is_up: bool, now: datetime, settings: AgentSettings) -> Drops:
    """Follow a flapping link until it has stayed up for long enough."""
    if not drops.flapping:
        return drops
    if not is_up:
        return drops.but(up_since=None, down_since=drops.down_since or now)
    up_since = drops.up_since or now
    if (now - up_since).total_seconds() >= settings.flap_hold:
        return Drops(excused_until=drops.excused_until)
    return drops.but(up_since=up_since, down_since=None)


def is_dead(drops: Drops, now: datetime) -> bool:
    """Say whether a flapping link has been down for so long that this is no flap."""
    return drops.down_since is not None and now - drops.down_since >= _LONGEST_FLAP


def without_flaps(known: Observations, flapping: Collection[str]) -> list[Nic] | None:
    """Give the NICs with each flapping one up, so that its drops move no label. `LinkFlapping` speaks for them all."""
    rates = {rail.nic: rail.gbps for rail in known.baseline.rails} if known.baseline else {}

    def as_it_counts(nic: Nic) -> Nic:
        if nic.name not in flapping:
            return nic
        if nic.down and not nic.lost:
            nic = nic.but(active=True, awaits_subnet_manager=None, gbps=rates.get(nic.name))
        return nic.but(flapping=True)

    return known.nics and list(map(as_it_counts, known.nics))
