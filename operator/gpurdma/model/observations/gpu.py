"""What is seen of a GPU."""

from typing import Annotated

from pydantic import Field

from gpurdma.model.allocations import MOST_HOLDERS
from gpurdma.model.base import Line, Model, Scanned, Time, Word, at_most
from gpurdma.model.observations.attempt import Attempt
from gpurdma.model.observations.link import Link
from gpurdma.model.vendors import Vendor, vendor_named
from gpurdma.model.vocabulary import NodePath


class Gpu(Model):
    """One GPU, as sysfs and its driver describe it."""

    pci: Scanned[Word] = Field(description="The PCI address.")
    vendor: Scanned[Word | None] = Field(None, description="nvidia, amd, intel or habana.")
    name: Line | None = Field(None, description="The product name.")
    device_id: Scanned[Word | None] = Field(
        None, alias="deviceID", description="PCI vendor and device, as 10de:2330."
    )
    uuid: Word | None = Field(None, description="The identifier that its driver gives it.")
    serial: Word | None = Field(None, description="The board's serial number.")
    path: Scanned[NodePath | None] = Field(None, description="This GPU's own verdict.")
    driver: Word | None = Field(None, description="The kernel driver's version.")
    kernel_module: Scanned[Word | None] = Field(
        None, description="NVIDIA's module flavour: open or proprietary."
    )
    bound_to: Scanned[Word | None] = Field(
        None, description="The kernel driver that holds the GPU (or none), where it is not the vendor's."
    )
    rebinding: Scanned[bool | None] = Field(
        None, description="It lost its kernel driver a moment ago, and may be on its way to another."
    )
    numa: Scanned[int | None] = Field(None, description="The NUMA node.")
    bar1_mib: int | None = Field(
        None, alias="bar1MiB", description="The size of the BAR that maps its memory."
    )
    degraded_link: Scanned[Link | None] = Field(
        None, description="The PCIe link, where it was narrow. Only earlier releases fill it."
    )
    lost: Scanned[bool | None] = Field(
        None, description="It does not answer on the bus, or is in the baseline and not on it."
    )
    nvml_error: Word | None = Field(None, description="What NVML answered when it could not reach this GPU.")
    device_node_error: Word | None = Field(
        None, description="The errno with which its device node does not open, where NVML does not reach it."
    )
    ecc_errors: int | None = Field(
        None, description="Uncorrectable ECC errors since its last reset, where there are any."
    )
    needs_reset: bool | None = Field(
        None, description="Its driver asks for a reset, or could not remap a row of its memory."
    )
    remap_failed: bool | None = Field(None, description="It could not remap a bad row of its memory.")
    sram_failed: bool | None = Field(
        None, description="Its SRAM has had more uncorrectable errors than its maker allows."
    )
    needs_reboot: bool | None = Field(None, description="Its driver asks for a reboot of the whole node.")
    nvlink: bool | None = Field(None, description="It has an active NVLink to other GPUs.")
    dmabuf_supported: bool | None = Field(None, description="Whether the driver claims dma-buf export.")
    rdma_supported: bool | None = Field(None, description="Whether the driver claims GPUDirect RDMA.")
    integrated: bool | None = Field(None, description="The GPU shares the host's memory.")
    coherent: bool | None = Field(None, description="The GPU is joined to the CPU by NVLink-C2C.")
    mig: bool | None = Field(None, description="MIG is on, so one instance stands for the GPU.")
    exclusive: bool | None = Field(None, description="The compute mode admits one process, or none.")
    busy: bool | None = Field(None, description="The GPU was in use when it was looked at.")
    held_by: Annotated[list[Line], at_most(maxItems=MOST_HOLDERS)] | None = Field(
        None, description="The first pods, as NAMESPACE/NAME, that held it while it waited for a test."
    )
    usage_error: Line | None = Field(
        None, description="Why it is not known whether the GPU is in use, so that it was left alone."
    )
    rails: Scanned[Annotated[list[Word], at_most(maxItems=256)] | None] = Field(
        None,
        description="The NICs that decide for this GPU.",
    )
    empty_nic_slots: Scanned[Annotated[list[Word], at_most(maxItems=16)] | None] = Field(
        None, description="Ports of its switch that lead to no NIC, where those of most other GPUs do."
    )
    probed_at: Time | None = Field(None, description="When this GPU was last tested.")
    retest: Attempt | None = Field(
        None,
        description="How the last probe ended, where it could not test and the earlier results are kept.",
    )
    hangs: int | None = Field(None, description="How many probes in a row have hung on it.")
    export: Attempt | None = Field(None, description="Allocating GPU memory and exporting it as a dma-buf.")
    vmm_export: Attempt | None = Field(None, description="The same for memory from cuMemCreate.")

    @property
    def rail_names(self) -> list[str]:
        """The names of its rails, or none where the report does not list them."""
        return self.rails or []

    @property
    def maker(self) -> Vendor:
        return vendor_named(self.vendor)

    @property
    def on_grace(self) -> bool:
        """Whether it is joined to a Grace CPU.

        Older drivers cannot be asked, and their superchips are known by name.
        """
        if self.coherent is None:
            return any(chip in (self.name or "") for chip in ("GH200", "GB200", "GB300"))
        return self.coherent
