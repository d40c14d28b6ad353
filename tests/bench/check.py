"""A check at scale: the real operator and API server, and imagined agents with eight rails each.

The time is that of this machine serving all three, since an imagined agent moves no bytes. `make bench-check` runs it,
and then the same benchmark of an earlier commit, which has its own operator and its own imagined agents.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.lab.api import CHECKS
from tests.lab.control_plane import ControlPlane
from tests.lab.imagined_agents import ImaginedAgents
from tests.lab.imagined_fabric import Fabric
from tests.lab.operator_process import OperatorProcess, grant_rights
from tests.lab.publishing import publish
from tests.lab.tools import CACHE, ROOT
from tests.lab.waiting import wait_for

FABRICS = {
    "healthy": lambda _: Fabric(),
    "one rail dead": lambda names: Fabric(faults={(name, "mlx5_3"): "black hole" for name in names}),
    "all rails dead": lambda _: Fabric(apart=lambda *_: True),
}
EARLIER = "149ba81"
MOST_WRITES = 10
"""For each node, in the mode reach on a healthy fabric."""
_WRITES = re.compile(r'^apiserver_request_total\{.*group="gpurdma.io".*verb="PATCH".*\} (\S+)$', re.MULTILINE)
_ROW = "{:>5}  {:<14}  {:<10}  {:>6}  {:>13}  {:>7}  {:>14}  {:>9}  {:>17}"


class Cost(NamedTuple):
    writes: float
    """For each node: the operator's and the agents', with those of the check's own status."""
    seconds: float


def writes(plane: ControlPlane) -> int:
    return round(sum(map(float, _WRITES.findall(plane.request("GET", "/metrics")))))


def longest_stall(operator: OperatorProcess, check: str) -> float:
    """Waits for the check's end, and gives the longest that /healthz took. Its loop also renews the Lease."""
    waits = []

    def has_ended() -> bool:
        asked = time.monotonic()
        operator.get("/healthz")
        waits.append(time.monotonic() - asked)
        return f"The check {check} is" in operator.output()

    wait_for(has_ended, "the check", timeout=3700, interval=0.1)
    return max(waits)


def measure(plane: ControlPlane, operator: OperatorProcess, names: list[str], fabric: str, mode: str) -> Cost:
    name = f"{len(names)}-{fabric}".replace(" ", "-")
    spec = {"nodeNames": names, "mode": mode, "timeoutSeconds": 3600}
    check = {
        "apiVersion": "gpurdma.io/v1alpha1",
        "kind": "GpuRdmaCheck",
        "metadata": {"name": name},
        "spec": spec,
    }
    with ImaginedAgents(plane, names, FABRICS[fabric](names)):
        before = writes(plane)
        began = time.monotonic()
        plane.request("POST", CHECKS, check)
        stall = longest_stall(operator, name)
        seconds = time.monotonic() - began
        # Its tasks are withdrawn after its end.
        counts = [before, writes(plane)]
        while counts[-1] != counts[-2]:
            time.sleep(1)
            counts.append(writes(plane))
    stored = plane.get(f"{CHECKS}/{name}")
    status = stored["status"]
    size = len(json.dumps(stored, separators=(",", ":")))
    figures = f"{(counts[-1] - before) / len(names):.1f}", f"{seconds:.1f}", f"{seconds / len(names):.2f}"
    kilobytes = f"{size / 1000:.0f}"
    if status.get("shortened"):
        kilobytes += "*"
    outcome = status["phase"], status["rounds"]
    print(_ROW.format(len(names), fabric, *outcome, *figures, kilobytes, f"{stall * 1000:.0f}"), flush=True)
    return Cost((counts[-1] - before) / len(names), seconds)


def measure_earlier(nodes: int, mode: str) -> Cost:
    """Runs the earlier commit's own benchmark on a healthy fabric. That has no option for the mode."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(
            ["git", "archive", EARLIER], cwd=ROOT, check=True, capture_output=True
        ).stdout
        subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
        Path(folder, CACHE.name).symlink_to(CACHE)
        script = Path(folder, "tests/bench/check.py")
        before, found, after = script.read_text().partition('"nodeNames": names,')
        if not found:
            raise RuntimeError(f"the benchmark of {EARLIER} makes its check in another way")
        script.write_text(f'{before}{found} "mode": "{mode}",{after}')
        command = [sys.executable, "-m", "tests.bench.check", str(nodes), "--fabric=healthy"]
        surroundings = os.environ | {"PYTHONPATH": f"{folder}/operator"}
        table = subprocess.run(
            command, cwd=folder, env=surroundings, check=True, stdout=subprocess.PIPE, text=True
        )
    (row,) = re.findall(r"healthy +Passed +\d+ +(\S+) +(\S+)", table.stdout)
    return Cost(*map(float, row))


def compare(nodes: int, mode: str, cost: Cost) -> None:
    earlier = measure_earlier(nodes, mode)
    print(f"{nodes} healthy nodes in {mode}: {cost.writes:.1f} writes a node and {cost.seconds:.1f} s.")
    print(f"{EARLIER}: {earlier.writes:.1f} writes a node and {earlier.seconds:.1f} s.")
    print(f"That is {cost.seconds / earlier.seconds:.2f} of its time.")
    if mode == "reach" and cost.writes > MOST_WRITES:
        sys.exit(f"A node takes over {MOST_WRITES} writes.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="*", default=[8, 50, 500])
    parser.add_argument("--fabric", choices=FABRICS, action="append")
    parser.add_argument("--mode", choices=["reach", "bandwidth"], default="reach")
    arguments = parser.parse_args()
    costs = {}
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder), controllers="") as plane:
        plane.install_crd()
        kubeconfig = plane.write_kubeconfig("operator", {"token": grant_rights(plane)})
        names: list[str] = []

        def add(name: str) -> None:
            plane.add_node(name)
            publish(plane, name, gpus=8)

        print(
            _ROW.format(
                "nodes",
                "fabric",
                "phase",
                "rounds",
                "writes a node",
                "seconds",
                "seconds a node",
                "object KB",
                "longest stall, ms",
            )
        )
        with (
            OperatorProcess(kubeconfig, Path(folder) / "operator.log") as operator,
            ThreadPoolExecutor(4) as pool,
        ):
            for count in sorted(arguments.nodes):
                more = [f"gpu-{number:04}" for number in range(len(names), count)]
                list(pool.map(add, more))
                names += more
                operator.await_idle(timeout=600)
                for fabric in arguments.fabric or FABRICS:
                    costs[fabric] = measure(plane, operator, names, fabric, arguments.mode)
        print("* would mark an object that was shortened.")
    if "healthy" in costs:
        compare(len(names), arguments.mode, costs["healthy"])


if __name__ == "__main__":
    main()
