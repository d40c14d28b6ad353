"""`gpurdma status` beside a bare fetch of the same lists.

    python -m tests.bench.status [--nodes 5000]

The command is timed as a whole process. The baseline is already running, fetches the lists side by side as
the command does, and parses no more of a page than its continue token.
"""

import argparse
import asyncio
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.scale_fleet import BenchFleet, each
from tests.lab.api import NODES, REPORTS
from tests.lab.control_plane import ControlPlane
from tests.lab.reports import example

MOST_RATIO = 2
ROUNDS = 3


async def fetch(fleet: BenchFleet, path: str) -> None:
    token = ""
    while True:
        async with fleet.http.get(path, params={"limit": 500, "continue": token}) as response:
            found = re.search(rb'"continue":"([^"]+)"', await response.read())
        if not found:
            return
        token = found[1].decode()


def run_status(plane: ControlPlane, size: int) -> tuple[float, float]:
    """Run the command, and return its seconds and its peak MiB."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "gpurdma", "status"]
    with subprocess.Popen(command, env=os.environ | plane.env, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        printed = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    assert printed.startswith(f"{size:,} nodes"), printed
    return time.perf_counter() - began, usage.ru_maxrss / 1024


async def measure(plane: ControlPlane, size: int) -> float:
    fleet = BenchFleet(plane, size, plane.admin_token)
    async with fleet.http:
        await fleet.populate()
        for offset, kind in enumerate(("peermem", "broken", "partial")):
            status = example(kind, boot_id="boot").to_json()
            await each(fleet.names[offset::100], lambda name, status=status: fleet.report(name, status))
        sizes = [len(json.dumps(plane.get(f"{path}/{fleet.names[-1]}"))) for path in (NODES, REPORTS)]
        bare = []
        whole = []
        for _ in range(ROUNDS):
            began = time.perf_counter()
            await asyncio.gather(fetch(fleet, NODES), fetch(fleet, REPORTS))
            bare.append(time.perf_counter() - began)
            whole.append(run_status(plane, size))
    baseline = statistics.median(bare)
    seconds = statistics.median(time for time, _ in whole)
    print(
        f"{size:,} Nodes of {sizes[0] / 1000:.0f} KB, reports of {sizes[1] / 1000:.0f} KB; median of {ROUNDS}"
    )
    print(f"bare fetch      {baseline:6.2f} s")
    print(f"gpurdma status  {seconds:6.2f} s, peak {max(peak for _, peak in whole):.0f} MiB")
    print(f"ratio           {seconds / baseline:6.2f}, limit {MOST_RATIO}")
    return seconds / baseline


def main() -> int:
    parser = argparse.ArgumentParser(description="Time the fleet view.")
    parser.add_argument("--nodes", type=int, default=5000)
    size = parser.parse_args().nodes
    with tempfile.TemporaryDirectory() as scratch, ControlPlane(Path(scratch), controllers="") as plane:
        plane.install_crd()
        return 0 if asyncio.run(measure(plane, size)) <= MOST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
