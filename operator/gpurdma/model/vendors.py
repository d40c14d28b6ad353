"""All that differs between GPU vendors outside their runtimes. A vendor is a row here and a file in `gpu/`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final

NO_HSA_AGENT: Final = "NoHsaAgent"
"""An attempt's `error` where KFD offers this process a GPU, and the HSA runtime makes no agent of it."""


@dataclass(frozen=True, eq=False)
class ErrorNames:
    """What the errors of one vendor's libraries mean. One name can have several meanings."""

    runtime_prefixes: tuple[str, ...] = ()
    """How the names of the runtime's errors begin, which tells them from the NIC's."""
    lost: tuple[str, ...] = ()
    """The GPU no longer answers its driver."""
    lost_if_unusable: tuple[str, ...] = ()
    """All that some drivers say of a lost GPU. They may say the same of one that works."""
    faults: Mapping[str, str] = field(default_factory=dict)
    """The GPU is broken. Each name comes with the rest of a sentence that starts with the GPU."""
    after_fatal_error: tuple[str, ...] = ()
    """What the other GPUs answer once one GPU's fatal error has stopped the driver for the whole node."""
    context_refused: tuple[str, ...] = ()
    """The GPU admits no further context."""
    out_of_memory: tuple[str, ...] = ()
    """The GPU has no room left."""
    driver_mismatch: tuple[str, ...] = ()
    """The libraries come from another driver than the kernel module does."""
    fabric_not_ready: tuple[str, ...] = ()
    """The fabric between the node's GPUs has not been set up."""
    not_listed: tuple[str, ...] = ()
    """The runtime does not list the GPU."""
    runtime_too_old: tuple[str, ...] = ()
    """The kernel driver offers the GPU, and the runtime does not know its model."""
    stale_container: tuple[str, ...] = ()
    """What loading or starting the runtime answers in a container that lacks the driver's libraries or device nodes.

    A container gets those when it starts, so a new one may do better.
    """


@dataclass(frozen=True)
class Vendor:
    """A maker of GPUs."""

    name: str
    """As a report has it."""
    title: str
    pci_id: int
    kernel_drivers: tuple[str, ...]
    runtime: str | None = None
    """Its module in `gpurdma.gpu`. A vendor without one is recognised, and cannot be tested."""
    library: str = ""
    """The shared library that the runtime loads."""
    perftest_flags: tuple[str, ...] = ()
    """What puts perftest's buffer in a dma-buf of the GPU at `{pci}`. Without them there is no cross-check."""
    reset_command: tuple[str, ...] = ()
    """What resets the GPUs whose addresses follow it. Without one, that takes a reboot."""
    host_allocator: str = ""
    """The call that gives a job pinned host memory."""
    peer_modules: tuple[str, ...] = ()
    """Kernel modules that give it legacy peer memory."""
    peer_clients: tuple[str, ...] = ()
    """The names under which those are listed in sysfs."""
    first_dmabuf_driver: int | None = None
    """The first kernel driver that exports a dma-buf. Without a number, it hangs on the runtime alone."""
    migrates_dmabuf: bool = False
    """Its kernel driver moves a dma-buf to host memory, without an error, when a NIC cannot reach it."""
    checks_topology: bool = False
    """Its kernel driver refuses a NIC that it takes for too far, with errno 524."""
    pci_classes: tuple[int, ...] = (0x0300, 0x0302, 0x0380, 0x1200)
    integrated_on_root_bus: bool = False
    """Its CPUs have graphics of their own on the first bus, which is no GPU for jobs."""
    cpu_pci_id: int | None = None
    """The PCI vendor of its CPUs' own bridges, where their graphics lies behind one."""
    errors: ErrorNames = field(default_factory=ErrorNames)


NVIDIA: Final = Vendor(
    "nvidia",
    "NVIDIA",
    0x10DE,
    ("nvidia",),
    runtime="cuda",
    library="libcuda.so.1",
    perftest_flags=("--use_cuda_bus_id={pci}", "--use_cuda_dmabuf"),
    reset_command=("nvidia-smi", "--gpu-reset", "-i"),
    host_allocator="cudaHostAlloc",
    peer_modules=("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem"),
    peer_clients=("nv_mem", "nv_mem_nc"),
    first_dmabuf_driver=515,
    checks_topology=True,
    errors=ErrorNames(
        runtime_prefixes=("CUDA_",),
        lost=("NVML_ERROR_GPU_IS_LOST",),
        lost_if_unusable=("NVML_ERROR_UNKNOWN",),
        faults={
            "CUDA_ERROR_ECC_UNCORRECTABLE": "has uncorrectable ECC errors",
            "CUDA_ERROR_NVLINK_UNCORRECTABLE": "has an uncorrectable NVLink error",
            "NVML_ERROR_RESET_REQUIRED": "needs a reset",
        },
        after_fatal_error=("CUDA_ERROR_UNKNOWN", "CUDA_ERROR_SYSTEM_NOT_READY"),
        context_refused=("CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDA_ERROR_DEVICES_UNAVAILABLE"),
        out_of_memory=("CUDA_ERROR_OUT_OF_MEMORY",),
        driver_mismatch=(
            "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
            "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
            "NVML_ERROR_LIB_RM_VERSION_MISMATCH",
        ),
        fabric_not_ready=("CUDA_ERROR_SYSTEM_NOT_READY",),
        not_listed=("CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_INVALID_DEVICE"),
        stale_container=(
            "CUDA_ERROR_STUB_LIBRARY",
            "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
            "NVML_ERROR_LIB_RM_VERSION_MISMATCH",
            "CUDA_ERROR_NO_DEVICE",
            "CUDA_ERROR_INVALID_DEVICE",
            "CUDA_ERROR_OPERATING_SYSTEM",
            "CUDA_ERROR_UNKNOWN",
        ),
    ),
)
AMD: Final = Vendor(
    "amd",
    "AMD",
    0x1002,
    ("amdgpu",),
    runtime="rocm",
    library="libhsa-runtime64.so.1",
    host_allocator="hipHostMalloc",
    peer_clients=("amdkfd",),
    migrates_dmabuf=True,
    cpu_pci_id=0x1022,
    errors=ErrorNames(
        runtime_prefixes=("HSA_",),
        out_of_memory=("HSA_STATUS_ERROR_OUT_OF_RESOURCES",),
        runtime_too_old=(NO_HSA_AGENT,),
        # HSA says "out of resources" also when it cannot open /dev/kfd.
        stale_container=("HSA_STATUS_ERROR_OUT_OF_RESOURCES",),
    ),
)
INTEL: Final = Vendor(
    "intel",
    "Intel",
    0x8086,
    ("xe", "i915"),
    pci_classes=(0x0300, 0x0302, 0x0380),
    integrated_on_root_bus=True,
)
HABANA: Final = Vendor("habana", "Intel Gaudi", 0x1DA3, ("habanalabs",))

VENDORS: Final = {vendor.name: vendor for vendor in (NVIDIA, AMD, INTEL, HABANA)}


def vendor_named(name: str | None) -> Vendor:
    """Look up a vendor's row. A report that names none means NVIDIA, and an unknown name gets an empty row."""
    name = name or NVIDIA.name
    return VENDORS.get(name) or Vendor(name, name, 0, ())
