"""The libraries' variables: those that turn GPUDirect off, and those that the node's advice asks for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpurdma.diagnosis.advice import TABLE
from gpurdma.job.placement import JobOnNode, Obstacle, listed
from gpurdma.model.conclusions import Advice
from gpurdma.model.observations import Nic
from gpurdma.model.text import clipped

_LEVELS = {"LOC": 0, "PIX": 1, "PXB": 2, "PHB": 3, "SYS": 4}
_NEEDED = ("NCCL_NET_GDR_LEVEL", "NCCL_DMABUF_ENABLE", "NCCL_IB_PKEY", "NCCL_IB_DATA_DIRECT")
"""Without these, where they are advised, NCCL and RCCL get no GPUDirect. Their other settings are tuning."""
_GID_INDEXES = ("NCCL_IB_GID_INDEX", "MC_GID_INDEX")


def _off(value: str) -> bool:
    return value in ("0", "n", "no", "off", "false")


def _on(value: str) -> bool:
    return value in ("y", "yes", "on", "true") or (value.isdecimal() and bool(value.strip("0")))


def _without_efa(providers: str) -> bool:
    names = {name.strip().partition(";")[0] for name in providers.removeprefix("^").split(",")}
    return bool(providers) and ("efa" in names) == providers.startswith("^")


def _anywhere(job: JobOnNode) -> bool:
    return True


def _on_efa(job: JobOnNode) -> bool:
    return job.efa


def _own_transport(job: JobOnNode) -> bool:
    """A network plugin, as EFA needs, does not go through NCCL's own verbs transport."""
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
    Switch("NCCL_NET", "socket".__eq__, lambda job: not job.efa, _TCP, "IB"),
    Switch("NCCL_NET", ("socket", "ib").__contains__, _on_efa, "keeps NCCL from EFA", "AWS Libfabric"),
    Switch("NCCL_NET_PLUGIN", "none".__eq__, _on_efa, "keeps NCCL from EFA", "ofi"),
    Switch("NCCL_NET_GDR_LEVEL", ("0", "loc").__contains__, _anywhere, "turns GPUDirect off", "PXB"),
    Switch("NCCL_DMABUF_ENABLE", "0".__eq__, _only_dmabuf, _NO_DMABUF, "1"),
    Switch("UCX_IB_GPU_DIRECT_RDMA", _off, lambda job: not job.efa, "turns GPUDirect off in UCX", "try"),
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
    """NCCL keeps its default, PXB, for a value that it does not know."""
    return int(value[:6]) if value.isdecimal() else _LEVELS.get(value.upper(), _LEVELS["PXB"])


def _follows(job: JobOnNode, name: str, advised: str) -> bool:
    """Also true where that cannot be told, or where the container has settled the matter in its own way."""
    container, value = job.container, job.value(name)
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


def _needed(advice: Advice, name: str) -> bool:
    """The versions of a job's libraries are not known, so advice for older ones alone is no obstacle."""
    return name in _NEEDED and advice.versions.endswith(("all", "and later", "at least"))


def _selected(setting: str, name: str, nic: Nic) -> bool:
    """As NCCL reads NCCL_IB_HCA: ^ leaves out, = asks for whole names, and an entry may name a port."""
    entries = setting.removeprefix("^")
    exact, port = entries.startswith("="), nic.name.partition(":")[2] or "1"
    patterns = [[*entry.split(":"), ""] for entry in entries.removeprefix("=").split(",") if entry]
    matches = not patterns or any(
        (name == start if exact else name.startswith(start)) and own in ("", port)
        for start, own, *_ in patterns
    )
    return matches != setting.startswith("^")


def _stated(job: JobOnNode, name: str) -> str:
    variable = job.container.variables[name]
    return f"{name}={clipped(variable.value or '', 120)}, from {variable.origin},"


def _conflicts(job: JobOnNode) -> Iterator[tuple[str, str, str]]:
    """Each as the variable, its right value and a sentence."""
    advised = {name: value for advice in job.status.advice for name, value in advice.env.items()}
    for switch in _SWITCHES:
        value = job.value(switch.name)
        if value is not None and switch.harms(value.strip().lower()) and switch.where(job):
            better = advised.get(switch.name, switch.better)
            yield switch.name, better, f"{_stated(job, switch.name)} {switch.effect}."
    if (setting := job.value("NCCL_IB_HCA")) and _own_transport(job):
        held = [nic for nic in job.rails if job.names_of(nic)]
        chosen = [nic for nic in held if any(_selected(setting, name, nic) for name in job.names_of(nic))]
        if (stranded := job.stranded(chosen)) and not job.stranded(held):
            rails = ",".join(dict.fromkeys(name for nic in held for name in job.names_of(nic)))
            gpus = listed(gpu.pci for gpu in stranded)
            yield (
                "NCCL_IB_HCA",
                f"={rails}",
                f"{_stated(job, 'NCCL_IB_HCA')} leaves GPU {gpus} without a rail.",
            )
    for advice in job.status.advice:
        for name, value in advice.env.items():
            if not _needed(advice, name) or _follows(job, name, value):
                continue
            wants = f"{advice.library} needs {name}={value} on this node"
            if name in job.container.variables:
                yield name, value, f"{_stated(job, name)} is wrong: {wants}. {advice.message}"
            elif job.container.inside:
                # From outside, the image may yet set it.
                yield name, value, f"{name} is not set, and {wants}. {advice.message}"


def conflicts(job: JobOnNode) -> Iterator[Obstacle]:
    found: dict[str, tuple[str, str]] = {}
    for name, value, sentence in _conflicts(job):
        found.setdefault(name, (value, sentence))
    if found:
        yield Obstacle(
            " ".join(sentence for _, sentence in found.values()),
            "Set this in the container's env, which wins over envFrom and the image:",
            {"env": [{"name": name, "value": value} for name, (value, _) in found.items()]},
        )


def open_advice(job: JobOnNode) -> list[Advice]:
    """The node's advice that the container does not follow and that is no finding: it may not concern the job."""
    reported = {name for name, _, _ in _conflicts(job)}
    return [
        advice
        for advice in job.status.advice
        if not advice.env
        or any(name not in reported and not _follows(job, name, value) for name, value in advice.env.items())
    ]
