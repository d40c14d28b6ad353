"""The kinds of rule that several libraries share, and C's ways to read a number."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gpurdma.diagnosis.libraries.process import Conflict, Port, Process
from gpurdma.model.text import listed

Rule = Callable[[Process], Iterable[Conflict]]

NO_DMABUF = "turns dma-buf off, and peer memory does not work on this node"
STRICT_ORDERING = "turns relaxed PCIe ordering off, which can halve the rate"

_LONG = range(-(2**63), 2**63)
_C_NUMBER = re.compile(r"\s*([+-]?)(?:0[xX]0*([0-9a-fA-F]{1,30})|0+([0-7]{0,30})|([0-9]{1,30}))", re.ASCII)
_DECIMAL = re.compile(r"\s*[+-]?[0-9]{1,30}", re.ASCII)


def strtoll(text: str) -> int | None:
    """Read a number as strtoll does with base 0: as far as it goes, so that a word is 0. Too large a one is None."""
    found = _C_NUMBER.match(text)
    if not found:
        return 0
    sign, hexadecimal, octal, decimal = found.groups()
    if hexadecimal:
        number = int(sign + hexadecimal, 16)
    elif decimal:
        number = int(sign + decimal)
    else:
        number = int(sign + (octal or "0"), 8)
    return number if number in _LONG else None


def atoi(text: str) -> int:
    """Read a number as atoi does: in decimal and as far as it goes, so that a word is 0."""
    found = _DECIMAL.match(text)
    return int(found[0]) if found else 0


def anywhere(process: Process) -> bool:
    return True


def on_efa(process: Process) -> bool:
    return process.efa


def off_efa(process: Process) -> bool:
    return not process.efa


def without_peermem(process: Process) -> bool:
    return process.verdict.peermem is False


def nvidia_without_peermem(process: Process) -> bool:
    return without_peermem(process) and not process.amd


def amd_without_peermem(process: Process) -> bool:
    return without_peermem(process) and process.amd


@dataclass(frozen=True)
class Switch:
    """A rule for a variable that has harmful values."""

    name: str
    harms: Callable[[str], bool]
    effect: str
    better: str
    where: Callable[[Process], bool] = anywhere
    severity: Literal["error", "warning"] = "error"

    def __call__(self, process: Process) -> Iterator[Conflict]:
        value = process.env.get(self.name)
        if value is not None and self.harms(value) and self.where(process):
            yield Conflict(self.name, self.effect, self.better, severity=self.severity)


@dataclass(frozen=True)
class GidVariable:
    """A variable that pins the index of the GID that RoCE connections start from."""

    name: str
    index: Callable[[str], int | None]
    """Reads a value. It gives None for one that leaves the choice to the library."""
    automatic: str
    """Such a value."""


def device_names(ports: Iterable[Port]) -> str:
    """List the devices of these ports as a variable does, each once."""
    return ",".join(dict.fromkeys(port.device for port in ports))


def port_names(ports: Iterable[Port]) -> str:
    """List these ports as a variable does, each as DEVICE:PORT."""
    return ",".join(map(str, ports))


def effect_of_choice(process: Process, chosen: Sequence[Port], without_any: str) -> str | None:
    """Say what is wrong with a choice of ports, if it leaves a GPU without a rail.

    `without_any` says what the library does when it is left no device at all.
    """
    stranded = process.stranded(chosen)
    if not stranded:
        return None
    if not chosen:
        has = listed(dict.fromkeys(port.device for port in process.ports))
        return f"selects none of the RDMA devices ({has}), so {without_any}"
    return f"leaves GPU {listed(gpu.pci for gpu in stranded)} without a rail"
