"""Pass, fail or unknown, for a pair and for a GPU. Every label rests on this file."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

from gpurdma.diagnosis import rails as railing
from gpurdma.model import vocabulary as words
from gpurdma.model.observations import Attempt, Gpu, Host, Nic, Observations, Pair
from gpurdma.model.text import natural
from gpurdma.model.vocabulary import SHARES_SWITCH, Evidence, Route

TRANSFER_STAGES = ("write", "read", "compare")
OUT_OF_MEMORY = ("CUDA_ERROR_OUT_OF_MEMORY", "HSA_STATUS_ERROR_OUT_OF_RESOURCES")
_LOCAL_SHORTAGES = ("EMFILE", "ENFILE", "EINTR", "EAGAIN")

Source = Literal["port", "gpu", "control", "pair", "placement", "untested"]


class Outcome(Enum):
    """Worst first, so that "all" is the minimum and "any" the maximum."""

    FAIL = 0
    UNKNOWN = 1
    REGISTERED = 2
    TRANSFERRED = 3

    def __lt__(self, other: "Outcome") -> bool:
        return self.value < other.value

    @property
    def passed(self) -> bool:
        return self in (Outcome.REGISTERED, Outcome.TRANSFERRED)

    @property
    def evidence(self) -> Evidence | None:
        return None if not self.passed else "transfer" if self is Outcome.TRANSFERRED else "registration"


@dataclass(frozen=True)
class Grounds:
    """An outcome, and the observation that decided it."""

    outcome: Outcome
    source: Source
    attempt: Attempt | None = None


def interrupted(attempt: Attempt) -> bool:
    return words.is_interruption(attempt.error)


def memlock_refused(host: Host, attempt: Attempt, *, host_memory: bool) -> bool:
    """The kernel checks the limit before anything else, so this hides whatever the real answer is."""
    limit = host.memlock_bytes
    if attempt.error not in ("ENOMEM", "EPERM") or (limit is not None and limit < 0):
        return False
    low = limit is not None and limit < words.PROBE_LOCKS_BYTES
    if attempt.stage == "register":
        return low or limit is None or host_memory
    return low and (attempt.stage == "connect" or (attempt.stage == "open" and attempt.error == "ENOMEM"))


def _believable(failure: Attempt, failed_control: Attempt | None) -> bool:
    """Whether a failure is the GPU memory's, given how far host memory got on the same NIC."""
    if failure.stage in ("export", "register"):
        return not failed_control or failed_control.stage in ("connect", *TRANSFER_STAGES)
    return failure.stage in TRANSFER_STAGES and (not failed_control or failed_control.stage == "connect")


def gpu_grounds(gpu: Gpu, route: Route) -> Grounds | None:
    """What keeps the GPU itself from this route, whatever the NIC."""
    export = gpu.export
    if export is None or export.result == "ok":
        return None
    if export.error == words.NOT_VRAM:
        return Grounds(Outcome.FAIL, "gpu", export)
    if export.result == "skipped" or export.stage != "export":
        return Grounds(Outcome.UNKNOWN, "gpu", export)
    if route == "peermem":
        return None
    unsure = interrupted(export) or export.error in OUT_OF_MEMORY + _LOCAL_SHORTAGES
    return Grounds(Outcome.UNKNOWN if unsure else Outcome.FAIL, "gpu", export)


class Machine:
    """A report's observations, indexed, and in an order that does not depend on the report's."""

    def __init__(self, observed: Observations) -> None:
        self.observed = observed
        self.host = observed.host
        self.gpus = sorted(observed.gpus or (), key=lambda gpu: gpu.pci)
        self.nics = {nic.name: nic for nic in sorted(observed.nics or (), key=lambda nic: natural(nic.name))}
        self.candidates = railing.candidates(self.nics.values())
        self.pairs: dict[str, dict[str, Pair]] = {gpu.pci: {} for gpu in self.gpus}
        for pair in sorted(observed.pairs or (), key=lambda pair: natural(pair.nic)):
            self.pairs.get(pair.gpu, {})[pair.nic] = pair
        self.rails = {gpu.pci: self._rail_pairs(gpu) for gpu in self.gpus}

    def _rail_pairs(self, gpu: Gpu) -> list[Pair]:
        own = self.pairs[gpu.pci]
        # Recorded rails are an observation: they know the settings, and what was up earlier in the boot.
        names = sorted(set(gpu.rails), key=natural) if gpu.rails else railing.rails(self.candidates, own)
        if self.observed.shortened:
            names = [name for name in names if name in own] or names
        return [own.get(name) or Pair(gpu=gpu.pci, nic=name) for name in names]

    def nic(self, pair: Pair) -> Nic:
        return self.nics.get(pair.nic) or Nic(name=pair.nic)

    @property
    def without_port(self) -> bool:
        """It is shown that no NIC can carry anything: there is none, or all are down."""
        if self.observed.nics is None or (self.nics and not self.candidates):
            return False
        return all(nic.down for nic in self.candidates)

    def pair_grounds(self, gpu: Gpu, pair: Pair, route: Route) -> Grounds:
        nic, attempt = self.nic(pair), pair.attempt(route)
        if nic.down:
            return Grounds(Outcome.FAIL, "port")
        if own := gpu_grounds(gpu, route):
            return own
        if attempt is None or attempt.result == "skipped":
            if nic.control and nic.control.result == "failed":
                return Grounds(Outcome.UNKNOWN, "control", nic.control)
            return Grounds(Outcome.UNKNOWN, "untested", attempt)
        grounds = self._tried(gpu, nic, attempt, route)
        if grounds.outcome.passed and route == "dmabuf" and gpu.vendor == "amd" and self.host.p2pdma is False:
            # amdgpu then moves the buffer to host memory without a word, and the bytes still match.
            return Grounds(Outcome.FAIL, "placement", attempt)
        return grounds

    def _tried(self, gpu: Gpu, nic: Nic, attempt: Attempt, route: Route) -> Grounds:
        control = nic.control if nic.control and nic.control.result == "failed" else None
        if attempt.result == "ok" and attempt.stage == "compare":
            return Grounds(Outcome.TRANSFERRED, "pair", attempt)
        if attempt.result == "failed" and self._inconclusive(gpu, attempt, route):
            return Grounds(Outcome.UNKNOWN, "pair", attempt)
        registered = attempt.stage == "connect" or (attempt.result == "ok" and attempt.stage == "register")
        if registered and control and self._accepts_registration(control):
            return Grounds(Outcome.REGISTERED, "control", control)
        if attempt.result == "failed" and _believable(attempt, control):
            return Grounds(Outcome.FAIL, "pair", attempt)
        if control:
            return Grounds(Outcome.UNKNOWN, "control", control)
        return Grounds(Outcome.UNKNOWN, "pair" if attempt.result == "failed" else "untested", attempt)

    def _inconclusive(self, gpu: Gpu, attempt: Attempt, route: Route) -> bool:
        error = attempt.error or ""
        gpu_copy_failed = attempt.stage in TRANSFER_STAGES and error.startswith(("CUDA_", "HSA_"))
        # A job can hold all of BAR1 for a while. A dma-buf is not charged to the memlock limit.
        crowded = error == "ENOMEM" and bool(gpu.busy)
        locked_out = route == "peermem" and memlock_refused(self.host, attempt, host_memory=False)
        return interrupted(attempt) or error in _LOCAL_SHORTAGES or gpu_copy_failed or crowded or locked_out

    def _accepts_registration(self, control: Attempt) -> bool:
        if interrupted(control) or memlock_refused(self.host, control, host_memory=True):
            return False
        return control.stage == "connect" or (
            control.stage in TRANSFER_STAGES and bool(self.observed.accept_registration)
        )

    def required(self, gpu: Gpu) -> list[Pair]:
        """The rails that must all pass. One that vanished from the bus may have shared a switch."""
        return [
            pair
            for pair in self.rails[gpu.pci]
            if pair.distance in SHARES_SWITCH
            or (pair.distance is None and self.nic(pair).down and not self.nic(pair).software)
        ]

    def gpu_outcome(self, gpu: Gpu, route: Route) -> Outcome:
        def outcomes(pairs: Iterable[Pair]) -> list[Outcome]:
            return [self.pair_grounds(gpu, pair, route).outcome for pair in pairs]

        if self.without_port:
            return Outcome.FAIL
        if required := self.required(gpu):
            return min(outcomes(required))
        own = gpu_grounds(gpu, route)
        return max(outcomes(self.rails[gpu.pci]), default=own.outcome if own else Outcome.UNKNOWN)

    def missed_ports(self, gpu: Gpu) -> list[Pair]:
        """Down NICs that are no rails of this GPU, and are at least as near as those."""
        rails = self.rails[gpu.pci]
        reach = min(map(railing.remoteness, rails), default=-1)
        eligible = {nic.name for nic in self.candidates if nic.down} - {pair.nic for pair in rails}
        return [
            pair
            for pair in self.pairs[gpu.pci].values()
            if pair.nic in eligible and railing.remoteness(pair) <= reach
        ]

    @property
    def awaits_nics(self) -> bool:
        """So soon after boot, a NIC that is missing or down says nothing yet."""
        if not self.host.starting or not self.gpus:
            return False
        rail_down = any(self.nic(pair).down for pairs in self.rails.values() for pair in pairs)
        return self.without_port or rail_down or any(map(self.missed_ports, self.gpus))
