"""What is seen of a GPU with a NIC."""

from typing import Annotated

from pydantic import Field

from gpurdma.model.base import Model, Noisy, Scanned, Time, Word, at_most
from gpurdma.model.observations.attempt import Attempts
from gpurdma.model.observations.link import Link
from gpurdma.model.vocabulary import Distance, Route


class Together(Model):
    """What a rail reaches while the node's other rails are loaded too."""

    gbps: Noisy[int | float] = Field(description="The better of two rates, each in the slower direction.")
    uplink: Word | None = Field(
        None, description="The bridge above the PCIe link that it shares with another loaded rail."
    )
    on_the_way: bool | None = Field(
        None, description="That link lies between each of those rails and its GPU, so they have to share it."
    )


class Bandwidth(Model):
    """The rate from GPU memory to GPU memory through one rail."""

    write_gbps: Noisy[int | float | None] = Field(None, description="The rate of RDMA writes.")
    read_gbps: Noisy[int | float | None] = Field(None, description="The rate of RDMA reads.")
    expected_gbps: int | float | None = Field(
        None, description="The lesser of the port's rate and 0.88 of the narrowest PCIe link on the way."
    )
    alone: bool | None = Field(
        None,
        description="True if it was slow or failed, and was timed again alone. False if it was timed once.",
    )
    together: Together | None = Field(
        None, description="Its rate beside the other rails, where that is under 80% of its rate alone."
    )
    degraded_links: Annotated[list[Link], at_most(maxItems=16)] | None = Field(
        None, description="The links of the GPU's card that stayed below their capability during the stream."
    )
    error: Word | None = Field(None, description="How the stream failed, so that it has no figures.")
    corrupted: bool | None = Field(
        None, description="The stream's bytes arrived wrong, so it has no figures."
    )
    measured_at: Time | None = Field(None, description="When it was timed.")


class Pair(Attempts):
    """One GPU with one NIC."""

    gpu: Scanned[Word] = Field(description="The GPU's PCI address.")
    nic: Scanned[Word] = Field(description="The NIC's name.")
    distance: Scanned[Distance | None] = Field(
        None, description="What lies between them, as nvidia-smi names it."
    )
    nested_switches: Scanned[bool | None] = Field(
        None, description="They are at PXB within one Broadcom chip, which NCCL counts as one switch."
    )
    acs_redirect: Scanned[Annotated[list[Word], at_most(maxItems=32)] | None] = Field(
        None, description="The bridges that redirect their traffic. Absent where one could not be read."
    )
    degraded_links: Scanned[Annotated[list[Link], at_most(maxItems=16)] | None] = Field(
        None, description="The links between bridges on their way that are below their capability."
    )
    pcie_gbps: Scanned[int | None] = Field(
        None, description="The raw rate of the narrowest PCIe link on their way, with the GPU's at its best."
    )
    vmm: Attempts | None = Field(None, description="The same attempts on memory from cuMemCreate.")
    wrong_bytes: Annotated[list[Route], at_most(maxItems=2)] | None = Field(
        None,
        description="The paths on which bytes have arrived wrong. Neither a good retry nor a reboot clears one.",
    )
    bandwidth: Bandwidth | None = Field(None, description="The last rate that was timed on an idle GPU.")
