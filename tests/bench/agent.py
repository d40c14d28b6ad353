"""The watching agent's memory, CPU and writes, beside an interpreter that only sleeps.

    python -m tests.bench.agent [--minutes 10] [--ethernet]

Both run for the same minutes with the default settings, so ten of them hold one heartbeat and one full scan. Every rail
has all of mlx5's counters. Each second its traffic and its congestion grow, and the kernel logs a line of no interest.
Looking for users has a limit of its own, and is measured in users.py.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from gpurdma.model.counters import COUNTERS
from tests.lab.agent_process import AgentNode, grant_rights
from tests.lab.api import REPORTS
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import Process
from tests.lab.signals import Signals
from tests.lab.sysfs import Tree

GPUS, NICS_PER_GPU, VFS_PER_NIC = 8, 4, 16
PROBES = 10
MOST_MIB, MOST_MILLICORES = 64, 2
RAILS = [f"mlx5_{index}" for index in range(GPUS * NICS_PER_GPU)]
MOVING = ("counters/port_xmit_data", "counters/port_rcv_data", "hw_counters/np_ecn_marked_roce_packets")
OF_MLX5 = list(COUNTERS)[1 : list(COUNTERS).index(MOVING[-1])]


def add_vfs(tree: Tree) -> None:
    for index in range(GPUS * NICS_PER_GPU):
        card = (tree.sys / f"class/infiniband/mlx5_{index}").resolve().parents[1]
        for vf in range(VFS_PER_NIC):
            address = f"{card.name[:8]}{vf // 8 + 1:02x}.{vf % 8}"
            tree.nic(card.parent, address, f"mlx5_{100 + index * VFS_PER_NIC + vf}", physfn=card)


def add_signals(signals: Signals, *, ethernet: bool) -> None:
    for index, rail in enumerate(RAILS):
        for counter in (*OF_MLX5, *MOVING):
            signals.set(rail, counter, 0)
        if ethernet:
            signals.interface(rail, index=index + 2)
    for function in (signals.tree.sys / "bus/pci/devices").iterdir():
        signals.fatal_pcie_errors(function.name, 0)
    signals.log("Linux version 6.8.0")


def run_a_job(node: AgentNode, signals: Signals, seconds: float) -> int:
    """Move the counters for this long, and count the agent's writes meanwhile."""
    versions = set()
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        versions.add(node.plane.get(f"{REPORTS}/{node.name}")["metadata"]["resourceVersion"])
        for rail in RAILS:
            for counter in MOVING:
                signals.add(rail, counter, 1000)
        signals.log("cni0: port 7(veth3f) entered forwarding state", priority=6)
        time.sleep(1)
    return len(versions) - 1


def cpu_seconds(process: Process) -> float:
    # The kernel's clock for a whole process, as clock_getcpuclockid(3) names it. /proc counts only in ticks.
    return time.clock_gettime(~process.pid << 3 | 2)


def mebibytes(process: Process, field: str) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the watching agent.")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--ethernet", action="store_true", help="give each rail an interface to read too")
    options = parser.parse_args()
    seconds = options.minutes * 60
    with tempfile.TemporaryDirectory() as scratch, ControlPlane(Path(scratch), controllers="") as plane:
        plane.install_crd()
        node = AgentNode(plane, Path(scratch, "node"), grant_rights(plane), "bench", GPUS, NICS_PER_GPU)
        add_vfs(node.tree)
        signals = Signals(node.tree)
        add_signals(signals, ethernet=options.ethernet)
        sleeping = [sys.executable, "-c", "import time\nwhile True: time.sleep(30)"]
        with node.start("--no-users", pace=()) as agent, Process(sleeping, Path(scratch, "bare.log")) as bare:
            node.await_status("path", "dmabuf")
            # Memory that probes leave behind belongs to the idle figure.
            for request in map(str, range(PROBES)):
                node.ask(probeRequest=request)
                node.await_status("observedProbeRequest", request)
            time.sleep(2)
            before = [cpu_seconds(process) for process in (agent, bare)]
            writes = run_a_job(node, signals, seconds)
            agent.require_running()
            rows = [
                (
                    mebibytes(each, "VmRSS"),
                    mebibytes(each, "VmHWM"),
                    (cpu_seconds(each) - at) / seconds * 1000,
                )
                for each, at in zip((agent, bare), before, strict=True)
            ]
    nics = GPUS * NICS_PER_GPU
    print(f"{GPUS} GPUs, {nics} NICs, {nics * VFS_PER_NIC} VFs; {writes} writes in {seconds / 60:g} min")
    print(f"{'':22}{'MiB':>8}{'peak MiB':>10}{'millicores':>12}")
    for name, (memory, peak, cpu) in zip(("agent", "sleeping interpreter"), rows, strict=True):
        print(f"{name:22}{memory:8.1f}{peak:10.1f}{cpu:12.3f}")
    print(f"{'ratio':22}{rows[0][0] / rows[1][0]:8.1f}{rows[0][1] / rows[1][1]:10.1f}")
    print(f"{'limit':22}{MOST_MIB:8}{'':10}{MOST_MILLICORES:12}")
    return 0 if rows[0][0] <= MOST_MIB and rows[0][2] <= MOST_MILLICORES else 1


if __name__ == "__main__":
    sys.exit(main())
