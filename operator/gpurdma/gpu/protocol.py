"""What the probe needs of a GPU. Calls raise `Failure`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from gpurdma.model.vocabulary import Mapping

Facts = dict[str, str | int | bool | None]
"""Values for fields of `Gpu`."""


class Usage(NamedTuple):
    """What a GPU is doing, and whether it may be opened. None is "cannot tell"."""

    busy: bool | None = None
    doubt: str | None = None
    """Why `busy` is None, as a clause."""
    processes: int = 0
    """Those that can be seen to compute on it."""
    used_bytes: int | None = None
    free_bytes: int | None = None
    exclusive: bool | None = None
    no_instance: bool = False
    """The GPU is partitioned, and has no part to test through."""
    faulty: bool = False
    """Its driver says that it is lost, does not start, has lost data, or must be reset or replaced."""


class Dmabuf(NamedTuple):
    """GPU memory as a file descriptor, which a NIC's driver can import."""

    fd: int
    offset: int
    """Where the memory starts within the dma-buf."""


class Memory(Protocol):
    """An allocation on the GPU. The CPU reaches it only through `fill` and `read_back`."""

    address: int

    def export(self, length: int, mapping: Mapping) -> AbstractContextManager[Dmabuf]: ...

    def staying_on_gpu(self) -> AbstractContextManager[None]:
        """Watch the memory, and fail with MovedToHost if the kernel moves it out of the GPU meanwhile."""

    def fill(self, data: bytes) -> None: ...

    def read_back(self, length: int) -> bytes: ...


class Runtime(Protocol):
    """One GPU, through its vendor's library. A vendor's module names its class `RUNTIME`.

    It is made from the root and the GPU's address, and used in the order of its methods. Nothing before `start` takes
    GPU memory.
    """

    facts: Facts
    """Grows with each call."""
    mappings: Sequence[Mapping]
    starts_without_memory: bool
    """Whether `start` takes no GPU memory either, so that it is safe beside a job."""

    def usage(self) -> Usage: ...

    def load(self) -> None: ...

    def start(self) -> None: ...

    def context(self) -> AbstractContextManager[None]: ...

    def allocate(self, size: int) -> AbstractContextManager[Memory]: ...

    def allocate_vmm(self, size: int) -> AbstractContextManager[Memory] | None:
        """Allocate with the second allocator, or give None where the GPU has none."""
