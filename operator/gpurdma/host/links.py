"""PCIe links. A root or downstream port and the function below it are the two ends of one."""

from dataclasses import dataclass

from gpurdma.host.files import read_number
from gpurdma.host.pci import Function, Functions, real_bridges
from gpurdma.model.observations import Link

_NO_REAL_VALUE = {"speed": (0,), "width": (0, 63, 255)}
"""A VF reads 0, a function that is off the bus 63, and 255 is the kernel's word for an unknown width."""


@dataclass(frozen=True)
class Trained:
    """What a link carries, and its description if that is less than both of its ends can do."""

    gbps: int
    degraded: Link | None


def _attribute(end: Function | None, which: str, what: str) -> float | None:
    value = read_number(f"{end.path}/{which}_link_{what}") if end else None
    return None if value in _NO_REAL_VALUE[what] else value


def trained(below: Function, functions: Functions, *, slows_when_idle: bool) -> Trained | None:
    """The link above a function."""
    below = functions.get(below.physical, below)
    port = next(reversed(real_bridges(below, functions)), None)
    speed, width = (
        _attribute(below, "current", what) or _attribute(port, "current", what) for what in ("speed", "width")
    )
    if not speed or not width:
        return None

    def limit(what: str, current: float) -> float:
        # A VM hides the upper end, which may well be the slower one.
        own = _attribute(below, "max", what) if port else None
        return min(own, _attribute(port, "max", what) or own) if own else current

    max_speed, max_width = limit("speed", speed), limit("width", width)
    busy_speed = (
        (max_speed if port else _attribute(below, "max", "speed") or speed) if slows_when_idle else speed
    )
    link = Link(
        port=port and port.address,
        speed=speed,
        width=int(width),
        max_speed=max_speed,
        max_width=int(max_width),
    )
    return Trained(int(busy_speed * width), link if width < max_width or busy_speed < max_speed else None)


def degraded(below: Function, functions: Functions, *, slows_when_idle: bool) -> Link | None:
    link = trained(below, functions, slows_when_idle=slows_when_idle)
    return link.degraded if link else None
