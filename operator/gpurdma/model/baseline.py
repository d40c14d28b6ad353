"""What a node has been seen to have. It outlasts reboots, so the node is its own witness of what it should have."""

from collections import Counter
from statistics import median_low
from typing import Annotated, Final, Literal, Self

from pydantic import Field, model_validator

from gpurdma.model.base import Line, Model, Text, Time, Word, at_most
from gpurdma.model.vocabulary import Distance

RATES_FOR_THE_USUAL: Final = 3

_Rate = Annotated[int, Field(ge=0)] | Annotated[float, Field(ge=0)]


class BaselineRail(Model):
    """A port that has been up while it was a GPU's rail."""

    nic: Word = Field(description="Its name at the last look.")
    guid: Word | None = Field(None, description="The node GUID, where it has one of its own.")
    pci: Word | None = Field(None, description="The address of its physical function.")
    port: Word | None = Field(None, description="The number of its port, for all but the first.")
    device_id: Word | None = Field(None, alias="deviceID", description="PCI vendor and device.")
    driver: Word | None = Field(None, description="The kernel driver.")
    link_layer: Word | None = Field(None, description="InfiniBand, Ethernet or Unknown (EFA).")
    gbps: _Rate | None = Field(None, description="The highest rate that its port has had.")
    first_gbps: Annotated[list[_Rate], at_most(maxItems=RATES_FOR_THE_USUAL)] | None = Field(
        None, description="Its first three measured rates, each in the slower direction."
    )
    usual_gbps: _Rate | None = Field(None, description="The median of those.")
    last_tried: Time | None = Field(None, description="When a check last joined it with another node.")
    last_passed: Time | None = Field(None, description="When it last passed with another node.")

    def with_rates(self, rates: list[float]) -> Self:
        """Set its first measured rates, and the usual one with them."""
        return self.but(first_gbps=rates or None, usual_gbps=median_low(rates) if rates else None)


class RailsOfGpu(Model):
    """A GPU's rails that lie at one distance."""

    distance: Distance | None = Field(None, description="What lies between the GPU and each of them.")
    nics: Annotated[list[Word], at_most(maxItems=256)] = Field(
        description="Their names among the baseline's rails."
    )


class BaselineGpu(Model):
    """A GPU that has been on the bus."""

    pci: Word = Field(description="Its PCI address at the last look.")
    uuid: Word | None = Field(None, description="The identifier that its driver gives it.")
    vendor: Word | None = Field(None, description="nvidia or amd.")
    name: Line | None = Field(None, description="The product name.")
    serial: Word | None = Field(None, description="The board's serial number.")
    rails: Annotated[list[RailsOfGpu], at_most(maxItems=8)] = Field(
        default_factory=list, description="Its rails that have been up."
    )

    @property
    def distances(self) -> dict[str, Distance | None]:
        """The distance of each of its rails, by the rail's name."""
        return {name: group.distance for group in self.rails for name in group.nics}


class Baseline(Model):
    """The node's GPUs and rails."""

    since: Time = Field(description="When it was begun.")
    first_boot_id: Word | None = Field(
        None, alias="firstBootID", description="The boot in which it was begun."
    )
    gpus: Annotated[list[BaselineGpu], at_most(maxItems=128)] = Field(
        default_factory=list, description="Every GPU."
    )
    rails: Annotated[list[BaselineRail], at_most(maxItems=256)] = Field(
        default_factory=list, description="Every rail that has been up."
    )

    @property
    def rails_by_name(self) -> dict[str, BaselineRail]:
        return {rail.nic: rail for rail in self.rails}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        """Refuse a device that is listed twice, and a rail that only one of the two lists has."""
        names = [f"GPU {gpu.pci}" for gpu in self.gpus] + [f"rail {rail.nic}" for rail in self.rails]
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise ValueError(f"{name} is listed {count} times")
        of_gpus = {name for gpu in self.gpus for name in gpu.distances}
        if unmatched := of_gpus.symmetric_difference(self.rails_by_name):
            raise ValueError(f"{min(unmatched)} is not both among the rails and a rail of a GPU")
        return self


class SetAside(Model):
    """Why a stored baseline was not used."""

    reason: Literal["Damaged", "OtherMachine"] = Field(description="Why, in one word.")
    time: Time | None = Field(None, description="When it was set aside.")
    message: Text = Field("", description="What was wrong with it.")
