"""`gpurdma topo` on 8 GPUs with 32 NICs, and on ten times as many, beside the same command on no device."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.lab.sysfs import server

ROUNDS = 15
GPUS = (0, 8, 80)
NICS_PER_GPU = 4


def seconds(root: Path, output: str) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "gpurdma", "topo", "--root", str(root), "-o", output]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        roots = [server(Path(folder, str(gpus)), gpus, NICS_PER_GPU, efa=True).root for gpus in GPUS]
        print(f"best of {ROUNDS}; ten times the devices are 100 times the pairs")
        print(f"{'format':8} {'start-up s':>10} {'8x32 s':>8} {'ratio':>6} {'80x320 s':>9} {'growth':>7}")
        for output in ("table", "json"):
            rounds = [[seconds(root, output) for root in roots] for _ in range(ROUNDS)]
            start_up, small, large = map(min, zip(*rounds, strict=True))
            more = small - start_up
            most = large - start_up
            print(
                f"{output:8} {start_up:10.3f} {more:+8.3f} {small / start_up:6.2f} {most:+9.3f} {most / more:7.1f}"
            )


if __name__ == "__main__":
    main()
