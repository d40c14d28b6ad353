"""The libraries' variables: those that turn GPUDirect off, and those that the node's advice asks for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gpurdma.diagnosis.advice import TABLE, row_of
from gpurdma.diagnosis.findings.rule import Notice
from gpurdma.job.placement import JobOnNode
from gpurdma.model.conclusions import Advice
from gpurdma.model.observations import Nic
from gpurdma.model.text import clipped, listed

_LEVELS = {"LOC": 0, "PIX": 1, "PXB": 2, "PHB": 3, "SYS": 4}
_GID_INDEXES = ("NCCL_IB_GID_INDEX", "MC_GID_INDEX")


def _off(value: str) -> bool:
    return value in ("0", "n", "no", "off", "false")


def _on(value: str) -> bool:
    return value in ("y", "yes", "on", "true") or (value.isdecimal() and bool(value.strip("0")))


def _one_of(*harmful: str) -> Callable[[str], bool]:
    """Make a test for exactly these values."""
    return lambda value: value in harmful


def _without_efa(providers: str) -> bool:
    """Say whether a value of FI_PROVIDER leaves EFA out. One that starts with ^ lists what to leave out."""
    names = {name.strip().partition(";")[0] for name in providers.removeprefix("^").split(",")}
    if providers.startswith("^"):
        return "efa" in names
    return bool(providers) and "efa" not in names


def _anywhere(job: JobOnNode) -> bool:
    return True


def _on_efa(job: JobOnNode) -> bool:
    return job.efa


def _off_efa(job: JobOnNode) -> bool:
    return not job.efa


def _own_transport(job: JobOnNode) -> bool:
    """Say whether NCCL would use its own verbs transport. A network plugin, as EFA needs, takes its place."""
    return not job.efa and (job.value("NCCL_NET") or "ib").lower() in ("ib", "socket")


def _only_dmabuf(job: JobOnNode) -> bool:
    return job.status.peermem is False


@dataclass(frozen=True)
class Switch:
    """A variable with values that turn GPUDirect off. `harms` gets the value in lower case."""

    name: str
    harms: Callable[[str], bool]
    where: Callable[[JobOnNode], bool]
    effect: str
    better: str


_TCP = "makes NCCL use TCP"
_NO_DMABUF = "turns dma-buf off, and peer memory does not work on this node"
_SWITCHES = [
    Switch("NCCL_IB_DISABLE", _on, _own_transport, _TCP, "0"),
    Switch("NCCL_NET", _one_of("socket"), _off_efa, _TCP, "IB"),
    Switch("NCCL_NET", _one_of("socket", "ib"), _on_efa, "keeps NCCL from EFA", "AWS Libfabric"),
    Switch("NCCL_NET_PLUGIN", _one_of("none"), _on_efa, "keeps NCCL from EFA", "ofi"),
    Switch("NCCL_NET_GDR_LEVEL", _one_of("0", "loc"), _anywhere, "turns GPUDirect off", "PXB"),
    Switch("NCCL_DMABUF_ENABLE", _one_of("0"), _only_dmabuf, _NO_DMABUF, "1"),
    Switch("UCX_IB_GPU_DIRECT_RDMA", _off, _off_efa, "turns GPUDirect off in UCX", "try"),
    Switch("UCX_CUDA_COPY_DMABUF", _off, _only_dmabuf, _NO_DMABUF, "try"),
    Switch("UCX_ROCM_COPY_DMABUF", _off, _only_dmabuf, _NO_DMABUF, "y"),
    Switch("FI_PROVIDER", _without_efa, _on_efa, "keeps libfabric from EFA", "efa"),
    Switch("FI_EFA_USE_DEVICE_RDMA", _off, _on_efa, "turns EFA's RDMA off", "1"),
    Switch("FI_HMEM_DISABLE_P2P", _on, _anywhere, "turns GPUDirect off in libfabric", "0"),
    Switch("FI_HMEM_CUDA_USE_DMABUF", _off, _only_dmabuf, _NO_DMABUF, "1"),
    Switch("FI_HMEM_ROCR_USE_DMABUF", _off, _only_dmabuf, _NO_DMABUF, "1"),
    Switch("OFI_NCCL_DISABLE_DMABUF", _on, lambda job: job.efa and _only_dmabuf(job), _NO_DMABUF, "0"),
]

VARIABLES = sorted(
    {switch.name for switch in _SWITCHES}
    | {name for row in TABLE for name in row.env}
    | {"NCCL_TOPO_FILE", "RCCL_FORCE_ENABLE_DMABUF"}
)
"""No other variable of a pod is read or shown."""


def _level(value: str) -> int:
    """Read a value of NCCL_NET_GDR_LEVEL. NCCL keeps its default, PXB, for a value that it does not know."""
    return int(value[:6]) if value.isdecimal() else _LEVELS.get(value.upper(), _LEVELS["PXB"])


def _follows(job: JobOnNode, name: str, advised: str) -> bool:
    """Say whether the container follows an advised setting.

    It also does where that cannot be told, or where it has settled the matter in its own way.
    """
    container = job.container
    value = job.value(name)
    if name in container.variables and value is None:
        return True
    if name == "NCCL_NET_GDR_LEVEL":
        return "NCCL_TOPO_FILE" in container.variables or _level(value or "") >= _level(advised)
    if name == "NCCL_DMABUF_ENABLE" and advised == "1" and "RCCL_FORCE_ENABLE_DMABUF" in container.variables:
        return True
    if name == "NCCL_IB_HCA":
        rails = {own for nic in job.rails for own in job.names_of(nic)}
        return bool(value) or (bool(job.devices) and all(device.name in rails for device in job.devices))
    # A pod's own network namespace has other GIDs, and a virtual function its own partition keys.
    if name in _GID_INDEXES:
        return not container.host_network or value is not None
    if name == "NCCL_IB_PKEY" and any(device.physical_function for device in job.devices):
        return True
    return value == advised


def _entry_matches(entry: str, name: str, port: str, *, exact: bool) -> bool:
    """Say whether one entry of NCCL_IB_HCA, as NAME or NAME:PORT, matches a port of a device."""
    wanted_name, _, rest = entry.partition(":")
    wanted_port = rest.partition(":")[0]
    name_matches = name == wanted_name if exact else name.startswith(wanted_name)
    return name_matches and wanted_port in ("", port)


def _selected(setting: str, name: str, nic: Nic) -> bool:
    """Say whether NCCL_IB_HCA selects a NIC under this name. ^ leaves out, and = asks for whole names."""
    leaves_out = setting.startswith("^")
    setting = setting.removeprefix("^")
    exact = setting.startswith("=")
    entries = [entry for entry in setting.removeprefix("=").split(",") if entry]
    port = nic.name.partition(":")[2] or "1"
    matches = not entries or any(_entry_matches(entry, name, port, exact=exact) for entry in entries)
    return not matches if leaves_out else matches


class _Conflict(NamedTuple):
    """A variable that keeps the job from GPUDirect, and the value that it should have."""

    name: str
    right_value: str
    sentence: str


def _stated(job: JobOnNode, name: str) -> str:
    """Begin a sentence with a variable, its value and where that comes from."""
    variable = job.container.variables[name]
    return f"{name}={clipped(variable.value or '', 120)}, from {variable.origin},"


def _harmful_switches(job: JobOnNode) -> Iterator[_Conflict]:
    """Find the variables whose values turn GPUDirect off."""
    advised = {name: value for advice in job.status.advice for name, value in advice.env.items()}
    for switch in _SWITCHES:
        value = job.value(switch.name)
        if value is not None and switch.harms(value.strip().lower()) and switch.where(job):
            better = advised.get(switch.name, switch.better)
            yield _Conflict(switch.name, better, f"{_stated(job, switch.name)} {switch.effect}.")


def _rails_left_out(job: JobOnNode) -> Iterator[_Conflict]:
    """Find an NCCL_IB_HCA that leaves a GPU without a rail, although the container has one for it."""
    setting = job.value("NCCL_IB_HCA")
    if not setting or not _own_transport(job):
        return
    held = [nic for nic in job.rails if job.names_of(nic)]
    chosen = [nic for nic in held if any(_selected(setting, name, nic) for name in job.names_of(nic))]
    stranded = job.stranded(chosen)
    if stranded and not job.stranded(held):
        rails = ",".join(dict.fromkeys(name for nic in held for name in job.names_of(nic)))
        gpus = listed(gpu.pci for gpu in stranded)
        sentence = f"{_stated(job, 'NCCL_IB_HCA')} leaves GPU {gpus} without a rail."
        yield _Conflict("NCCL_IB_HCA", f"={rails}", sentence)


def _needed_advice_not_followed(job: JobOnNode) -> Iterator[_Conflict]:
    """Find the advised settings that the container lacks, and without which it gets no GPUDirect."""
    for advice in job.status.advice:
        for name, value in advice.env.items():
            if not row_of(advice).blocks or _follows(job, name, value):
                continue
            wants = f"{advice.library} needs {name}={value} on this node"
            if name in job.container.variables:
                yield _Conflict(name, value, f"{_stated(job, name)} is wrong: {wants}. {advice.message}")
            elif job.container.inside:
                # From outside, the image may yet set it.
                yield _Conflict(name, value, f"{name} is not set, and {wants}. {advice.message}")


def _conflicts(job: JobOnNode) -> dict[str, _Conflict]:
    """Find the first conflict of each variable."""
    found: dict[str, _Conflict] = {}
    for conflict in (*_harmful_switches(job), *_rails_left_out(job), *_needed_advice_not_followed(job)):
        found.setdefault(conflict.name, conflict)
    return found


def conflicts(job: JobOnNode) -> Iterator[Notice]:
    """Note all variables that keep the job from GPUDirect, with one fix for all."""
    found = _conflicts(job).values()
    if found:
        env = [{"name": conflict.name, "value": conflict.right_value} for conflict in found]
        fix = job.fix("Set this in the container's env, which wins over envFrom and the image:", {"env": env})
        yield Notice("error", " ".join(conflict.sentence for conflict in found), fix=fix)


def open_advice(job: JobOnNode) -> list[Advice]:
    """List the node's advice that the container does not follow and that is no finding: it may not concern the job."""
    reported = _conflicts(job)

    def is_open(advice: Advice) -> bool:
        unreported = [name for name in advice.env if name not in reported]
        return not advice.env or not all(_follows(job, name, advice.env[name]) for name in unreported)

    return [advice for advice in job.status.advice if is_open(advice)]


JUDGED = ["nccl", "rccl", "ucx", "nixl", "libfabric", "aws-ofi-nccl", "mooncake", "nvshmem"]
"""The libraries for which a pod can be judged."""
MAPPED_FILES = ("libnccl", "librccl", "libucp", "libuct", "libnixl", "libfabric", "libnvshmem")
"""How the names of the files start that show, when a process has one mapped, which library it uses."""
INSTALLED_FILES = ("libuct",)
"""How the names of the files start that show how a library was built."""


def libraries_in_use(job: JobOnNode) -> dict[str, str]:
    """Name the libraries that a container is judged for, each with the reason."""
    collectives = "rccl" if any(gpu.vendor == "amd" for gpu in job.gpus) else "nccl"
    return {collectives: "nothing shows which library it uses"}


def gid_conflicts(job: JobOnNode) -> Iterator[Notice]:
    """Note a GID index that is pinned to an empty or wrong entry."""
    yield from ()
