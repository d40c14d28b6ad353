"""What is seen of the machine as a whole."""

import re
from typing import Annotated

from pydantic import Field

from gpurdma.model.base import Line, Model, Word, at_most


class Host(Model):
    """The machine apart from its GPUs and NICs."""

    node: Line | None = Field(None, description="The Node's name, in an agent's report.")
    kernel: Line | None = Field(None, description="The kernel's release.")
    arch: Word | None = Field(None, description="The CPU architecture.")
    cpu: Word | None = Field(None, description="The CPU's vendor, family and model, as GenuineIntel-6-207.")
    serial: Word | None = Field(None, description="The chassis' serial number.")
    boot_id: Word | None = Field(None, alias="bootID", description="The boot in which this was observed.")
    rdma_core: Word | None = Field(None, description="The version of rdma-core that the probe used.")
    modules: Annotated[list[Word], at_most(maxItems=64)] | None = Field(
        None, description="Loaded peer-memory, GDRCopy and RDMA modules."
    )
    unloaded_modules: Annotated[list[Word], at_most(maxItems=16)] | None = Field(
        None, description="Which of ib_umad and rdma_ucm are not loaded, although ib_uverbs is."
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
    kexec_handover: bool | None = Field(
        None, description="The kernel keeps scratch memory for kexec handover: CmaFree exceeds CmaTotal."
    )
    gpu_bridges: int | None = Field(None, description="How many PCIe bridges lie below the GPUs' root ports.")
    vfio_gpus: Annotated[list[Word], at_most(maxItems=128)] | None = Field(
        None, description="GPUs given to virtual machines. They are no part of the verdict."
    )
    vfio_nics: Annotated[list[Word], at_most(maxItems=256)] | None = Field(
        None, description="NICs given to virtual machines. They are no rails, and are not missing."
    )
    excluded_gpus: Annotated[list[Word], at_most(maxItems=128)] | None = Field(
        None, description="GPUs that a setting leaves out. They are no part of the verdict."
    )
    empty_gpu_slots: Annotated[list[Word], at_most(maxItems=128)] | None = Field(
        None, description="The empty PCIe port of each GPU that a whole baseboard lacks, or unknown."
    )
    unreadable_functions: Annotated[list[Word], at_most(maxItems=128)] | None = Field(
        None, description="PCI functions that may bear on the verdict, and that sysfs would not describe."
    )
    other_rdma_devices: Annotated[list[Word], at_most(maxItems=128)] | None = Field(
        None, description="RDMA devices that are no NICs: NVSwitch management, SMI and switchdev devices."
    )
    network_cards: Annotated[dict[str, Word], at_most(maxProperties=16)] | None = Field(
        None,
        description="Where there is no RDMA device: each network card's PCI ids, with its driver or none.",
    )
    virtual_machine: bool | None = Field(None, description="It runs under a hypervisor.")
    virtual_topology: bool | None = Field(
        None, description="A VM hides the PCIe switches, so distance says nothing."
    )
    peer_mapping_override: bool | None = Field(
        None, description="NVIDIA's driver is loaded with PeerMappingOverride=1, as IBGDA wants."
    )
    gpu_access: Word | None = Field(None, description="The chart's agent.gpuAccess, in a pod that it made.")
    stalled_files: Annotated[list[Line], at_most(maxItems=16)] | None = Field(
        None, description="Files in sysfs whose read has not returned."
    )
    scan_error: Line | None = Field(None, description="Why the agent could not list the devices at all.")
    kubelet_asked: bool | None = Field(
        None,
        description="False where there is no kubelet's socket, so only the driver says which GPUs are in use.",
    )
    starting: bool | None = Field(
        None, description="The node booted so recently that a missing or down NIC may yet come up."
    )

    @property
    def loaded_modules(self) -> list[str]:
        """The modules, or none where the report does not list them."""
        return self.modules or []

    @property
    def kernel_version(self) -> tuple[int, int] | None:
        """The first two numbers of the kernel's release."""
        release = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", self.kernel or "")
        return (int(release[1]), int(release[2])) if release else None
