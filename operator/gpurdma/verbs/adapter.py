"""An open RDMA device: registers memory, and builds loopbacks."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pyverbs import mr
from pyverbs.device import Context, get_device_list
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsError

from gpurdma.model.failure import Failure, errno_symbol
from gpurdma.model.vocabulary import NO_PROVIDER, NOT_VISIBLE, SYMBOL_MISSING
from gpurdma.verbs import abi
from gpurdma.verbs.loopback import Loopback, Port, Region, ReliableConnected, ScalableDatagram

_AMAZON = 0x1D0F


def rdma_core_version() -> str | None:
    """It ends the library's file name: libibverbs.so.1.14.56.1."""
    found = re.search(
        r"/libibverbs\.so\.1\.\d+\.(\d+\.\d+)", Path("/proc/self/maps").read_text(errors="replace")
    )
    return found[1] if found else None


def _listed() -> list[str]:
    try:
        return [os.fsdecode(device.name) for device in get_device_list()]
    except PyverbsError:  # A kernel without RDMA.
        return []


def _why_unlisted(root: Path, device: str) -> str:
    """libibverbs drops a device alike when its node is missing and when no provider accepts it."""
    try:
        for name in root.glob("sys/class/infiniband_verbs/*/ibdev"):
            if name.read_text().strip() == device:
                os.close(os.open(f"/dev/infiniband/{name.parent.name}", os.O_RDWR))
                return NO_PROVIDER
    except OSError as error:
        return errno_symbol(error.errno or 0)
    return NOT_VISIBLE


def data_direct_function(device: str) -> str | None:
    """The PCI address of the NIC's Data Direct function, if it has one and pyverbs is 55 or later."""
    with suppress(ImportError, AttributeError, PyverbsError):
        from pyverbs.providers.mlx5.mlx5dv import Mlx5Context, Mlx5DVContextAttr

        with Mlx5Context(Mlx5DVContextAttr(), name=device) as context:
            return str(context.get_data_direct_sysfs_path()).rpartition("/")[2]
    return None


def _efa_access(device: str) -> int:
    """EFA refuses a registration that asks for any access that it lacks."""
    from pyverbs.providers.efa.efadv import EfaContext

    with EfaContext(name=device) as context:
        can = context.query_efa_device().device_caps
    read = abi.REMOTE_READ if can & abi.EFA_CAN_READ else 0
    return abi.LOCAL_WRITE | read | (abi.REMOTE_WRITE if can & abi.EFA_CAN_WRITE else 0)


class Adapter:
    def __init__(self, port: Port, loopback: type[Loopback]) -> None:
        self._port = port
        self._loopback = loopback

    @contextmanager
    def _registered(self, register: Callable[[], Any], address: int) -> Iterator[Region]:
        # The keys are copied out, because reading them from a closed MR crashes.
        with abi.as_failure(), register() as region:
            yield Region(address, region.lkey, region.rkey)

    def register(self, address: int, length: int) -> AbstractContextManager[Region]:
        if not address:
            # pyverbs would allocate host memory and register that.
            raise Failure("EFAULT")
        port = self._port
        return self._registered(lambda: mr.MR(port.domain, length, port.access, address=address), address)

    def register_dmabuf(
        self, fd: int, offset: int, length: int, *, data_direct: bool = False
    ) -> AbstractContextManager[Region]:
        """pyverbs makes iova equal the offset, so that is the region's address."""
        domain, access = self._port.domain, self._port.access
        if data_direct:
            from pyverbs.providers.mlx5.mlx5dv_dmabuf import Mlx5DmaBufMR

            return self._registered(
                lambda: Mlx5DmaBufMR(domain, offset, length, offset, fd, access, abi.MLX5_DATA_DIRECT), offset
            )
        if not hasattr(mr, "DmaBufMR"):
            raise Failure(SYMBOL_MISSING)
        return self._registered(lambda: mr.DmaBufMR(domain, length, access, dmabuf=fd, offset=offset), offset)

    @contextmanager
    def loopback(self, patience: float) -> Iterator[Loopback]:
        """Fresh for every test, since one failed transfer puts a queue pair in the error state."""
        with abi.as_failure(), ExitStack() as handles:
            yield self._loopback(self._port, handles, patience)


@contextmanager
def open_adapter(root: Path, name: str) -> Iterator[Adapter]:
    """`name` is DEVICE or DEVICE:PORT."""
    device, _, port = name.rpartition(":") if re.search(r":[0-9]+$", name) else (name, "", "1")
    if device not in _listed():
        raise Failure(_why_unlisted(root, device))
    with abi.as_failure(), Context(name=device) as context, PD(context) as domain:
        if context.query_device().vendor_id == _AMAZON:
            yield Adapter(Port(context, domain, int(port), _efa_access(device)), ScalableDatagram)
        else:
            access = abi.LOCAL_WRITE | abi.REMOTE_WRITE | abi.REMOTE_READ
            yield Adapter(Port(context, domain, int(port), access), ReliableConnected)
