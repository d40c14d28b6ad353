"""Pass, fail or unknown, for a pair and for a GPU. Every label rests on this file."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Literal

from gpurdma.diagnosis import breakage
from gpurdma.diagnosis import rails as railing
from gpurdma.diagnosis.breakage import gpu_is_broken, memlock_refused
from gpurdma.model import vocabulary as words
from gpurdma.model.observations import Attempt, Gpu, Nic, Observations, Pair
from gpurdma.model.text import natural
from gpurdma.model.vocabulary import SHARES_SWITCH, Evidence, Route

TRANSFER_STAGES = ("write", "read", "compare")
OUT_OF_MEMORY = ("CUDA_ERROR_OUT_OF_MEMORY", "HSA_STATUS_ERROR_OUT_OF_RESOURCES")
_LOCAL_SHORTAGES = ("EMFILE", "ENFILE", "EINTR", "EAGAIN")
_WRONG_BYTES = Attempt(result="failed", stage="compare", error=words.MISMATCH)

Source = Literal["port", "nic", "gpu", "control", "pair", "data-direct", "placement", "untested"]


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


def _believable(failure: Attempt, failed_control: Attempt | None) -> bool:
    """Whether a failure is the GPU memory's, given how far host memory got on the same NIC."""
    if failure.stage in ("export", "register"):
        return not failed_control or failed_control.stage in ("connect", *TRANSFER_STAGES)
    return failure.stage in TRANSFER_STAGES and (not failed_control or failed_control.stage == "connect")


def gpu_grounds(gpu: Gpu, route: Route) -> Grounds | None:
    """What keeps the GPU itself from this route, whatever the NIC."""
    export = gpu.export
    if gpu_is_broken(gpu):
        return Grounds(Outcome.FAIL, "gpu", export)
    if not gpu.maker.runtime:
        return Grounds(Outcome.UNKNOWN, "gpu")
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
        self.gpus = sorted(observed.known_gpus, key=lambda gpu: gpu.pci)
        self.nics = {nic.name: nic for nic in sorted(observed.known_nics, key=lambda nic: natural(nic.name))}
        self.candidates = railing.candidates(self.nics.values())
        self.pairs: dict[str, dict[str, Pair]] = {gpu.pci: {} for gpu in self.gpus}
        for pair in sorted(observed.known_pairs, key=lambda pair: natural(pair.nic)):
            self.pairs.get(pair.gpu, {})[pair.nic] = pair
        self.rails = {gpu.pci: self._rail_pairs(gpu) for gpu in self.gpus}
        self.rail_pairs = [pair for pairs in self.rails.values() for pair in pairs]

    @cached_property
    def _chooser(self) -> railing.RailChooser:
        return railing.RailChooser(self.candidates, self.pairs, virtual=bool(self.host.virtual_topology))

    def _rail_pairs(self, gpu: Gpu) -> list[Pair]:
        own = self.pairs[gpu.pci]
        # Recorded rails are an observation: they know the settings, and what was up earlier in the boot.
        names = sorted(set(gpu.rail_names), key=natural)
        if not names and not gpu.lost:
            names = self._chooser.rails(gpu.pci)
        if self.observed.shortened:
            names = [name for name in names if name in own] or names
        return [own.get(name) or Pair(gpu=gpu.pci, nic=name) for name in names]

    def nic(self, pair: Pair) -> Nic:
        return self.nics.get(pair.nic) or Nic(name=pair.nic)

    @cached_property
    def faulty_gpus(self) -> dict[str, str]:
        """What is wrong with each, as the rest of a sentence that starts with the GPU."""
        bound = {(gpu.vendor, gpu.device_id) for gpu in self.gpus if not gpu.bound_to and not gpu.lost}
        faults = {}
        for gpu in self.gpus:
            if why := breakage.why_faulty(gpu, self.pairs[gpu.pci].values()):
                faults[gpu.pci] = why
            elif gpu.export and breakage.refuses_a_context(gpu) and not self.stopped_by_passthrough(gpu):
                error = gpu.export.error
                faults[gpu.pci] = f"is idle and not in an exclusive mode, and yet refuses a context ({error})"
            elif gpu.bound_to == "none" and (gpu.vendor, gpu.device_id) in bound and not self.host.starting:
                faults[gpu.pci] = "has no driver, although its siblings have"
        return faults

    @cached_property
    def gpus_awaiting_reboot(self) -> set[str]:
        """The GPUs that are not broken themselves, and that nothing can use until the node has been rebooted."""
        broken = {gpu.pci for gpu in self.gpus if breakage.why_lost(gpu)} | self.faulty_gpus.keys()
        stopped = {gpu.pci for gpu in self.gpus if gpu.needs_reboot}
        if broken or stopped:
            stopped |= {gpu.pci for gpu in self.gpus if breakage.answers_as_after_a_fatal_error(gpu)}
        return stopped - broken

    def stopped_by_passthrough(self, gpu: Gpu) -> bool:
        translating = any(nic.iommu == "translating" for nic in self.nics.values())
        at_risk = breakage.passthrough_stops_cuda(self.host, gpu)
        return at_risk and not translating and breakage.refuses_a_context(gpu)

    def refuses_host_memory(self, nic: Nic) -> bool:
        return breakage.refuses_host_memory(self.host, nic, beside_a_job=self._runs_a_job)

    @cached_property
    def _runs_a_job(self) -> bool:
        return any(gpu.busy or gpu.held_by for gpu in self.gpus)

    @cached_property
    def without_port(self) -> bool:
        """It is shown that no NIC can carry anything for these GPUs: there is none, or all are down."""
        if self.observed.nics is None or (self.nics and not self.candidates):
            return False
        return all(nic.down for nic in self.candidates) and any(gpu.maker.runtime for gpu in self.gpus)

    @property
    def exempt_from_health(self) -> bool:
        """A node that is built without a GPU or without RDMA is not broken, unless it is expected to have both."""
        expect = self.observed.expect
        has_both = self.gpus and any(not nic.software for nic in self.nics.values())
        return not (has_both or (expect and expect.path))

    def own_grounds(self, gpu: Gpu, route: Route) -> Grounds | None:
        if gpu.pci in self.faulty_gpus or gpu.pci in self.gpus_awaiting_reboot:
            return Grounds(Outcome.FAIL, "gpu")
        return gpu_grounds(gpu, route)

    def pair_grounds(self, gpu: Gpu, pair: Pair, route: Route) -> Grounds:
        nic = self.nic(pair)
        if nic.down:
            return Grounds(Outcome.FAIL, "port")
        if breakage.firmware_is_silent(nic):
            return Grounds(Outcome.FAIL, "nic")
        own = self.own_grounds(gpu, route)
        if own and own.outcome is Outcome.FAIL:
            return own
        if self._corrupts(nic, pair, route):
            return Grounds(Outcome.FAIL, "pair", _WRONG_BYTES)
        if nic.port_error:
            # A loopback passes on a dead link too, so it counts only on a port that is known to be up.
            return own or Grounds(Outcome.UNKNOWN, "untested")
        grounds = own or self._data_direct(gpu, pair) or self._tried(gpu, nic, pair.attempt(route), route)
        if grounds.outcome is Outcome.UNKNOWN and self.refuses_host_memory(nic):
            return Grounds(Outcome.FAIL, "nic", nic.control)
        if (
            grounds.outcome.passed
            and route == "dmabuf"
            and gpu.maker.migrates_dmabuf
            and self.host.p2pdma is False
        ):
            # The driver then moves the buffer to host memory without a word, and the bytes still match.
            return Grounds(Outcome.FAIL, "placement", grounds.attempt)
        return grounds

    def _corrupts(self, nic: Nic, pair: Pair, route: Route) -> bool:
        """Say whether wrong bytes fail this route. Those of Data Direct fail both, as any of its failures does."""
        wrong = breakage.wrong_bytes(nic, pair)
        return route in wrong or bool("dmabuf" in wrong and nic.data_direct and railing.shares_switch(pair))

    def _data_direct(self, gpu: Gpu, pair: Pair) -> Grounds | None:
        """NCCL takes Data Direct where it exists and has no way back, so no other route may hide its failure."""
        nic, attempt = self.nic(pair), pair.dmabuf
        if not (nic.data_direct and attempt and attempt.mapping and railing.shares_switch(pair)):
            return None
        if attempt.error == words.SYMBOL_MISSING:
            return Grounds(Outcome.UNKNOWN, "data-direct", attempt)
        grounds = self._tried(gpu, nic, attempt, "dmabuf")
        if grounds.outcome is Outcome.UNKNOWN:
            return grounds
        direct = grounds.outcome.passed and attempt.mapping == "pcie"
        return None if direct else Grounds(Outcome.FAIL, "data-direct", attempt)

    def _tried(self, gpu: Gpu, nic: Nic, attempt: Attempt | None, route: Route) -> Grounds:
        control = nic.control if nic.control and nic.control.result == "failed" else None
        if attempt and attempt.result != "skipped":
            if attempt.result == "ok" and attempt.stage == "compare":
                return Grounds(Outcome.TRANSFERRED, "pair", attempt)
            if attempt.result == "failed" and self._inconclusive(gpu, attempt, route):
                return Grounds(Outcome.UNKNOWN, "pair", attempt)
            registered = attempt.stage == "connect" or (
                attempt.result == "ok" and attempt.stage == "register"
            )
            if registered and control and self._accepts_registration(control):
                return Grounds(Outcome.REGISTERED, "control", control)
            if attempt.result == "failed" and _believable(attempt, control):
                return Grounds(Outcome.FAIL, "pair", attempt)
        if control:
            return Grounds(Outcome.UNKNOWN, "control", control)
        return Grounds(
            Outcome.UNKNOWN, "pair" if attempt and attempt.result == "failed" else "untested", attempt
        )

    def _inconclusive(self, gpu: Gpu, attempt: Attempt, route: Route) -> bool:
        error = attempt.error or ""
        gpu_copy_failed = attempt.stage in TRANSFER_STAGES and error.startswith(("CUDA_", "HSA_"))
        # A job can hold all of BAR1 for a while. A dma-buf is not charged to the memlock limit.
        crowded = error == "ENOMEM" and bool(gpu.busy)
        locked_out = route == "peermem" and memlock_refused(self.host, attempt, host_memory=False)
        return interrupted(attempt) or error in _LOCAL_SHORTAGES or gpu_copy_failed or crowded or locked_out

    def _accepts_registration(self, control: Attempt) -> bool:
        ours = interrupted(control) or memlock_refused(self.host, control, host_memory=True)
        return bool(self.observed.accept_registration) and not ours

    def required(self, gpu: Gpu) -> list[Pair]:
        """The rails that must all pass. One that vanished from the bus may have shared a switch."""
        return [
            pair
            for pair in self.rails[gpu.pci]
            if pair.distance in SHARES_SWITCH
            or (pair.distance is None and self.nic(pair).down and not self.nic(pair).software)
        ]

    def gpu_outcome(self, gpu: Gpu, route: Route) -> Outcome:
        own = self.own_grounds(gpu, route)
        if self.without_port or gpu.empty_nic_slots or (own and own.outcome is Outcome.FAIL):
            return Outcome.FAIL
        if not gpu.maker.runtime:
            return Outcome.UNKNOWN
        if required := self.required(gpu):
            return min(self.pair_grounds(gpu, pair, route).outcome for pair in required)
        outcomes = [self.pair_grounds(gpu, pair, route).outcome for pair in self.rails[gpu.pci]]
        return max(outcomes, default=Outcome.UNKNOWN)

    def rail_outcomes(self, route: Route) -> dict[str, Outcome]:
        """Where a VM hides which GPU a NIC belongs to, it is some GPU's rail, and must pass with at least one."""
        best: dict[str, Outcome] = {}
        for gpu in self.gpus if self.host.virtual_topology else ():
            for pair in self.rails[gpu.pci] if gpu.maker.runtime else ():
                outcome = self.pair_grounds(gpu, pair, route).outcome
                best[pair.nic] = max(outcome, best.get(pair.nic, Outcome.FAIL))
        return best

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

    @cached_property
    def awaits_nics(self) -> bool:
        """So soon after boot, a NIC that is missing or down says nothing yet."""
        if not self.host.starting or not self.gpus:
            return False
        rail_down = any(self.nic(pair).down or self.nic(pair).port_error for pair in self.rail_pairs)
        return self.without_port or rail_down or any(map(self.missed_ports, self.gpus))
