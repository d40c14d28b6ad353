"""Whether others are using a port, by the counters in sysfs of every function of its card."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

LONG_WATCH_SECONDS = 1.5
"""A job can be silent while it computes a step, so a port is watched for this long before any GPU is opened."""
SHORT_WATCH_SECONDS = 0.1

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
_QUIET_BYTES_A_SECOND = 12.5e6
"""0.1 Gb/s, which is under 1% of any rail."""
_CACHE_SECONDS = 0.015
"""The kernel answers from the last 10 ms, in which the probe's own traffic may lie."""
_LAG_SECONDS = {"bnxt_en": 1.1}
"""By the driver of the NIC's PCI function, where its counters are older than that. Broadcom's are written each second."""


def _counts(counters: dict[Path, int]) -> dict[Path, int]:
    counts = {}
    for file, unit in counters.items():
        with suppress(OSError, ValueError):
            counts[file] = int(file.read_text()) * unit
    return counts


def _function(port: Path) -> Path:
    return port.parents[1] / "device"


def _lag(port: Path) -> float:
    driver = (_function(port) / "driver").resolve().name
    return _LAG_SECONDS.get(driver, _CACHE_SECONDS)


def _other_functions(port: Path) -> list[Path]:
    """List the other PCI functions of this physical port. No function's counters include another's traffic."""
    own = _function(port).resolve()
    physical = (own / "physfn").resolve() if (own / "physfn").exists() else own
    functions = [physical, *(link.resolve() for link in physical.glob("virtfn*"))]
    return [function for function in functions if function != own]


def _is_out_of_sight(function: Path) -> bool:
    """Say whether a pod or a virtual machine has this function, so that its traffic cannot be counted here."""
    folders = [folder for folder in (function / "infiniband", function / "net") if folder.is_dir()]
    if folders:
        # A device that moves into another network namespace leaves its folder empty.
        return not all(any(folder.iterdir()) for folder in folders)
    # vfio enables a function only while a virtual machine has it open.
    return any(_counts({function / "enable": 1}).values())


def _counters(port: Path) -> dict[Path, int]:
    """List the files that count this physical port's traffic, each with the bytes that one count stands for."""
    others = _other_functions(port)
    ports = [port, *(found for other in others for found in other.glob(f"infiniband/*/ports/{port.name}"))]
    counters = {folder / name: unit for folder in ports for name, unit in _BYTES_A_COUNT.items()}
    # TCP on the same port is counted apart.
    for function in (_function(port), *others):
        counters |= dict.fromkeys(function.glob("net/*/statistics/[rt]x_bytes"), 1)
    return counters


def quiet_ports(ports: Collection[Path], seconds: float, *, after_our_stream: bool = False) -> set[Path]:
    """Watch these ports' folders together, and find those that are shown to carry no traffic."""
    countable = [port for port in ports if has_counters(port)]
    countable = [port for port in countable if not any(map(_is_out_of_sight, _other_functions(port)))]
    if not countable:
        return set()
    lag = max(map(_lag, countable))
    seconds = max(seconds, lag)
    counters = {port: _counters(port) for port in countable}
    time.sleep(lag if after_our_stream else _CACHE_SECONDS)
    before = {port: _counts(counters[port]) for port in countable}
    time.sleep(seconds)

    def stood_still(port: Path) -> bool:
        after = _counts(counters[port])
        growth = [after.get(file, -1) - count for file, count in before[port].items()]
        was_read = any(port / name in before[port] for name in _BYTES_A_COUNT)
        return was_read and all(0 <= grown <= _QUIET_BYTES_A_SECOND * seconds for grown in growth)

    return set(filter(stood_still, countable))


def has_counters(port: Path) -> bool:
    return any((port / name).exists() for name in _BYTES_A_COUNT)
