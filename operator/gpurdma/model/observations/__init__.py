"""What the probe and the agent saw. An absent field means "not known"."""

from collections import Counter
from typing import Annotated, Self

from pydantic import Field, model_validator

from gpurdma.model.base import Model, Text, Word, at_most
from gpurdma.model.baseline import Baseline, SetAside
from gpurdma.model.expectations import Expect
from gpurdma.model.faults import StandingFault
from gpurdma.model.observations.attempt import Attempt, Attempts, has_worked
from gpurdma.model.observations.gpu import Gpu
from gpurdma.model.observations.host import Host
from gpurdma.model.observations.link import Link
from gpurdma.model.observations.nic import Nic
from gpurdma.model.observations.pair import Bandwidth, Pair
from gpurdma.model.task import FailedCheck
from gpurdma.model.watching import Watched

__all__ = [
    "Attempt",
    "Attempts",
    "Bandwidth",
    "Gpu",
    "Host",
    "Link",
    "Nic",
    "Observations",
    "Pair",
    "has_worked",
]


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
    baseline: Baseline | None = Field(None, description="What the node has been seen to have.")
    baseline_set_aside: SetAside | None = Field(
        None, description="Why a stored baseline was not used, for a day after that."
    )
    faults: Annotated[list[StandingFault], at_most(maxItems=32)] | None = Field(
        None, description="Since when each fault has stood, and which ones are gone and still count."
    )
    watched: Annotated[list[Watched], at_most(maxItems=256)] | None = Field(
        None, description="The rails against which their counters or the kernel log speak."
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
