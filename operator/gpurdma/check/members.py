"""A node as a check sees it: its own faults, and its rails by their places.

Names differ from node to node, and places do not. A rail's place is the slot of the first GPU that it serves, its
rank among that GPU's rails by PCI address, and its link layer.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpurdma.diagnosis.bandwidth import expected_gbps, rates
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.rails import shares_switch
from gpurdma.model.check import MOST_RAILS, CheckSpec
from gpurdma.model.conclusions import Finding
from gpurdma.model.expectations import Expect
from gpurdma.model.observations import Gpu, Nic
from gpurdma.model.resource import Status
from gpurdma.model.task import End
from gpurdma.model.text import natural
from gpurdma.model.vocabulary import ROUTES


class RailPosition(NamedTuple):
    """Rails of like nodes that have the same place are cabled to reach each other."""

    slot: int
    rank: int
    link_layer: str


@dataclass(frozen=True)
class Rail:
    """One NIC of a member."""

    end: End
    card: str = ""
    """The PCI slot, which the ports of one card share."""
    port_gbps: float | None = None
    expected_gbps: float | None = None
    """Only where public figures say what to expect."""
    unusable: str | None = None
    """Why it cannot be tried."""

    @property
    def nic(self) -> str:
        return self.end.nic


@dataclass(frozen=True)
class CheckedNode:
    """A node in a check."""

    name: str
    group: str = ""
    slots: int = 0
    rails: Mapping[RailPosition, Rail] = field(default_factory=dict)
    faults: Sequence[Finding] = ()
    absent: str | None = None
    """Why it takes no part, or no further part."""

    @property
    def build(self) -> tuple[int, frozenset[str]]:
        """Between nodes of two builds, equal places mean nothing."""
        return self.slots, frozenset(place.link_layer for place in self.rails)

    def offers(self, place: RailPosition) -> bool:
        return not self.absent and place in self.rails and not self.rails[place].unusable


def _gpu_for(machine: Machine, nic: Nic, gpus: Sequence[Gpu], share: float) -> Gpu:
    """The one that was fastest with it. Without figures, NICs and GPUs are dealt to each other in order."""
    pairs = [machine.pairs[gpu.pci].get(nic.name) for gpu in gpus]
    timed = [min(rates(pair).values()) for pair in pairs if pair and rates(pair)]
    dealt = int(share * len(gpus))
    if len(timed) == len(gpus) and timed[dealt] < 0.9 * max(timed):
        return gpus[timed.index(max(timed))]
    return gpus[dealt]


def _rail(machine: Machine, nic: Nic, gpu: Gpu, spec: CheckSpec) -> Rail:
    end = End(nic=nic.name, traffic_class=spec.traffic_class)
    if not nic.testable:
        return Rail(end, unusable="its port is down, or out of the agent's sight")
    if spec.mode == "reach":
        return Rail(end)
    own = machine.pairs[gpu.pci]
    # A shortened report keeps one of the pairs that say the same.
    pair = own.get(nic.name) or next(iter(machine.rails[gpu.pci]))
    route = next((route for route in ROUTES if machine.pair_grounds(gpu, pair, route).outcome.passed), None)
    if route is None:
        return Rail(end, unusable="it does not pass with its GPU on the node itself")
    attempt = pair.attempt(route)
    has_figures = (nic.driver or "").startswith("mlx5") and shares_switch(pair)
    return Rail(
        end.but(gpu=gpu.pci, route=route, mapping=attempt and attempt.mapping),
        card=(nic.pci or "").rpartition(".")[0] or nic.name,
        port_gbps=nic.gbps,
        expected_gbps=expected_gbps(nic, pair) if has_figures else None,
    )


def _rails(machine: Machine, slots: Sequence[str], spec: CheckSpec) -> dict[RailPosition, Rail]:
    served: dict[str, list[Gpu]] = defaultdict(list)
    for gpu in machine.gpus:
        for name in gpu.rail_names:
            served[name].append(gpu)
    by_slot: dict[int, list[Nic]] = defaultdict(list)
    for name, gpus in served.items():
        by_slot[slots.index(gpus[0].pci)].append(machine.nics.get(name) or Nic(name=name, active=False))
    # A NIC that has left the bus tells no link layer, and must not make its node one of another build.
    usual = next((nic.link_layer for nics in by_slot.values() for nic in nics if nic.link_layer), "")
    rails = {}
    for slot, nics in sorted(by_slot.items()):
        nics.sort(key=lambda nic: (nic.pci or "~", natural(nic.name)))
        for rank, nic in enumerate(nics):
            gpu = _gpu_for(machine, nic, served[nic.name], rank / len(nics))
            rails[RailPosition(slot, rank, nic.link_layer or usual)] = _rail(machine, nic, gpu, spec)
    return rails


def _why_absent(machine: Machine, judged: Status, spec: CheckSpec) -> str | None:
    if spec.mode == "bandwidth":
        memory = judged.agent
        if any(gpu.busy for gpu in machine.gpus) or (memory and memory.spared):
            return "a GPU is in use. Only the mode reach is safe beside a job"
        if memory and memory.kept:
            return "its probe could not test every GPU"
    if not machine.rail_pairs:
        return "it has no GPU with a rail"
    if judged.path == "unknown" and spec.mode == "bandwidth":
        return f"it has no verdict ({judged.reason})"
    return None


def member_of(name: str, group: str, report: Status, spec: CheckSpec) -> CheckedNode:
    """Judges the report again, by the check's expectations and without the blame of an earlier check."""
    expect = Expect.model_validate(
        {
            key: value
            for given in (report.expect, spec.expect)
            if given
            for key, value in given.to_json().items()
        }
    )
    judged = judge(report.but(expect=expect, failed_check=None))
    machine, host = Machine(judged), judged.host
    faults = [finding for finding in judged.findings if finding.fault]
    if judged.path in ("none", "partial") and not machine.exempt_from_health and not faults:
        faults = judged.findings[:1]
    left_out = [*(host.empty_gpu_slots or ()), *(host.excluded_gpus or ()), *(host.vfio_gpus or ())]
    slots = sorted([gpu.pci for gpu in machine.gpus] + left_out)
    rails = _rails(machine, slots, spec)
    if len(rails) > MOST_RAILS:
        return CheckedNode(name, group, faults=faults, absent=f"it has over {MOST_RAILS} rails")
    return CheckedNode(name, group, len(slots), rails, faults, _why_absent(machine, judged, spec))
