"""Finds the GPU behind a device's id. Whoever holds a replica, a MIG instance or a partition holds the whole GPU.

NVIDIA's device plugin  GPU-UUID and MIG-UUID; a replica for time-slicing or MPS adds ::N
GKE's device plugin     nvidiaMINOR and nvidiaMINOR/giN; a replica adds /vgpuN
AMD's device plugin     the PCI address; amdgpu_xcp_N for each partition but the first
NVIDIA's DRA driver     gpu-MINOR and gpu-MINOR-mig-...
AMD's DRA driver        gpu-CARD-RENDER
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from gpurdma.host.files import entries, link_name, read
from gpurdma.kubelet.grants import Grant

_GPU_RESOURCE = re.compile(r"nvidia\.com/(gpu(\.shared)?|mig-.+)|amd\.com/(gpu|[a-z]px_nps\d+)")
_GPU_ID = re.compile(r"(GPU-|MIG-|nvidia\d|amdgpu_xcp_).*")
"""A resource can be renamed, and then only its ids show that it is a GPU."""
_NVIDIA_DRA = "gpu.nvidia.com"
_AMD_DRA = "gpu.amd.com"
_NOT_FOR_CONTAINERS = ("gpu-vfio-", "imex-channel-")
_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_KERNEL_DRIVERS = ("nvidia", "amdgpu")


class Devices:
    """The machine's GPUs under the names that plugins give them. Each source is read at most once."""

    def __init__(self, root: str, uuids: dict[str, str]) -> None:
        """`uuids` has the addresses that were found before. A UUID stays with its GPU, unlike a minor number."""
        self._root = root
        self.uuids = dict(uuids)
        self._asked_nvml = False

    def is_gpu(self, grant: Grant) -> bool:
        """Say whether the device is a GPU, or part of one, that the probe could open."""
        if grant.claim:
            return grant.kind in (_NVIDIA_DRA, _AMD_DRA) and not grant.device.startswith(_NOT_FOR_CONTAINERS)
        if _ADDRESS.fullmatch(grant.device) and (driver := self._driver(grant.device)):
            return driver in _KERNEL_DRIVERS
        return bool(_GPU_RESOURCE.fullmatch(grant.kind) or _GPU_ID.fullmatch(grant.device))

    def address(self, grant: Grant) -> str | None:
        """Give the PCI address of the device's GPU, or None if the machine does not show it."""
        device = grant.device
        if grant.kind == _NVIDIA_DRA and (found := re.fullmatch(r"gpu-(\d+)(-mig-.+)?", device)):
            return self._nvidia("Device Minor").get(found[1])
        if grant.kind == _AMD_DRA and (found := re.fullmatch(r"gpu-\d+-(\d+)", device)):
            return self._render_minors.get(found[1])
        if found := re.fullmatch(r"nvidia(\d+)(/gi\d+)?(/vgpu\d+)?", device):
            return self._nvidia("Device Minor").get(found[1])
        if device.startswith(("GPU-", "MIG-")):
            return self._by_uuid(device)
        if re.fullmatch(r"amdgpu_xcp_\d+", device):
            nodes = entries(f"{self._root}/sys/devices/platform/{device}/drm")
            minors = [node.removeprefix("renderD") for node in nodes if node.startswith("renderD")]
            return self._render_minors.get(minors[0]) if minors else None
        return device if _ADDRESS.fullmatch(device) else None

    def _driver(self, address: str) -> str | None:
        return link_name(f"{self._root}/sys/bus/pci/devices/{address}/driver")

    def _by_uuid(self, device: str) -> str | None:
        """Look in procfs, and then ask NVML, which alone knows the UUIDs of MIG instances."""
        self.uuids |= self._nvidia("GPU UUID")
        if not self._known(device) and not self._asked_nvml:
            self._asked_nvml = True
            addresses = entries(f"{self._root}/sys/bus/pci/devices")
            bound = {address for address in addresses if self._driver(address) == "nvidia"}
            self.uuids |= _ask_nvml(sorted(bound | self._information.keys()))
        return self._known(device)

    def _known(self, device: str) -> str | None:
        # Before driver 470, an instance is MIG-GPU-UUID/GI/CI. Other plugins that share a GPU add -N to its UUID.
        device = device.replace("MIG-GPU-", "GPU-")
        for uuid, address in self.uuids.items():
            if device == uuid or device.startswith((f"{uuid}::", f"{uuid}/", f"{uuid}-")):
                return address
        return None

    def _nvidia(self, field: str) -> dict[str, str]:
        """Give the GPUs' addresses by one field of procfs. The driver writes ? for what it does not know yet."""
        values = {address: fields.get(field, "?") for address, fields in self._information.items()}
        return {value: address for address, value in values.items() if value and "?" not in value}

    @cached_property
    def _information(self) -> dict[str, dict[str, str]]:
        folder = f"{self._root}/proc/driver/nvidia/gpus"
        return {address: _fields(f"{folder}/{address}/information", ":") for address in entries(folder)}

    @cached_property
    def _render_minors(self) -> dict[str, str]:
        """The address of the AMD GPU that each render node belongs to, as KFD has it."""
        folder = f"{self._root}/sys/class/kfd/kfd/topology/nodes"
        minors = {}
        for node in entries(folder):
            fields = _fields(f"{folder}/{node}/properties", " ")
            with suppress(KeyError, ValueError):
                location = int(fields["location_id"])
                slot = f"{int(fields['domain']):04x}:{location >> 8:02x}:{location >> 3 & 0x1F:02x}"
                # A partition has its own number in the place of its GPU's function.
                for address in (f"{slot}.{location & 7}", f"{slot}.0"):
                    if self._driver(address) == "amdgpu":
                        minors[fields["drm_render_minor"]] = address
                        break
        return minors


def _fields(path: str, separator: str) -> dict[str, str]:
    lines = (line.partition(separator) for line in (read(path) or "").splitlines())
    return {name: value.strip() for name, _, value in lines}


def _ask_nvml(addresses: list[str]) -> dict[str, str]:
    """Give the address for the UUID of each of these GPUs, and of each of their MIG instances. It makes no context."""
    import pynvml

    def with_instances(gpu: Any) -> Iterator[Any]:
        yield gpu
        for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
            with suppress(pynvml.NVMLError):
                yield pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index)

    found = {}
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for address in addresses:
            with suppress(pynvml.NVMLError):
                for device in with_instances(pynvml.nvmlDeviceGetHandleByPciBusId(address)):
                    found[pynvml.nvmlDeviceGetUUID(device)] = address
    return found
