"""Times the commands that read saved reports, by the CPU time of whole processes.

    python -m tests.bench.saved [--nodes 5000]

Ten times the nodes, the NICs or the text may take at most 12 times as long. A file past a limit must be refused
within 3 s, with 500 MiB of address space. The files are laid out as kubectl writes them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gpurdma.diagnosis.judge import judge
from gpurdma.model.observations import Bandwidth
from gpurdma.model.resource import Capability, Status
from gpurdma.reportfile import limits
from tests.lab.reports import changed, example, healthy

MOST_MIB = 3 << 10
MOST_GROWTH = 12
ROUNDS = 3
GPURDMA = [sys.executable, "-m", "gpurdma"]
LIMITED = ["sh", "-c", 'ulimit -v 512000 && exec timeout 3 "$@"', "sh"]
COMMANDS = (
    "explain FILE",
    "explain FILE -o markdown",
    "explain FILE -o json",
    "status -f FILE",
    "diff FILE FILE",
)


class Cost(NamedTuple):
    """What one process took, and how it ended."""

    seconds: float
    peak_mib: float
    exit_code: int


def run(command: list[str]) -> Cost:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, ended, usage = os.wait4(process.pid, 0)
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(ended))


def as_item(status: Status) -> str:
    report = Capability(metadata={"name": "NAME"}, status=status).to_json()
    return textwrap.indent(json.dumps(report, indent=4, sort_keys=True), " " * 8)


def save_fleet(file: Path, nodes: int) -> None:
    """Save nodes with eight GPUs and eight timed rails. One node in a hundred has a GPU that fails."""
    gpu = {"uuid": "GPU-5f1c2a7e-93b4-4d08-a6c1-0e7d2b9f4a31", "serial": "1654123004567"}
    nic = {"guid": "a088:c203:0012:3456", "firmware": "28.39.1002", "mtu": 4096}
    pair = {"bandwidth": Bandwidth(write_gbps=384, read_gbps=371, expected_gbps=400)}
    good = as_item(judge(changed(example("dmabuf"), gpu=gpu, nic=nic, pair=pair)))
    bad = as_item(judge(changed(example("partial"), gpu=gpu, nic=nic, pair=pair)))
    with file.open("w") as out:
        out.write('{\n    "apiVersion": "v1",\n    "items": [\n')
        for number in range(nodes):
            if number:
                out.write(",\n")
            item = good if number % 100 else bad
            out.write(item.replace("NAME", f"gpu-{number:04}", 1))
        out.write('\n    ],\n    "kind": "List"\n}\n')


def save_nics(file: Path, nics: int) -> None:
    file.write_text(as_item(example("dmabuf", gpus=8, nics_per_gpu=nics // 8)))


def save_text(file: Path, characters: int) -> None:
    """Save a node whose kernel is one long word, and one of whose GPUs has a name of many words."""
    status = changed(healthy(2), host={"kernel": "x" * characters})
    status = changed(status, gpu={"name": "GPU " * (characters // 4)}, only=0)
    file.write_text(as_item(judge(status)))


def least_cost(command: str, file: Path) -> Cost:
    words = [str(file) if word == "FILE" else word for word in command.split()]
    cost = min(run([*GPURDMA, *words]) for _ in range(ROUNDS))
    assert cost.exit_code in (0, 1), command
    return cost


def measure_growth(folder: Path, what: str, size: int, save: Callable[[Path, int], None]) -> bool:
    """Time each command on a file of this size and on one a tenth as large, and say whether the limits hold."""
    small_file = folder / "small.json"
    large_file = folder / "large.json"
    save(small_file, size // 10)
    save(large_file, size)
    bare = run([sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", str(large_file)])
    print(
        f"{size:,} {what} are {large_file.stat().st_size / 1e6:.1f} MB, which json.load reads in {bare.seconds:.2f} s"
    )
    met = True
    for command in COMMANDS:
        small = least_cost(command, small_file)
        large = least_cost(command, large_file)
        growth = large.seconds / small.seconds
        print(
            f"  {command:25} {large.seconds:6.2f} s, peak {large.peak_mib:5,.0f} MiB;"
            f" {growth:4.1f} times the {small.seconds:.2f} s for a tenth"
        )
        met &= growth <= MOST_GROWTH and large.peak_mib <= MOST_MIB
    return met


def measure_refusals(folder: Path) -> bool:
    """Time `explain` on files that are past a limit, and say whether each is refused in time."""
    report = as_item(example("dmabuf")) + ","
    pieces = {
        "30 MB of {}": ("", "{}", 15_000_000),
        "a list of 7 million {}": ("[", "{},", 7_000_000),
        "the same in YAML": ("", "- {}\n", 7_000_000),
        "a text of 100 MB": ('{"kernel": "', "x", 100_000_000),
        "too many reports": ("[", report, limits.MAX_OBJECTS + 100),
    }
    file = folder / "refused.json"
    met = True
    print("Past a limit, under `ulimit -v 512000` and `timeout 3`")
    for title, (start, piece, times) in pieces.items():
        with file.open("w") as out:
            out.write(start)
            for _ in range(100):
                out.write(piece * (times // 100))
        met &= is_refused(title, file)
    os.truncate(file, limits.MAX_BYTES + 1)
    met &= is_refused("too many bytes", file)
    save_text(file, 10_000_000)
    return met & is_refused("a kernel of 10 MB", file)


def is_refused(title: str, file: Path) -> bool:
    """Say whether the file itself is blamed. A lack of memory has the same exit code."""
    before = os.times()
    done = subprocess.run([*LIMITED, *GPURDMA, "explain", file], capture_output=True, text=True)
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    cause = done.stderr.strip().removeprefix(f"error: {file}: ")
    print(f"  {title:25} {seconds:6.2f} s, exit code {done.returncode}: {cause}")
    return done.returncode == 2 and done.stderr.startswith(f"error: {file}: ")


def main() -> int:
    parser = argparse.ArgumentParser(description="Time explain, status -f and diff on saved reports.")
    parser.add_argument("--nodes", type=int, default=5000)
    nodes = parser.parse_args().nodes
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        results = [
            measure_growth(folder, "nodes", nodes, save_fleet),
            measure_growth(folder, "NICs", 4000, save_nics),
            measure_growth(folder, "characters", 1_000_000, save_text),
            measure_refusals(folder),
        ]
    print(
        f"least of {ROUNDS}; limits: {MOST_MIB:,} MiB, and {MOST_GROWTH} times as long for ten times as much"
    )
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
