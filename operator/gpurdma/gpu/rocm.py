"""AMD GPUs, through the HSA runtime. Names and numbers are those of hsa.h and hsa_ext_amd.h."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import (
    CFUNCTYPE,
    Structure,
    byref,
    c_int,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
    create_string_buffer,
    sizeof,
)
from functools import partial
from pathlib import Path

from gpurdma.gpu.library import Library
from gpurdma.gpu.protocol import Dmabuf, Facts, Usage
from gpurdma.model.failure import Failure
from gpurdma.model.vendors import NO_HSA_AGENT
from gpurdma.model.vocabulary import MOVED_TO_HOST, NOT_VISIBLE, NOT_VRAM, TESTED_BYTES, Mapping

_ERRORS = {
    40: "_INVALID_MEMORY_POOL",
    43: "_MEMORY_FAULT",
    0x1000: "",
    0x1001: "_INVALID_ARGUMENT",
    0x1003: "_INVALID_ALLOCATION",
    0x1004: "_INVALID_AGENT",
    0x1008: "_OUT_OF_RESOURCES",
    0x100B: "_NOT_INITIALIZED",
    0x1016: "_EXCEPTION",
}
_AGENT_DEVICE = 17
_AGENT_BDFID = 0xA006
_AGENT_PRODUCT_NAME = 0xA009
_AGENT_DOMAIN = 0xA00F
_GPU = 1
_POOL_SEGMENT = 0
_POOL_FLAGS = 1
_POOL_ALLOC_ALLOWED = 5
_POOL_LOCATION = 17
_GLOBAL = 0
_COARSE_GRAINED = 4
_ON_CPU = 0
_DMABUF_SUPPORTED = 0x204
_IDLE_BYTES = 1 << 30
"""The driver keeps a few hundred MiB for itself."""

# Agents and pools are structs of one uint64, which x86-64 and arm64 pass as they do an integer.
_Visitor = CFUNCTYPE(c_int, c_uint64, c_void_p)


class _PointerInfo(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("type", c_int),
        ("agentBaseAddress", c_void_p),
        ("hostBaseAddress", c_void_p),
        ("sizeInBytes", c_size_t),
        ("userData", c_void_p),
        ("agentOwner", c_uint64),
        ("global_flags", c_uint32),
    )


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _address(domain: int, bdf: int) -> str:
    """Spell a PCI address without its function, where a partitioned GPU numbers its parts."""
    return f"{domain:04x}:{bdf >> 8 & 0xFF:02x}:{bdf >> 3 & 0x1F:02x}"


def _kfd_nodes(root: Path, slot: str) -> list[dict[str, str]]:
    """Read the properties and the `gpu_id` of each of this GPU's parts."""
    nodes = []
    for node in root.glob("sys/class/kfd/kfd/topology/nodes/*"):
        fields = dict(line.partition(" ")[::2] for line in _read(node / "properties").splitlines())
        if _address(int(fields.get("domain", 0)), int(fields.get("location_id", 0))) == slot:
            nodes.append(fields | {"gpu_id": _read(node / "gpu_id")})
    return nodes


def _own_bytes(root: Path, slot: str) -> tuple[int, int]:
    """Count this process's bytes on this GPU that are in VRAM, and those in the host's GTT."""
    files = [_read(file) for file in root.glob("proc/self/fdinfo/*")]
    ours = "\n".join(text for text in files if re.search(rf"^drm-pdev:\s*{slot}\.", text, re.M))
    vram, gtt = (re.findall(rf"^drm-memory-{place}:\s*(\d+) KiB", ours, re.M) for place in ("vram", "gtt"))
    return sum(map(int, vram)) << 10, sum(map(int, gtt)) << 10


class _HsaMemory:
    def __init__(self, hsa: Library, address: int, own_bytes: Callable[[], tuple[int, int]]) -> None:
        self._hsa = hsa
        self._own_bytes = own_bytes
        self.address = address

    @contextmanager
    def staying_on_gpu(self) -> Iterator[None]:
        """Fail if the memory leaves the GPU meanwhile.

        amdgpu moves a dma-buf that the NIC cannot reach, without an error.

        The device's mem_info_gtt_used would move with any process's use. fdinfo counts this process alone.
        """
        vram_before, gtt_before = self._own_bytes()
        yield
        vram, gtt = self._own_bytes()
        if min(vram_before - vram, gtt - gtt_before) >= TESTED_BYTES:
            raise Failure(MOVED_TO_HOST)

    @contextmanager
    def export(self, length: int, mapping: Mapping) -> Iterator[Dmabuf]:
        fd = c_int(-1)
        offset = c_uint64()
        self._hsa.call(
            "hsa_amd_portable_export_dmabuf",
            c_void_p(self.address),
            c_size_t(length),
            byref(fd),
            byref(offset),
        )
        try:
            # The dma-buf covers the whole backing allocation, of which ours may be a late part.
            yield Dmabuf(fd.value, offset.value)
        finally:
            self._hsa.attempt("hsa_amd_portable_close_dmabuf", fd)

    def fill(self, data: bytes) -> None:
        source = create_string_buffer(data, len(data))
        self._hsa.call("hsa_memory_copy", c_void_p(self.address), source, c_size_t(len(data)))

    def read_back(self, length: int) -> bytes:
        copy = create_string_buffer(length)
        self._hsa.call("hsa_memory_copy", copy, c_void_p(self.address), c_size_t(length))
        return copy.raw


class Rocm:
    """One AMD GPU."""

    mappings: Sequence[Mapping] = ("default",)
    starts_without_memory = False

    def __init__(self, root: Path, pci: str) -> None:
        self._root = root
        self._pci = pci
        self._slot = pci.rpartition(".")[0]
        nodes = _kfd_nodes(root, self._slot)
        self._gpu_ids = {node["gpu_id"] for node in nodes} - {"", "0"}
        self._render_minors = {node["drm_render_minor"] for node in nodes if "drm_render_minor" in node}
        # Spelled as ROCR_VISIBLE_DEVICES takes it. A GPU that has none shows 0.
        unique = max((int(node.get("unique_id", 0)) for node in nodes), default=0)
        self.facts: Facts = {"uuid": f"GPU-{unique:016x}" if unique else None}

    def usage(self) -> Usage:
        device = self._root / "sys/bus/pci/devices" / self._pci
        used, total = (_read(device / f"mem_info_vram_{what}") for what in ("used", "total"))
        queues = self._root.glob("sys/class/kfd/kfd/proc/*/queues/*/gpuid")
        processes = len({queue.parents[2] for queue in queues if _read(queue) in self._gpu_ids})
        if not (used.isdecimal() and total.isdecimal()):
            doubt = None if processes else "amdgpu does not show how much of its memory is used"
            return Usage(busy=bool(processes) or None, doubt=doubt, processes=processes, exclusive=False)
        return Usage(
            busy=bool(processes) or int(used) > _IDLE_BYTES,
            processes=processes,
            used_bytes=int(used),
            free_bytes=int(total) - int(used),
            exclusive=False,
        )

    def load(self) -> None:
        name = "libhsa-runtime64.so.1"
        # A ROCm that is named comes first, since the system's own runtime may be too old for the GPU.
        rocm = os.environ.get("ROCM_PATH")
        self._hsa = Library(
            [f"{rocm}/lib/{name}", name] if rocm else [name, f"/opt/rocm/lib/{name}"],
            lambda status: f"HSA_STATUS_ERROR{_ERRORS.get(status, f'_{status:#x}')}",
        )

    def _each(self, iterate: str, *within: object) -> list[c_uint64]:
        handles: list[c_uint64] = []

        def visit(handle: int, _: object) -> int:
            handles.append(c_uint64(handle))
            return 0

        self._hsa.call(iterate, *within, _Visitor(visit), None)
        return handles

    def _info(self, query: str, *about: object) -> int | None:
        # Zeroed and wide, since answers are bools, enums or uint32.
        value = c_uint64()
        return value.value if self._hsa.attempt(query, *about, byref(value)) else None

    def _is_ours(self, agent: c_uint64) -> bool:
        kind, domain, bdf = (
            self._info("hsa_agent_get_info", agent, what)
            for what in (_AGENT_DEVICE, _AGENT_DOMAIN, _AGENT_BDFID)
        )
        return kind == _GPU and bdf is not None and _address(domain or 0, bdf) == self._slot

    def _is_offered(self) -> bool:
        """Say whether KFD lists the GPU, and neither a variable nor a missing device node keeps it from HSA."""
        nodes = [self._root / f"dev/dri/renderD{minor}" for minor in self._render_minors]
        is_open_to_us = all(os.access(node, os.R_OK | os.W_OK) for node in nodes)
        return bool(self._gpu_ids) and is_open_to_us and "ROCR_VISIBLE_DEVICES" not in os.environ

    def start(self) -> None:
        self._hsa.call("hsa_init")
        agent = next(filter(self._is_ours, self._each("hsa_iterate_agents")), None)
        if agent is None:
            self._hsa.attempt("hsa_shut_down")
            raise Failure(NO_HSA_AGENT if self._is_offered() else NOT_VISIBLE)
        self._agent = agent
        name = create_string_buffer(64)
        if self._hsa.attempt("hsa_agent_get_info", agent, _AGENT_PRODUCT_NAME, name):
            self.facts["name"] = name.value.decode(errors="replace") or None
        supported = self._info("hsa_system_get_info", _DMABUF_SUPPORTED)
        self.facts["dmabuf_supported"] = None if supported is None else bool(supported)

    @contextmanager
    def context(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._hsa.attempt("hsa_shut_down")

    def _vram_pool(self) -> c_uint64:
        for pool in self._each("hsa_amd_agent_iterate_memory_pools", self._agent):
            segment, flags, allowed, location = (
                self._info("hsa_amd_memory_pool_get_info", pool, what)
                for what in (_POOL_SEGMENT, _POOL_FLAGS, _POOL_ALLOC_ALLOWED, _POOL_LOCATION)
            )
            if segment == _GLOBAL and (flags or 0) & _COARSE_GRAINED and allowed and location != _ON_CPU:
                return pool
        raise Failure(NOT_VRAM)

    @contextmanager
    def allocate(self, size: int) -> Iterator[_HsaMemory]:
        address = c_void_p()
        info = _PointerInfo(size=sizeof(_PointerInfo))
        self._hsa.call("hsa_amd_memory_pool_allocate", self._vram_pool(), c_size_t(size), 0, byref(address))
        try:
            # Host memory mapped into the GPU would pass everything, and prove nothing.
            known = self._hsa.attempt("hsa_amd_pointer_info", address, byref(info), None, None, None)
            if known and info.agentOwner != self._agent.value:
                raise Failure(NOT_VRAM)
            yield _HsaMemory(self._hsa, address.value or 0, partial(_own_bytes, self._root, self._slot))
        finally:
            self._hsa.attempt("hsa_amd_memory_pool_free", address)

    def allocate_vmm(self, size: int) -> None:
        return None


RUNTIME = Rocm
