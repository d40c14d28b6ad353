"""The form of a rule.

A *cause* is offered each problem (one route of one rail that did not pass) that no earlier rule has
claimed, and claims it by returning a sentence. So a problem has one cause, and consequences are left out.
A *notice* looks at the whole machine and needs no failure.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gpurdma.diagnosis.outcomes import TRANSFER_STAGES, Grounds, Machine, Outcome
from gpurdma.model.observations import Attempt, Gpu, Nic, Pair
from gpurdma.model.vocabulary import ROUTES, Route, Severity, Stage

CALLS: dict[Route, str] = {"dmabuf": "ibv_reg_dmabuf_mr", "peermem": "ibv_reg_mr"}
ROUTE_NAMES: dict[Route, str] = {"dmabuf": "dma-buf", "peermem": "peer memory"}


@dataclass(frozen=True)
class RouteProblem:
    """One route of one GPU, or of one of its rails, that did not pass."""

    machine: Machine
    gpu: Gpu
    pair: Pair | None
    route: Route
    grounds: Grounds

    @property
    def nic(self) -> Nic | None:
        """None where the GPU alone is at fault."""
        return self.machine.nic(self.pair) if self.pair and self.grounds.source != "gpu" else None

    @property
    def nic_name(self) -> str:
        return self.pair.nic if self.pair else "the NIC"

    @property
    def stage(self) -> Stage | None:
        return self.grounds.attempt.stage if self.grounds.attempt else None

    @property
    def error(self) -> str:
        return (self.grounds.attempt.error if self.grounds.attempt else None) or ""

    @property
    def raw(self) -> str:
        return raw(self.grounds.attempt)

    @property
    def gpu_unusable(self) -> bool:
        return self.grounds.source == "gpu" and self.grounds.outcome is Outcome.UNKNOWN

    @property
    def export_refused(self) -> bool:
        return self.grounds.outcome is Outcome.FAIL and self.stage == "export"

    def refused(self, route: Route | None = None) -> bool:
        """The NIC would not register GPU memory."""
        return (
            self.grounds.outcome is Outcome.FAIL and self.stage == "register" and route in (None, self.route)
        )

    @property
    def transfer_failed(self) -> bool:
        failed = self.grounds.outcome is Outcome.FAIL and self.grounds.source in ("pair", "data-direct")
        return failed and self.stage in TRANSFER_STAGES

    @property
    def pair_moves_bytes(self) -> bool:
        """By either route, which clears the PCIe path between the two."""
        attempts = [self.pair.attempt(route) for route in ROUTES] if self.pair else []
        return any(attempt and attempt.result == "ok" and attempt.stage == "compare" for attempt in attempts)


@dataclass(frozen=True)
class Notice:
    """Something worth saying of the machine, whether or not anything failed."""

    severity: Severity
    message: str
    devices: Sequence[str] = ()


def nics_concerned(problem: RouteProblem) -> Sequence[str]:
    return [problem.nic.name] if problem.nic else [problem.gpu.pci]


def gpus_concerned(problem: RouteProblem) -> Sequence[str]:
    return [problem.gpu.pci]


def both_concerned(problem: RouteProblem) -> Sequence[str]:
    return [problem.gpu.pci, *([problem.nic.name] if problem.nic else [])]


@dataclass(frozen=True)
class Rule:
    """One finding: its code, when it is made, and its fix."""

    code: str
    when: str
    """For the reference page."""
    fix: str
    cause: Callable[[RouteProblem], str | None] | None = None
    notices: Callable[[Machine], Iterable[Notice]] | None = None
    devices: Callable[[RouteProblem], Sequence[str]] = both_concerned
    always_warn: bool = False
    """Worth a warning even on a route that the node does not need."""
    fault: bool = False
    """It says "broken", and not "built that way"."""
    settles_after_boot: bool = False
    """Ports that are still coming up can cause it, so it is no fault of a node that waits for its first verdict."""
    informs: Callable[[RouteProblem], bool] | None = None
    """The problems that are mere information, whatever they keep from being tested."""
    special_fix: tuple[Callable[[Machine], bool], str] | None = None
    """Another fix, and the machines on which it is the right one."""

    def fix_for(self, machine: Machine) -> str:
        return self.special_fix[1] if self.special_fix and self.special_fix[0](machine) else self.fix


def has_efa(machine: Machine) -> bool:
    return any(machine.nic(pair).driver == "efa" for pair in machine.rail_pairs)


def has_data_direct(machine: Machine) -> bool:
    return any(nic.data_direct for nic in machine.nics.values())


def raw(attempt: Attempt | None) -> str:
    """As "EFAULT at register"."""
    error, stage = (attempt.error, attempt.stage) if attempt else (None, None)
    return (error or "an unnamed error") + (f" at {stage}" if stage else "")


def major(version: str | None) -> int | None:
    found = re.match(r"[0-9]{1,6}", version or "")
    return int(found[0]) if found else None
