"""Holds each GPU's rails against its siblings', which is all that a node has to go by for what it has never had."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from statistics import median_high

from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.rails import Kind, kind
from gpurdma.model.observations import Gpu, Nic
from gpurdma.model.vocabulary import SHARES_SWITCH, Distance


@dataclass(frozen=True)
class Shortage:
    """A GPU with fewer rails than its siblings, and the NICs beside it that would make up for that."""

    gpu: Gpu
    has: int
    usual: int
    down: list[Nic]
    slower: list[Nic]


def _rail_nics(machine: Machine, gpu: Gpu) -> list[Nic]:
    """List the NICs that are a GPU's rails. A shortened report lacks some pairs, and still names every rail."""
    names = gpu.rails or [pair.nic for pair in machine.rails[gpu.pci]]
    return [machine.nics[name] for name in sorted(set(names)) if name in machine.nics]


def _home_distances(machine: Machine) -> Collection[Distance | None]:
    """Find the distances at which this node is built to give a GPU a NIC of its own. There may be none."""
    of_each_gpu = [{pair.distance for pair in pairs} for pairs in machine.rails.values()]
    if any(not distances.isdisjoint(SHARES_SWITCH) for distances in of_each_gpu):
        return SHARES_SWITCH
    under_a_host_bridge = sum("PHB" in distances for distances in of_each_gpu)
    if under_a_host_bridge > len(of_each_gpu) / 2 and not machine.host.virtual_topology:
        return ["PHB"]
    return []


def own_rails(machine: Machine) -> dict[str, list[Nic]]:
    """List each GPU's rails that are not dead. Where others have a NIC of their own, a far one is only borrowed."""
    home = _home_distances(machine)
    rails = {}
    for gpu in machine.gpus:
        if gpu.lost:
            continue
        borrows = home and not any(pair.distance in home for pair in machine.rails[gpu.pci])
        rails[gpu.pci] = [] if borrows else [nic for nic in _rail_nics(machine, gpu) if not nic.down]
    return rails


def slow_ports(machine: Machine) -> Iterator[tuple[Nic, float]]:
    """Find each rail whose port is slower than at least half of its kind, and give it with their rate."""
    by_kind: dict[Kind, dict[str, float]] = defaultdict(dict)
    for rails in own_rails(machine).values():
        for nic in rails:
            if nic.active and nic.gbps:
                by_kind[kind(nic)][nic.name] = nic.gbps
    for rates in by_kind.values():
        usual = median_high(rates.values())
        for name, gbps in rates.items():
            if gbps < usual:
                yield machine.nics[name], usual


class _Siblings:
    """What is usual among a node's GPUs: the kind of their rails, their rate and their number."""

    def __init__(self, machine: Machine, own: dict[str, list[Nic]]) -> None:
        """`own` is what `own_rails` gives, and must hold a rail."""
        self._machine = machine
        self._own = own
        self._home = _home_distances(machine)
        all_rails = [nic for rails in own.values() for nic in rails]
        # Front-end and storage NICs are fewer or slower than the rails.
        capacity: dict[Kind, float] = defaultdict(float)
        for nic in all_rails:
            capacity[kind(nic)] += nic.gbps or 1
        self._usual_kind = max(capacity, key=capacity.__getitem__)
        usual = [nic for nic in all_rails if kind(nic) == self._usual_kind]
        self._usual_gbps = median_high(nic.gbps or 0 for nic in usual)
        self._attached_one_by_one = usual[0].network == "efa"

        count_of_gpu = {pci: sum(map(self._is_usual, rails)) for pci, rails in own.items()}
        # GPUs that share their rails stand on one switch, which speaks once.
        count_of_switch = {
            tuple(nic.name for nic in _rail_nics(machine, gpu)): count_of_gpu[gpu.pci]
            for gpu in machine.gpus
            if gpu.pci in own
        }
        self._usual_count = median_high(count_of_gpu.values())
        self._tallies = [Counter(count_of_gpu.values()), Counter(count_of_switch.values())]
        """How many GPUs, and how many switches, have each number of rails."""

    def _is_slower(self, nic: Nic) -> bool:
        return (nic.gbps or self._usual_gbps) < self._usual_gbps

    def _is_usual(self, nic: Nic) -> bool:
        """Say whether a NIC is of the rails' own kind, as far as its kind is known. Only those set what is usual."""
        return all(own in (None, usual) for own, usual in zip(kind(nic), self._usual_kind, strict=True))

    def _counts(self, nic: Nic) -> bool:
        """Say whether a rail counts for its own GPU. A slower NIC of another model makes up for nothing."""
        return self._is_usual(nic) or not self._is_slower(nic)

    def _share_with_more_than(self, count: int) -> float:
        """Find the share of the GPUs, or of the switches if that is less, that have more rails than this."""
        return min(
            sum(holders for rails, holders in tally.items() if rails > count) / tally.total()
            for tally in self._tallies
        )

    def shortage(self, gpu: Gpu) -> Shortage | None:
        """Describe what a GPU lacks beside its siblings, if anything."""
        machine = self._machine
        own = {nic.name for nic in self._own[gpu.pci]}
        counted = {nic.name for nic in self._own[gpu.pci] if self._counts(nic)}
        reach = self._home or {pair.distance for pair in machine.rails[gpu.pci]}
        pairs = machine.pairs[gpu.pci].values()
        beside = [machine.nic(pair) for pair in pairs if pair.nic not in counted and pair.distance in reach]
        # A NIC that the user leaves out is not missing.
        has = len(counted) + sum(bool(nic.excluded) for nic in beside)
        meant = [
            nic for nic in beside if not nic.excluded and (kind(nic) == self._usual_kind or nic.name in own)
        ]
        down = [nic for nic in meant if nic.active is False]
        slower = [nic for nic in meant if nic.active and self._is_slower(nic)]
        if any(nic.admin_down for nic in down):
            return None

        better_off = self._share_with_more_than(has)
        if down or any(kind(nic) == self._usual_kind for nic in slower):
            is_short = better_off >= 0.5
        elif machine.host.vfio_nics or (has and self._attached_one_by_one):
            # The NIC that is absent may have been given away, or never ordered.
            is_short = False
        elif gpu.empty_nic_slots or machine.host.virtual_topology:
            is_short = better_off >= 0.5
        else:
            # Nothing shows that it ever had more, and NICs are spread over the CPUs as slots allow.
            is_short = better_off > 0.5 and bool(self._home)
        if is_short:
            return Shortage(gpu, has, max(self._usual_count, has + 1), down, slower)
        return None


def shortages(machine: Machine) -> Iterator[Shortage]:
    """Find each GPU that has fewer rails than its siblings."""
    own = own_rails(machine)
    if not any(own.values()):
        return
    siblings = _Siblings(machine, own)
    for gpu in machine.gpus:
        if not gpu.lost and (shortage := siblings.shortage(gpu)):
            yield shortage
