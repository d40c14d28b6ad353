"""NVIDIA GPUs, through the CUDA driver API. Names and numbers are those of cuda.h."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from ctypes import (
    Structure,
    byref,
    c_int,
    c_size_t,
    c_ubyte,
    c_uint64,
    c_ushort,
    c_void_p,
    create_string_buffer,
)
from enum import IntEnum
from pathlib import Path

from gpurdma.gpu import nvml
from gpurdma.gpu.library import Library
from gpurdma.gpu.protocol import Dmabuf, Facts, Usage
from gpurdma.model.failure import Failure
from gpurdma.model.vocabulary import NOT_VISIBLE, Mapping

# cuGetErrorName would not do: a stub library answers it with the same error.
_ERRORS = {
    1: "INVALID_VALUE",
    2: "OUT_OF_MEMORY",
    3: "NOT_INITIALIZED",
    34: "STUB_LIBRARY",
    46: "DEVICE_UNAVAILABLE",
    100: "NO_DEVICE",
    101: "INVALID_DEVICE",
    102: "DEVICE_NOT_LICENSED",
    201: "INVALID_CONTEXT",
    214: "ECC_UNCORRECTABLE",
    304: "OPERATING_SYSTEM",
    500: "NOT_FOUND",
    700: "ILLEGAL_ADDRESS",
    719: "LAUNCH_FAILED",
    800: "NOT_PERMITTED",
    801: "NOT_SUPPORTED",
    802: "SYSTEM_NOT_READY",
    803: "SYSTEM_DRIVER_MISMATCH",
    804: "COMPAT_NOT_SUPPORTED_ON_DEVICE",
    805: "MPS_CONNECTION_FAILED",
    999: "UNKNOWN",
}
_HANDLE_TYPE_DMA_BUF_FD = 1
_MAPPING_FLAGS: dict[Mapping, int] = {"default": 0, "pcie": 1}
_LIMITS = (0, 1, 2)  # stack, printf FIFO, malloc heap
_FLUSH_CURRENT_CONTEXT = 0
_FLUSH_FROM_HOST = 1
_ORDERED_FOR_OWNER = 100
_PINNED = 1
_POSIX_FD = 1
_ON_DEVICE = 1
_READ_WRITE = 3


class _Attribute(IntEnum):
    INTEGRATED = 18
    VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 102
    GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED = 110
    GPU_DIRECT_RDMA_SUPPORTED = 116
    GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS = 117
    GPU_DIRECT_RDMA_WRITES_ORDERING = 118
    DMA_BUF_SUPPORTED = 124


class _Location(Structure):
    _fields_ = (("type", c_int), ("id", c_int))


class _AllocationProperties(Structure):
    _fields_ = (
        ("type", c_int),
        ("requestedHandleTypes", c_int),
        ("location", _Location),
        ("win32HandleMetaData", c_void_p),
        ("compressionType", c_ubyte),
        ("gpuDirectRDMACapable", c_ubyte),
        ("usage", c_ushort),
        ("reserved", c_ubyte * 4),
    )


class _Access(Structure):
    _fields_ = (("location", _Location), ("flags", c_int))


def _round_up(size: int, unit: int) -> int:
    return (size + unit - 1) // unit * unit


def _load() -> Library:
    return Library(["libcuda.so.1"], lambda status: f"CUDA_ERROR_{_ERRORS.get(status, status)}")


def _devices(driver: Library) -> dict[str, int]:
    """List CUDA's devices by their PCI addresses, spelled as sysfs does."""
    driver.call("cuInit", 0)
    count = c_int()
    device = c_int()
    bus_id = create_string_buffer(32)
    found = {}
    driver.call("cuDeviceGetCount", byref(count))
    for ordinal in range(count.value):
        driver.call("cuDeviceGet", byref(device), ordinal)
        driver.call("cuDeviceGetPCIBusId", bus_id, len(bus_id), device)
        domain, _, rest = bus_id.value.decode().lower().partition(":")
        found[f"{int(domain, 16):04x}:{rest}"] = device.value
    return found


def addresses() -> list[str]:
    return list(_devices(_load()))


class _CudaMemory:
    def __init__(self, driver: Library, address: int, *, needs_flush: bool) -> None:
        self._driver = driver
        self._needs_flush = needs_flush
        self.address = address

    @contextmanager
    def export(self, length: int, mapping: Mapping) -> Iterator[Dmabuf]:
        # The host's page, not the GPU's: a kernel with 64 KiB pages refuses multiples of 4 KiB.
        page = os.sysconf("SC_PAGE_SIZE")
        offset = self.address % page
        start = c_uint64(self.address - offset)
        size = c_size_t(_round_up(offset + length, page))
        fd = c_int(-1)
        flags = c_uint64(_MAPPING_FLAGS[mapping])
        self._driver.call(
            "cuMemGetHandleForAddressRange", byref(fd), start, size, _HANDLE_TYPE_DMA_BUF_FD, flags
        )
        if fd.value < 0:
            raise Failure("EBADF")
        try:
            yield Dmabuf(fd.value, offset)
        finally:
            os.close(fd.value)

    def staying_on_gpu(self) -> AbstractContextManager[None]:
        """Watch nothing, as NVIDIA's driver refuses a NIC that cannot reach the memory."""
        return nullcontext()

    def fill(self, data: bytes) -> None:
        self._driver.call("cuMemcpyHtoD_v2", c_uint64(self.address), data, c_size_t(len(data)))
        # The copy may return once the bytes are staged, before the NIC could see them.
        self._driver.call("cuCtxSynchronize")

    def read_back(self, length: int) -> bytes:
        if self._needs_flush:
            self._driver.call("cuFlushGPUDirectRDMAWrites", _FLUSH_CURRENT_CONTEXT, _ORDERED_FOR_OWNER)
        copy = create_string_buffer(length)
        self._driver.call("cuMemcpyDtoH_v2", copy, c_uint64(self.address), c_size_t(length))
        return copy.raw


class Cuda:
    """One NVIDIA GPU, or one idle MIG instance of it."""

    mappings: Sequence[Mapping] = tuple(_MAPPING_FLAGS)
    starts_without_memory = True

    def __init__(self, root: Path, pci: str) -> None:
        self._pci = pci
        self._allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._monitor = nvml.Monitor(root, pci, self._allowed)
        self.facts: Facts = dict(self._monitor.facts)

    def usage(self) -> Usage:
        return self._monitor.usage()

    def load(self) -> None:
        # Narrow CUDA to this GPU or MIG instance, but never widen what a scheduler has granted.
        uuid = self._monitor.visible_as
        if uuid and (self._allowed is None or uuid in self._allowed):
            os.environ["CUDA_VISIBLE_DEVICES"] = uuid
        # One work queue instead of eight halves the time to create a context.
        os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
        self._driver = _load()

    def start(self) -> None:
        device = _devices(self._driver).get(self._pci)
        if device is None:
            raise Failure(NOT_VISIBLE)
        self._device = device
        name = create_string_buffer(256)
        if not self.facts.get("name") and self._driver.attempt("cuDeviceGetName", name, len(name), device):
            self.facts["name"] = name.value.decode(errors="replace")
        for fact, attribute in (
            ("dmabuf_supported", _Attribute.DMA_BUF_SUPPORTED),
            ("rdma_supported", _Attribute.GPU_DIRECT_RDMA_SUPPORTED),
        ):
            value = self._attribute(attribute)
            self.facts[fact] = None if value is None else bool(value)
        self.facts["integrated"] = bool(self._attribute(_Attribute.INTEGRATED)) or None

    def _attribute(self, attribute: _Attribute) -> int | None:
        value = c_int()
        known = self._driver.attempt("cuDeviceGetAttribute", byref(value), int(attribute), self._device)
        return value.value if known else None

    @contextmanager
    def context(self) -> Iterator[None]:
        driver = self._driver
        context = c_void_p()
        driver.call("cuDevicePrimaryCtxRetain", byref(context), self._device)
        try:
            driver.call("cuCtxSetCurrent", context)
            # No kernel is ever launched, and these give back half of the context's memory.
            for limit in _LIMITS:
                driver.attempt("cuCtxSetLimit", limit, c_size_t(0))
            yield
        finally:
            release = "cuDevicePrimaryCtxRelease"
            driver.attempt(f"{release}_v2" if driver.has(f"{release}_v2") else release, self._device)

    def _memory(self, address: c_uint64) -> _CudaMemory:
        ordering = self._attribute(_Attribute.GPU_DIRECT_RDMA_WRITES_ORDERING) or 0
        options = self._attribute(_Attribute.GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) or 0
        needs_flush = ordering < _ORDERED_FOR_OWNER and bool(options & _FLUSH_FROM_HOST)
        return _CudaMemory(self._driver, address.value, needs_flush=needs_flush)

    @contextmanager
    def allocate(self, size: int) -> Iterator[_CudaMemory]:
        address = c_uint64()
        self._driver.call("cuMemAlloc_v2", byref(address), c_size_t(size))
        try:
            yield self._memory(address)
        finally:
            self._driver.attempt("cuMemFree_v2", address)

    def allocate_vmm(self, size: int) -> AbstractContextManager[_CudaMemory] | None:
        offered = self._driver.has("cuMemCreate") and self._attribute(
            _Attribute.VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        )
        return self._created(size) if offered else None

    @contextmanager
    def _created(self, wanted: int) -> Iterator[_CudaMemory]:
        """Allocate with cuMemCreate, and with the properties that NCCL asks for."""
        driver = self._driver
        here = _Location(_ON_DEVICE, self._device)
        zero = c_uint64(0)
        for_rdma = bool(self._attribute(_Attribute.GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED))
        properties = _AllocationProperties(_PINNED, _POSIX_FD, here, gpuDirectRDMACapable=for_rdma)
        grain = c_size_t()
        handle = c_uint64()
        address = c_uint64()
        driver.call("cuMemGetAllocationGranularity", byref(grain), byref(properties), 0)
        size = c_size_t(_round_up(wanted, grain.value))
        with ExitStack() as undo:
            driver.call("cuMemCreate", byref(handle), size, byref(properties), zero)
            undo.callback(driver.attempt, "cuMemRelease", handle)
            driver.call("cuMemAddressReserve", byref(address), size, grain, zero, zero)
            undo.callback(driver.attempt, "cuMemAddressFree", address, size)
            driver.call("cuMemMap", address, size, zero, handle, zero)
            undo.callback(driver.attempt, "cuMemUnmap", address, size)
            driver.call("cuMemSetAccess", address, size, byref(_Access(here, _READ_WRITE)), c_size_t(1))
            yield self._memory(address)


RUNTIME = Cuda
