"""What a library finds when it starts in a container, and what it can find wrong there."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.conclusions import Verdict
from gpurdma.model.observations import Gpu, Nic


@dataclass(frozen=True)
class Port:
    """A port of an RDMA device that the container can open, under the name that it has there."""

    device: str
    number: int = 1
    nic: str | None = None
    """The node's name for it, or for the NIC whose virtual function it is."""
    pci: str = ""

    def __str__(self) -> str:
        return f"{self.device}:{self.number}"


@dataclass(frozen=True)
class Conflict:
    """Something that keeps a library from GPUDirect, or slows it."""

    setting: str | None
    """The variable or the flag at fault. It is None where the image is."""
    effect: str
    """What it does: the rest of a sentence that starts with the setting, or else a whole one, with no full stop."""
    better: str | None = None
    """The value that the variable should have."""
    remedy: str = ""
    """What to do, where no value mends it."""
    severity: Literal["error", "warning"] = "error"
    """It is a warning if the library is only slowed, or is stopped only in some versions."""


@dataclass(frozen=True, kw_only=True)
class Process:
    """A job's process, with its own part of the node."""

    machine: Machine
    """The node, with only the GPUs that may be the job's."""
    verdict: Verdict
    """The verdict on those GPUs."""
    gpu_count: int
    """How many of them are the job's."""
    ports: Sequence[Port]
    env: Mapping[str, str | None]
    """The libraries' variables that are set. A value is None where it was not read."""
    command: Sequence[str] = ()
    mapped: frozenset[str] = field(default_factory=frozenset)
    """The names of the libraries' files that are loaded."""
    installed: frozenset[str] = field(default_factory=frozenset)
    """The names of the libraries' files in the image's usual folders."""

    @property
    def gpus(self) -> list[Gpu]:
        return self.machine.gpus

    @property
    def rails(self) -> list[Nic]:
        return [self.machine.nic(pair) for pair in self.machine.rail_pairs]

    @property
    def rail_ports(self) -> list[Port]:
        """The ports that are rails of its GPUs."""
        names = {nic.name for nic in self.rails}
        return [port for port in self.ports if port.nic in names]

    @property
    def efa(self) -> bool:
        return any(nic.driver == "efa" for nic in self.rails)

    @property
    def mlx5(self) -> bool:
        return any((nic.driver or "").startswith("mlx5") for nic in self.rails)

    @property
    def amd(self) -> bool:
        return any(gpu.vendor == "amd" for gpu in self.gpus)

    def has_mapped(self, *starts: str) -> bool:
        """Say whether a file is loaded whose name starts like one of these."""
        return any(name.startswith(starts) for name in self.mapped)

    def surely_own(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        """Give these GPUs back if one of the job's own must be among them, and else none."""
        return list(gpus) if len(self.gpus) - len(gpus) < self.gpu_count else []

    def has_rail(self, gpu: Gpu, ports: Iterable[Port]) -> bool:
        """Say whether one of these ports is a rail of a GPU."""
        rails = {pair.nic for pair in self.machine.rails[gpu.pci]}
        return any(port.nic in rails for port in ports)

    def stranded(self, chosen: Sequence[Port]) -> list[Gpu]:
        """List the GPUs that this choice of ports leaves without a rail, although the container has one for them."""
        served = [gpu for gpu in self.gpus if self.has_rail(gpu, self.ports)]
        without = [gpu for gpu in served if not self.has_rail(gpu, chosen)]
        return without if len(served) - len(without) < min(self.gpu_count, len(served)) else []

    def flag(self, name: str) -> str | None:
        """Give the last value of a flag, also from inside a shell's script. One that is yet to be expanded has none."""
        words = [part for word in self.command for part in _script_words(word, name)]
        value = None
        for word, following in zip(words, [*words[1:], None], strict=False):
            if word == name:
                value = following
            elif word.startswith(f"{name}="):
                value = word.removeprefix(f"{name}=")
        return None if value is None or "$" in value or "`" in value else value


def _script_words(word: str, flag: str) -> list[str]:
    """Split a word of a command as a shell does, if it is a script that holds the flag."""
    if flag not in word or word.startswith(flag):
        return [word]
    lexer = shlex.shlex(word.replace("\\\n", ""), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return []
