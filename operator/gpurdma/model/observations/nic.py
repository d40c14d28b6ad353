"""What is seen of a NIC's port."""

from typing import Annotated, Literal

from pydantic import Field

from gpurdma.model.base import Model, Scanned, Unimportant, Word, at_most
from gpurdma.model.observations.attempt import Attempt
from gpurdma.model.observations.link import Link
from gpurdma.model.vocabulary import Network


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
    serial: Scanned[Word | None] = Field(None, description="The card's serial number.")
    part_number: Scanned[Word | None] = Field(None, description="The card's part number.")
    slot: Scanned[Word | None] = Field(None, description="The name of its PCIe slot.")
    verbs_abi: Scanned[int | None] = Field(
        None, alias="verbsABI", description="The version of its driver's verbs ABI."
    )
    link_layer: Scanned[Word | None] = Field(None, description="InfiniBand, Ethernet or Unknown (EFA).")
    active: Scanned[bool | None] = Field(None, description="Whether the port is up.")
    awaits_subnet_manager: Scanned[bool | None] = Field(
        None, description="Its link has trained, and no subnet manager has made the port active."
    )
    lost: Scanned[bool | None] = Field(None, description="It is in the baseline, and not on the bus.")
    admin_down: Scanned[bool | None] = Field(
        None, description="Its network interface is switched off, so the port is not tested."
    )
    interface: Scanned[Word | None] = Field(
        None, description="Its network interface, while that is switched off."
    )
    port_error: Scanned[Word | None] = Field(
        None, description="The errno with which reading the port's state failed."
    )
    flapping: Scanned[bool | None] = Field(
        None, description="Its link keeps dropping. Its short drops do not show in `active`."
    )
    gbps: Scanned[int | float | None] = Field(None, description="The port's rate.")
    uplinks: Scanned[int | None] = Field(
        None, description="How many links it has to the network, where it is a bond or has several planes."
    )
    uplinks_down: Scanned[Annotated[list[Word], at_most(maxItems=16)] | None] = Field(
        None, description="Those of them that are down."
    )
    card_gbps: Scanned[int | None] = Field(
        None, description="The rate in the card's own product name, where the port runs below it."
    )
    mtu: int | None = Field(None, description="The port's active RDMA MTU, in bytes.")
    gid_index: int | None = Field(None, description="The GID with which its control passed, on RoCE.")
    routable_gid_index: int | None = Field(
        None,
        description="Its best GID that other subnets can reach, where the control passed only with a local one.",
    )
    pkey_index: int | None = Field(None, description="The partition key that was used, on InfiniBand.")
    subnet: Scanned[Word | None] = Field(None, description="The IPv4 subnet of its network interface.")
    subnet_prefix: Scanned[Word | None] = Field(None, description="The prefix of its InfiniBand subnet.")
    forced_traffic_class: Scanned[int | None] = Field(
        None, description="The traffic class that its driver gives all packets, whatever a job asks for."
    )
    answers_any_arp: Scanned[bool | None] = Field(
        None, description="Its interface answers ARP for the addresses of other interfaces too."
    )
    atomics: bool | None = Field(None, description="Whether it can do remote atomic operations.")
    shared_receive_queues: bool | None = Field(
        None, description="False where it has no shared receive queues."
    )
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
    def network(self) -> Network | None:
        """The kind of network that it is on, where that is known."""
        if self.driver == "efa":
            return "efa"
        if self.link_layer == "InfiniBand":
            return "infiniband"
        return "roce" if self.link_layer == "Ethernet" and self.driver != "siw" else None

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
