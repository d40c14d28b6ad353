"""Holds each GPU's rails against its siblings', as no source says how many a server has, or how fast they are."""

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
    """A GPU with fewer rails than its siblings."""

    gpu: Gpu
    has: int
    usual: int
    down: list[Nic]
    slower: list[Nic]


def _rail_nics(machine: Machine, gpu: Gpu) -> list[Nic]:
    """A shortened report lacks some pairs, and still names every rail."""
    names = gpu.rails or [pair.nic for pair in machine.rails[gpu.pci]]
    return [machine.nics[name] for name in sorted(set(names)) if name in machine.nics]


def _home(machine: Machine) -> Collection[Distance | None]:
    """The distances at which this node is built to give a GPU a NIC of its own. Empty if it has none such."""
    distances = [{pair.distance for pair in pairs} for pairs in machine.rails.values()]
    if any(not own.isdisjoint(SHARES_SWITCH) for own in distances):
        return SHARES_SWITCH
    under_a_host_bridge = 2 * sum("PHB" in own for own in distances) > len(distances)
    return ["PHB"] if under_a_host_bridge and not machine.host.virtual_topology else []


def own_rails(machine: Machine) -> dict[str, list[Nic]]:
    """Each GPU's rails that are not dead. Where others have a NIC of their own, a far one is only borrowed."""
    home = _home(machine)
    return {
        gpu.pci: [nic for nic in _rail_nics(machine, gpu) if not nic.down]
        if not home or any(pair.distance in home for pair in machine.rails[gpu.pci])
        else []
        for gpu in machine.gpus
        if not gpu.lost
    }


def slow_ports(machine: Machine) -> Iterator[tuple[Nic, float]]:
    """Each rail whose port is slower than at least half of its like, with their rate."""
    like: dict[Kind, dict[str, Nic]] = defaultdict(dict)
    for rails in own_rails(machine).values():
        for nic in rails:
            if nic.active and nic.gbps:
                like[kind(nic)][nic.name] = nic
    for nics in like.values():
        usual = median_high(nic.gbps or 0 for nic in nics.values())
        yield from ((nic, usual) for nic in nics.values() if (nic.gbps or 0) < usual)


def shortages(machine: Machine) -> Iterator[Shortage]:
    gpus = [gpu for gpu in machine.gpus if not gpu.lost]
    own, home = own_rails(machine), _home(machine)
    everyones = [nic for nics in own.values() for nic in nics]
    if not everyones:
        return
    [(usual_kind, _)] = Counter(map(kind, everyones)).most_common(1)
    usual_gbps = median_high(nic.gbps or 0 for nic in everyones if kind(nic) == usual_kind)
    most_have_it = 2 * sum(usual_kind in map(kind, nics) for nics in own.values()) > len(gpus)

    def counts(nic: Nic) -> bool:
        """A slower card of another model makes up for nothing."""
        return not most_have_it or kind(nic) == usual_kind or (nic.gbps or usual_gbps) >= usual_gbps

    count = {pci: sum(map(counts, nics)) for pci, nics in own.items()}
    # GPUs that share their rails stand on one switch, which speaks once.
    by_switch = {tuple(nic.name for nic in _rail_nics(machine, gpu)): count[gpu.pci] for gpu in gpus}
    for gpu in gpus:
        rails = {nic.name for nic in own[gpu.pci] if counts(nic)}
        reach = home or {pair.distance for pair in machine.rails[gpu.pci]}
        pairs = machine.pairs[gpu.pci].values()
        beside = [machine.nic(pair) for pair in pairs if pair.nic not in rails and pair.distance in reach]
        has = count[gpu.pci] + sum(bool(nic.excluded) for nic in beside)
        like = [
            nic for nic in beside if not nic.excluded and (kind(nic) == usual_kind or nic in own[gpu.pci])
        ]
        down = [nic for nic in like if nic.active is False]
        slower = [nic for nic in like if nic.active and (nic.gbps or usual_gbps) < usual_gbps]
        richer = [sum(other > has for other in group.values()) / len(group) for group in (count, by_switch)]
        if any(nic.admin_down for nic in down):
            continue
        if down or any(kind(nic) == usual_kind for nic in slower) or machine.host.virtual_topology:
            short = min(richer) >= 0.5
        else:
            # Elsewhere, cards are spread over the CPUs as slots allow.
            short = min(richer) > 0.5 and bool(home)
        if short or gpu.empty_nic_slots:
            yield Shortage(gpu, has, max(median_high(count.values()), has + 1), down, slower)
