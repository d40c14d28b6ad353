"""The commands that read a saved fleet, at two sizes.

    python -m tests.bench.saved [--nodes 5000]

The files are laid out as kubectl writes them, and each command is timed as a whole process. The baseline is a
process that only parses the larger file.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from gpurdma.diagnosis.judge import judge
from gpurdma.model.observations import Bandwidth
from gpurdma.model.resource import Capability
from tests.lab.reports import changed, example

MOST_MIB = 3 << 10
MOST_GROWTH = 12
ROUNDS = 3
GPURDMA = [sys.executable, "-m", "gpurdma"]


def save(file: Path, nodes: int, driver: str) -> Path:
    """Eight GPUs and eight timed rails to a node. One node in a hundred has a port down."""
    gpu = {"driver": driver, "uuid": "GPU-5f1c2a7e-93b4-4d08-a6c1-0e7d2b9f4a31", "serial": "1654123004567"}
    nic = {"guid": "a088:c203:0012:3456", "firmware": "28.39.1002", "mtu": 4096}
    bandwidth = Bandwidth(write_gbps=384, read_gbps=371, expected_gbps=400)
    items = []
    for kind in ("dmabuf", "partial"):
        status = changed(example(kind), gpu=gpu, nic=nic)
        status = judge(status.but(pairs=[pair.but(bandwidth=bandwidth) for pair in status.pairs or ()]))
        report = Capability(metadata={"name": "NAME"}, status=status).to_json()
        items.append(textwrap.indent(json.dumps(report, indent=4, sort_keys=True), " " * 8))
    with file.open("w") as out:
        out.write('{\n    "apiVersion": "v1",\n    "items": [\n')
        for number in range(nodes):
            out.write(",\n" * bool(number) + items[number % 100 == 0].replace("NAME", f"gpu-{number:04}", 1))
        out.write('\n    ],\n    "kind": "List"\n}\n')
    return file


def run(command: list[str | Path], code: int) -> tuple[float, float]:
    """Seconds and peak MiB."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, ended, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(ended) == code, command
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def measure(folder: Path, size: int) -> bool:
    sizes = (size // 10, size)
    old, new = ({n: save(folder / f"{v}-{n}.json", n, v) for n in sizes} for v in ("580.95.05", "590.44.01"))
    print(f"{size:,} nodes are {old[size].stat().st_size / 1e6:.0f} MB")
    bare, peak = run([sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", old[size]], 0)
    print(f"{'json.load':16} {bare:5.1f} s, peak {peak:,.0f} MiB")
    met = True
    for output in ("table", "json"):
        seconds, peak = run([*GPURDMA, "explain", old[size], "-o", output], 1)
        print(
            f"explain -o {output:5} {seconds:5.1f} s, {seconds / bare:.1f} times that, peak {peak:,.0f} MiB"
        )
        met &= peak <= MOST_MIB
    for name, words in {"status -f": lambda n: [old[n]], "diff": lambda n: [old[n], new[n]]}.items():
        rounds = [[run([*GPURDMA, *name.split(), *words(n)], 0) for n in sizes] for _ in range(ROUNDS)]
        small, large = (
            statistics.median(seconds for seconds, _ in runs) for runs in zip(*rounds, strict=True)
        )
        print(
            f"{name:16} {large:5.1f} s, {large / bare:.1f} times that, peak {rounds[0][1][1]:,.0f} MiB;"
            f" {large / small:.1f} times its {small:.2f} s for {sizes[0]:,} nodes (median of {ROUNDS})"
        )
        met &= large / small <= MOST_GROWTH
    print(f"limits: {MOST_MIB:,} MiB, and {MOST_GROWTH} times as long for ten times the nodes")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description="Time explain, status -f and diff on saved fleets.")
    parser.add_argument("--nodes", type=int, default=5000)
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if measure(Path(scratch), parser.parse_args().nodes) else 1


if __name__ == "__main__":
    sys.exit(main())
