"""Reads a port's counters once, as a worker does around a stream. `model/counters.py` has their table."""

from gpurdma.host.files import read_int
from gpurdma.model.counters import COUNTERS, Signal, name_of


def read_counters(port: str, *signals: Signal) -> dict[str, int]:
    """Read those counters of these signals that the port has, by their names."""
    files = [file for file, counter in COUNTERS.items() if counter.signal in signals]
    counts = {name_of(file): read_int(f"{port}/{file}") for file in files}
    return {name: count for name, count in counts.items() if count is not None}
