"""Mooncake's variables, read as Mooncake 0.3.12 reads them.

The sources are environ.cpp, config.cpp, topology.cpp, transfer_engine_impl.cpp and rdma_context.cpp.
"""

from collections.abc import Iterator

from gpurdma.diagnosis.libraries.process import Conflict, Process
from gpurdma.diagnosis.libraries.rules import (
    NO_DMABUF,
    STRICT_ORDERING,
    GidVariable,
    Rule,
    Switch,
    amd_without_peermem,
    atoi,
    device_names,
    effect_of_choice,
)

_GID_INDEXES = range(256)


def setting(value: str) -> int | str:
    """Read a switch as 0 or 1, and an index as its number. Any other value stays as it is."""
    word = value.strip().lower()
    if word in ("true", "yes", "on", "enable"):
        return 1
    if word in ("false", "no", "off", "disable"):
        return 0
    return atoi(word) if word.isdecimal() else value


def names_in(value: str) -> list[str]:
    """Split a list of devices. Spaces round a name do not count."""
    return [name.strip() for name in value.split(",") if name.strip()]


def _forced_tcp(process: Process) -> Iterator[Conflict]:
    """Find an MC_FORCE_TCP. Mooncake asks only whether it is set, so that 0 is as bad as 1."""
    if "MC_FORCE_TCP" in process.env:
        remedy = "Remove MC_FORCE_TCP: an empty value or 0 still sets it."
        yield Conflict("MC_FORCE_TCP", "makes Mooncake use TCP, whatever its value", remedy=remedy)


def _protocol(process: Process) -> Iterator[Conflict]:
    """Find a MOONCAKE_PROTOCOL of TCP. The store heeds it, while the engine alone still takes any NIC it finds."""
    protocol = process.env.get("MOONCAKE_PROTOCOL")
    if protocol == "tcp":
        better = "efa" if process.efa else "rdma"
        yield Conflict("MOONCAKE_PROTOCOL", "asks Mooncake for TCP", better, severity="warning")


def _devices(process: Process) -> Iterator[Conflict]:
    """Find an MC_TE_FILTERS that leaves a GPU without a rail."""
    names = names_in(process.env.get("MC_TE_FILTERS") or "")
    chosen = [port for port in process.ports if port.device in names]
    if names and (effect := effect_of_choice(process, chosen, "Mooncake uses TCP")):
        yield Conflict("MC_TE_FILTERS", effect, device_names(process.rail_ports))


def _nvidia_without_dmabuf(process: Process) -> bool:
    return not process.amd and process.verdict.dmabuf is False and bool(process.verdict.peermem)


def _gid_index(value: str) -> int | None:
    return atoi(value) if atoi(value) in _GID_INDEXES else None


RULES: list[Rule] = [
    _forced_tcp,
    _protocol,
    _devices,
    Switch(
        "WITH_NVIDIA_PEERMEM",
        lambda value: setting(value) == 0,
        "makes Mooncake use dma-buf, which does not work on this node",
        "1",
        _nvidia_without_dmabuf,
    ),
    Switch("MOONCAKE_DISABLE_HIP_DMABUF", lambda value: value != "0", NO_DMABUF, "0", amd_without_peermem),
    Switch(
        "MC_IB_PCI_RELAXED_ORDERING", lambda value: atoi(value) == 0, STRICT_ORDERING, "1", severity="warning"
    ),
]
READS = ("MC_FORCE_TCP", "MOONCAKE_PROTOCOL", "MC_TE_FILTERS")
GIDS = (GidVariable("MC_GID_INDEX", _gid_index, "-1"), GidVariable("NCCL_IB_GID_INDEX", _gid_index, "-1"))
