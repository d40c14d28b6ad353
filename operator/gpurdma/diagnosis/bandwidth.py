"""What rate a rail should reach, and which rails fall short."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from statistics import median

from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.rails import kind, shares_switch
from gpurdma.model.observations import Nic, Observations, Pair

_PCIE_PAYLOAD_SHARE = 0.88
SHARE_OF_LIKE_RAILS = 0.8
SHARE_OF_EXPECTED = 0.6


@dataclass(frozen=True)
class Shortfall:
    """One direction of one rail that is too slow."""

    pair: Pair
    direction: str
    gbps: float
    yardstick: str
    """What it was held against, as the end of a sentence."""


def expected_gbps(nic: Nic, pair: Pair) -> int | float | None:
    """Give the rate that the NIC's port and the PCIe links on the way allow, as far as those are known."""
    through_pcie = round(_PCIE_PAYLOAD_SHARE * pair.pcie_gbps) if pair.pcie_gbps else None
    return min(filter(None, (nic.gbps, through_pcie)), default=None)


def has_public_figures(nic: Nic) -> bool:
    """Say whether a NIC's like are known to reach their expected rate. Others may not, in a loopback."""
    return (nic.driver or "").startswith("mlx5")


def rates(pair: Pair) -> dict[str, float]:
    """Give the figures that a pair has, by direction."""
    if pair.bandwidth is None:
        return {}
    timed = {"writes": pair.bandwidth.write_gbps, "reads": pair.bandwidth.read_gbps}
    return {direction: gbps for direction, gbps in timed.items() if gbps is not None}


def slowest_gbps(pair: Pair) -> float | None:
    """Give the rate of a pair's slower direction, or None if it was not timed."""
    return min(rates(pair).values(), default=None)


def timed_rails(machine: Machine) -> list[Pair]:
    """List the rails whose figures count.

    Away from switches a NIC is a rail of GPUs that it is not meant for, so there only its best pair counts.
    """
    timed = [pair for pair in machine.rail_pairs if rates(pair)]
    fastest_last = sorted(timed, key=lambda pair: slowest_gbps(pair) or 0)
    best = {pair.nic: pair for pair in fastest_last}
    return [pair for pair in timed if shares_switch(pair) or best[pair.nic] is pair]


def _peer_group(nic: Nic, pair: Pair) -> Hashable:
    """Give what the rails have in common whose rates can be compared with this one's."""
    distance = "switch" if shares_switch(pair) else pair.distance
    return kind(nic), nic.gbps, distance


def _binding_expectation(machine: Machine, pair: Pair) -> float | None:
    """Give the rate that a pair's hardware allows, where the pair can be held to that."""
    is_near = shares_switch(pair) or machine.host.virtual_topology
    if pair.bandwidth and is_near and has_public_figures(machine.nic(pair)):
        return pair.bandwidth.expected_gbps
    return None


def shortfalls(machine: Machine) -> Iterator[Shortfall]:
    """Find each direction of a rail that is slow beside its peers, or beside what its hardware allows."""
    figures: dict[tuple[Hashable, str], list[tuple[Pair, float]]] = defaultdict(list)
    for pair in timed_rails(machine):
        peer_group = _peer_group(machine.nic(pair), pair)
        for direction, gbps in rates(pair).items():
            figures[peer_group, direction].append((pair, gbps))
    for (_, direction), peers in figures.items():
        usual = median(gbps for _, gbps in peers)
        for pair, gbps in peers:
            expected = _binding_expectation(machine, pair)
            if gbps < SHARE_OF_LIKE_RAILS * usual:
                yield Shortfall(pair, direction, gbps, f"the node's like rails reach {usual:g}")
            elif expected and gbps < SHARE_OF_EXPECTED * expected:
                yield Shortfall(pair, direction, gbps, f"its port and its PCIe links allow {expected:g}")


def slow_rails(observed: Observations) -> list[Pair]:
    """List the rails to time again, each alone."""
    slow = [shortfall.pair for shortfall in shortfalls(Machine(observed))]
    return list({(pair.gpu, pair.nic): pair for pair in slow}.values())
