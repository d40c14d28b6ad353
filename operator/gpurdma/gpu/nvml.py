"""Looks at an NVIDIA GPU without creating a context: NVML, and procfs where that fails."""

import ctypes
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pynvml

from gpurdma.gpu.protocol import Facts, Usage
from gpurdma.model.failure import errno_symbol

T = TypeVar("T")

_IDLE_BYTES = 64 << 20
_IDLE_BYTES_WITH_RESERVED = 1 << 30
"""The first memory query counts what the driver reserves, which is over 600 MiB on an idle H200."""
_LEAST_CONTEXT_BYTES = 200 << 20
_IDLE_SLICE_BYTES = 40 << 20
"""An idle MIG instance shows about 36 MiB for each of its slices."""
_VOLATILE = 0
_UNCORRECTED = 1
_RECOVERY_ACTION = 230
_NODE_REBOOT = 2
_RECOVERIES_WITHOUT_RESET = (0, _NODE_REBOOT, 3, 5)
"""The others are none, draining peer traffic, and recovering the IMEX domain."""
_ERRORS = {
    number: name
    for name, number in vars(pynvml).items()
    if name.startswith("NVML_ERROR_") and isinstance(number, int)
}
_SIGNS_OF_A_FAULT = ("ecc_errors", "needs_reset", "needs_reboot", "sram_failed")
_BROKEN = ("NVML_ERROR_GPU_IS_LOST", "NVML_ERROR_RESET_REQUIRED")


def _ask(query: Callable[..., T], *arguments: object) -> T | None:
    """Give a query's answer, or None if it fails. Each GPU and each driver lacks some queries."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _symbol(error: Any) -> str:
    return _ERRORS.get(error.value) or f"NVML_ERROR_{error.value}"


def _recovery_action(device: Any) -> int:
    """Ask what the driver needs in order to recover. A driver from before this field needs nothing."""
    for field in _ask(pynvml.nvmlDeviceGetFieldValues, device, [_RECOVERY_ACTION]) or ():
        if field.nvmlReturn == pynvml.NVML_SUCCESS:
            return int(field.value.uiVal)
    return 0


def _sram_failed(device: Any) -> bool:
    """Ask whether the SRAM has had more uncorrectable errors than NVIDIA allows. That outlasts every reset."""
    status = pynvml.c_nvmlEccSramErrorStatus_v1_t()
    _ask(pynvml.nvmlDeviceGetSramEccErrorStatus, device, ctypes.byref(status))
    return bool(status.bThresholdExceeded)


def _describe(device: Any) -> Facts:
    bar1 = _ask(pynvml.nvmlDeviceGetBAR1MemoryInfo, device)
    c2c = _ask(pynvml.nvmlDeviceGetC2cModeInfoV, device)
    mig = (_ask(pynvml.nvmlDeviceGetMigMode, device) or [0])[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    links = range(pynvml.NVML_NVLINK_MAX_LINKS)
    recovery = _recovery_action(device)
    *_, remap_pending, remap_failed = _ask(pynvml.nvmlDeviceGetRemappedRows, device) or (0, 0)
    needs_reset = remap_pending or remap_failed or recovery not in _RECOVERIES_WITHOUT_RESET
    return {
        "name": _ask(pynvml.nvmlDeviceGetName, device),
        "uuid": _ask(pynvml.nvmlDeviceGetUUID, device),
        "serial": _ask(pynvml.nvmlDeviceGetSerial, device) or None,
        "driver": _ask(pynvml.nvmlSystemGetDriverVersion),
        "bar1_mib": (bar1.bar1Total >> 20 or None) if bar1 else None,
        "coherent": bool(c2c.isC2cEnabled) if c2c else None,
        "mig": mig or None,
        "nvlink": any(_ask(pynvml.nvmlDeviceGetNvLinkState, device, link) for link in links) or None,
        "ecc_errors": _ask(pynvml.nvmlDeviceGetTotalEccErrors, device, _UNCORRECTED, _VOLATILE) or None,
        "needs_reset": bool(needs_reset) or None,
        "remap_failed": bool(remap_failed) or None,
        "sram_failed": _sram_failed(device) or None,
        "needs_reboot": recovery == _NODE_REBOOT or None,
    }


def _is_mps_server(process: Any, *, exclusive: bool | None) -> bool:
    """Say whether a process is the MPS server, and so no job.

    A process of another PID namespace has no name here. No job's context is as small as the server.
    """
    name = _ask(pynvml.nvmlSystemGetProcessName, process.pid) or ""
    small = 0 < (process.usedGpuMemory or 0) <= _IDLE_BYTES
    return name.endswith("nvidia-cuda-mps-server") or (bool(exclusive) and small)


def _linux_holds(root: Path, node: int) -> int | None:
    """Count the bytes that Linux itself keeps in a NUMA node.

    On Grace the GPU's memory is a NUMA node, which Linux fills with what is no job's.
    """
    try:
        text = (root / f"sys/devices/system/node/node{node}/meminfo").read_text()
    except OSError:
        return None
    return sum(int(kib) << 10 for kib in re.findall(r" (?:FilePages|AnonPages|Slab): +(\d+) kB", text))


def _cuda_holds(root: Path, minor: str) -> bool:
    """Say whether a visible process has a context on this GPU.

    Monitors keep the device nodes open too, but only a CUDA context maps nvidia-uvm.
    """
    for process in root.glob("proc/[0-9]*"):
        with suppress(OSError):
            mapped = {line.rpartition(b" ")[2] for line in (process / "maps").read_bytes().splitlines()}
            if {b"/dev/nvidia-uvm", f"/dev/nvidia{minor}".encode()} <= mapped:
                return True
    return False


def _open_error(node: Path) -> str | None:
    """Name the errno with which a device node does not open, if it does not."""
    try:
        os.close(os.open(node, os.O_RDWR | os.O_NOCTTY))
    except OSError as error:
        return errno_symbol(error.errno or 0)
    return None


def _device_node_error(root: Path, minor: str | None) -> str | None:
    """Find out why NVML does not reach a GPU, by opening its device node as NVML has just done. That makes no context.

    The driver starts a GPU when its node is opened, and answers EIO where it logs "RmInitAdapter failed".
    A container may not show which node is whose. Then any node speaks that fails or is missing.
    """
    if minor is not None:
        return _open_error(root / f"dev/nvidia{minor}")
    nodes = list(root.glob("dev/nvidia[0-9]*"))
    errors = {error for node in nodes if (error := _open_error(node))}
    if len(nodes) < len(list(root.glob("sys/bus/pci/drivers/nvidia/*:*"))):
        errors.add("ENOENT")
    return "EIO" if "EIO" in errors else min(errors, default=None)


class Monitor:
    """One GPU as NVML shows it. NVML stays open until the worker ends, so that a further look costs little."""

    def __init__(self, root: Path, pci: str, allowed: str | None) -> None:
        """`allowed` is the CUDA_VISIBLE_DEVICES that the probe was given, if any."""
        self._root = root
        self._pci = pci
        self._allowed = allowed
        self.facts: Facts = {}
        self._doubt = "NVML does not show how much of its memory a job uses"
        self._has_no_memory = False
        self._has_library = True
        self._device = self._open()
        self._information = {} if self._device else self._read_procfs()
        if self._has_library and not self._device and self.facts.get("nvml_error") not in _BROKEN:
            self.facts["device_node_error"] = _device_node_error(root, self._information.get("Device Minor"))
        self.visible_as = str(self.facts.get("uuid") or "")
        """The UUID of the GPU or of its idle MIG instance, for CUDA_VISIBLE_DEVICES."""

    def _open(self) -> Any:
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            self._doubt = f"NVML does not start ({_symbol(error)})"
            self._has_library = error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
            return None
        try:
            device = pynvml.nvmlDeviceGetHandleByPciBusId(self._pci)
            self.facts = _describe(device)
            # Any sound GPU answers this, unless it is a MIG parent or has no memory of its own.
            try:
                pynvml.nvmlDeviceGetMemoryInfo(device)
            except pynvml.NVMLError_NotSupported:
                self._has_no_memory = True
            except pynvml.NVMLError_NoPermission:
                pass
        except pynvml.NVMLError as error:
            self.facts["nvml_error"] = _symbol(error)
            self._doubt = f"NVML does not reach it ({_symbol(error)})"
            return None
        return device

    def _read_procfs(self) -> dict[str, str]:
        try:
            lines = (
                (self._root / "proc/driver/nvidia/gpus" / self._pci / "information").read_text().splitlines()
            )
        except OSError:
            return {}
        fields = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        for fact, key in (("name", "Model"), ("uuid", "GPU UUID")):
            if not self.facts.get(fact) and "?" not in fields.get(key, "?"):
                self.facts[fact] = fields[key] or None
        return fields

    def usage(self) -> Usage:
        facts = self.facts
        is_unusable = facts.get("nvml_error") in _BROKEN or facts.get("device_node_error") == "EIO"
        faulty = is_unusable or any(map(facts.get, _SIGNS_OF_A_FAULT))
        if not self._device:
            # Finding no holder shows nothing: other containers' processes may be out of sight.
            minor = self._information.get("Device Minor")
            usage = Usage(busy=(minor is not None and _cuda_holds(self._root, minor)) or None)
        else:
            usage = self._usage_under_mig() if facts.get("mig") else self._usage_of(self._device, _IDLE_BYTES)
        return usage._replace(faulty=faulty, doubt=self._doubt if usage.busy is None else None)

    def _usage_under_mig(self) -> Usage:
        """Give the usage of the first idle instance, but count the GPU as in use if any instance is."""
        instances: dict[str, Usage] = {}
        for index in range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, self._device) or 0):
            instance = _ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, self._device, index)
            if uuid := instance and _ask(pynvml.nvmlDeviceGetUUID, instance):
                shape = _ask(pynvml.nvmlDeviceGetAttributes, instance)
                own = _IDLE_SLICE_BYTES * shape.gpuInstanceSliceCount if shape else 0
                instances[uuid] = self._usage_of(instance, max(_LEAST_CONTEXT_BYTES, _IDLE_BYTES + own))
        answers = {usage.busy for usage in instances.values()}
        busy = True if True in answers else None if None in answers else False
        # Once an instance is chosen, CUDA may have been narrowed to it, and no other can take its place.
        allowed = self.visible_as if self.visible_as in instances else self._allowed
        for uuid, usage in instances.items():
            if usage.busy is False and (allowed is None or uuid in allowed):
                self.visible_as = uuid
                return usage._replace(busy=busy)
        return Usage(busy=busy, no_instance=True)

    def _usage_of(self, device: Any, idle_bytes: int) -> Usage:
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, device, pynvml.nvmlMemory_v2)
        if memory is None:
            memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, device)
            idle_bytes = _IDLE_BYTES_WITH_RESERVED
        used = None if memory is None else memory.used
        node = _ask(pynvml.nvmlDeviceGetNumaNodeId, device) if self.facts.get("coherent") else None
        if used is not None and node is not None:
            linux = _linux_holds(self._root, node)
            used = None if linux is None else used - linux
            idle_bytes = max(idle_bytes, _LEAST_CONTEXT_BYTES)
        mode = _ask(pynvml.nvmlDeviceGetComputeMode, device)
        exclusive = None if mode is None else mode != pynvml.NVML_COMPUTEMODE_DEFAULT
        listed = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, device)
        if self._has_no_memory and listed is not None:
            # It works in the host's memory, so its processes are all that there is to go by.
            used = 0
        processes = sum(not _is_mps_server(process, exclusive=exclusive) for process in listed or ())
        if listed and not processes:
            processes = len(_ask(pynvml.nvmlDeviceGetMPSComputeRunningProcesses, device) or ())
        return Usage(
            # Processes in other PID namespaces are not listed, so memory must speak for them.
            busy=True if processes else None if used is None else used > idle_bytes,
            processes=processes,
            used_bytes=used,
            free_bytes=None if memory is None else memory.free,
            exclusive=exclusive,
        )
