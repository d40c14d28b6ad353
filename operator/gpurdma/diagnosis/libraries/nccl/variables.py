"""NCCL's variables, read as NCCL 2.30.7 reads them. RCCL 2.21 reads these alike.

The sources are misc/param.cc, misc/utils.cc, plugin/net.cc, graph/paths.cc and transport/net_ib/.
"""

import re
from collections.abc import Iterator

from gpurdma.diagnosis.findings.warnings import gpus_sending_through_a_peer
from gpurdma.diagnosis.libraries.process import Conflict, Port, Process
from gpurdma.diagnosis.libraries.rules import (
    NO_DMABUF,
    STRICT_ORDERING,
    GidVariable,
    Rule,
    Switch,
    atoi,
    device_names,
    effect_of_choice,
    on_efa,
    strtoll,
    without_peermem,
)
from gpurdma.model.observations import Gpu, Pair
from gpurdma.model.text import listed

_LEVELS = ("LOC", "NVL", "NVB", "C2C", "PIX", "PXB", "P2C", "PXN", "PHB", "SYS")
"""NCCL's names for a distance, the nearest first. P2C is a NIC on the CPU of a Grace superchip."""
_NUMBERED_LEVELS = ("LOC", "PIX", "PXB", "PHB", "SYS")
_MOST_ENTRIES = 32

_PLUGINS = re.compile(
    r"ibext|ucx|(aws )?libfabric|ofi|gib|fastrak|gpudirect|spcx|sharp|rccl-|rocm-|ib-cast|uccl", re.IGNORECASE
)
"""How the names of the well-known network plugins start."""
_NO_PLUGINS = re.compile(
    r"|\W.*|.*\W|roce(v2)?|rdma|infiniband|verbs|tcp|sockets|efa", re.IGNORECASE | re.DOTALL
)
"""What people give for a network, and no plugin is called."""


def number(value: str) -> int | None:
    """Read a numeric variable. One that is empty or too large keeps its default, which is None here."""
    return strtoll(value) if value else None


def _is_zero(value: str) -> bool:
    return number(value) == 0


def _title(process: Process) -> str:
    return "RCCL" if process.amd else "NCCL"


def _network(process: Process) -> Iterator[Conflict]:
    """Find an NCCL_NET that names no network of RDMA."""
    name = process.env.get("NCCL_NET")
    if name is None:
        return
    title = _title(process)
    better = "AWS Libfabric" if process.efa else "IB"
    fails = f"names no network that {title} has, so it fails to start"
    if name.lower() == "ib":
        if process.efa:
            yield Conflict("NCCL_NET", f"keeps {title} from EFA", better)
    elif name.lower() == "socket":
        yield Conflict("NCCL_NET", f"makes {title} use TCP", better)
    elif _NO_PLUGINS.fullmatch(name) or (
        _loads_no_plugin(process.env.get("NCCL_NET_PLUGIN")) and not process.efa
    ):
        yield Conflict("NCCL_NET", fails, better)
    elif not _PLUGINS.match(name):
        yield Conflict("NCCL_NET", f"{fails} unless a plugin has that name", better, severity="warning")


def _loads_no_plugin(value: str | None) -> bool:
    return value is not None and value.lower() in ("", "none")


def _uses_verbs(process: Process) -> bool:
    """Say whether NCCL_IB_* holds. Another network plugin, as EFA needs, has variables of its own."""
    name = (process.env.get("NCCL_NET") or "").lower()
    return not process.efa and (name in ("", "ib", "socket") or name.startswith("ibext"))


def _without_verbs(process: Process) -> str:
    """Say what NCCL does when its verbs transport has no device."""
    insists = (process.env.get("NCCL_NET") or "").lower().startswith("ib")
    return f"{_title(process)} {'fails to start' if insists else 'uses TCP'}"


def _disabled(process: Process) -> Iterator[Conflict]:
    if _uses_verbs(process) and number(process.env.get("NCCL_IB_DISABLE") or ""):
        yield Conflict("NCCL_IB_DISABLE", f"turns RDMA off, so {_without_verbs(process)}", "0")


def _matches(entry: str, port: Port, *, exact: bool) -> bool:
    """Say whether one entry of NCCL_IB_HCA, as NAME or NAME:PORT, matches a port.

    After a bare colon the port is 0, which no NIC has. Only from 2.30.7 does it mean any.
    """
    name, colon, wanted_port = entry.partition(":")
    name_matches = port.device == name if exact else port.device.startswith(name)
    return name_matches and (not colon or atoi(wanted_port) in (-1, port.number))


def selects(setting: str, port: Port) -> bool:
    """Say whether NCCL_IB_HCA selects a port.

    A leading ^ leaves out, and then a = asks for whole names. Spaces, quotes and stars are part of a name.
    """
    names = setting.removeprefix("^")
    entries = [entry for entry in names.removeprefix("=").split(",") if entry.partition(":")[0]]
    exact = names.startswith("=")
    matches = not entries or any(_matches(entry, port, exact=exact) for entry in entries[:_MOST_ENTRIES])
    return matches != setting.startswith("^")


def _devices(process: Process) -> Iterator[Conflict]:
    """Find an NCCL_IB_HCA that leaves a GPU without a rail. That only slows it, if GPUDirect reaches another NIC."""
    setting = process.env.get("NCCL_IB_HCA")
    if setting is None or not _uses_verbs(process):
        return
    chosen = [port for port in process.ports if selects(setting, port)]
    if effect := effect_of_choice(process, chosen, _without_verbs(process)):
        is_slow = all(
            any(_reaches(process, gpu, port) for port in chosen) for gpu in process.stranded(chosen)
        )
        better = f"={device_names(process.rail_ports)}"
        yield Conflict("NCCL_IB_HCA", effect, better, severity="warning" if is_slow else "error")


def _set_level(process: Process) -> str | None:
    """Read NCCL_NET_GDR_LEVEL. NCCL knows a name only in capitals, and ignores what it does not know."""
    value = process.env.get("NCCL_NET_GDR_LEVEL") or ""
    if value in _LEVELS:
        return value
    if value == "XGMI" and process.amd:
        return "NVL"
    if re.match("[0-9]", value):
        position = strtoll(value)
        return "SYS" if position is None or position >= len(_NUMBERED_LEVELS) else _NUMBERED_LEVELS[position]
    return None


def _level(process: Process) -> int:
    """Find how far from a GPU a NIC may be, for NCCL to use GPUDirect with it."""
    default = "PXB" if _is_zero(process.env.get("NCCL_NET_GDR_C2C") or "") else "P2C"
    return _LEVELS.index(_set_level(process) or default)


def _distance(gpu: Gpu, pair: Pair) -> int:
    """Give a pair's distance as NCCL counts it. One that is not known may be the least."""
    if pair.distance is None or pair.nested_switches:
        return _LEVELS.index("PIX")
    if pair.distance in ("PHB", "NODE"):
        return _LEVELS.index("P2C" if gpu.on_grace else "PHB")
    return _LEVELS.index(pair.distance)


def _reaches(process: Process, gpu: Gpu, port: Port) -> bool:
    """Say whether GPUDirect is shown to be allowed with a NIC that is not this GPU's rail."""
    pair = process.machine.pairs[gpu.pci].get(port.nic or "")
    return _level(process) >= (_distance(gpu, pair) if pair else _LEVELS.index("SYS"))


def _distances(process: Process) -> dict[str, int]:
    """Give each GPU's distance from its nearest rail. Over NVLink it can send through another of the job's GPUs."""
    machine = process.machine
    if process.efa or "NCCL_TOPO_FILE" in process.env:
        # A file, or the plugin for EFA, tells NCCL of a topology that is not seen here.
        return {gpu.pci: _LEVELS.index("PIX") for gpu in process.gpus}
    own = {
        gpu.pci: min(_distance(gpu, pair) for pair in machine.rails[gpu.pci])
        for gpu in process.gpus
        if machine.rails[gpu.pci]
    }
    linked = gpus_sending_through_a_peer(machine) & own.keys() if process.gpu_count > 1 else set()
    return own | dict.fromkeys(linked, min((own[gpu] for gpu in linked), default=0))


def _too_far(process: Process) -> Iterator[Conflict]:
    """Find a level that the rails lie beyond. Where none is set, the node's advice asks for one."""
    distances = _distances(process)
    beyond = process.surely_own([gpu for gpu in process.gpus if distances.get(gpu.pci, 0) > _level(process)])
    if not beyond or process.env.get("NCCL_NET_GDR_LEVEL", "") is None:
        return
    farthest = _LEVELS[max(distances[gpu.pci] for gpu in beyond)]
    better = {"PIX": "PXB", "P2C": "PHB"}.get(farthest, farthest)
    off = f"GPUDirect off for GPU {listed(gpu.pci for gpu in beyond)}, whose rail is at {farthest}"
    if _level(process) < _LEVELS.index("PIX"):
        yield Conflict("NCCL_NET_GDR_LEVEL", "turns GPUDirect off", better)
    elif _set_level(process):
        yield Conflict("NCCL_NET_GDR_LEVEL", f"turns {off}", better)
    elif farthest == "P2C":
        yield Conflict("NCCL_NET_GDR_C2C", f"turns {off}", "1")
    elif "NCCL_NET_GDR_LEVEL" in process.env:
        yield Conflict(
            "NCCL_NET_GDR_LEVEL", f"is no level that {_title(process)} knows, which leaves {off}", better
        )


def _has_data_direct(process: Process) -> bool:
    return bool(process.verdict.dmabuf) and any(nic.data_direct for nic in process.rails)


def _gid_index(value: str) -> int | None:
    index = number(value)
    return index if index is not None and index >= 0 else None


RULES: list[Rule] = [
    _network,
    _disabled,
    _devices,
    _too_far,
    Switch("NCCL_NET_PLUGIN", _loads_no_plugin, "keeps the plugin for EFA from loading", "ofi", on_efa),
    Switch("NCCL_NET_GDR_READ", _is_zero, "sends every byte through host memory", "1"),
    Switch("NCCL_DMABUF_ENABLE", _is_zero, NO_DMABUF, "1", without_peermem),
    Switch(
        "NCCL_IB_DATA_DIRECT", _is_zero, "sends traffic through the CPU", "1", _has_data_direct, "warning"
    ),
    Switch("NCCL_IB_PCI_RELAXED_ORDERING", _is_zero, STRICT_ORDERING, "2", _uses_verbs, "warning"),
]
READS = (
    "NCCL_NET",
    "NCCL_IB_DISABLE",
    "NCCL_IB_HCA",
    "NCCL_NET_GDR_LEVEL",
    "NCCL_NET_GDR_C2C",
    "NCCL_TOPO_FILE",
)
OWN_LEVEL = ("NCCL_NET_GDR_LEVEL", "NCCL_TOPO_FILE")
"""With either, a job has decided for itself how far GPUDirect reaches."""
GID = GidVariable("NCCL_IB_GID_INDEX", _gid_index, "-1")

LAUNCHERS = (
    r"torchrun|torch\.distributed|mpirun|deepspeed|accelerate launch|[nr]ccl-tests|all_reduce_perf"
    r"|--nnodes|--dist-init-addr|--data-parallel-address"
)
"""What shows, in a command, that collectives run between nodes."""


def runs_on(process: Process) -> list[str]:
    """Name the libraries that NCCL's network plugin uses."""
    name = (process.env.get("NCCL_NET") or "").lower()
    if process.efa or "libfabric" in name:
        return ["aws-ofi-nccl"]
    return ["ucx"] if name.startswith("ucx") else []
