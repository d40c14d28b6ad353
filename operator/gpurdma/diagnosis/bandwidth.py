"""What rate a rail should reach, and which rails fall short."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from statistics import median
from typing import Literal, NamedTuple

from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.rails import kind, shares_switch
from gpurdma.model.observations import Link, Nic, Observations, Pair
from gpurdma.model.views import shows_own_gpu

_PCIE_PAYLOAD_SHARE = 0.88
SHARE_OF_LIKE_RAILS = 0.8
SHARE_OF_USUAL = 0.8
SHARE_OF_EXPECTED = 0.6
_COARSE_SHARE = 0.2
"""For a NIC of which no loopback figure is public."""
_FAR_SHARE = 0.1
"""For a rail whose bytes pass a CPU, where sound machines have been seen at a quarter."""
FASTEST_PUBLIC_LOOPBACK_GBPS = 400


class Yardstick(NamedTuple):
    """A rate that a rail is held against, and the share of it that the rail must reach."""

    source: Literal["like rails", "usual", "hardware"]
    gbps: float
    share: float


@dataclass(frozen=True)
class Shortfall:
    """One direction of one rail that is too slow."""

    pair: Pair
    direction: str
    gbps: float
    yardstick: Yardstick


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


def _expected_when_timed(pair: Pair) -> float | None:
    return pair.bandwidth.expected_gbps if pair.bandwidth else None


def _best_pairs(machine: Machine) -> list[Pair]:
    """List the timed rails. Away from switches a NIC serves GPUs that it is not meant for, so there its best counts."""
    timed = [pair for pair in machine.rail_pairs if rates(pair)]
    fastest_last = sorted(timed, key=lambda pair: slowest_gbps(pair) or 0)
    best = {pair.nic: pair for pair in fastest_last}
    return [pair for pair in timed if shares_switch(pair) or best[pair.nic] is pair]


def _borrowed(machine: Machine) -> set[tuple[str, str]]:
    """Find the GPUs and NICs whose figure may be low only because the NIC's own GPU was not timed."""
    host = machine.host
    lacks_a_gpu = bool(host.excluded_gpus or host.vfio_gpus or host.empty_gpu_slots)
    timed = {(pair.gpu, pair.nic) for pair in machine.rail_pairs if rates(pair)}
    partly_timed = {nic for gpu in machine.gpus for nic in gpu.rail_names if (gpu.pci, nic) not in timed}

    def is_borrowed(pair: Pair) -> bool:
        if shares_switch(pair) or shows_own_gpu(slowest_gbps(pair) or 0, _expected_when_timed(pair)):
            return False
        return lacks_a_gpu or pair.nic in partly_timed

    return {(pair.gpu, pair.nic) for pair in machine.rail_pairs if is_borrowed(pair)}


def timed_rails(machine: Machine) -> list[Pair]:
    """List the rails whose figures count. Where a VM hides the distances, one that may be a far GPU's does not."""
    unknown = _borrowed(machine) if machine.host.virtual_topology else set()
    return [pair for pair in _best_pairs(machine) if (pair.gpu, pair.nic) not in unknown]


def _peer_group(nic: Nic, pair: Pair) -> Hashable:
    """Give what the rails have in common whose rates can be compared with this one's."""
    distance = "switch" if shares_switch(pair) else pair.distance
    return kind(nic), nic.gbps, distance


def _medians_of_like_rails(machine: Machine) -> dict[tuple[Hashable, str], float]:
    """Find the median rate of each peer group, in each direction."""
    figures: dict[tuple[Hashable, str], list[float]] = defaultdict(list)
    for pair in timed_rails(machine):
        for direction, gbps in rates(pair).items():
            figures[_peer_group(machine.nic(pair), pair), direction].append(gbps)
    return {group: median(of_group) for group, of_group in figures.items()}


def hardware_floor(nic: Nic, expected: float | None, *, is_near: bool) -> Yardstick | None:
    """Give the least that a rail's hardware must reach. A software NIC's rate is that of the CPU, so it has none."""
    if not expected or nic.software:
        return None
    if not is_near:
        return Yardstick("hardware", expected, _FAR_SHARE)
    is_known = has_public_figures(nic) and expected <= FASTEST_PUBLIC_LOOPBACK_GBPS
    return Yardstick("hardware", expected, SHARE_OF_EXPECTED if is_known else _COARSE_SHARE)


def shortfalls(machine: Machine) -> Iterator[Shortfall]:
    """Find each direction of a rail that is slow beside its peers, its own past, or what its hardware allows."""
    like_rails = _medians_of_like_rails(machine)
    borrowed = _borrowed(machine)

    def yardsticks(pair: Pair, direction: str) -> Iterator[Yardstick]:
        nic = machine.nic(pair)
        is_borrowed = (pair.gpu, pair.nic) in borrowed
        if not (is_borrowed and machine.host.virtual_topology):
            yield Yardstick("like rails", like_rails[_peer_group(nic, pair), direction], SHARE_OF_LIKE_RAILS)
        rail = machine.in_baseline(pair.nic)
        if rail and rail.usual_gbps and not is_borrowed and not nic.software:
            yield Yardstick("usual", rail.usual_gbps, SHARE_OF_USUAL)
        is_near = shares_switch(pair) or bool(machine.host.virtual_topology and not is_borrowed)
        if floor := hardware_floor(nic, _expected_when_timed(pair), is_near=is_near):
            yield floor

    for pair in _best_pairs(machine):
        for direction, gbps in rates(pair).items():
            missed = [one for one in yardsticks(pair, direction) if gbps < one.share * one.gbps]
            if missed:
                yield Shortfall(pair, direction, gbps, missed[0])


def was_repeated(pair: Pair) -> bool:
    """Say whether a pair's stream was a second one. A report that does not tell is believed."""
    return pair.bandwidth is not None and pair.bandwidth.alone is not False


def confirmed_shortfalls(machine: Machine) -> list[Shortfall]:
    """List the shortfalls that were seen twice. Away from switches, a repeat with any GPU speaks for the NIC's best."""
    far = [pair for pair in machine.rail_pairs if rates(pair) and not shares_switch(pair)]
    repeated = {pair.nic for pair in far if was_repeated(pair)}
    return [
        short
        for short in shortfalls(machine)
        if was_repeated(short.pair) or (short.pair.nic in repeated and not shares_switch(short.pair))
    ]


def failed_streams(machine: Machine) -> list[Pair]:
    """List the rails whose stream failed. Where a VM hides whose a NIC is, it need only serve one GPU well."""
    excused = {pair.nic for pair in timed_rails(machine)} if machine.host.virtual_topology else set()
    failed = [pair for pair in machine.rail_pairs if pair.bandwidth and pair.bandwidth.error]
    return [pair for pair in failed if pair.nic not in excused]


def links_degraded_under_load(machine: Machine) -> Iterator[tuple[Pair, Link]]:
    """Find the links of GPUs that were degraded during a stream. Through a Grace CPU, a rail does not cross them."""
    for gpu in machine.gpus:
        for pair in machine.rails[gpu.pci]:
            if pair.bandwidth and (shares_switch(pair) or not gpu.on_grace):
                yield from ((pair, link) for link in pair.bandwidth.degraded_links or [])


def slow_rails(observed: Observations) -> list[Pair]:
    """List the rails to time again, each alone: those that were slow, that failed, or whose GPU's link was degraded."""
    machine = Machine(observed)
    doubted = [shortfall.pair for shortfall in shortfalls(machine)]
    doubted += failed_streams(machine)
    doubted += [pair for pair, _ in links_degraded_under_load(machine)]
    return list({(pair.gpu, pair.nic): pair for pair in doubted}.values())
