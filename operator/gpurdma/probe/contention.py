"""Compares what rails reach together with what each reaches alone, which shows a link that they share."""

from collections.abc import Mapping
from pathlib import Path

from gpurdma.host import pci
from gpurdma.host.topology import Way, shared_link, way_between
from gpurdma.model.observations import Pair
from gpurdma.model.observations.pair import Together
from gpurdma.model.resource import Status
from gpurdma.probe.results import Record, figure

Rail = tuple[str, str]
"""A GPU's address and a NIC's name."""
Figures = Mapping[Rail, float]

_SHARE_OF_RATE_ALONE = 0.8


def figures(records: Mapping[str, Record]) -> dict[Rail, float]:
    """Give the rate of each rail that these workers timed, in its slower direction."""
    found = {}
    for gpu, record in records.items():
        for nic, rates in record.rates.items():
            if gbps := min(filter(None, (rates["write"], rates["read"])), default=None):
                found[gpu, nic] = gbps
    return found


def _had_company(together: Figures) -> bool:
    """Say whether any rails ran at once. Those of one GPU take turns."""
    return len({gpu for gpu, _ in together}) > 1


def is_suspected(together: Figures, alone: Figures) -> bool:
    """Say whether a rail was slower beside the others than alone."""
    compared = together.keys() & alone.keys()
    return _had_company(together) and any(
        together[rail] < _SHARE_OF_RATE_ALONE * alone[rail] for rail in compared
    )


def _ways(root: Path, status: Status, loaded: Figures) -> dict[Rail, Way]:
    """Find the way through the PCI tree of each loaded rail."""
    functions = pci.functions(str(root.resolve()).rstrip("/"))
    nics = {nic.name: nic for nic in status.known_nics}
    ways = {}
    for gpu, name in loaded:
        ends = [functions[at] for at in (nics[name].pci, nics[name].data_direct) if at in functions]
        if gpu in functions and ends:
            ways[gpu, name] = way_between(functions[gpu], ends)
    return ways


def with_contention(root: Path, status: Status, own: Figures, first: Figures, second: Figures) -> Status:
    """Note on each pair whether the other rails slow it.

    `own` has each rail's final figure, and `first` and `second` those of the runs together. What an earlier probe
    found stands until all the rails that it concerns have been loaded together again.
    """
    loaded = second or first
    known = {
        (pair.gpu, pair.nic) for pair in status.known_pairs if pair.bandwidth and pair.bandwidth.together
    }
    may_clear = _had_company(loaded) and known <= loaded.keys()
    ways = _ways(root, status, second) if second else {}

    def noted(pair: Pair) -> Pair:
        rail = pair.gpu, pair.nic
        if pair.bandwidth is None or rail not in own or rail not in first:
            return pair
        best = max(first[rail], second.get(rail, 0))
        if best >= _SHARE_OF_RATE_ALONE * own[rail]:
            return pair.but(bandwidth=pair.bandwidth.but(together=None)) if may_clear else pair
        if rail not in second:
            return pair
        uplink, on_the_way = shared_link(ways[rail], ways.values()) if rail in ways else (None, False)
        together = Together(gbps=figure(best), uplink=uplink, on_the_way=on_the_way or None)
        return pair.but(bandwidth=pair.bandwidth.but(together=together))

    return status.but(pairs=list(map(noted, status.known_pairs)))
