"""What the probe saw. An absent field means "not known"."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gpurdma.model.base import Line, Model, Time, Word, at_most
from gpurdma.model.vocabulary import Distance, Mapping, Result, Route, Stage


class Attempt(Model):
    result: Result = Field(description="Whether the attempt worked, failed or was not made.")
    stage: Stage | None = Field(None, description="The last stage reached.")
    error: Word | None = Field(None, description="An errno, a signal, a vendor's status or a reason to skip.")
    mapping: Mapping | None = Field(
        None, description="The dma-buf mapping type of this result, where the GPU offers two."
    )


class Link(Model):
    speed: float = Field(description="Negotiated speed of a lane, in GT/s.")
    width: int = Field(description="Negotiated number of lanes.")
    max_speed: float = Field(description="The speed that the device supports, in GT/s.")
    max_width: int = Field(description="The number of lanes that the device supports.")


class Host(Model):
    kernel: Line | None = Field(None, description="The kernel's release.")
    arch: Word | None = Field(None, description="The CPU architecture.")
    boot_id: Word | None = Field(None, alias="bootID", description="The boot in which this was observed.")
    rdma_core: Word | None = Field(None, description="The version of rdma-core that the probe used.")
    modules: Annotated[list[Word], at_most(maxItems=64)] | None = Field(
        None, description="Loaded peer-memory, GDRCopy and RDMA driver modules."
    )
    peer_memory_clients: Annotated[list[Word], at_most(maxItems=16)] | None = Field(
        None, description="The clients listed under memory_peers in sysfs."
    )
    p2pdma: bool | None = Field(
        None, alias="p2pdma", description="Whether the kernel can let a NIC reach a dma-buf in AMD VRAM."
    )
    memlock_bytes: int | None = Field(
        None, description="How much memory the probe may lock, or -1 for no limit."
    )
    vfio_gpus: Annotated[list[Word], at_most(maxItems=128)] | None = Field(
        None, description="GPUs given to virtual machines. They are no part of the verdict."
    )
    excluded_gpus: Annotated[list[Word], at_most(maxItems=128)] | None = Field(
        None, description="GPUs that a setting leaves out. They are no part of the verdict."
    )
    gpu_access: Word | None = Field(None, description="The chart's agent.gpuAccess, in a pod that it made.")
    starting: bool | None = Field(
        None, description="The node booted so recently that a missing or down NIC may yet come up."
    )


class Gpu(Model):
    pci: Word = Field(description="The PCI address.")
    vendor: Word | None = Field(None, description="nvidia or amd.")
    name: Line | None = Field(None, description="The product name.")
    driver: Word | None = Field(None, description="The kernel driver's version.")
    kernel_module: Word | None = Field(None, description="NVIDIA's module flavour: open or proprietary.")
    bound_to: Word | None = Field(
        None, description="The kernel driver that holds the GPU (or none), where it is not the vendor's."
    )
    numa: int | None = Field(None, description="The NUMA node.")
    bar1_mib: int | None = Field(
        None, alias="bar1MiB", description="The size of the BAR that maps its memory."
    )
    degraded_link: Link | None = Field(None, description="The PCIe link, where it is below its capability.")
    dmabuf_supported: bool | None = Field(None, description="Whether the driver claims dma-buf export.")
    rdma_supported: bool | None = Field(None, description="Whether the driver claims GPUDirect RDMA.")
    integrated: bool | None = Field(None, description="The GPU shares the host's memory.")
    coherent: bool | None = Field(None, description="The GPU is joined to the CPU by NVLink-C2C.")
    mig: bool | None = Field(None, description="MIG is on, so one instance stands for the GPU.")
    exclusive: bool | None = Field(None, description="The compute mode admits one process, or none.")
    busy: bool | None = Field(None, description="The GPU was in use when it was looked at.")
    rails: Annotated[list[Word], at_most(maxItems=256)] | None = Field(
        None,
        description="The NICs that decide for this GPU: the nearest active ones, and of those the fastest.",
    )
    probed_at: Time | None = Field(None, description="When this GPU was last tested.")
    export: Attempt | None = Field(None, description="Allocating GPU memory and exporting it as a dma-buf.")
    vmm_export: Attempt | None = Field(None, description="The same for memory from cuMemCreate.")

    @property
    def on_grace(self) -> bool:
        """Older drivers cannot be asked, and their superchips are known by name."""
        if self.coherent is None:
            return any(chip in (self.name or "") for chip in ("GH200", "GB200", "GB300"))
        return self.coherent


class Nic(Model):
    name: Word = Field(description="The RDMA device; NAME:PORT for the further ports of one device.")
    pci: Word | None = Field(None, description="The PCI address. A software device has none.")
    device_id: Word | None = Field(None, alias="deviceID", description="PCI vendor and device, as 15b3:1021.")
    driver: Word | None = Field(None, description="The kernel driver.")
    link_layer: Word | None = Field(None, description="InfiniBand, Ethernet or Unknown (EFA).")
    active: bool | None = Field(None, description="Whether the port is up.")
    flapping: bool | None = Field(
        None, description="The port keeps dropping, and counts as down until it has stayed up."
    )
    gbps: int | float | None = Field(None, description="The port's rate.")
    numa: int | None = Field(None, description="The NUMA node.")
    iommu: Literal["none", "passthrough", "translating"] | None = Field(
        None, description="What the IOMMU does to this NIC's DMA."
    )
    degraded_link: Link | None = Field(None, description="The PCIe link, where it is below its capability.")
    hidden: bool | None = Field(None, description="Its driver is bound, and the probe cannot see the device.")
    excluded: bool | None = Field(None, description="A setting keeps it from being a rail.")
    data_direct: Word | None = Field(None, description="The PCI address of its mlx5 Data Direct function.")
    control: Attempt | None = Field(None, description="The same loopback between two host buffers.")
    dmabuf_import: Attempt | None = Field(
        None, description="Whether it knows dma-buf registration at all. Asked when a GPU exports none."
    )

    @property
    def software(self) -> bool:
        if self.driver is None and self.pci is None:
            return self.name.startswith(("rxe", "siw"))
        return self.driver in ("rxe", "rdma_rxe", "siw")

    @property
    def down(self) -> bool:
        return self.active is False


class Attempts(Model):
    dmabuf: Attempt | None = Field(None, description="Registered with ibv_reg_dmabuf_mr.")
    peermem: Attempt | None = Field(None, description="Registered with ibv_reg_mr.")

    def attempt(self, route: Route) -> Attempt | None:
        return self.dmabuf if route == "dmabuf" else self.peermem


class Pair(Attempts):
    gpu: Word = Field(description="The GPU's PCI address.")
    nic: Word = Field(description="The NIC's name.")
    distance: Distance | None = Field(None, description="What lies between them, as nvidia-smi names it.")
    acs_redirect: Annotated[list[Word], at_most(maxItems=32)] | None = Field(
        None, description="The bridges that redirect their traffic. Absent where one could not be read."
    )
    vmm: Attempts | None = Field(None, description="The same attempts on memory from cuMemCreate.")


class Observations(Model):
    host: Host = Field(default_factory=Host, description="The kernel and the probe's surroundings.")
    gpus: Annotated[list[Gpu], at_most(maxItems=128)] | None = Field(None, description="Every GPU.")
    nics: Annotated[list[Nic], at_most(maxItems=256)] | None = Field(
        None, description="One RDMA function for each physical port."
    )
    pairs: Annotated[list[Pair], at_most(maxItems=1024)] | None = Field(
        None, description="Each GPU with its rails, and with NICs as near that are down or hidden."
    )
    accept_registration: bool | None = Field(
        None, description="Registration alone passes on a NIC whose control connects and then fails."
    )
    shortened: bool | None = Field(None, description="Detail that does not change the verdict was left out.")

    @model_validator(mode="after")
    def _each_device_once(self) -> Self:
        """Two entries for one device could disagree, and the verdict would hang on their order."""
        names = [f"GPU {gpu.pci}" for gpu in self.gpus or ()]
        names += [f"NIC {nic.name}" for nic in self.nics or ()]
        names += [f"the pair of {pair.gpu} and {pair.nic}" for pair in self.pairs or ()]
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise ValueError(f"{name} is listed {count} times")
        return self
