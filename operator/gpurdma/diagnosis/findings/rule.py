"""The form of a rule, and of what it has to say.

A rule's *cause* is offered each problem (one route of one rail that did not pass) that no earlier rule has
claimed, and claims it by returning a sentence. So a problem has one cause, and consequences are left out.
A rule's *notices* look at the whole machine, and need no failure.

Either way the result is a `Notice`, as it is in a check and for a job's pod. Notices become findings.
"""

import shlex
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from gpurdma.diagnosis.outcomes import TRANSFER_STAGES, Grounds, Machine, Outcome
from gpurdma.model.conclusions import Finding
from gpurdma.model.observations import Attempt, Gpu, Nic, Pair
from gpurdma.model.text import clipped, counted, natural, printable
from gpurdma.model.vendors import ErrorNames
from gpurdma.model.vocabulary import Route, Severity, Stage

ROUTE_NAMES: dict[Route, str] = {"dmabuf": "dma-buf", "peermem": "peer memory"}

_LONGEST_MESSAGE = 900
_LONGEST_FIX = 1024
_LONGEST_QUOTE = 256


@dataclass(frozen=True)
class Notice:
    """A finding-to-be: one thing that a rule has to say. Notices of one cause are merged into one finding."""

    severity: Severity
    message: str
    devices: Sequence[str] = ()
    code: str = ""
    """Whoever collects a rule's notices fills in its code, and `fault` and `fix` where they are the rule's own."""
    fault: bool = False
    fix: str = ""
    nodes: Sequence[str] = ()
    """The nodes that it concerns, in a check."""
    merge_key: Hashable = None
    """Notices that share a code and a key are told as one. In a check, one without a key stands alone."""

    def to_finding(self) -> Finding:
        """Give the notice the form in which it is stored and shown."""
        return Finding(
            code=self.code,
            severity=self.severity,
            fault=self.fault or None,
            message=self.message,
            fix=self.fix,
            devices=list(self.devices),
        )


def devices_of(notices: Iterable[Notice]) -> list[str]:
    """List each device of these notices once, in natural order."""
    return sorted({device for notice in notices for device in notice.devices}, key=natural)


def likewise(message: str, others: int, noun: str) -> str:
    """Let one notice's message speak for several, by adding how many other devices or nodes they concern."""
    message = clipped(message, _LONGEST_MESSAGE)
    if not others:
        return message
    return f"{message} Likewise for {counted(others, f'more {noun}')}."


def quoted(text: str) -> str:
    """Cut a text of the node to the length that a stored report allows it, as a notice for each rail may repeat it."""
    return clipped(text, _LONGEST_QUOTE)


def command(*arguments: str) -> str:
    """Write a command for a sentence. A node's text among its arguments stays text to a shell."""
    return f"`{shlex.join(arguments)}`"


def error_at_stage(attempt: Attempt | None) -> str:
    """Describe how an attempt failed, as "EFAULT at register"."""
    if attempt is None:
        return "an unnamed error"
    error = attempt.error or "an unnamed error"
    return f"{error} at {attempt.stage}" if attempt.stage else error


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
        """The rail's NIC, or None where the GPU alone is at fault."""
        if self.pair is None or self.grounds.source == "gpu":
            return None
        return self.machine.nic(self.pair)

    @property
    def nic_name(self) -> str:
        """What a sentence calls the NIC."""
        return self.pair.nic if self.pair else "the NIC"

    @property
    def stage(self) -> Stage | None:
        """The stage at which the deciding attempt ended."""
        return self.grounds.attempt.stage if self.grounds.attempt else None

    @property
    def error(self) -> str:
        """The deciding attempt's error, or an empty string."""
        attempt = self.grounds.attempt
        return attempt.error if attempt and attempt.error else ""

    @property
    def error_at_stage(self) -> str:
        """The deciding attempt's error and stage, for a sentence."""
        return error_at_stage(self.grounds.attempt)

    @property
    def vendor_errors(self) -> ErrorNames:
        """What the errors of this GPU's vendor mean."""
        return self.gpu.maker.errors

    @property
    def gpu_unusable(self) -> bool:
        """Whether the GPU could not be tested, without being shown to be broken."""
        return self.grounds.source == "gpu" and self.grounds.outcome is Outcome.UNKNOWN

    @property
    def export_refused(self) -> bool:
        """Whether the GPU's driver would not export a dma-buf."""
        return self.grounds.outcome is Outcome.FAIL and self.stage == "export"

    def refused(self, route: Route | None = None) -> bool:
        """Say whether the NIC would not register GPU memory, by this route or by any."""
        if route not in (None, self.route):
            return False
        return self.grounds.outcome is Outcome.FAIL and self.stage == "register"

    @property
    def transfer_failed(self) -> bool:
        """Whether GPU memory was registered, and its bytes did not arrive intact."""
        failed = self.grounds.outcome is Outcome.FAIL and self.grounds.source in ("pair", "data-direct")
        return failed and self.stage in TRANSFER_STAGES

    @property
    def pair_moves_bytes(self) -> bool:
        """Whether the pair moves bytes by either route, which clears the PCIe path between the two."""
        return self.pair is not None and self.pair.moved_bytes


def nics_concerned(problem: RouteProblem) -> Sequence[str]:
    """Name the problem's NIC, or its GPU where it has none."""
    return [problem.nic.name] if problem.nic else [problem.gpu.pci]


def gpus_concerned(problem: RouteProblem) -> Sequence[str]:
    """Name the problem's GPU."""
    return [problem.gpu.pci]


def both_concerned(problem: RouteProblem) -> Sequence[str]:
    """Name the problem's GPU, and its NIC where it has one."""
    return [problem.gpu.pci, problem.nic.name] if problem.nic else [problem.gpu.pci]


@dataclass(frozen=True)
class Rule:
    """One finding: its code, when it is made, and its fix."""

    code: str
    when: str
    """The condition in words, for the reference page."""
    fix: str
    """What to do on any machine, for the reference page."""
    cause: Callable[[RouteProblem], str | None] | None = None
    notices: Callable[[Machine], Iterable[Notice]] | None = None
    devices: Callable[[RouteProblem], Sequence[str]] = both_concerned
    always_warn: bool = False
    """It is worth a warning even on a route that the node does not need."""
    fault: bool = False
    """It says "broken", and not "built that way"."""
    settles_after_boot: bool = False
    """Ports that are still coming up can cause it, so it is no fault of a node that waits for its first verdict."""
    informs: Callable[[RouteProblem], bool] | None = None
    """Picks the problems that are mere information, whatever they keep from being tested."""
    first_step: Callable[[Machine, Sequence[str]], str | None] | None = None
    """Words the fix for one machine and the finding's devices. Where it gives None, `fix` serves."""

    def fix_for(self, machine: Machine, devices: Sequence[str]) -> str:
        """Say what to do about these devices of this machine.

        A step that is too long to store gives way to `fix`, since half of a command could do harm.
        """
        step = self.first_step(machine, devices) if self.first_step else None
        one_line = printable(step or "")
        return one_line if 0 < len(one_line) <= _LONGEST_FIX else self.fix


def has_efa(machine: Machine) -> bool:
    """Say whether any rail is an AWS Elastic Fabric Adapter."""
    return any(machine.nic(pair).driver == "efa" for pair in machine.rail_pairs)


def has_data_direct(machine: Machine) -> bool:
    """Say whether any NIC has a Data Direct function."""
    return any(nic.data_direct for nic in machine.nics.values())
