"""An open RDMA device: registers memory, and makes endpoints."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pyverbs import mr
from pyverbs.device import Context, get_device_list
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsError

from gpurdma.model.failure import Failure, errno_symbol
from gpurdma.model.vocabulary import NO_PROVIDER, NOT_VISIBLE, SYMBOL_MISSING
from gpurdma.verbs import abi
from gpurdma.verbs.endpoint import Endpoint, Region, ReliableConnected, ScalableDatagram
from gpurdma.verbs.port import Port, split_name


def rdma_core_version() -> str | None:
    """Read the version of rdma-core from the end of its library's name, as in libibverbs.so.1.14.56.1."""
    found = re.search(
        r"/libibverbs\.so\.1\.\d+\.(\d+\.\d+)", Path("/proc/self/maps").read_text(errors="replace")
    )
    return found[1] if found else None


def _node_types() -> dict[str, int]:
    try:
        return {os.fsdecode(device.name): device.node_type for device in get_device_list()}
    except PyverbsError:  # A kernel without RDMA.
        return {}


def _why_unlisted(root: Path, device: str) -> str:
    """Find out why libibverbs does not list a device.

    libibverbs drops a device alike when its node is missing and when no provider accepts it.
    """
    try:
        for name in root.glob("sys/class/infiniband_verbs/*/ibdev"):
            if name.read_text().strip() == device:
                os.close(os.open(f"/dev/infiniband/{name.parent.name}", os.O_RDWR))
                return NO_PROVIDER
    except OSError as error:
        return errno_symbol(error.errno or 0)
    return NOT_VISIBLE


class Adapter:
    """One port of a NIC, with a protection domain."""

    def __init__(self, port: Port) -> None:
        self.port = port
        # NCCL asks for it too. The flag is optional: a driver or a NIC that lacks it drops it.
        self._access = port.access | abi.RELAXED_ORDERING

    @contextmanager
    def _registered(self, register: Callable[[], Any], address: int) -> Iterator[Region]:
        # The keys are copied out, because reading them from a closed MR crashes.
        with abi.as_failure(), register() as region:
            yield Region(address, region.lkey, region.rkey)

    def register(self, address: int, length: int) -> AbstractContextManager[Region]:
        if not address:
            # pyverbs would allocate host memory and register that.
            raise Failure("EFAULT")
        domain = self.port.domain
        access = self._access
        return self._registered(lambda: mr.MR(domain, length, access, address=address), address)

    def register_dmabuf(
        self, fd: int, offset: int, length: int, *, data_direct: bool = False
    ) -> AbstractContextManager[Region]:
        """Register a dma-buf. pyverbs makes iova equal the offset, so that is the region's address."""
        domain = self.port.domain
        access = self._access
        if data_direct:
            try:
                from pyverbs.providers.mlx5.mlx5dv_dmabuf import Mlx5DmaBufMR
            except ImportError as error:  # It came with pyverbs 55.
                raise Failure(SYMBOL_MISSING) from error
            return self._registered(
                lambda: Mlx5DmaBufMR(domain, offset, length, offset, fd, access, abi.MLX5_DATA_DIRECT), offset
            )
        if not hasattr(mr, "DmaBufMR"):
            raise Failure(SYMBOL_MISSING)
        return self._registered(lambda: mr.DmaBufMR(domain, length, access, dmabuf=fd, offset=offset), offset)

    @contextmanager
    def endpoint(
        self, region: Region, gid_index: int, *, queue_pairs: int = 1, depth: int = 1
    ) -> Iterator[Endpoint]:
        """Make an endpoint.

        `gid_index` is one of `port.gid_indexes()`, and `depth` the requests that a queue pair holds.

        Make a new one for each test, since one failed transfer puts a queue pair in the error state.
        """
        kind = ScalableDatagram if self.port.efa else ReliableConnected
        with abi.as_failure(), ExitStack() as handles:
            yield kind(self.port, handles, region, gid_index, queue_pairs, depth)


@contextmanager
def open_adapter(root: Path, name: str) -> Iterator[Adapter]:
    """Open the port that `name` gives, as DEVICE or DEVICE:PORT."""
    device, number = split_name(name)
    node_type = _node_types().get(device)
    if node_type is None:
        raise Failure(_why_unlisted(root, device))
    folder = root / "sys/class/infiniband" / device / "ports" / str(number)
    with abi.as_failure(), Context(name=device) as context, PD(context) as domain:
        yield Adapter(Port(context, domain, number, folder, iwarp=node_type == abi.NODE_IWARP))
