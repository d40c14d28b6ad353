"""What the probe saw. An absent field means "not known"."""

import re
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gpurdma.model.allocations import MOST_HOLDERS
from gpurdma.model.base import Line, Model, Noisy, Scanned, Text, Time, Unimportant, Word, at_most
from gpurdma.model.expectations import Expect
from gpurdma.model.task import FailedCheck
from gpurdma.model.vendors import Vendor, vendor_named
from gpurdma.model.vocabulary import Distance, Mapping, NodePath, Result, Route, Stage


class Attempt(Model):
    """How far one test got."""

    result: Result = Field(description="Whether the attempt worked, failed or was not made.")
    stage: Stage | None = Field(None, description="The last stage reached.")
    error: Word | None = Field(None, description="An errno, a signal, a vendor's status or a reason to skip.")
    mapping: Mapping | None = Field(
        None, description="The dma-buf mapping type of this result, where the GPU offers two."
    )


class Link(Model):
    """A PCIe link that runs below what both of its ends can do."""

    port: Word | None = Field(None, description="The bridge at its upper end.")
    speed: float = Field(description="Negotiated speed of a lane, in GT/s.")
    width: int = Field(description="Negotiated number of lanes.")
    max_speed: float = Field(description="The speed that the device supports, in GT/s.")
    max_width: int = Field(description="The number of lanes that the device supports.")


class Host(Model):
    """The machine apart from its GPUs and NICs."""

    kernel: Line | None = Field(None, description="The kernel's release.")
    arch: Word | None = Field(None, description="The CPU architecture.")
    cpu: Word | None = Field(None, description="The CPU's vendor, family and model, as GenuineIntel-6-207.")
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
    vfio_gpus: Annotated[list[Word], at_most(maxItems=128)] | None = Field(
        None, description="GPUs given to virtual machines. They are no part of the verdict."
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
    numa: Scanned[int | None] = Field(None, description="The NUMA node.")
    bar1_mib: int | None = Field(
        None, alias="bar1MiB", description="The size of the BAR that maps its memory."
    )
    degraded_link: Scanned[Link | None] = Field(
        None, description="The PCIe link, where it is below its capability."
    )
    lost: Scanned[bool | None] = Field(
        None, description="It does not answer on the bus, or left it during this boot."
    )
    nvml_error: Word | None = Field(None, description="What NVML answered when it could not reach this GPU.")
    ecc_errors: int | None = Field(
        None, description="Uncorrectable ECC errors since its last reset, where there are any."
    )
    needs_reset: bool | None = Field(
        None, description="Its driver asks for a reset, or could not remap a row of its memory."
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


class Nic(Model):
    """One port of an RDMA device."""

    name: Scanned[Word] = Field(description="The RDMA device; NAME:PORT for the further ports of one device.")
    pci: Scanned[Word | None] = Field(None, description="The PCI address. A software device has none.")
    device_id: Scanned[Word | None] = Field(
        None, alias="deviceID", description="PCI vendor and device, as 15b3:1021."
    )
    driver: Scanned[Word | None] = Field(None, description="The kernel driver.")
    guid: Scanned[Word | None] = Field(None, description="The node GUID.")
    firmware: Scanned[Word | None] = Field(None, description="The firmware's version.")
    verbs_abi: Scanned[int | None] = Field(
        None, alias="verbsABI", description="The version of its driver's verbs ABI."
    )
    link_layer: Scanned[Word | None] = Field(None, description="InfiniBand, Ethernet or Unknown (EFA).")
    active: Scanned[bool | None] = Field(None, description="Whether the port is up.")
    admin_down: Scanned[bool | None] = Field(
        None, description="Its network interface is switched off, so the port is not tested."
    )
    port_error: Scanned[Word | None] = Field(
        None, description="The errno with which reading the port's state failed."
    )
    flapping: Scanned[bool | None] = Field(
        None, description="The port keeps dropping, and counts as down until it has stayed up."
    )
    gbps: Scanned[int | float | None] = Field(None, description="The port's rate.")
    mtu: int | None = Field(None, description="The port's active RDMA MTU, in bytes.")
    gid_index: int | None = Field(None, description="The GID with which its control passed, on RoCE.")
    routable_gid_index: int | None = Field(
        None,
        description="Its best GID that other subnets can reach, where the control passed only with a local one.",
    )
    pkey_index: int | None = Field(None, description="The partition key that was used, on InfiniBand.")
    subnet: Scanned[Word | None] = Field(None, description="The IPv4 subnet of its network interface.")
    answers_any_arp: Scanned[bool | None] = Field(
        None, description="Its interface answers ARP for the addresses of other interfaces too."
    )
    atomics: bool | None = Field(None, description="Whether it can do remote atomic operations.")
    relaxed_ordering: Scanned[bool | None] = Field(
        None, description="Whether its PCIe function is allowed to use relaxed ordering."
    )
    error_counters: Unimportant[Scanned[Annotated[dict[str, int], at_most(maxProperties=32)] | None]] = Field(
        None, description="The port's error counters that are not zero."
    )
    numa: Scanned[int | None] = Field(None, description="The NUMA node.")
    iommu: Scanned[Literal["none", "passthrough", "translating"] | None] = Field(
        None, description="What the IOMMU does to this NIC's DMA."
    )
    degraded_link: Scanned[Link | None] = Field(
        None, description="The PCIe link, where it is below its capability."
    )
    hidden: Scanned[bool | None] = Field(
        None, description="Its driver is bound, and the probe cannot see the device."
    )
    excluded: Scanned[bool | None] = Field(None, description="A setting keeps it from being a rail.")
    data_direct: Scanned[Word | None] = Field(
        None, description="The PCI address of its mlx5 Data Direct function."
    )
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
    def fabric_gid_index(self) -> int | None:
        """The GID for traffic to other nodes. In a VRF the port's own address fails a loopback, and still serves."""
        return self.gid_index if self.routable_gid_index is None else self.routable_gid_index

    @property
    def down(self) -> bool:
        """Whether its link is shown to be dead. A port that is switched off shows nothing about its cable."""
        return self.active is False and not self.admin_down

    @property
    def testable(self) -> bool:
        """Whether a probe may try it.

        A loopback passes on a dead link too, so only a port that is known to be up is tried.
        """
        return not (self.active is False or self.port_error or self.hidden or self.excluded)


class Bandwidth(Model):
    """The rate from GPU memory to GPU memory through one rail."""

    write_gbps: Noisy[int | float | None] = Field(None, description="The rate of RDMA writes.")
    read_gbps: Noisy[int | float | None] = Field(None, description="The rate of RDMA reads.")
    expected_gbps: int | float | None = Field(
        None, description="The lesser of the port's rate and 0.88 of the narrowest PCIe link on the way."
    )
    alone: bool | None = Field(
        None,
        description="True if it was slow and was timed again alone. False if it was timed once.",
    )
    corrupted: bool | None = Field(
        None, description="The stream's bytes arrived wrong, so it has no figures."
    )
    measured_at: Time | None = Field(None, description="When it was timed.")


class Attempts(Model):
    """One attempt for each way to register GPU memory."""

    dmabuf: Attempt | None = Field(None, description="Registered with ibv_reg_dmabuf_mr.")
    peermem: Attempt | None = Field(None, description="Registered with ibv_reg_mr.")

    def attempt(self, route: Route) -> Attempt | None:
        return self.dmabuf if route == "dmabuf" else self.peermem


class Pair(Attempts):
    """One GPU with one NIC."""

    gpu: Scanned[Word] = Field(description="The GPU's PCI address.")
    nic: Scanned[Word] = Field(description="The NIC's name.")
    distance: Scanned[Distance | None] = Field(
        None, description="What lies between them, as nvidia-smi names it."
    )
    acs_redirect: Scanned[Annotated[list[Word], at_most(maxItems=32)] | None] = Field(
        None, description="The bridges that redirect their traffic. Absent where one could not be read."
    )
    degraded_links: Scanned[Annotated[list[Link], at_most(maxItems=16)] | None] = Field(
        None, description="The links between bridges on their way that are below their capability."
    )
    pcie_gbps: Scanned[int | None] = Field(
        None, description="The raw rate of the narrowest PCIe link on their way."
    )
    vmm: Attempts | None = Field(None, description="The same attempts on memory from cuMemCreate.")
    wrong_bytes: Annotated[list[Route], at_most(maxItems=2)] | None = Field(
        None,
        description="The paths on which bytes have arrived wrong during this boot. A good retry clears none.",
    )
    bandwidth: Bandwidth | None = Field(None, description="The last rate that was timed on an idle GPU.")


class Observations(Model):
    """All that the conclusions are drawn from, with the settings that bear on them."""

    host: Host = Field(default_factory=Host, description="The kernel and the probe's surroundings.")
    gpus: Annotated[list[Gpu], at_most(maxItems=128)] | None = Field(None, description="Every GPU.")
    nics: Annotated[list[Nic], at_most(maxItems=256)] | None = Field(
        None, description="One RDMA function for each physical port."
    )
    pairs: Annotated[list[Pair], at_most(maxItems=1024)] | None = Field(
        None, description="Each GPU with its rails, and with the other NICs that explain those."
    )
    accept_registration: bool | None = Field(
        None, description="Registration alone passes on a NIC whose control registers and then fails."
    )
    expect: Expect | None = Field(None, description="What the node was held to.")
    ignored_findings: Annotated[list[Word], at_most(maxItems=128)] | None = Field(
        None, description="Codes of findings that a setting makes mere information."
    )
    failed_check: FailedCheck | None = Field(None, description="The blame in spec.failedCheck.")
    refusal: Text | None = Field(None, description="Why the API server refused the report with its detail.")
    shortened: bool | None = Field(None, description="Detail that does not change the verdict was left out.")

    @property
    def known_gpus(self) -> list[Gpu]:
        """The GPUs, for a reader to whom "there is none" and "not known" are the same. So are the next two."""
        return self.gpus or []

    @property
    def known_nics(self) -> list[Nic]:
        return self.nics or []

    @property
    def known_pairs(self) -> list[Pair]:
        return self.pairs or []

    @model_validator(mode="after")
    def _each_device_once(self) -> Self:
        """Refuse a device that is listed twice.

        Two entries for one device could disagree, and the verdict would hang on their order.
        """
        names = [f"GPU {gpu.pci}" for gpu in self.known_gpus]
        names += [f"NIC {nic.name}" for nic in self.known_nics]
        names += [f"the pair of {pair.gpu} and {pair.nic}" for pair in self.known_pairs]
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise ValueError(f"{name} is listed {count} times")
        return self
