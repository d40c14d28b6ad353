"""The agent's two clocks."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple


class Moment(NamedTuple):
    """One instant on both of the agent's clocks."""

    seconds: float
    """Since 1970, on the clock that never jumps while the agent runs. Waits run by this."""
    wall: datetime
    """The node's clock, for people to read."""

    @property
    def steady(self) -> datetime:
        return as_time(self.seconds)

    def wall_at(self, seconds: float) -> datetime:
        """Give the node's clock at another instant, but not at one in the future."""
        return self.wall - timedelta(seconds=min(max(self.seconds - seconds, 0), self.wall.timestamp()))


def as_time(seconds: float) -> datetime:
    """Give an instant of the steady clock the form in which it is stored."""
    return datetime.fromtimestamp(int(seconds), UTC)
