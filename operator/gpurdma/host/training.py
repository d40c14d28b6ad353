"""How a PCIe link has trained. A root or downstream port and the function below it are the two ends of one.

Free of pydantic, as a worker reads its GPU's links while it streams.
"""

from typing import NamedTuple

from gpurdma.host.files import read_number
from gpurdma.host.pci import Function, Functions, on_card

_NO_REAL_VALUE = {"speed": (0,), "width": (0, 63, 255)}
"""A VF reads 0, a function that is off the bus 63, and 255 is the kernel's word for an unknown width."""


class Training(NamedTuple):
    """The speed and the width that a link has, and those that both of its ends support."""

    port: str | None
    """The bridge at its upper end, unless a VM hides it."""
    speed: float
    width: int
    max_speed: float
    max_width: int

    @property
    def is_degraded(self) -> bool:
        return self.speed < self.max_speed or self.width < self.max_width

    @property
    def only_controls(self) -> bool:
        """Whether it is built with one lane. A GPU behind such a link moves its data another way, as over NVLink-C2C."""
        return self.max_width == 1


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
    """Find the speed or the width that both ends support."""
    own = _attribute(below, "max", what)
    if own is None:
        return None
    return min(own, _attribute(port, "max", what) or own)


def above(below: Function, functions: Functions) -> Training | None:
    """Read the link above a function, where that is a real one."""
    below = functions.get(below.physical, below)
    if below.is_emulated:
        return None
    port = functions.get(below.bridges[-1]) if below.bridges else None
    if port and port.is_emulated:
        port = None
    speed = _current(below, port, "speed")
    width = _current(below, port, "width")
    if not speed or not width:
        return None
    max_speed = _limit(below, port, "speed") or speed
    max_width = _limit(below, port, "width") or width
    return Training(port.address if port else None, speed, int(width), max_speed, int(max_width))


def degraded_on_card(gpu: Function, functions: Functions) -> list[Training]:
    """List the links of a GPU's card that are below their capability. That says something only while it is loaded."""
    # Downstream ports lie between the GPU and each upstream port, and are the upper ends.
    lower_ends = on_card(gpu, functions)[::2]
    links = filter(None, (above(end, functions) for end in lower_ends))
    return [link for link in links if link.port and link.is_degraded and not link.only_controls]
