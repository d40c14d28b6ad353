"""UCX's variables and modules, read as UCX 1.13 to 1.22 read them.

The sources are ucp/core/ucp_context.c, ucs/config/parser.c and uct/ib/base/ib_md.c.
"""

import re
from collections.abc import Iterator

from gpurdma.diagnosis.libraries.process import Conflict, Port, Process
from gpurdma.diagnosis.libraries.rules import (
    NO_DMABUF,
    STRICT_ORDERING,
    GidVariable,
    Rule,
    Switch,
    amd_without_peermem,
    effect_of_choice,
    nvidia_without_peermem,
    port_names,
)

_ALIASES = {
    "rc_verbs": ("ib", "rc", "rc_v"),
    "rc_mlx5": ("ib", "rc", "rc_x"),
    "dc_mlx5": ("ib", "dc", "dc_x"),
    "srd": ("ib",),
    "cuda_copy": ("cuda",),
    "rocm_copy": ("rocm",),
    "tcp": (),
}
"""The transports that matter here, each with the aliases that include it. UD copies every byte, so it is not one."""
_RANGE = re.compile(r"\[([0-9]{1,4})-([0-9]{1,4})\]")
_REFUSED = "is no value that UCX knows, so it fails to start"


def ternary(value: str) -> str | None:
    """Read a switch as yes, no or try. UCX refuses any other value, which is None here."""
    if value.lower() in ("y", "yes") or value in ("on", "1"):
        return "yes"
    if value.lower() in ("n", "no") or value in ("off", "0"):
        return "no"
    return "try" if value.lower() in ("try", "maybe") else None


def _is_off(value: str) -> bool:
    return ternary(value) == "no"


def _entries(setting: str) -> list[str]:
    """Split a list. Spaces and quotes are part of a name."""
    return [entry for entry in setting.removeprefix("^").split(",") if entry]


def allows(setting: str, transport: str) -> bool:
    """Say whether UCX_TLS lets a transport carry data. A leading ^ leaves out, and a backslash names no alias."""
    entries = _entries(setting)
    if entries == ["all"]:
        return True
    is_named = not {transport, f"\\{transport}", *_ALIASES[transport]}.isdisjoint(entries)
    return is_named != setting.startswith("^")


def _rdma_transports(process: Process) -> tuple[str, ...]:
    """Name the transports that can move GPU memory over these rails."""
    if process.efa:
        return ("srd",)
    return ("rc_verbs", "rc_mlx5", "dc_mlx5") if process.mlx5 else ("rc_verbs",)


def _has_bare_rc(setting: str) -> bool:
    """Say whether a list has RC only by its full name. An alias also brings the UD over which RC connects."""
    names = {entry.removeprefix("\\").partition(":")[0] for entry in _entries(setting)}
    helps = any(name in ("ib", "rc", "rc_v", "rc_x") or name.startswith(("ud", "dc")) for name in names)
    return not setting.startswith("^") and not helps and not names.isdisjoint({"rc_verbs", "rc_mlx5"})


def _transports(process: Process) -> Iterator[Conflict]:
    """Find a UCX_TLS that lacks a transport for the NIC, or the one with which UCX knows GPU memory."""
    setting = process.env.get("UCX_TLS")
    if setting is None:
        return
    entries = _entries(setting)
    if entries[1:] and entries[0] == "all":
        yield Conflict("UCX_TLS", _REFUSED, "all")
        return
    effects = []
    if not any(allows(setting, transport) for transport in _rdma_transports(process)):
        then = "UCX uses TCP" if allows(setting, "tcp") else "UCX has no GPUDirect between nodes"
        effects.append(f"has no RDMA transport that suits these NICs, so {then}")
    for_gpu = "rocm_copy" if process.amd else "cuda_copy"
    if not allows(setting, for_gpu):
        effects.append(f"lacks {for_gpu}, so UCX takes GPU memory for the host's")
    if effects:
        yield Conflict("UCX_TLS", ". It also ".join(effects), "all")
    elif _has_bare_rc(setting):
        effect = 'has RC without UD, so connecting can fail with "no auxiliary transport"'
        yield Conflict("UCX_TLS", effect, f"{setting},ud", severity="warning")


def _expanded(entry: str) -> list[str]:
    """Spell out an entry with a range, as mlx5_[0-3]."""
    found = _RANGE.search(entry)
    if not found:
        return [entry]
    before = entry[: found.start()]
    after = entry[found.end() :]
    return [f"{before}{index}{after}" for index in range(int(found[1]), int(found[2]) + 1)]


def selects(setting: str, port: Port) -> bool:
    """Say whether UCX_NET_DEVICES selects a port, in UCX 1.22."""
    entries = _entries(setting)
    names = {name for entry in entries for name in _expanded(entry)}
    return entries == ["all"] or (not names.isdisjoint({str(port), port.device})) != setting.startswith("^")


def _selects_in_any_version(setting: str, port: Port) -> bool:
    """Say the same of an older UCX, which knows only DEVICE:PORT and `all`."""
    return not {"all", str(port)}.isdisjoint(setting.split(","))


def _devices(process: Process) -> Iterator[Conflict]:
    """Find a UCX_NET_DEVICES that leaves a GPU without a rail. vLLM can add each worker's own to it."""
    setting = process.env.get("UCX_NET_DEVICES")
    if setting is None or "UCX_NET_DEVICES" in (process.env.get("VLLM_NIC_SELECTION_VARS") or ""):
        return
    better = port_names(process.rail_ports)
    chosen = [port for port in process.ports if selects(setting, port)]
    if effect := effect_of_choice(process, chosen, "UCX uses TCP or fails to connect"):
        yield Conflict("UCX_NET_DEVICES", effect, better)
    elif process.stranded([port for port in process.ports if _selects_in_any_version(setting, port)]):
        since = "1.22" if _RANGE.search(setting) else "1.21"
        effect = f"needs UCX {since} or later, as an older one knows a device only as NAME:PORT"
        yield Conflict("UCX_NET_DEVICES", effect, better, severity="warning")


def _modules(process: Process) -> frozenset[str]:
    """Name the files of the UCX that the job runs, or none where they cannot be listed.

    UCX loads all of its modules as it starts. A wheel brings a UCX of its own, whose name has a hash.
    """
    if process.has_mapped("libuct_"):
        return process.mapped
    is_installed = any(name.startswith("libuct.so") for name in process.installed)
    return process.installed if is_installed and not process.has_mapped("libuct-") else frozenset()


def _build(process: Process) -> Iterator[Conflict]:
    """Find a UCX that was built without verbs, or without the GPU's runtime."""
    modules = _modules(process)
    if not modules:
        return
    rebuild = "Use an image whose UCX was configured --with-verbs and --with-{}; `ucx_info -d` lists its transports."
    runtime = "rocm" if process.amd else "cuda"
    if not any(name.startswith("libuct_ib") for name in modules):
        effect = "The image's UCX has no InfiniBand transport (libuct_ib), so it uses TCP"
        yield Conflict(None, effect, remedy=rebuild.format(runtime))
    if not any(name.startswith(f"libuct_{runtime}") for name in modules):
        effect = f"The image's UCX has no module for GPU memory (libuct_{runtime}), so it takes that for the host's"
        yield Conflict(None, effect, remedy=rebuild.format(runtime))


def _gid_index(value: str) -> int | None:
    digits = re.match("[0-9]{1,9}", value)
    return int(digits[0]) if digits else None


RULES: list[Rule] = [
    _transports,
    _devices,
    _build,
    Switch("UCX_IB_GPU_DIRECT_RDMA", _is_off, "turns GPUDirect off in UCX", "try"),
    Switch("UCX_IB_GPU_DIRECT_RDMA", lambda value: ternary(value) is None, _REFUSED, "try"),
    Switch("UCX_CUDA_COPY_DMABUF", _is_off, NO_DMABUF, "try", nvidia_without_peermem),
    Switch("UCX_ROCM_COPY_DMABUF", _is_off, NO_DMABUF, "y", amd_without_peermem),
    Switch("UCX_IB_PCI_RELAXED_ORDERING", _is_off, STRICT_ORDERING, "auto", severity="warning"),
]
READS = ("UCX_TLS", "UCX_NET_DEVICES")
GID = GidVariable("UCX_IB_GID_INDEX", _gid_index, "auto")
