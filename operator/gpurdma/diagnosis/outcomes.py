"""Pass, fail or unknown, for a pair and for a GPU. Every label rests on this file."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Literal

from gpurdma.diagnosis import breakage
from gpurdma.diagnosis.rails import RailChooser, candidates, remoteness, shares_switch
from gpurdma.model import vocabulary as words
from gpurdma.model.baseline import BaselineRail
from gpurdma.model.observations import Attempt, Gpu, Nic, Observations, Pair
from gpurdma.model.text import natural
from gpurdma.model.vocabulary import ROUTES, Evidence, Route

TRANSFER_STAGES = ("write", "read", "compare")
_LOCAL_SHORTAGES = ("EMFILE", "ENFILE", "EINTR", "EAGAIN")
_WRONG_BYTES = Attempt(result="failed", stage="compare", error=words.MISMATCH)

Source = Literal["port", "nic", "gpu", "control", "pair", "data-direct", "placement", "untested"]


class Outcome(Enum):
    """How a test ended. The worst comes first, so that "all" is the minimum and "any" the maximum."""

    FAIL = 0
    UNKNOWN = 1
    REGISTERED = 2
    TRANSFERRED = 3

    def __lt__(self, other: "Outcome") -> bool:
        return self.value < other.value

    @property
    def passed(self) -> bool:
        """Whether it counts as a pass."""
        return self in (Outcome.REGISTERED, Outcome.TRANSFERRED)

    @property
    def evidence(self) -> Evidence | None:
        """What a pass rests on, in a report's words."""
        if self is Outcome.TRANSFERRED:
            return "transfer"
        if self is Outcome.REGISTERED:
            return "registration"
        return None


@dataclass(frozen=True)
class Grounds:
    """An outcome, and the observation that decided it."""

    outcome: Outcome
    source: Source
    attempt: Attempt | None = None


def interrupted(attempt: Attempt) -> bool:
    """Say whether the worker hung or died during this attempt."""
    return words.is_interruption(attempt.error)


def _believable(failure: Attempt, failed_control: Attempt | None) -> bool:
    """Say whether a failure is the GPU memory's, given how far host memory got on the same NIC."""
    if failure.stage in ("export", "register"):
        return not failed_control or failed_control.stage in ("connect", *TRANSFER_STAGES)
    if failure.stage in TRANSFER_STAGES:
        return not failed_control or failed_control.stage == "connect"
    return False


def _got_registered(attempt: Attempt) -> bool:
    """Say whether an attempt registered its memory, and went no further than to connect."""
    return attempt.stage == "connect" or (attempt.result == "ok" and attempt.stage == "register")


def gpu_grounds(gpu: Gpu, route: Route) -> Grounds | None:
    """Find what keeps the GPU itself from this route, whatever the NIC."""
    export = gpu.export
    if breakage.gpu_is_broken(gpu):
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
    if interrupted(export) or export.error in (*gpu.maker.errors.out_of_memory, *_LOCAL_SHORTAGES):
        return Grounds(Outcome.UNKNOWN, "gpu", export)
    return Grounds(Outcome.FAIL, "gpu", export)


class Machine:
    """A report's observations, indexed, and in an order that does not depend on the report's."""

    def __init__(self, observed: Observations) -> None:
        self.observed = observed
        self.host = observed.host
        self.gpus = sorted(observed.known_gpus, key=lambda gpu: gpu.pci)
        self.nics = {nic.name: nic for nic in sorted(observed.known_nics, key=lambda nic: natural(nic.name))}
        self.candidates = candidates(self.nics.values())
        """The NICs that may be rails."""
        self.pairs: dict[str, dict[str, Pair]] = {gpu.pci: {} for gpu in self.gpus}
        """Every pair, by its GPU and then by its NIC."""
        for pair in sorted(observed.known_pairs, key=lambda pair: natural(pair.nic)):
            if pair.gpu in self.pairs:
                self.pairs[pair.gpu][pair.nic] = pair
        self.rails = {gpu.pci: self._rail_pairs(gpu) for gpu in self.gpus}
        """The pairs that decide for each GPU."""
        self.rail_pairs = [pair for pairs in self.rails.values() for pair in pairs]

    @cached_property
    def _chooser(self) -> RailChooser:
        return RailChooser(self.candidates, self.pairs, virtual=bool(self.host.virtual_topology))

    def _rail_pairs(self, gpu: Gpu) -> list[Pair]:
        """List a GPU's pairs with its rails. A rail that the report has no pair for gets an untested one."""
        own = self.pairs[gpu.pci]
        # Recorded rails are an observation: they know the settings, and the baseline.
        names = sorted(set(gpu.rail_names), key=natural)
        if not names and not gpu.lost:
            names = self._chooser.rails(gpu.pci)
        if self.observed.shortened:
            names = [name for name in names if name in own] or names
        return [own.get(name) or Pair(gpu=gpu.pci, nic=name) for name in names]

    def nic(self, pair: Pair) -> Nic:
        """Look up a pair's NIC. Of one that the report does not list, nothing is known."""
        return self.nics.get(pair.nic) or Nic(name=pair.nic)

    @cached_property
    def faulty_gpus(self) -> dict[str, str]:
        """What is wrong with each faulty GPU, as the rest of a sentence that starts with the GPU."""
        return breakage.faulty_gpus(self.host, self.gpus, self.pairs, self.nics.values())

    @cached_property
    def gpus_awaiting_reboot(self) -> set[str]:
        """The GPUs that are not broken themselves, and that nothing can use until the node has been rebooted."""
        broken = {gpu.pci for gpu in self.gpus if breakage.why_lost(gpu)} | self.faulty_gpus.keys()
        stopped = {gpu.pci for gpu in self.gpus if gpu.needs_reboot}
        if broken or stopped:
            stopped |= {gpu.pci for gpu in self.gpus if breakage.answers_as_after_a_fatal_error(gpu)}
        return stopped - broken

    def stopped_by_passthrough(self, gpu: Gpu) -> bool:
        """Say whether the GPU refuses a context because the IOMMU does not translate."""
        return breakage.stopped_by_passthrough(self.host, gpu, self.nics.values())

    def refuses_host_memory(self, nic: Nic) -> bool:
        """Say whether a NIC is so broken that it cannot serve even host memory."""
        return breakage.refuses_host_memory(self.host, nic, self.gpus)

    @cached_property
    def without_port(self) -> bool:
        """Whether it is shown that no NIC can carry anything for these GPUs: there is none, or all are down."""
        all_left_out = self.nics and not self.candidates
        if self.observed.nics is None or all_left_out:
            return False
        return all(nic.down for nic in self.candidates) and any(gpu.maker.runtime for gpu in self.gpus)

    @property
    def exempt_from_health(self) -> bool:
        """Whether the node is built without a GPU or without RDMA, and is not expected to have both."""
        expect = self.observed.expect
        if expect and expect.path:
            return False
        return not self.gpus or all(nic.software for nic in self.nics.values())

    def own_grounds(self, gpu: Gpu, route: Route) -> Grounds | None:
        """Find what keeps the GPU itself from this route, with what its siblings and its pairs show of it."""
        if gpu.pci in self.faulty_gpus or gpu.pci in self.gpus_awaiting_reboot:
            return Grounds(Outcome.FAIL, "gpu")
        return gpu_grounds(gpu, route)

    def pair_grounds(self, gpu: Gpu, pair: Pair, route: Route) -> Grounds:
        """Decide one route of one pair. What is shown to be broken comes before what any attempt says."""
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
        # The driver then moves the buffer to host memory without a word, and the bytes still match.
        lies_in_host_memory = route == "dmabuf" and gpu.maker.migrates_dmabuf and self.host.p2pdma is False
        if grounds.outcome.passed and lies_in_host_memory:
            return Grounds(Outcome.FAIL, "placement", grounds.attempt)
        return grounds

    def _corrupts(self, nic: Nic, pair: Pair, route: Route) -> bool:
        """Say whether wrong bytes fail this route. Those of Data Direct fail both, as any of its failures does."""
        wrong = breakage.wrong_bytes(nic, pair)
        return route in wrong or bool("dmabuf" in wrong and nic.data_direct and shares_switch(pair))

    def _data_direct(self, gpu: Gpu, pair: Pair) -> Grounds | None:
        """Find what keeps a pair from the Data Direct that it should have.

        NCCL takes Data Direct where it exists and has no way back, so no other route may hide its failure.
        """
        nic = self.nic(pair)
        attempt = pair.dmabuf
        if not (nic.data_direct and attempt and attempt.mapping and shares_switch(pair)):
            return None
        if attempt.error == words.SYMBOL_MISSING:
            return Grounds(Outcome.UNKNOWN, "data-direct", attempt)
        grounds = self._tried(gpu, nic, attempt, "dmabuf")
        if grounds.outcome is Outcome.UNKNOWN:
            return grounds
        if grounds.outcome.passed and attempt.mapping == "pcie":
            return None
        return Grounds(Outcome.FAIL, "data-direct", attempt)

    def _tried(self, gpu: Gpu, nic: Nic, attempt: Attempt | None, route: Route) -> Grounds:
        """Weigh an attempt on GPU memory against the NIC's control on host memory."""
        failed_control = nic.control if nic.control and nic.control.result == "failed" else None
        if attempt and attempt.result != "skipped":
            if attempt.result == "ok" and attempt.stage == "compare":
                return Grounds(Outcome.TRANSFERRED, "pair", attempt)
            if attempt.result == "failed" and self._inconclusive(gpu, attempt, route):
                return Grounds(Outcome.UNKNOWN, "pair", attempt)
            if _got_registered(attempt) and failed_control and self._accepts_registration(failed_control):
                return Grounds(Outcome.REGISTERED, "control", failed_control)
            if attempt.result == "failed" and _believable(attempt, failed_control):
                return Grounds(Outcome.FAIL, "pair", attempt)
        if failed_control:
            return Grounds(Outcome.UNKNOWN, "control", failed_control)
        if attempt and attempt.result == "failed":
            return Grounds(Outcome.UNKNOWN, "pair", attempt)
        return Grounds(Outcome.UNKNOWN, "untested", attempt)

    def _inconclusive(self, gpu: Gpu, attempt: Attempt, route: Route) -> bool:
        """Say whether an attempt failed for a reason that shows nothing about the path."""
        error = attempt.error or ""
        gpu_copy_failed = attempt.stage in TRANSFER_STAGES and error.startswith(
            gpu.maker.errors.runtime_prefixes
        )
        # A job can hold all of BAR1 for a while.
        crowded = error == "ENOMEM" and bool(gpu.busy)
        # A dma-buf is not charged to the memlock limit.
        locked_out = route == "peermem" and breakage.memlock_refused(self.host, attempt, host_memory=False)
        return interrupted(attempt) or error in _LOCAL_SHORTAGES or gpu_copy_failed or crowded or locked_out

    def _accepts_registration(self, control: Attempt) -> bool:
        """Say whether registration alone passes. It does not where the control failed by the probe's own doing."""
        is_our_doing = interrupted(control) or breakage.memlock_refused(self.host, control, host_memory=True)
        return bool(self.observed.accept_registration) and not is_our_doing

    def required(self, gpu: Gpu) -> list[Pair]:
        """List the rails that must all pass: those that share the GPU's switch, or may have before they vanished."""

        def has_vanished(pair: Pair) -> bool:
            nic = self.nic(pair)
            return pair.distance is None and nic.down and not nic.software

        return [pair for pair in self.rails[gpu.pci] if shares_switch(pair) or has_vanished(pair)]

    def gpu_outcome(self, gpu: Gpu, route: Route) -> Outcome:
        """Decide one route of a GPU: by the worst of its required rails, or without any by the best of the others."""
        own = self.own_grounds(gpu, route)
        if self.without_port or (own and own.outcome is Outcome.FAIL):
            return Outcome.FAIL
        if not gpu.maker.runtime:
            return Outcome.UNKNOWN
        if required := self.required(gpu):
            return min(self.pair_grounds(gpu, pair, route).outcome for pair in required)
        outcomes = [self.pair_grounds(gpu, pair, route).outcome for pair in self.rails[gpu.pci]]
        return max(outcomes, default=Outcome.UNKNOWN)

    @cached_property
    def gpu_outcomes(self) -> dict[str, dict[Route, Outcome]]:
        """Every GPU's outcome on every route, worked out once."""
        return {gpu.pci: {route: self.gpu_outcome(gpu, route) for route in ROUTES} for gpu in self.gpus}

    @cached_property
    def drivers_with_peer_memory(self) -> dict[str, set[str | None]]:
        """For each GPU that some rail has registered as peer memory, the drivers of those rails."""
        drivers: dict[str, set[str | None]] = {}
        for pair in self.rail_pairs:
            if pair.peermem and pair.peermem.result == "ok":
                drivers.setdefault(pair.gpu, set()).add(self.nic(pair).driver)
        return drivers

    def rail_outcomes(self, route: Route) -> dict[str, Outcome]:
        """Give each NIC of a virtual topology its best outcome with any GPU.

        Where a VM hides which GPU a NIC belongs to, it is some GPU's rail, and must pass with at least one.
        """
        if not self.host.virtual_topology:
            return {}
        best: dict[str, Outcome] = {}
        for gpu in self.gpus:
            if not gpu.maker.runtime:
                continue
            for pair in self.rails[gpu.pci]:
                outcome = self.pair_grounds(gpu, pair, route).outcome
                best[pair.nic] = max(outcome, best.get(pair.nic, Outcome.FAIL))
        return best

    def missed_ports(self, gpu: Gpu) -> list[Pair]:
        """List the down NICs that are no rails of this GPU, and are at least as near as those."""
        rails = self.rails[gpu.pci]
        reach = min(map(remoteness, rails), default=-1)
        rail_names = {pair.nic for pair in rails}
        down = [pair for pair in self.pairs[gpu.pci].values() if pair.nic in self._down_candidates]
        return [pair for pair in down if pair.nic not in rail_names and remoteness(pair) <= reach]

    @cached_property
    def _down_candidates(self) -> set[str]:
        return {nic.name for nic in self.candidates if nic.down}

    @cached_property
    def awaits_nics(self) -> bool:
        """Whether a NIC is missing or down so soon after boot that this says nothing yet.

        After its first boot a node waits only for the rails of its baseline.
        """
        if not self.host.starting or not self.gpus:
            return False
        down = {
            nic.name
            for nic in map(self.nic, self.rail_pairs)
            if nic.down or nic.port_error or nic.uplinks_down
        }
        baseline = self.observed.baseline
        if baseline and baseline.first_boot_id != self.host.boot_id:
            return any(map(self.in_baseline, down))
        return self.without_port or bool(down) or any(map(self._misses_a_nearer_port, self.gpus))

    def _misses_a_nearer_port(self, gpu: Gpu) -> bool:
        reach = min(map(remoteness, self.rails[gpu.pci]), default=-1)
        far_rails = not any(map(shares_switch, self.rails[gpu.pci]))
        return far_rails and any(remoteness(pair) < reach for pair in self.missed_ports(gpu))

    def in_baseline(self, nic: str) -> BaselineRail | None:
        """Look up what the baseline has of a NIC."""
        return self._baseline_rails.get(nic)

    @cached_property
    def _baseline_rails(self) -> dict[str, BaselineRail]:
        return self.observed.baseline.rails_by_name if self.observed.baseline else {}
