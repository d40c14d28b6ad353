"""Whether others are using a port, by its counters in sysfs."""

import time
from contextlib import suppress
from pathlib import Path

_BYTES_A_COUNT = {
    "counters/port_xmit_data": 4,
    "counters/port_rcv_data": 4,
    # EFA and bnxt_re
    "hw_counters/tx_bytes": 1,
    "hw_counters/rx_bytes": 1,
    # soft-RoCE
    "hw_counters/sent_pkts": 4096,
    "hw_counters/rcvd_pkts": 4096,
}
_RETRANSMISSIONS = ("packet_seq_err", "local_ack_timeout_err", "rcvd_seq_err")
"""A sender's, on mlx5 and on soft-RoCE. EFA's are left out, as it retransmits on a healthy fabric."""
_QUIET_BYTES_A_SECOND = 12.5e6
"""0.1 Gb/s, which is under 1% of any rail."""
_CACHE_SECONDS = 0.015
"""The kernel answers from the last 10 ms, in which the probe's own traffic may lie."""


def _counts(counters: dict[Path, int]) -> dict[Path, int]:
    counts = {}
    for file, unit in counters.items():
        with suppress(OSError, ValueError):
            counts[file] = int(file.read_text()) * unit
    return counts


def is_quiet(port: Path, seconds: float) -> bool:
    """Watches the port's folder for this long. A port that shows no RDMA counter is not known to be quiet."""
    rdma = {port / name: unit for name, unit in _BYTES_A_COUNT.items()}
    # TCP on the same port is counted apart.
    counters = rdma | dict.fromkeys(port.parents[1].glob("device/net/*/statistics/[rt]x_bytes"), 1)
    time.sleep(_CACHE_SECONDS)
    before = _counts(counters)
    if not before.keys() & rdma.keys():
        return False
    time.sleep(seconds)
    after = _counts(counters)
    most = _QUIET_BYTES_A_SECOND * seconds
    return all(0 <= after.get(file, -1) - count <= most for file, count in before.items())


def has_counters(port: Path) -> bool:
    return any((port / name).exists() for name in _BYTES_A_COUNT)


def retransmissions(port: Path) -> int:
    time.sleep(_CACHE_SECONDS)
    return sum(_counts({port / "hw_counters" / name: 1 for name in _RETRANSMISSIONS}).values())
