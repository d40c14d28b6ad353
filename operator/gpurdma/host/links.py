"""What a scan can say of a PCIe link."""

from dataclasses import dataclass

from gpurdma.host import training
from gpurdma.host.pci import Function, Functions
from gpurdma.model.observations import Link


@dataclass(frozen=True)
class Trained:
    """What a link carries under load, and its description if that is less than both of its ends can do."""

    gbps: int
    degraded: Link | None
    only_controls: bool


def trained(below: Function, functions: Functions, *, slows_when_idle: bool) -> Trained | None:
    """Describe the link above a function. One that slows or narrows when idle is taken to be at its best under load."""
    link = training.above(below, functions)
    if link is None:
        return None
    if slows_when_idle:
        return Trained(int(link.max_speed * link.max_width), None, link.only_controls)
    # A VM hides the upper end, which may be the lesser one.
    described = Link(**link._asdict()) if link.port and link.is_degraded else None
    return Trained(int(link.speed * link.width), described, link.only_controls)


def degraded(below: Function, functions: Functions) -> Link | None:
    """Describe the link above a NIC, if it runs below what both of its ends can do."""
    link = trained(below, functions, slows_when_idle=False)
    return link.degraded if link else None
