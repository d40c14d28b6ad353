"""Whether an agent's silence says anything about its node, or only about us."""

from collections.abc import Collection

from gpurdma.kube.events import News

FEWEST_FOR_A_PAUSE = 5
LONGEST_PAUSE = 86_400


class SilenceGuard:
    """Tells whether an overdue heartbeat counts against its node.

    When most agents fall silent together, the likely cause is a credential or a roll-out, and labels are kept for a
    day. Its fractions of `stale_after` assume that this spans three heartbeats or more.
    """

    def __init__(self, stale_after: float, now: float) -> None:
        self._stale_after = stale_after
        self._grace = stale_after / 3
        self._blind_since: float | None = None
        # We do not know what kept the agents away before we started.
        self._excused_until = now + self._grace
        self._mass_since: float | None = None
        self.is_paused = False

    def counts(self, now: float, *, should_run: bool = True) -> bool:
        """Tells whether silence counts now. The pause is no excuse for an agent that is not meant to run."""
        paused = self.is_paused and should_run
        return not paused and self._blind_since is None and now >= self._excused_until

    def observe(self, heard_at: Collection[float] | None, now: float) -> News | None:
        """Takes the time at which each agent that should be running was heard, or None while we cannot see them all.

        Returns news where a pause begins or ends.
        """
        if heard_at is None:
            if self._blind_since is None:
                self._blind_since = now
            return None
        if self._blind_since is not None:
            # The agents may have been cut off with us. A moment's outage excuses only a moment.
            self._excuse(now + min(now - self._blind_since, self._grace))
            self._blind_since = None
        # Heartbeats are spread out, so agents that die together fall due one by one. Count them early.
        timeout = self._stale_after / 2
        quiet = sorted(moment for moment in heard_at if now - moment > timeout)
        needed = max(FEWEST_FOR_A_PAUSE, len(heard_at) // 2 + 1)
        is_mass = len(quiet) >= needed
        if is_mass and self._mass_since is None:
            # The heartbeats tell when it began, so a new leader does not begin the day again.
            self._mass_since = quiet[needed - 1] + timeout
        elif not is_mass and self.counts(now):
            self._mass_since = None
        was_paused = self.is_paused
        self.is_paused = is_mass and self._mass_since is not None and now - self._mass_since < LONGEST_PAUSE
        if self.is_paused == was_paused:
            return None
        silent = f"{len(quiet)} of {len(heard_at)} agents are silent"
        if self.is_paused:
            return News(
                "MassSilence", f"{silent}, so their labels are kept for up to a day. Check their pods."
            )
        if is_mass:
            return News("MassSilenceEnded", f"{silent} after a day, so their nodes lose their labels.")
        # They come back one by one, too.
        self._excuse(now + self._grace)
        return News("MassSilenceEnded", f"Only {silent}, so labels are no longer kept.", warning=False)

    def _excuse(self, until: float) -> None:
        self._excused_until = max(self._excused_until, until)
