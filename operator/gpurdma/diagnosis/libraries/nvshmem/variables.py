"""NVSHMEM's variables, read as NVSHMEM 3.4.5 reads them. The sources are env_defs.h, transport.cpp and ibrc.cpp."""

import re
from collections.abc import Iterator

from gpurdma.diagnosis.libraries.process import Conflict, Port, Process
from gpurdma.diagnosis.libraries.rules import (
    NO_DMABUF,
    GidVariable,
    Rule,
    Switch,
    atoi,
    effect_of_choice,
    port_names,
    without_peermem,
)

DEEP_EP = r"deep_?ep"
_TRANSPORTS = ("ibrc", "ibdevx", "ucx", "libfabric")


def is_on(value: str) -> bool:
    """Read a switch. Only its first letter counts, so that `off` turns it on."""
    return not value.startswith(("0", "N", "n", "F", "f"))


def setting(value: str) -> str:
    """Read an advised value. A name's case does not count, and a switch has several spellings."""
    word = value.lower()
    return "1" if word in ("y", "yes", "on", "true") else word


def _transport(process: Process) -> str:
    return (process.env.get("NVSHMEM_REMOTE_TRANSPORT") or "").lower()


def _has_ibgda(process: Process) -> bool:
    """Say whether the GPU drives the NIC itself, or may. DeepEP turns that on, whatever the container has."""
    value = process.env.get("NVSHMEM_IB_ENABLE_IBGDA", "0")
    is_deep_ep = re.search(DEEP_EP, " ".join([*process.command, *process.mapped]), re.IGNORECASE)
    return value is None or is_on(value) or bool(is_deep_ep)


def _no_transport(process: Process) -> Iterator[Conflict]:
    """Find an NVSHMEM_REMOTE_TRANSPORT that names none, where IBGDA does not take its place."""
    is_set = process.env.get("NVSHMEM_REMOTE_TRANSPORT") is not None
    if is_set and _transport(process) not in _TRANSPORTS and not (_has_ibgda(process) and process.mlx5):
        better = "libfabric" if process.efa else "ibrc"
        yield Conflict("NVSHMEM_REMOTE_TRANSPORT", "leaves NVSHMEM no transport between nodes", better)


def _matches(entry: str, port: Port) -> bool:
    """Say whether an entry, as NAME, NAME:PORT or NAME:PORT:COUNT, matches a port. A name is matched whole."""
    name, *numbers = entry.split(":")
    return name == port.device and (not numbers or atoi(numbers[0]) in (-1, port.number))


def _devices(process: Process) -> Iterator[Conflict]:
    """Find a list of NICs that leaves a GPU without a rail. vLLM can add each worker's own to it."""
    name = "NVSHMEM_HCA_LIST" if "NVSHMEM_HCA_LIST" in process.env else "NVSHMEM_HCA_PE_MAPPING"
    setting = process.env.get(name)
    if not setting or process.efa or name in (process.env.get("VLLM_NIC_SELECTION_VARS") or ""):
        return
    entries = setting.removeprefix("^").split(",")
    leaves_out = setting.startswith("^") and name == "NVSHMEM_HCA_LIST"
    chosen = [port for port in process.ports if any(_matches(entry, port) for entry in entries) != leaves_out]
    if effect := effect_of_choice(process, chosen, "NVSHMEM cannot reach another node"):
        yield Conflict(name, effect, port_names(process.rail_ports))


def _lacks_mlx5(process: Process) -> bool:
    return not process.mlx5


def _gid_index(value: str) -> int | None:
    return atoi(value) if atoi(value) >= 0 else None


def runs_on(process: Process) -> list[str]:
    """Name the library that its transport uses."""
    return [name for name in ("ucx", "libfabric") if name == _transport(process)]


RULES: list[Rule] = [
    _no_transport,
    _devices,
    Switch("NVSHMEM_IB_DISABLE_DMABUF", is_on, NO_DMABUF, "0", without_peermem),
    Switch(
        "NVSHMEM_IB_ENABLE_IBGDA",
        is_on,
        "asks for IBGDA, which works only on mlx5",
        "0",
        _lacks_mlx5,
        "warning",
    ),
]
READS = ("NVSHMEM_REMOTE_TRANSPORT", "NVSHMEM_HCA_LIST", "NVSHMEM_HCA_PE_MAPPING")
GID = GidVariable("NVSHMEM_IB_GID_INDEX", _gid_index, "-1")
