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
    """Read the current or the max speed or width at one end of a link, where it is a real value."""
    if end is None:
        return None
    value = read_number(f"{end.path}/{which}_link_{what}")
    return None if value in _NO_REAL_VALUE[what] else value


def _current(below: Function, port: Function | None, what: str) -> float | None:
    """Read the speed or the width that a link has trained at, from whichever end tells."""
    return _attribute(below, "current", what) or _attribute(port, "current", what)


def _limit(below: Function, port: Function | None, what: str) -> float | None:
    """Find the speed or the width that both ends support. A VM hides the upper end, which may be the lesser one."""
    if port is None:
        return None
    own = _attribute(below, "max", what)
    if own is None:
        return None
    return min(own, _attribute(port, "max", what) or own)


def trained(below: Function, functions: Functions, *, slows_when_idle: bool) -> Trained | None:
    """Describe the link above a function. One that slows when idle is taken to run at its best speed under load."""
    below = functions.get(below.physical, below)
    bridges = real_bridges(below, functions)
    port = bridges[-1] if bridges else None
    speed = _current(below, port, "speed")
    width = _current(below, port, "width")
    if not speed or not width:
        return None
    max_speed = _limit(below, port, "speed") or speed
    max_width = _limit(below, port, "width") or width

    if not slows_when_idle:
        busy_speed = speed
    elif port:
        busy_speed = max_speed
    else:
        busy_speed = _attribute(below, "max", "speed") or speed
    gbps = int(busy_speed * width)
    if width >= max_width and busy_speed >= max_speed:
        return Trained(gbps, None)
    link = Link(
        port=port.address if port else None,
        speed=speed,
        width=int(width),
        max_speed=max_speed,
        max_width=int(max_width),
    )
    return Trained(gbps, link)


def degraded(below: Function, functions: Functions, *, slows_when_idle: bool) -> Link | None:
    """Describe the link above a function, if it runs below what both of its ends can do."""
    link = trained(below, functions, slows_when_idle=slows_when_idle)
    return link.degraded if link else None
