"""A node as a check sees it: its own faults, and its rails by their places.

Names differ from node to node, and places do not. A rail's place is the slot of the first GPU that it serves, its
rank among that GPU's rails by PCI address, and its link layer.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from gpurdma.check.records import records_of
from gpurdma.diagnosis.bandwidth import (
    FASTEST_PUBLIC_LOOPBACK_GBPS,
    SHARE_OF_EXPECTED,
    expected_gbps,
    hardware_floor,
    slowest_gbps,
)
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.rails import shares_switch
from gpurdma.model.check import MOST_RAILS, CheckSpec, RailRecord
from gpurdma.model.conclusions import Finding
from gpurdma.model.expectations import Expect
from gpurdma.model.observations import Gpu, Nic, Pair
from gpurdma.model.resource import Status
from gpurdma.model.task import End
from gpurdma.model.text import natural
from gpurdma.model.vocabulary import ROUTES

_AS_FAST = 0.9
"""A pair that reaches this share of the fastest one's rate is as good as that."""

ZONE_LABEL = "topology.kubernetes.io/zone"
_NETWORK_NAMES = {"infiniband": "InfiniBand", "roce": "RoCE", "efa": "EFA"}


class FabricKey(NamedTuple):
    """What nodes must share in order to be paired."""

    network: str = ""
    """Empty where no one kind is that of most of a node's rails."""
    zone: str = ""

    def __str__(self) -> str:
        name = _NETWORK_NAMES.get(self.network, "other networks")
        return f"{name} in {self.zone}" if self.zone else name


def fabric_key(network: str | None, zone: str | None) -> FabricKey:
    """Give the key of the group within which a node can be paired, from its report's network and its `ZONE_LABEL`.

    EFA does not cross zones. Other networks may, so their zone is no part of the key.
    """
    if network == "efa":
        return FabricKey(network, zone or "")
    return FabricKey(network or "")


class Build(NamedTuple):
    """What like nodes share."""

    fabric: FabricKey
    slots: int


class RailPosition(NamedTuple):
    """A rail's place in its node. Rails of like nodes that have the same place are cabled to reach each other."""

    slot: int
    rank: int
    link_layer: str

    @property
    def key(self) -> str:
        """The place as a node's record of its checks names it."""
        return sys.intern(f"{self.slot}.{self.rank}")


@dataclass(frozen=True)
class CheckedRail:
    """One rail of a node in a check."""

    end: End
    pci_slot: str = ""
    """The ports of one adapter share it, and its bandwidth."""
    port_gbps: float | None = None
    floor_gbps: float = 0
    """The rate under which it is too slow, whatever the other nodes reach."""
    unusable: str | None = None
    """Why it cannot be tried."""
    network: str | None = None
    subnet_prefix: str | None = None
    forced_traffic_class: int | None = None
    record: str = ""
    """Its `RailRecord` as JSON, in which form the 40,000 of a large check take a fraction of the memory."""

    @property
    def nic(self) -> str:
        return self.end.nic


@dataclass(frozen=True)
class CheckedNode:
    """A node in a check."""

    name: str
    group: str = ""
    slots: int = 0
    rails: Mapping[RailPosition, CheckedRail] = field(default_factory=dict)
    faults: Sequence[Finding] = ()
    absent: str | None = None
    """Why it takes no part, or no further part."""
    fabric: FabricKey = field(default_factory=FabricKey)

    @cached_property
    def build(self) -> Build:
        """What it shares with like nodes. Between nodes of two builds, equal places mean nothing."""
        return Build(self.fabric, self.slots)

    @cached_property
    def offered(self) -> list[RailPosition]:
        """The places of the rails that can be tried."""
        return [place for place in self.rails if self.offers(place)]

    @cached_property
    def subnets(self) -> list[str]:
        """The InfiniBand subnets that its rails are in."""
        return sorted({rail.subnet_prefix for rail in self.rails.values() if rail.subnet_prefix})

    def rail_after(self, place: RailPosition) -> RailPosition | None:
        """Give the place of its next rail of the same link layer, and the first after the last. A lone one has none."""
        alike = [other for other in self.rails if other.link_layer == place.link_layer]
        following = alike[(alike.index(place) + 1) % len(alike)]
        return None if following == place else following

    def offers(self, place: RailPosition) -> bool:
        """Say whether it has a rail at this place that can be tried."""
        return not self.absent and place in self.rails and not self.rails[place].unusable


def _gpu_for(machine: Machine, nic: Nic, gpus: Sequence[Gpu], share: float) -> Gpu:
    """Choose which of its GPUs a NIC is tested with. `share` says how far along its slot's NICs this one is.

    NICs and GPUs are dealt to each other in order, unless another GPU was clearly faster with the NIC.
    """
    pairs = [machine.pairs[gpu.pci].get(nic.name) for gpu in gpus]
    rates = [gbps for pair in pairs if pair and (gbps := slowest_gbps(pair)) is not None]
    dealt = int(share * len(gpus))
    if len(rates) == len(gpus) and rates[dealt] < _AS_FAST * max(rates):
        return gpus[rates.index(max(rates))]
    return gpus[dealt]


def _loopback_gbps(machine: Machine, nic: Nic, pair: Pair) -> float:
    """Give the rate that a rail is known to reach with this GPU on its own node, or 0."""
    baseline = machine.observed.baseline
    remembered = baseline.rails_by_name.get(nic.name) if baseline else None
    usual = remembered.usual_gbps if remembered else None
    measured = slowest_gbps(pair) or 0
    if usual is None:
        return measured
    # Away from a switch, the usual rate may be that with a nearer GPU than this one.
    return usual if shares_switch(pair) else min(usual, measured)


def _floor_gbps(machine: Machine, nic: Nic, pair: Pair) -> float:
    """Find the rate under which a rail is too slow: by its hardware, and by what it reaches in its own loopback."""
    hardware = hardware_floor(nic, expected_gbps(nic, pair), is_near=shares_switch(pair))
    if hardware is None:
        return 0
    # A loopback never reaches the wire, and so may be faster than the port.
    shown = min(_loopback_gbps(machine, nic, pair), hardware.gbps, FASTEST_PUBLIC_LOOPBACK_GBPS)
    return max(hardware.share * hardware.gbps, SHARE_OF_EXPECTED * shown)


def _rail(machine: Machine, nic: Nic, gpu: Gpu, spec: CheckSpec, record: RailRecord | None) -> CheckedRail:
    """Describe how a NIC is to be tested, or why it cannot be."""
    rail = CheckedRail(
        End(nic=nic.name, traffic_class=spec.traffic_class, service_level=spec.service_level),
        network=nic.network,
        subnet_prefix=nic.subnet_prefix,
        forced_traffic_class=nic.forced_traffic_class,
        record=record.model_dump_json(exclude_none=True) if record else "",
    )
    if not nic.testable:
        return replace(rail, unusable="its port is down, or out of the agent's sight")
    if spec.mode == "reach":
        return rail
    # A shortened report keeps one of the pairs that say the same.
    pairs = [machine.pairs[gpu.pci].get(nic.name), *machine.rails[gpu.pci], Pair(gpu=gpu.pci, nic=nic.name)]
    pair = next(filter(None, pairs))
    route = next((route for route in ROUTES if machine.pair_grounds(gpu, pair, route).outcome.passed), None)
    if route is None:
        return replace(rail, unusable="it does not pass with its GPU on the node itself")
    attempt = pair.attempt(route)
    return replace(
        rail,
        end=rail.end.but(gpu=gpu.pci, route=route, mapping=attempt.mapping if attempt else None),
        pci_slot=(nic.pci or "").rpartition(".")[0] or nic.name,
        port_gbps=nic.gbps,
        floor_gbps=_floor_gbps(machine, nic, pair),
    )


def _rail_names(machine: Machine, gpu: Gpu) -> list[str]:
    """Name a GPU's rails. One that has left the bus lists none, and the NICs that it had still have their cables."""
    baseline = machine.observed.baseline
    if gpu.rail_names or not gpu.lost or baseline is None:
        return gpu.rail_names
    return [name for known in baseline.gpus if known.pci == gpu.pci for name in known.distances]


def _rails(machine: Machine, slots: Sequence[str], spec: CheckSpec) -> dict[RailPosition, CheckedRail]:
    """Give each of a node's rails its place. `slots` has the address of each GPU that the node is built for."""
    records = records_of(machine.observed)
    gpus_of: dict[str, list[Gpu]] = defaultdict(list)
    for gpu in machine.gpus:
        for name in _rail_names(machine, gpu):
            gpus_of[name].append(gpu)
    by_slot: dict[int, list[Nic]] = defaultdict(list)
    for name, gpus in gpus_of.items():
        nic = machine.nics.get(name) or Nic(name=name, active=False)
        by_slot[slots.index(gpus[0].pci)].append(nic)
    # A NIC that has left the bus tells no link layer.
    usual_layer = next((nic.link_layer for nics in by_slot.values() for nic in nics if nic.link_layer), "")
    rails = {}
    for slot, nics in sorted(by_slot.items()):
        nics.sort(key=lambda nic: (not nic.pci, nic.pci or "", natural(nic.name)))
        for rank, nic in enumerate(nics):
            gpu = _gpu_for(machine, nic, gpus_of[nic.name], rank / len(nics))
            place = RailPosition(slot, rank, nic.link_layer or usual_layer)
            rails[place] = _rail(machine, nic, gpu, spec, records.get(nic.name))
    return rails


def _why_absent(machine: Machine, judged: Status, spec: CheckSpec) -> str | None:
    """Say why a node can take no part in this check, if it cannot."""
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


def _expectations(report: Status, spec: CheckSpec) -> Expect:
    """Lay the check's expectations over those of the node's agent."""
    of_agent = report.expect.to_json() if report.expect else {}
    of_check = spec.expect.to_json() if spec.expect else {}
    return Expect.model_validate(of_agent | of_check)


def _gpu_slots(machine: Machine) -> list[str]:
    """List the addresses of all GPUs that the node is built for, so that one that is away shifts no other's place."""
    host = machine.host
    slots = [gpu.pci for gpu in machine.gpus]
    for away in (host.empty_gpu_slots, host.excluded_gpus, host.vfio_gpus):
        slots += away or []
    return sorted(slots)


def _network(rails: Iterable[CheckedRail]) -> str | None:
    """Name the network of most of a node's rails, so that one port in the wrong mode does not set its node apart."""
    kinds = Counter(rail.network for rail in rails if rail.network)
    return next((kind for kind, number in kinds.items() if number > kinds.total() / 2), None)


def member_of(name: str, group: str, report: Status, spec: CheckSpec, zone: str = "") -> CheckedNode:
    """Describe a node for a check. Its report is judged again, by the check's expectations and without earlier blame."""
    judged = judge(report.but(expect=_expectations(report, spec), failed_check=None))
    machine = Machine(judged)
    faults = [finding for finding in judged.findings if finding.fault]
    if judged.path in ("none", "partial") and not machine.exempt_from_health and not faults:
        faults = judged.findings[:1]
    slots = _gpu_slots(machine)
    rails = _rails(machine, slots, spec)
    if len(rails) > MOST_RAILS:
        return CheckedNode(name, group, faults=faults, absent=f"it has over {MOST_RAILS} rails")
    absent = _why_absent(machine, judged, spec)
    return CheckedNode(
        name, group, len(slots), rails, faults, absent, fabric_key(_network(rails.values()), zone)
    )
