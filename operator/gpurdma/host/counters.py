"""The names of a port's counters in each driver, by what they count. A worker imports this, so it is free of pydantic."""

from collections.abc import Mapping
from typing import Literal

from gpurdma.host.files import read_int

Signal = Literal["link error", "gap", "timeout"]

COUNTERS: Mapping[str, Signal] = {
    # mlx5
    "counters/symbol_error": "link error",
    "counters/port_rcv_errors": "link error",
    "counters/link_error_recovery": "link error",
    "counters/local_link_integrity_errors": "link error",
    "counters/excessive_buffer_overrun_errors": "link error",
    "hw_counters/rx_icrc_encapsulated": "link error",
    "hw_counters/packet_seq_err": "gap",
    "hw_counters/local_ack_timeout_err": "timeout",
    # bnxt_re
    "hw_counters/rx_roce_errors": "link error",
    "hw_counters/seq_err_naks_rcvd": "gap",
    "hw_counters/to_retransmits": "timeout",
    # soft-RoCE. Its completer_retry_err creeps on a healthy link.
    "hw_counters/rcvd_seq_err": "gap",
}
"""By their files below the port's folder.

A link error is seen at the port itself. A gap is one that the receiver found in what this port sent, however many
packets it spans. EFA's retransmissions are left out, as it makes them on a healthy fabric.
"""


def read_counters(port: str, *signals: Signal) -> dict[str, int]:
    """Read those counters of these signals that the port has, by their names."""
    files = [file for file, signal in COUNTERS.items() if signal in signals]
    counts = {file.rpartition("/")[2]: read_int(f"{port}/{file}") for file in files}
    return {name: count for name, count in counts.items() if count is not None}


def growth(before: Mapping[str, int], after: Mapping[str, int]) -> dict[str, int]:
    """Give how much each counter grew, of those that did. One that fell was reset, and shows nothing."""
    return {name: after[name] - count for name, count in before.items() if after.get(name, count) > count}
