"""Looks at an NVIDIA GPU without creating a context: NVML, and procfs where that fails."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pynvml

from gpurdma.gpu.protocol import Facts, Usage

T = TypeVar("T")

_IDLE_BYTES = 64 << 20
_IDLE_INSTANCE_BYTES = 200 << 20
_IDLE_BYTES_WITH_RESERVED = 1 << 30
"""The first memory query counts what the driver reserves, which is over 600 MiB on an idle H200."""


class Sight(NamedTuple):
    usage: Usage
    uuid: str | None
    """Of the GPU or of its idle MIG instance, for CUDA_VISIBLE_DEVICES."""
    facts: Facts


def _ask(query: Callable[..., T], *arguments: object) -> T | None:
    """Each GPU and each driver lacks some queries."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _usage(device: Any, idle_bytes: int) -> Usage:
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, device, pynvml.nvmlMemory_v2)
    if memory is None:
        memory, idle_bytes = _ask(pynvml.nvmlDeviceGetMemoryInfo, device), _IDLE_BYTES_WITH_RESERVED
    processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, device)
    mode = _ask(pynvml.nvmlDeviceGetComputeMode, device)
    # Processes in other PID namespaces are not listed, so memory must speak for them.
    busy = True if processes else None if memory is None else memory.used > idle_bytes
    return Usage(
        busy=busy,
        free_bytes=None if memory is None else memory.free,
        exclusive=None if mode is None else mode != pynvml.NVML_COMPUTEMODE_DEFAULT,
    )


def _idle_instance(device: Any, allowed: str | None) -> Sight:
    for index in range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, device) or 0):
        instance = _ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, device, index)
        uuid = _ask(pynvml.nvmlDeviceGetUUID, instance) if instance else None
        if uuid and (allowed is None or uuid in allowed):
            usage = _usage(instance, _IDLE_INSTANCE_BYTES)
            if usage.busy is False:
                return Sight(usage, uuid, {})
    return Sight(Usage(no_instance=True), None, {})


def _through_nvml(pci: str, allowed: str | None) -> Sight:
    device = pynvml.nvmlDeviceGetHandleByPciBusId(pci)
    mig = (_ask(pynvml.nvmlDeviceGetMigMode, device) or [0])[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    bar1 = _ask(pynvml.nvmlDeviceGetBAR1MemoryInfo, device)
    c2c = _ask(pynvml.nvmlDeviceGetC2cModeInfoV, device)
    facts: Facts = {
        "name": _ask(pynvml.nvmlDeviceGetName, device),
        "driver": _ask(pynvml.nvmlSystemGetDriverVersion),
        "bar1_mib": (bar1.bar1Total >> 20 or None) if bar1 else None,
        "coherent": bool(c2c.isC2cEnabled) if c2c else None,
        "mig": mig or None,
    }
    if mig:
        instance = _idle_instance(device, allowed)
        return Sight(instance.usage, instance.uuid, facts)
    return Sight(_usage(device, _IDLE_BYTES), _ask(pynvml.nvmlDeviceGetUUID, device), facts)


def _cuda_holds(root: Path, minor: str) -> bool:
    """Monitors keep the device nodes open too, but only a CUDA context maps nvidia-uvm."""
    for process in root.glob("proc/[0-9]*"):
        with suppress(OSError):
            mapped = {line.rpartition(b" ")[2] for line in (process / "maps").read_bytes().splitlines()}
            if {b"/dev/nvidia-uvm", f"/dev/nvidia{minor}".encode()} <= mapped:
                return True
    return False


def _through_procfs(root: Path, pci: str) -> Sight:
    try:
        lines = (root / "proc/driver/nvidia/gpus" / pci / "information").read_text().splitlines()
    except OSError:
        return Sight(Usage(), None, {})
    fields = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    uuid = fields.get("GPU UUID", "")
    # Finding no holder shows nothing: other containers' processes may be out of sight.
    usage = Usage(busy=_cuda_holds(root, fields.get("Device Minor", "")) or None)
    return Sight(usage, uuid if uuid and "?" not in uuid else None, {"name": fields.get("Model")})


def look(root: Path, pci: str, allowed: str | None) -> Sight:
    """`allowed` is the CUDA_VISIBLE_DEVICES that the probe was given, if any."""
    try:
        pynvml.nvmlInit()
        try:
            return _through_nvml(pci, allowed)
        finally:
            _ask(pynvml.nvmlShutdown)
    except pynvml.NVMLError as error:
        print(f"NVML cannot say whether {pci} is in use: {type(error).__name__}", file=sys.stderr)
        return _through_procfs(root, pci)
