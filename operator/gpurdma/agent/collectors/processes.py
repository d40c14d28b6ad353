"""Collects each process's pod and its open GPUs and RDMA devices. Of procfs it reads `cgroup` and the links in `fd`."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gpurdma.agent.users.readings import NO_POD
from gpurdma.host.files import read

_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})\b")
"""The kubelet names a pod's cgroup after its UID. systemd's has _ for -, and a static pod's UID has neither."""
_DEVICE_NODE = re.compile(
    r"/dev/(?:infiniband/|dri/)?(nvidia-uvm|kfd|(?:nvidia|renderD|uverbs|cxi)\d+)(?: |$)"
)


class _Known(NamedTuple):
    inode: int
    """A process that reuses a number gets another."""
    pod: str
    is_settled: bool
    """Two listings agreed. A container's first process is moved into its cgroup only after its birth."""


class Processes:
    """The processes of one machine. Most are in no pod and live long, so each one's pod is remembered."""

    def __init__(self, root: str) -> None:
        self._proc = f"{root}/proc"
        self._known: dict[str, _Known] = {}

    def pods(self) -> dict[str, str]:
        """Give the UID of each process's pod, or NO_POD."""
        known = {}
        with suppress(FileNotFoundError), os.scandir(self._proc) as listing:
            for entry in listing:
                if not entry.name.isdigit():
                    continue
                before = self._known.get(entry.name)
                if before and before.inode == entry.inode() and before.is_settled:
                    known[entry.name] = before
                elif (pod := self.pod_of(entry.name)) is not None:
                    is_settled = before == _Known(entry.inode(), pod, is_settled=False)
                    known[entry.name] = _Known(entry.inode(), pod, is_settled)
        self._known = known
        return {process: each.pod for process, each in known.items()}

    def pod_of(self, task: str) -> str | None:
        """Give the pod of a process or a thread, or None if that has ended."""
        cgroups = self.cgroups(task)
        if cgroups is None:
            return None
        # Where a node is itself a pod, the innermost is this cluster's.
        uids: list[str] = _POD.findall(cgroups)
        return uids[-1].replace("_", "-") if uids else NO_POD

    def cgroups(self, task: str) -> str | None:
        return read(f"{self._proc}/{task}/cgroup")

    def device_nodes(self, process: str) -> set[str] | None:
        """Name the nodes of GPUs and RDMA devices that a process has open, or give None if it may not be asked."""
        try:
            targets = _open_files(f"{self._proc}/{process}/fd")
            return {found[1] for found in map(_DEVICE_NODE.match, targets) if found}
        except (FileNotFoundError, ProcessLookupError):
            return set()
        except OSError:
            return None


def _open_files(folder: str) -> Iterator[str]:
    """Read the links one by one, as a process can have a million. Reading a link never touches its file."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as listing:
            for entry in listing:
                try:
                    yield os.readlink(entry.name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
    finally:
        os.close(descriptor)
