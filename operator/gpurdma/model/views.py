"""Reads a stored status as plain JSON, for the operator and the commands that look at a whole fleet.

To validate thousands of reports would take longer than to fetch them, and one from a newer version must still be
read. So a value of the wrong type reads as empty.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpurdma.model.vocabulary import SHARES_SWITCH

_LONGEST_WORD = 72
_SHARE_THAT_SHOWS_OWN_GPU = 0.8


class RailRate(NamedTuple):
    """The rate between a GPU and one of its rails, in Gb/s."""

    gpu: str
    nic: str
    gbps: float
    """In the slower direction."""
    expected_gbps: float | None


def mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def sequence(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def mappings(value: object) -> list[dict[str, Any]]:
    return [item for item in sequence(value) if isinstance(item, dict)]


def word(value: object) -> str:
    return value[:_LONGEST_WORD] if isinstance(value, str) else ""


def number(value: object) -> float | None:
    return value if isinstance(value, int | float) else None


def shows_own_gpu(gbps: float, expected_gbps: float | None) -> bool:
    """Say whether a NIC's rate is so near what its hardware allows that no other GPU could give a much better one."""
    return bool(expected_gbps and gbps >= _SHARE_THAT_SHOWS_OWN_GPU * expected_gbps)


def rail_rates(status: Mapping[str, Any]) -> list[RailRate]:
    """Gives the rates that count for the verdict, which are those of `diagnosis.bandwidth.timed_rails`.

    Away from switches a NIC is a rail of GPUs that it is not meant for, so there only its best pair counts. Where
    a VM hides the distances, that one does not count either if it may be a far GPU's.
    """
    rails = {word(gpu.get("pci")): sequence(gpu.get("rails")) for gpu in mappings(status.get("gpus"))}
    timed: list[tuple[RailRate, bool]] = []
    best: dict[str, RailRate] = {}
    for pair in mappings(status.get("pairs")):
        rate = _rate_of(pair) if "bandwidth" in pair else None
        if rate is None or rate.nic not in rails.get(rate.gpu, []):
            continue
        timed.append((rate, pair.get("distance") in SHARES_SWITCH))
        if rate.nic not in best or rate.gbps >= best[rate.nic].gbps:
            best[rate.nic] = rate
    doubted = _timed_without_a_gpu(mapping(status.get("host")), rails, [rate for rate, _ in timed])

    def speaks_for_its_nic(rate: RailRate) -> bool:
        is_sure = rate.nic not in doubted or shows_own_gpu(rate.gbps, rate.expected_gbps)
        return best[rate.nic] is rate and is_sure

    return [rate for rate, shares_switch in timed if shares_switch or speaks_for_its_nic(rate)]


def _timed_without_a_gpu(
    host: Mapping[str, Any], rails: Mapping[str, list[Any]], timed: list[RailRate]
) -> set[str]:
    """Find the NICs of a virtual topology that were not timed with each GPU that may be their own."""
    if not host.get("virtualTopology"):
        return set()
    if any(host.get(lacking) for lacking in ("excludedGpus", "vfioGpus", "emptyGpuSlots")):
        return {rate.nic for rate in timed}
    with_figure = {(rate.gpu, rate.nic) for rate in timed}
    return {nic for gpu, nics in rails.items() for nic in map(word, nics) if (gpu, nic) not in with_figure}


def _rate_of(pair: Mapping[str, Any]) -> RailRate | None:
    bandwidth = mapping(pair["bandwidth"])
    directions = [number(bandwidth.get("writeGbps")), number(bandwidth.get("readGbps"))]
    figures = [gbps for gbps in directions if gbps is not None]
    if not figures:
        return None
    expected = number(bandwidth.get("expectedGbps"))
    return RailRate(word(pair.get("gpu")), word(pair.get("nic")), min(figures), expected)
