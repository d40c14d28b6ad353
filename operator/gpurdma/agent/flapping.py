"""A port that drops twice counts as down until it has stayed up, so that a bad cable moves a label once."""

from gpurdma.agent.settings import Settings
from gpurdma.model.memory import Drop
from gpurdma.model.observations import Nic
from gpurdma.model.resource import Status


def track_drops(drops: list[Drop], old: Status, new: Status, now: float, settings: Settings) -> list[Drop]:
    known, was_up = {drop.nic: drop for drop in drops}, {nic.name for nic in old.known_nics if nic.active}

    def next_drop(nic: Nic, drop: Drop | None) -> Drop | None:
        if nic.hidden or nic.admin_down or nic.active is None:
            return drop
        if drop is None:
            return Drop(nic=nic.name, at=int(now)) if nic.name in was_up and nic.down else None
        recent = now - drop.at < settings.flap_window
        if drop.up_since is None:
            return drop if nic.down else drop.but(up_since=int(now))
        if nic.down:
            return Drop(nic=nic.name, at=int(now), repeated=(recent or drop.repeated) or None)
        if drop.repeated and now - drop.up_since < settings.flap_hold:
            return drop
        return drop.but(repeated=None) if recent else None

    return [drop for nic in new.known_nics if (drop := next_drop(nic, known.get(nic.name)))]
