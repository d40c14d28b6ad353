"""`gpurdma agent` as a local process on an imagined machine, with no more rights than the chart gives it."""

import sys
from pathlib import Path
from typing import Any

from tests.lab.api import NODES, REPORTS
from tests.lab.chart import apply_rights
from tests.lab.control_plane import ControlPlane
from tests.lab.label_history import our_labels
from tests.lab.processes import Process
from tests.lab.standins import StandIns
from tests.lab.sysfs import gpu_address, server
from tests.lab.waiting import wait_for, wait_until_equal

NAMESPACE = "agent-lab"
ACCOUNT = "gpurdma-agent"
QUICK = ("--look-interval=100ms", "--retry-min=200ms", "--retry-max=1s")


def grant_rights(plane: ControlPlane) -> str:
    return apply_rights(plane, "agent", NAMESPACE)


class AgentNode:
    """A Node, its sysfs, its stand-in GPUs and NICs, and its agent once that is started."""

    def __init__(
        self, plane: ControlPlane, folder: Path, token: str, name: str, gpus: int = 1, nics_per_gpu: int = 1
    ) -> None:
        self.plane, self.folder, self.name = plane, folder, name
        self.tree = server(folder / "root", gpus, nics_per_gpu)
        self.tree.file("proc/sys/kernel/random/boot_id", "first-boot")
        self.standins = StandIns(folder / "control")
        nics = [f"mlx5_{index}" for index in range(gpus * nics_per_gpu)]
        self.standins.set(gpus=map(gpu_address, range(gpus)), nics=nics)
        self.token_file, self.health_file = folder / "token", folder / "alive"
        self.token_file.write_text(token)
        self.process: Process | None = None
        self.register()

    def register(self) -> Any:
        return self.plane.add_node(self.name, boot_id="first-boot")

    def start(self, *flags: str, url: str = "", pace: tuple[str, ...] = QUICK) -> Process:
        self.stop()
        kubeconfig = self.plane.write_kubeconfig(self.name, {"tokenFile": str(self.token_file)}, url)
        own = (f"--node-name={self.name}", f"--root={self.tree.root}", f"--health-file={self.health_file}")
        command = [sys.executable, "-m", "gpurdma", "agent", *own, *pace, *flags]
        self.process = Process(command, self.log, {"KUBECONFIG": str(kubeconfig), **self.standins.env})
        return self.process

    def stop(self) -> None:
        if self.process:
            self.process.kill()

    @property
    def log(self) -> Path:
        return self.folder / "agent.log"

    @property
    def status(self) -> Any:
        return (self.plane.get(f"{REPORTS}/{self.name}") or {}).get("status", {})

    @property
    def contexts_made(self) -> int:
        return len(self.standins.journal("context"))

    def ask(self, **spec: object) -> None:
        self.plane.request("PATCH", f"{REPORTS}/{self.name}", {"spec": spec})

    def label(self, name: str, value: str | None) -> None:
        self.plane.request("PATCH", f"{NODES}/{self.name}", {"metadata": {"labels": {name: value}}})

    def await_label(self, path: str | None) -> None:
        wait_until_equal(lambda: our_labels(self.plane.get(f"{NODES}/{self.name}")).get("path"), path)

    def await_status(self, field: str, value: object) -> None:
        wait_until_equal(lambda: self.status.get(field), value)

    def await_heartbeat(self) -> None:
        before = self.status.get("lastHeartbeatTime")
        wait_for(lambda: self.status.get("lastHeartbeatTime") != before, "a heartbeat")

    def await_looks(self, count: int = 5) -> None:
        """For showing that something does not happen."""
        turns = set()

        def enough() -> bool:
            turns.add(self.health_file.stat().st_mtime_ns)
            return len(turns) > count

        wait_for(enough, "the agent's loop to turn", interval=0.1)
