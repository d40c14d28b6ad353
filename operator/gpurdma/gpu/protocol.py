"""What the probe needs of a GPU. Calls raise `Failure`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from gpurdma.model.vocabulary import Mapping

Facts = dict[str, str | int | bool | None]
"""Values for fields of `Gpu`."""


class Usage(NamedTuple):
    """None is "cannot tell"."""

    busy: bool | None = None
    free_bytes: int | None = None
    exclusive: bool | None = None
    no_instance: bool = False
    """The GPU is partitioned, and has no idle part."""


class Dmabuf(NamedTuple):
    fd: int
    offset: int
    """Where the memory starts within the dma-buf."""


class Memory(Protocol):
    address: int

    def export(self, length: int, mapping: Mapping) -> AbstractContextManager[Dmabuf]: ...

    def fill(self, data: bytes) -> None: ...

    def read_back(self, length: int) -> bytes: ...


class Runtime(Protocol):
    """Used in the order of its methods. Nothing before `context` takes GPU memory."""

    facts: Facts
    """Grows with each call."""
    mappings: Sequence[Mapping]

    def usage(self) -> Usage: ...

    def load(self) -> None: ...

    def start(self) -> None: ...

    def context(self) -> AbstractContextManager[None]: ...

    def allocate(self, size: int) -> AbstractContextManager[Memory]: ...

    def allocate_vmm(self, size: int) -> AbstractContextManager[Memory] | None:
        """None where the GPU has no second allocator."""
