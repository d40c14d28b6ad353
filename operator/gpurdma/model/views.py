"""Reads a stored status as plain JSON, for the operator and the commands that look at a whole fleet.

To validate thousands of reports would take longer than to fetch them, and one from a newer version must still be
read. So a value of the wrong type reads as empty.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpurdma.model.vocabulary import SHARES_SWITCH

_LONGEST_WORD = 72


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


def rail_rates(status: Mapping[str, Any]) -> list[RailRate]:
    """Gives the rates that count for the verdict, which are those of `diagnosis.bandwidth.timed_rails`.

    Away from switches a NIC is a rail of GPUs that it is not meant for, so there only its best pair counts.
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
    return [rate for rate, shares_switch in timed if shares_switch or best[rate.nic] is rate]


def _rate_of(pair: Mapping[str, Any]) -> RailRate | None:
    bandwidth = mapping(pair["bandwidth"])
    directions = [number(bandwidth.get("writeGbps")), number(bandwidth.get("readGbps"))]
    figures = [gbps for gbps in directions if gbps is not None]
    if not figures:
        return None
    expected = number(bandwidth.get("expectedGbps"))
    return RailRate(word(pair.get("gpu")), word(pair.get("nic")), min(figures), expected)
