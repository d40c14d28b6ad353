"""When each GPU is probed next, and with which restraints.

| Phase | A GPU moves here when | It is probed next |
| --- | --- | --- |
| new | it appears or comes back, or the software changes | at once |
| tested | a probe shows whether it passes | after `reprobe_interval` |
| retrying | a probe cannot test it, or finds it broken | after `retry_min`, doubling up to `retry_max` |
| busy | a probe finds it in use, and leaves it alone | at each look; if a pod holds it, after `retry_max` |
| confirming | a rail that passed fails, which is not reported yet | at once, and that result counts |
| lost | it leaves the bus | never |

The end of its pod, a rail that comes up, or a restart of the agent can make a GPU due at once, in the same phase.
So does the end of `stale_after` for results that are kept, and that probe then replaces them.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from math import inf
from random import Random
from typing import Literal

from gpurdma.agent import coverage
from gpurdma.agent.memory import PendingGpu
from gpurdma.agent.merge import Merge
from gpurdma.agent.settings import AgentSettings
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.observations import Gpu
from gpurdma.model.resource import Status
from gpurdma.probe.restraint import Restraint

Phase = Literal["new", "tested", "retrying", "busy", "confirming", "lost"]


@dataclass(frozen=True)
class _GpuState:
    """One GPU's place in the schedule."""

    phase: Phase = "new"
    due: float = -inf
    retries: int = 0
    kept_since: float | None = None
    """When a probe first failed to test what its earlier results show. Being busy does not stop this clock."""
    only_if_idle: bool = False
    """It is due for the sake of a rail or a module that came, which is no reason to open it under a job."""
    requested: bool = False
    """Something new waits for its test, which is reason enough to open it in exclusive mode."""
    controlled_at: float = -inf
    """When its NICs' controls last ran while it was in use."""


class Schedule:
    """The places of all of a node's GPUs, by their addresses."""

    def __init__(
        self, settings: AgentSettings, gpus: Iterable[str], waiting: Iterable[PendingGpu], random: Random
    ) -> None:
        self._settings = settings
        self._random = random
        self._states = dict.fromkeys(gpus, _GpuState())
        for gpu in waiting:
            kept_since = gpu.kept_since.timestamp() if gpu.kept_since else None
            self._states[gpu.gpu] = _GpuState("busy" if gpu.in_use else "new", kept_since=kept_since)

    def waiting(self) -> list[PendingGpu]:
        """List what a new agent could not tell from the results alone."""
        waiting = []
        for pci, state in self._states.items():
            kept_since = (
                None if state.kept_since is None else datetime.fromtimestamp(int(state.kept_since), UTC)
            )
            if kept_since or state.phase == "busy":
                waiting.append(PendingGpu(gpu=pci, in_use=state.phase == "busy", kept_since=kept_since))
        return waiting

    def in_phase(self, phase: Phase) -> list[str]:
        return [pci for pci, state in self._states.items() if state.phase == phase]

    @property
    def next_probe(self) -> float:
        return min(map(self._next_probe, self._states.values()), default=inf)

    def due(self, now: float) -> list[str]:
        return [pci for pci, state in self._states.items() if self._next_probe(state) <= now]

    def expired(self, now: float) -> set[str]:
        """Find the GPUs whose kept results may stand no longer."""
        return {pci for pci, state in self._states.items() if now >= self._expiry(state)}

    def restraint(self, known: Status, now: float, *, is_requested: bool) -> Restraint:
        """Say which GPUs a probe must not open under a job or in exclusive mode, and which need no control."""
        shown = coverage.as_reported(known)
        restraint = Restraint()
        for gpu in shown.gpus:
            state = self._states[gpu.pci]
            had_its_chance = state.only_if_idle or coverage.had_its_chance(shown, gpu)
            if (
                self._settings.never_open_busy
                or coverage.has_result(shown, gpu)
                or (had_its_chance and not is_requested)
            ):
                restraint.spare.add(gpu.pci)
            if is_requested:
                continue
            if not state.requested and state.kept_since is None and coverage.has_nothing_to_gain(shown, gpu):
                restraint.spare_exclusive.add(gpu.pci)
            if now < state.controlled_at + self._settings.retry_max:
                restraint.controlled.add(gpu.pci)
        return restraint

    def follow(self, gpus: Sequence[Gpu], unchanged: Collection[str]) -> None:
        """Take over the GPUs of a look. Any that is not `unchanged` starts anew."""
        earlier = self._states
        self._states = {}
        for gpu in gpus:
            anew = _GpuState("lost", inf) if gpu.lost else _GpuState()
            self._states[gpu.pci] = earlier.get(gpu.pci, anew) if gpu.pci in unchanged else anew

    def resume(self, known: Status, now: float, wall: datetime) -> None:
        """Keep the rhythm of the GPUs that have passed. A restart may have brought a fix, so the others stay due."""
        shown = coverage.as_reported(known)
        probed_at = {
            gpu.pci: gpu.probed_at
            for gpu in shown.gpus
            if gpu.probed_at
            and self._states[gpu.pci] == _GpuState()
            and shown.gpu_outcome(gpu, "dmabuf").passed
        }
        age = wall - min([wall, *probed_at.values()])
        self._states |= dict.fromkeys(probed_at, self._tested(now - age.total_seconds()))

    def start_anew(self, gpus: Iterable[str]) -> None:
        self._states |= dict.fromkeys(gpus, _GpuState())

    def request(self, gpus: Iterable[str], *, only_if_idle: bool = False) -> None:
        """Make these GPUs due, because something about them has changed."""
        for pci in gpus:
            state = self._states[pci]
            if state.phase != "lost":
                state = replace(state, due=-inf, retries=0, requested=True, controlled_at=-inf)
                self._states[pci] = replace(state, only_if_idle=state.only_if_idle or only_if_idle)

    def release(self, gpu: str) -> None:
        """Make a GPU due whose pod has ended."""
        self._states[gpu] = replace(self._states[gpu], due=-inf)

    def confirm(self, gpus: Iterable[str]) -> None:
        """Have these GPUs probed again at once, before their failure is believed."""
        for pci in gpus:
            self._states[pci] = replace(self._states[pci], phase="confirming", due=-inf, requested=True)

    def after_probe(self, known: Status, merged: Merge, restraint: Restraint, now: float) -> None:
        """Give each GPU that was probed its next place. `known` has that probe's results."""
        machine = Machine(known)
        shown = coverage.as_reported(known)
        tested = self._tested(now)
        for gpu, as_shown in zip(machine.gpus, shown.gpus, strict=True):
            state = self._states[gpu.pci]
            is_kept = gpu.pci in merged.kept
            if gpu.pci in merged.spared:
                state = self._busy(state, gpu, now, controlled=gpu.pci not in restraint.controlled)
            elif gpu.pci in merged.reserved:
                has_result = coverage.has_result(shown, as_shown)
                state = tested if has_result else self._retrying(state, now, is_kept=False)
            elif gpu.pci in merged.probed:
                is_settled = not is_kept and coverage.is_settled(machine, gpu)
                state = tested if is_settled else self._retrying(state, now, is_kept=is_kept)
            self._states[gpu.pci] = state

    def _expiry(self, state: _GpuState) -> float:
        return inf if state.kept_since is None else state.kept_since + self._settings.stale_after

    def _next_probe(self, state: _GpuState) -> float:
        return min(state.due, self._expiry(state))

    def _tested(self, at: float) -> _GpuState:
        """Draw the time of the next probe. One draw serves all GPUs of a probe, so that they stay together."""
        return _GpuState("tested", at + self._settings.reprobe_interval * self._random.uniform(0.9, 1.1))

    def _retrying(self, state: _GpuState, now: float, *, is_kept: bool) -> _GpuState:
        kept_since = now if state.kept_since is None else state.kept_since
        wait = min(self._settings.retry_min * 2 ** min(state.retries, 30), self._settings.retry_max)
        return _GpuState("retrying", now + wait, state.retries + 1, kept_since if is_kept else None)

    def _busy(self, state: _GpuState, gpu: Gpu, now: float, *, controlled: bool) -> _GpuState:
        """Wait for the job to end. The next may follow soon, so each look asks: the kubelet, or else a probe."""
        wait = self._settings.retry_max if gpu.held_by else self._settings.look_interval
        return replace(
            state,
            phase="busy",
            due=now + wait,
            retries=0,
            kept_since=state.kept_since if now < self._expiry(state) else None,
            controlled_at=now if controlled else state.controlled_at,
        )
