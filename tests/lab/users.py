"""Jobs for the agent to find: those of an imagined machine as the kernel would show them, and a real one for a guest."""

import shutil
import subprocess
from itertools import count
from pathlib import Path

from gpurdma.agent.collectors.rdma_netlink import Domain
from tests.lab.sysfs import Tree

CUDA = ("/dev/nvidiactl", "/dev/nvidia-uvm")
OPEN_THE_GPU = "exec 8> /dev/nvidia-uvm 9> /dev/nvidia0"
"""For a guest's shell. It has no GPU, so plain files stand in for the nodes that CUDA keeps open."""


def build_rank(folder: Path) -> Path:
    """Compile rank.c, which says what it does."""
    program = folder / "rank"
    source = Path(__file__).with_name("rank.c")
    subprocess.run(
        ["gcc", "-O1", "-Wall", "-Werror", "-o", program, source, "-libverbs", "-lpthread"], check=True
    )
    return program


def pod_uid(number: int) -> str:
    return f"{number:08x}-5f1c-4b7e-9a33-0c2d4e6f8a10"


def systemd_cgroup(uid: str) -> str:
    name = f"kubepods-burstable-pod{uid.replace('-', '_')}.slice"
    return f"/kubepods.slice/kubepods-burstable.slice/{name}/cri-containerd-1f2e.scope"


def bufinfo(buffers: list[tuple[str, list[str]]]) -> str:
    """In the form of Linux 6.12. Each buffer is its exporter and the devices attached to it."""
    lines = ["", "Dma-buf Objects:", "size    \tflags   \tmode    \tcount   \texp_name\tino     \tname"]
    for inode, (exporter, devices) in enumerate(buffers):
        lines.append(f"02097152\t00000002\t00080007\t00000002\t{exporter}\t{inode:08}\t<none>")
        lines += ["\tAttached Devices:", *(f"\t{device}" for device in devices)]
        lines += [f"Total {len(devices)} devices attached", ""]
    return "\n".join([*lines, "", f"Total {len(buffers)} objects, {len(buffers) << 21} bytes"])


class Workloads:
    """What runs on a machine. The agent itself is a process of pod 0."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.domains: list[Domain] = []
        self._numbers = count(100)
        self.agent = self.start(systemd_cgroup(pod_uid(0)))
        (tree.root / "proc/self").symlink_to(str(self.agent))
        self.attach()

    def start(self, cgroup: str, *open_files: str) -> int:
        """Give the new process's id."""
        process = next(self._numbers)
        self.tree.file(f"proc/{process}/cgroup", f"0::{cgroup}")
        folder = self.tree.root / f"proc/{process}/fd"
        folder.mkdir()
        for number, target in enumerate(("/dev/null", "pipe:[7]", *open_files)):
            (folder / str(number)).symlink_to(target)
        return process

    def end(self, process: int) -> None:
        shutil.rmtree(self.tree.root / f"proc/{process}")
        self.domains = [domain for domain in self.domains if domain.thread != process]

    def register(self, process: int | None, *devices: str) -> None:
        self.domains += [Domain(device, process) for device in devices]

    def attach(self, *buffers: tuple[str, list[str]]) -> None:
        self.tree.file("proc/1/root/sys/kernel/debug/dma_buf/bufinfo", bufinfo(list(buffers)))

    def send(
        self, device: str, size: int, counter: str = "ports/1/counters/port_xmit_data", unit: int = 4
    ) -> None:
        path = Path("sys/class/infiniband", device, counter)
        file = self.tree.root / path
        before = int(file.read_text()) if file.exists() else 0
        self.tree.file(str(path), str(before + size // unit))
