"""Collects what the kernel shows of registered GPU memory: the dma-bufs in debugfs, and the count of peer memory."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from gpurdma.host.files import read_int

_PLACES = ("sys/kernel/debug", "proc/1/root/sys/kernel/debug")
"""A container has no debugfs of its own. The host's is reached through its first process, so nothing is mounted."""
_COUNTING_MODULES = ("nvidia_peermem", "nv_peer_mem")
"""Each takes a reference to itself for every region."""
_EXPORTER_COLUMN = 4


def read_exporters(root: str) -> dict[str, set[str]] | None:
    """Give the exporters of the dma-bufs that each device is attached to, or None if the list cannot be read whole."""
    for place in _PLACES:
        with suppress(OSError), open(f"{root}/{place}/dma_buf/bufinfo", "rb") as lines:  # noqa: PTH123
            return _exporters_in(lines)
    return None


def _exporters_in(lines: Iterable[bytes]) -> dict[str, set[str]] | None:
    """Read the list line by line, as it can have many megabytes. Its form is no promise, so a strange one gives None.

    00002097152  00000002  00080007  00000002  nv_dmabuf  00000012  <none>
        Attached Devices:
        0000:18:00.0
    Total 1 devices attached
    """
    attached: set[tuple[bytes, bytes]] = set()
    exporter = None
    is_among_devices = False
    objects = 0
    last = b""
    for line in lines:
        if is_among_devices and line.startswith(b"\t") and exporter:
            attached.add((line, exporter))
        elif line == b"\tAttached Devices:\n":
            is_among_devices = True
            objects += 1
        elif line.startswith(b"Total "):
            is_among_devices = False
            exporter = None
            last = line
        elif exporter is None and line[:1].isdigit():
            columns = line.split(b"\t")
            if len(columns) <= _EXPORTER_COLUMN:
                return None
            exporter = columns[_EXPORTER_COLUMN]
        elif is_among_devices:
            return None
    if not last.startswith(b"Total %d objects" % objects):
        return None
    exporters = defaultdict(set)
    for device, name in attached:
        exporters[device.strip().decode(errors="replace")].add(name.strip().decode(errors="replace"))
    return dict(exporters)


def read_peer_registrations(root: str) -> int | None:
    """Count the node's regions of peer memory, where a module that counts them is loaded."""
    counts = [read_int(f"{root}/sys/module/{module}/refcnt") for module in _COUNTING_MODULES]
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
