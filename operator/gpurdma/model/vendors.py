"""All that differs between GPU vendors outside their runtimes. A vendor is a row here and a file in `gpu/`."""

from dataclasses import dataclass
from typing import Final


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


NVIDIA: Final = Vendor(
    "nvidia",
    "NVIDIA",
    0x10DE,
    ("nvidia",),
    runtime="cuda",
    library="libcuda.so.1",
    perftest_flags=("--use_cuda_bus_id={pci}", "--use_cuda_dmabuf"),
    peer_modules=("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem"),
    peer_clients=("nv_mem", "nv_mem_nc"),
    first_dmabuf_driver=515,
    checks_topology=True,
)
AMD: Final = Vendor(
    "amd",
    "AMD",
    0x1002,
    ("amdgpu",),
    runtime="rocm",
    library="libhsa-runtime64.so.1",
    peer_clients=("amdkfd",),
    migrates_dmabuf=True,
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
    """A report that names no vendor is NVIDIA's. One from a later version may name a vendor unknown here."""
    name = name or NVIDIA.name
    return VENDORS.get(name) or Vendor(name, name, 0, ())
