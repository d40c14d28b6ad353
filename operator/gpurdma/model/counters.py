"""The counters of each driver's ports, and what each one means. A worker imports this, so it is free of pydantic.

Those that merely count traffic are not here, and so the agent never reads them.
"""

from collections.abc import Mapping
from typing import Final, Literal, NamedTuple

Signal = Literal["drop", "link error", "gave up", "timeout", "gap", "loss", "resent", "congestion"]
"""What a counter's growth says.

A link error is seen at the port itself. A gap is one that the receiver found in what this port sent, however many
packets it spans, and a loss is one that this port found in what it received.
What is `resent` moves on a healthy link too.
"""


class Counter(NamedTuple):
    """One row of the table."""

    signal: Signal
    maximum: int | None = None
    """Where a narrow counter stops."""


CARRIER_DROPS: Final = "net/carrier_down_count"
"""It lies in the folder of the port's network interface. All others lie in the port's."""

COUNTERS: Final = {
    # Ethernet of any vendor
    CARRIER_DROPS: Counter("drop"),
    # InfiniBand's standard counters, which mlx5 has
    "counters/link_downed": Counter("drop", 0xFF),
    "counters/symbol_error": Counter("link error", 0xFFFF),
    "counters/port_rcv_errors": Counter("link error", 0xFFFF),
    "counters/link_error_recovery": Counter("link error", 0xFF),
    "counters/local_link_integrity_errors": Counter("link error", 0xF),
    "counters/excessive_buffer_overrun_errors": Counter("link error", 0xF),
    # mlx5
    "hw_counters/rx_icrc_encapsulated": Counter("link error"),
    "hw_counters/req_transport_retries_exceeded": Counter("gave up"),
    "hw_counters/local_ack_timeout_err": Counter("timeout"),
    "hw_counters/packet_seq_err": Counter("gap"),
    "hw_counters/implied_nak_seq_err": Counter("loss"),
    "hw_counters/roce_adp_retrans": Counter("resent"),
    "hw_counters/out_of_sequence": Counter("loss"),
    "hw_counters/np_ecn_marked_roce_packets": Counter("congestion"),
    # bnxt_re
    "hw_counters/rx_roce_errors": Counter("link error"),
    "hw_counters/max_retry_exceeded": Counter("gave up"),
    "hw_counters/to_retransmits": Counter("timeout"),
    "hw_counters/seq_err_naks_rcvd": Counter("gap"),
    "hw_counters/oos_drop_count": Counter("loss"),
    "hw_counters/rx_ecn_marked_pkts": Counter("congestion"),
    # EFA
    "hw_counters/unresponsive_remote_events": Counter("gave up"),
    "hw_counters/retrans_timeout_events": Counter("resent"),
    "hw_counters/retrans_pkts": Counter("resent"),
    "hw_counters/rx_drops": Counter("loss"),
    # soft-RoCE
    "hw_counters/link_downed": Counter("drop"),
    "hw_counters/retry_exceeded_err": Counter("gave up"),
    "hw_counters/completer_retry_err": Counter("resent"),
    "hw_counters/rcvd_seq_err": Counter("gap"),
    "hw_counters/out_of_seq_request": Counter("loss"),
}

URGENT: Final = ("drop", "gave up", "timeout")
"""These lead to a fault's name, so they are read more often than the others."""

_DROP_COUNTERS: Final = [path for path, counter in COUNTERS.items() if counter.signal == "drop"]


def name_of(path: str) -> str:
    """Give the name under which someone would search for a counter."""
    return path.rpartition("/")[2]


def growth(before: Mapping[str, int], after: Mapping[str, int]) -> dict[str, int]:
    """Say by how much each counter has grown. One that fell was reset or has wrapped, and only starts anew."""
    return {path: value - before[path] for path, value in after.items() if value > before.get(path, value)}


def of_signal(grown: Mapping[str, int], signal: Signal) -> dict[str, int]:
    """Pick the counters of one signal."""
    return {path: amount for path, amount in grown.items() if COUNTERS[path].signal == signal}


def drop_counter(before: Mapping[str, int], after: Mapping[str, int]) -> str | None:
    """Choose the one counter that tells of a port's drops between two readings. One at its maximum cannot."""
    for path in _DROP_COUNTERS:
        if path in after and path in before and before[path] != COUNTERS[path].maximum:
            return path
    return None


def saturated(values: Mapping[str, int]) -> str | None:
    """Name a counter that stands at its maximum, where the worst link looks quiet."""
    for path, value in values.items():
        if value and path in COUNTERS and value == COUNTERS[path].maximum:
            return name_of(path)
    return None
