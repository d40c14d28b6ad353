"""libfabric's variables, read as libfabric 2.7 reads them. The sources are src/var.c, src/fabric.c and src/hmem.c."""

import re
from collections.abc import Iterator

from gpurdma.diagnosis.libraries.process import Conflict, Process
from gpurdma.diagnosis.libraries.rules import (
    NO_DMABUF,
    Rule,
    Switch,
    amd_without_peermem,
    nvidia_without_peermem,
    off_efa,
    on_efa,
    without_peermem,
)

_OLD_FILE = re.compile(r"libfabric\.so\.1\.(1[0-9]|2[01])\.[0-9]+")
"""The library's file up to libfabric 1.18, whose own number is 1.21."""


def boolean(value: str) -> bool | None:
    """Read a switch. One with any other value keeps its default, which is None here."""
    if value.lower() in ("1", "true", "yes", "on"):
        return True
    return False if value.lower() in ("0", "false", "no", "off") else None


def is_on(value: str) -> bool:
    return boolean(value) is True


def _is_off(value: str) -> bool:
    return boolean(value) is False


def _leaves_out(setting: str, provider: str) -> bool:
    """Say whether FI_PROVIDER leaves a provider out. A leading ^ lists what to leave out, and a ; adds a layer."""
    entries = [entry for entry in setting.removeprefix("^").lower().split(",") if entry]
    if setting.startswith("^"):
        return provider in entries
    # A utility provider alone, such as ofi_rxm, may run on any other.
    cores = {entry.partition(";")[0] for entry in entries if not entry.startswith("ofi_")}
    return bool(cores) and provider not in cores


def _provider(process: Process) -> Iterator[Conflict]:
    """Find an FI_PROVIDER without the provider for these rails."""
    setting = process.env.get("FI_PROVIDER")
    able = ["efa"] if process.efa else ["verbs", "ucx", "psm3"]
    if setting and all(_leaves_out(setting, provider) for provider in able):
        rails = "EFA" if process.efa else "these NICs, which need its verbs provider"
        yield Conflict("FI_PROVIDER", f"keeps libfabric from {rails}", able[0])


def _memory_kinds(process: Process) -> Iterator[Conflict]:
    """Find an FI_HMEM without the GPUs' kind of memory."""
    setting = process.env.get("FI_HMEM")
    kind = "rocr" if process.amd else "cuda"
    if setting is not None and kind not in setting.lower().split(";"):
        yield Conflict("FI_HMEM", f"lacks {kind}, so libfabric does not know GPU memory", kind)


def _too_old_for_nccl(process: Process) -> Iterator[Conflict]:
    """Find a libfabric that sets an attribute on GPU memory which that of a newer NCCL does not take."""
    files = [name for name in process.mapped or process.installed if re.match(r"libfabric\.so\.1\.", name)]
    is_old = bool(files) and all(map(_OLD_FILE.fullmatch, files))
    name = "FI_EFA_SET_CUDA_SYNC_MEMOPS"
    if is_old and process.efa and not process.amd and name not in process.env:
        effect = (
            "is not set, and the image's libfabric is 1.18 or older. With NCCL 2.19 or later, registering GPU memory"
            " can then fail with EINVAL. A newer EFA installer mends that too"
        )
        yield Conflict(name, effect, "0", severity="warning")


def _verbs_without_peermem(process: Process) -> bool:
    return off_efa(process) and without_peermem(process)


RULES: list[Rule] = [
    _provider,
    _memory_kinds,
    _too_old_for_nccl,
    Switch("FI_EFA_USE_DEVICE_RDMA", _is_off, "turns EFA's RDMA off", "1", on_efa),
    Switch("FI_HMEM_DISABLE_P2P", is_on, "turns GPUDirect off in libfabric", "0"),
    Switch("FI_HMEM_CUDA_USE_DMABUF", _is_off, NO_DMABUF, "1", nvidia_without_peermem),
    Switch("FI_HMEM_ROCR_USE_DMABUF", _is_off, NO_DMABUF, "1", amd_without_peermem),
    Switch("FI_VERBS_USE_DMABUF", _is_off, NO_DMABUF, "1", _verbs_without_peermem),
]
READS = ("FI_PROVIDER", "FI_HMEM", "FI_EFA_SET_CUDA_SYNC_MEMOPS")
