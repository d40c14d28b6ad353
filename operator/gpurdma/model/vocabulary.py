"""The words of a report. Free of pydantic, so that workers start quickly and stay small."""

from typing import Final, Literal, get_args

GROUP: Final = "gpurdma.io"
VERSION: Final = "v1alpha1"
API_VERSION: Final = "gpurdma.io/v1alpha1"
KIND: Final = "GpuRdmaCapability"
PLURAL: Final = "gpurdmacapabilities"
CHECK_KIND: Final = "GpuRdmaCheck"
CHECK_PLURAL: Final = "gpurdmachecks"

NodePath = Literal["dmabuf", "peermem", "partial", "none", "unknown"]
Route = Literal["dmabuf", "peermem"]
Evidence = Literal["transfer", "registration"]
Distance = Literal["PIX", "PXB", "PHB", "NODE", "SYS"]
Network = Literal["infiniband", "roce", "efa"]
Severity = Literal["error", "warning", "info"]
Result = Literal["ok", "failed", "skipped"]
Mapping = Literal["default", "pcie"]
Stage = Literal[
    "load", "init", "allocate", "export", "open", "register", "connect", "write", "read", "compare"
]

ROUTES: Final[tuple[Route, ...]] = get_args(Route)
DISTANCES: Final[tuple[Distance, ...]] = get_args(Distance)
"""Nearest first."""
SHARES_SWITCH: Final[tuple[Distance, ...]] = ("PIX", "PXB")
CAPABLE_PATHS: Final[tuple[NodePath, ...]] = ("dmabuf", "peermem")

# Values of `reason` with which the operator withdraws a report's verdict.
STALE: Final = "Stale"
DRIVER_CHANGING: Final = "DriverChanging"

# Values of `error` that are ours. All others are an errno, a signal or a vendor's status.
TIMEOUT: Final = "Timeout"
"""A call did not return, and the worker was killed."""
CRASHED: Final = "Crashed"
"""The worker ended early, and not by a signal."""
WORKER_STUCK: Final = "WorkerStuck"
"""An earlier worker outlived SIGKILL, so no new one was started."""
NO_COMPLETION: Final = "NoCompletion"
"""The NIC accepted a transfer and never completed it."""
MISMATCH: Final = "Mismatch"
LIBRARY_MISSING: Final = "LibraryMissing"
SYMBOL_MISSING: Final = "SymbolMissing"
NOT_VISIBLE: Final = "NotVisible"
"""sysfs has the device, and its library does not list it."""
NO_DEVICE_NODE: Final = (NOT_VISIBLE, "ENOENT", "EPERM", "EACCES", "ENODEV", "ENXIO")
"""What opening a device gives in a container that has not been given it."""
NO_PROVIDER: Final = "NoProvider"
"""The RDMA device's node opens, and libibverbs has no provider that accepts it."""
NO_GID: Final = "NoGid"
NOT_VRAM: Final = "NotVram"
"""The GPU has no memory of its own, or gave us the host's."""
MOVED_TO_HOST: Final = "MovedToHost"
"""The kernel moved the buffer from the GPU to host memory when the NIC registered it."""
NO_RDMA_READ: Final = "NoRdmaRead"
"""The NIC has neither reliable connections nor RDMA read."""
GPU_BUSY: Final = "GpuBusy"
GPU_FAULTY: Final = "GpuFaulty"
"""Its driver says that the GPU is broken, so it was not opened."""
MIG_UNAVAILABLE: Final = "MigUnavailable"
GPU_RESERVED: Final = "GpuReserved"
"""It is in exclusive mode or under MIG, so a check does not hold it."""
PORT_BUSY: Final = "PortBusy"
BAD_CARD: Final = "BadCard"
"""What a partner gave as its address, queue pairs and key is none."""

PROBE_LOCKS_BYTES: Final = 4 << 20
"""More than one worker ever locks: its host buffer, its queues and the GPU region."""
TESTED_BYTES: Final = 256 << 10
"""The size of a registered region. Each direction moves half of it, two of the GPU's 64 KiB pages."""
TIMED_BYTES: Final = 16 << 20
"""The buffer of a timed stream: one message of 8 MiB to send, and room to receive it."""


def is_interruption(error: str | None) -> bool:
    """Say whether the worker hung or died, which shows nothing about the path."""
    return error in (TIMEOUT, CRASHED, WORKER_STUCK) or (error or "").startswith("SIG")
