"""A port that drops twice counts as down until it has stayed up, so that a bad cable moves a label once."""

from collections.abc import Iterable, Mapping

from gpurdma.agent.settings import Settings
from gpurdma.model.memory import Drop


def track_drops(
    drops: Iterable[Drop], was_up: set[str], is_up: Mapping[str, bool | None], now: float, settings: Settings
) -> list[Drop]:
    """`is_up` has every NIC, with None for one whose port cannot be seen."""
    known = {drop.nic: drop for drop in drops}
    tracked = (_next(name, known.get(name), name in was_up, up, now, settings) for name, up in is_up.items())
    return [drop for drop in tracked if drop]


def _next(
    name: str, drop: Drop | None, was_up: bool, up: bool | None, now: float, settings: Settings
) -> Drop | None:
    if up is None:
        return drop
    if drop is None:
        return Drop(nic=name, at=int(now)) if was_up and not up else None
    recent = now - drop.at < settings.flap_window
    if drop.up_since is None:
        return drop.but(up_since=int(now)) if up else drop
    if not up:
        return Drop(nic=name, at=int(now), repeated=(recent or drop.repeated) or None)
    if drop.repeated and now - drop.up_since < settings.flap_hold:
        return drop
    return drop.but(repeated=None) if recent else None


def held_down(drops: Iterable[Drop]) -> set[str]:
    """The ports that are up, and do not count yet."""
    return {drop.nic for drop in drops if drop.repeated and drop.up_since is not None}
