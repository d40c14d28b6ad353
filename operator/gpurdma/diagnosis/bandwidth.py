"""What rate a rail should reach, and which rails fall short."""

from collections import defaultdict
from collections.abc import Iterator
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


def expected_gbps(nic: Nic, pair: Pair) -> int | float | None:
    through_pcie = pair.pcie_gbps and round(_PCIE_PAYLOAD_SHARE * pair.pcie_gbps)
    return min(filter(None, (nic.gbps, through_pcie)), default=None)


def rates(pair: Pair) -> dict[str, float]:
    """The figures that a pair has, by direction."""
    timed = {"writes": pair.bandwidth.write_gbps, "reads": pair.bandwidth.read_gbps} if pair.bandwidth else {}
    return {direction: gbps for direction, gbps in timed.items() if gbps is not None}


def timed_rails(machine: Machine) -> list[Pair]:
    """Away from switches a NIC is a rail of GPUs that it is not meant for, so there only its best pair counts."""
    timed = sorted(filter(rates, machine.rail_pairs), key=lambda pair: min(rates(pair).values()))
    best = {pair.nic: pair for pair in timed}
    return [p for p in machine.rail_pairs if rates(p) and (shares_switch(p) or best[p.nic] is p)]


def shortfalls(machine: Machine) -> Iterator[Shortfall]:
    like: dict[object, list[tuple[Pair, str, float]]] = defaultdict(list)
    for pair in timed_rails(machine):
        nic = machine.nic(pair)
        for direction, gbps in rates(pair).items():
            like[kind(nic), nic.gbps, shares_switch(pair) or pair.distance, direction].append(
                (pair, direction, gbps)
            )
    for figures in like.values():
        usual = median(gbps for _, _, gbps in figures)
        for pair, direction, gbps in figures:
            expected = pair.bandwidth.expected_gbps if pair.bandwidth else None
            # Public figures exist only for these. Elsewhere the port's rate may be out of a loopback's reach.
            has_figures = (machine.nic(pair).driver or "").startswith("mlx5") and (
                shares_switch(pair) or machine.host.virtual_topology
            )
            if gbps < SHARE_OF_LIKE_RAILS * usual:
                yield Shortfall(pair, direction, gbps, f"the node's like rails reach {usual:g}")
            elif expected and has_figures and gbps < SHARE_OF_EXPECTED * expected:
                yield Shortfall(pair, direction, gbps, f"its port and its PCIe links allow {expected:g}")


def slow_rails(observed: Observations) -> list[Pair]:
    """The rails to time again, each alone."""
    return list({(s.pair.gpu, s.pair.nic): s.pair for s in shortfalls(Machine(observed))}.values())
