"""One of two ranks of the real NCCL: `python nccl_rank.py LIBRARY FOLDER RANK [reduce]`.

The ranks meet through files in the folder. Each prints "result N" with NCCL's status, and after a reduction "sum N".
"""

import ctypes
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

_COUNT = 1 << 20
_INT32 = 2
_SUM = 0
_SECONDS = 60


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


def _say(line: str) -> None:
    """Write a line in one piece, as NCCL's threads write there too."""
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


def _wait(has_happened: Callable[[], object]) -> None:
    deadline = time.monotonic() + _SECONDS
    while not has_happened() and time.monotonic() < deadline:
        time.sleep(0.01)


def _share_id(nccl: ctypes.CDLL, folder: Path, rank: int) -> UniqueId:
    if rank == 0:
        made = UniqueId()
        nccl.ncclGetUniqueId(ctypes.byref(made))
        (folder / "draft").write_bytes(bytes(made))
        (folder / "draft").replace(folder / "id")
    _wait((folder / "id").exists)
    return UniqueId.from_buffer_copy((folder / "id").read_bytes())


def _reduce(cuda: ctypes.CDLL, nccl: ctypes.CDLL, communicator: ctypes.c_void_p) -> int:
    """Add up ones from both ranks, and give NCCL's status."""
    memory = ctypes.c_void_p()
    count = ctypes.c_size_t(_COUNT)
    cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(4 * _COUNT))
    cuda.cuMemsetD32_v2(memory, 1, count)
    status = ctypes.c_int(nccl.ncclAllReduce(memory, memory, count, _INT32, _SUM, communicator, None))

    def has_ended() -> bool:
        if not status.value:
            nccl.ncclCommGetAsyncError(communicator, ctypes.byref(status))
        return bool(status.value) or cuda.cuStreamQuery(None) == 0

    _wait(has_ended)
    if not status.value and cuda.cuStreamQuery(None) == 0:
        total = ctypes.c_int()
        cuda.cuMemcpyDtoH_v2(ctypes.byref(total), memory, ctypes.c_size_t(4))
        _say(f"sum {total.value}")
    return status.value


def main() -> None:
    library, meeting, number, *work = sys.argv[1:]
    folder = Path(meeting)
    rank = int(number)
    cuda = ctypes.CDLL("libcuda.so.1")
    nccl = ctypes.CDLL(library)
    context = ctypes.c_void_p()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)

    communicator = ctypes.c_void_p()
    status = nccl.ncclCommInitRank(ctypes.byref(communicator), 2, _share_id(nccl, folder, rank), rank)
    if work and not status:
        status = _reduce(cuda, nccl, communicator)
    _say(f"result {status}")
    # A rank that left early would add errors to the other's log.
    (folder / f"ended-{rank}").touch()
    _wait((folder / f"ended-{1 - rank}").exists)
    os._exit(0)


if __name__ == "__main__":
    main()
