"""Where one GPU stands with the agent, and when it is probed next."""

from dataclasses import dataclass, replace
from math import inf
from typing import Literal

from gpurdma.agent.settings import Settings

Phase = Literal["new", "tested", "retrying", "busy", "confirming", "lost"]


@dataclass(frozen=True)
class GpuState:
    """One GPU's place in the schedule. Times are on the monotonic clock.

    | Phase | A GPU moves here when | It is probed next |
    | --- | --- | --- |
    | new | it appears or comes back, or the software changes | at once |
    | tested | a probe shows whether it passes | after `reprobe_interval` |
    | retrying | a probe cannot test it, or finds it broken | after `retry_min`, doubling up to `retry_max` |
    | busy | a probe finds it in use, and leaves it alone | at each look; if a pod holds it, after `retry_max` |
    | confirming | a rail that passed fails, which is not reported yet | at once, and that result counts |
    | lost | it leaves the bus | never |

    The end of its pod, a rail that comes up, or a restart of the agent can make it due at once, in the same phase.
    So does the end of `stale_after` for results that are kept, and that probe then replaces them.
    """

    phase: Phase = "new"
    due: float = -inf
    retries: int = 0
    kept_since: float | None = None
    """When a probe first failed to test what its earlier results show. Being busy does not stop this clock."""
    only_if_idle: bool = False
    """It is due for the sake of a rail that came up, which is no reason to open it under a job."""
    requested: bool = False
    """Something new waits for its test, which is reason enough to open it in exclusive mode."""
    controlled_at: float = -inf
    """When its NICs' controls last ran while it was in use."""

    def expiry(self, settings: Settings) -> float:
        return inf if self.kept_since is None else self.kept_since + settings.stale_after

    def next_probe(self, settings: Settings) -> float:
        return min(self.due, self.expiry(settings))

    def due_now(self, *, only_if_idle: bool = False) -> "GpuState":
        """Make it due, for a request or because something has changed."""
        due = inf if self.phase == "lost" else -inf
        only_if_idle |= self.only_if_idle
        return replace(
            self, due=due, retries=0, only_if_idle=only_if_idle, requested=True, controlled_at=-inf
        )

    def retrying(self, now: float, settings: Settings, *, kept: bool) -> "GpuState":
        since = None if not kept else now if self.kept_since is None else self.kept_since
        wait = min(settings.retry_min * 2 ** min(self.retries, 30), settings.retry_max)
        return GpuState("retrying", now + wait, self.retries + 1, since)

    def busy(self, now: float, settings: Settings, *, held: bool, controlled: bool) -> "GpuState":
        """The gap between two jobs may be short, so each look asks again: the kubelet if it is `held`, else a probe."""
        wait = settings.retry_max if held else settings.look_interval
        since = self.kept_since if now < self.expiry(settings) else None
        controlled_at = now if controlled else self.controlled_at
        return replace(
            self, phase="busy", due=now + wait, retries=0, kept_since=since, controlled_at=controlled_at
        )
