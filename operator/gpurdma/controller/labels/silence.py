"""Whether an agent's silence says anything about its node, or only about us."""

import logging
from collections.abc import Collection

log = logging.getLogger(__name__)


class Silence:
    """Tells whether an overdue heartbeat counts against its node.

    Its fractions of `stale_after` assume that this spans three heartbeats or more.
    """

    def __init__(self, stale_after: float, now: float) -> None:
        self._stale_after = stale_after
        self._grace = stale_after / 3
        self._blind_since: float | None = None
        # We do not know what kept the agents away before we started.
        self._excused_until = now + self._grace
        self.is_mass = False

    def counts(self, now: float) -> bool:
        return not self.is_mass and self._blind_since is None and now >= self._excused_until

    def observe(self, heard_at: Collection[float] | None, now: float) -> None:
        """`heard_at` has a time for each agent that is expected to report. None while we cannot see them all."""
        if heard_at is None:
            self._blind_since = now if self._blind_since is None else self._blind_since
            return
        if self._blind_since is not None:
            # The agents may have been cut off with us. A moment's outage excuses only a moment.
            self._excuse(now + min(now - self._blind_since, self._grace))
            self._blind_since = None
        # Heartbeats are spread out, so agents that die together fall due one by one. Count them early.
        quiet = sum(now - moment > self._stale_after / 2 for moment in heard_at)
        is_mass = quiet > 1 and quiet > len(heard_at) / 2
        if is_mass and not self.is_mass:
            log.error("%d of %d agents are silent, so their labels are kept", quiet, len(heard_at))
        elif self.is_mass and not is_mass:
            log.info("most agents report again")
            # They come back one by one, too.
            self._excuse(now + self._grace)
        self.is_mass = is_mass

    def _excuse(self, until: float) -> None:
        self._excused_until = max(self._excused_until, until)
