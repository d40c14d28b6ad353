"""What the watcher remembers. It is part of the agent's memory, and outlasts a reboot where it does not say otherwise.

It is stored whole, so its counters and its place in the log always fit its history. What a stopped agent had not
yet stored, the next one finds again.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Self

from pydantic import Field

from gpurdma.agent.identity import DeviceId
from gpurdma.model.base import Model, Time, Unimportant
from gpurdma.model.history import Entry
from gpurdma.model.resource import Status
from gpurdma.model.watching import CheckReason, CheckRequest, Watched

TIME_TO_RECOVER = timedelta(seconds=90)
"""mlx5 waits a minute for its device to answer, and then loads it again."""
_LONG_AGO = datetime.fromtimestamp(0, UTC)


class Drops(Model):
    """A link's drops."""

    recent: list[Time] = Field(default_factory=list)
    """The last few that counted."""
    excused_until: Unimportant[Time | None] = None
    """None counts up to the first reading after this."""
    flapping: bool = False
    up_since: Unimportant[Time | None] = None
    down_since: Unimportant[Time | None] = None
    """These two are followed only while it is flapping."""


class LinkErrors(Model):
    """A link's own errors in the present window, which all rails share."""

    total: Unimportant[int] = 0
    readings: Unimportant[int] = 0
    """How many readings have shown more."""
    counter: str | None = None
    """The one that the warning names, while there is a warning."""
    last_excess: Time | None = None


class RailRecord(Model):
    """One rail."""

    id: DeviceId
    incarnation: Unimportant[str | None] = None
    up: Unimportant[bool | None] = None
    counters: Unimportant[dict[str, int] | None] = None
    """None until the first reading of this boot."""
    drops: Drops = Field(default_factory=Drops)
    errors: LinkErrors = Field(default_factory=LinkErrors)
    fatal_pcie_error: str | None = None
    firmware_fails_at: Time | None = None
    """From then on its firmware counts as not having recovered."""
    is_away: bool = False
    """The last look found it down, switched off or gone."""
    wish: Unimportant[CheckReason | None] = None
    """Why it should be in the next request for a check."""
    is_requested: bool = False

    @property
    def has_a_lasting_fault(self) -> bool:
        return bool(self.drops.flapping or self.fatal_pcie_error or self.firmware_fails_at)

    def in_a_new_boot(self) -> Self:
        """Keep what a reboot does not mend. The time without power is no time that a link has stayed up."""
        return type(self)(
            id=self.id,
            drops=Drops(recent=self.drops.recent, flapping=self.drops.flapping),
            fatal_pcie_error=self.fatal_pcie_error,
            firmware_fails_at=self.firmware_fails_at,
            wish="Boot",
        )


class WatchMemory(Model):
    """All that the watcher remembers."""

    boot_id: str | None = None
    rails: list[RailRecord] = Field(default_factory=list)
    log_sequence: Unimportant[int] = -1
    fatal_pcie_errors: Unimportant[dict[str, int]] = Field(default_factory=dict)
    error_window_start: Unimportant[Time | None] = None
    versions: dict[str, str] = Field(default_factory=dict)
    """Each version and serial number, as it was last seen."""
    faults: list[str] = Field(default_factory=list)
    """The codes of the faults whose beginning the history has told, and not their end."""
    request: CheckRequest | None = None
    requested_at: dict[CheckReason, Time] = Field(default_factory=dict)
    served_clear_request: str | None = None
    history: list[Entry] = Field(default_factory=list)

    @classmethod
    def shown_by(cls, stored: Status, ids: Mapping[str, DeviceId]) -> Self:
        """Make the memory of a report that has none, or a damaged one. `ids` has its NICs' identities by name."""
        flapping = {nic.name for nic in stored.known_nics if nic.flapping}
        flapping |= {drop.nic for drop in (stored.agent and stored.agent.drops) or () if drop.repeated}
        watched = {name: Watched(nic=name, flapping=True) for name in flapping}
        watched |= {rail.nic: rail for rail in stored.watched or ()}
        rails = [
            RailRecord(
                id=ids[name],
                drops=Drops(flapping=bool(rail.flapping)),
                fatal_pcie_error=rail.fatal_pcie_error,
                firmware_fails_at=_LONG_AGO if rail.firmware_failed else None,
            )
            for name, rail in watched.items()
            if name in ids
        ]
        return cls(
            rails=rails,
            faults=[fault.code for fault in stored.faults or ()],
            served_clear_request=stored.observed_clear_request,
            history=stored.history or [],
        )

    def not_after(self, now: datetime) -> Self:
        """Bring the times that a wait runs from back to now, as the clock may have been set since they were stored."""

        def earlier(moment: datetime | None) -> datetime | None:
            return moment and min(moment, now)

        def with_earlier_times(record: RailRecord) -> RailRecord:
            drops = record.drops.but(
                recent=[earlier(moment) for moment in record.drops.recent],
                excused_until=earlier(record.drops.excused_until),
                up_since=earlier(record.drops.up_since),
                down_since=earlier(record.drops.down_since),
            )
            errors = record.errors.but(last_excess=earlier(record.errors.last_excess))
            fails_at = record.firmware_fails_at
            if fails_at and fails_at > now + TIME_TO_RECOVER:
                fails_at = now
            return record.but(drops=drops, errors=errors, firmware_fails_at=fails_at)

        return self.but(
            rails=list(map(with_earlier_times, self.rails)),
            error_window_start=earlier(self.error_window_start),
            requested_at={reason: earlier(moment) for reason, moment in self.requested_at.items()},
        )
