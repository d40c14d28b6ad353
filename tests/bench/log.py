"""`gpurdma explain --log` on large logs, beside a bare Python loop over the same file's lines.

Both are whole processes. Each log ends in an error and has one rank without GPUDirect, and the answer must name both.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import count, islice
from pathlib import Path

from tests.lab.job_logs import as_bytes, completion, nccl_job, nccl_rank, training_steps

ROUNDS = 3
MANY_RANKS = 100_000
BARE_LOOP = "import sys\nfor line in open(sys.argv[1], 'rb'): pass"


def repeated(piece: bytes, size: int) -> Iterator[bytes]:
    return (piece for _ in range(size // len(piece)))


def training(size: int) -> Iterator[bytes]:
    yield as_bytes(nccl_job(64))
    yield from repeated(as_bytes(training_steps(10_000)), size)


def info_lines(size: int) -> Iterator[bytes]:
    lines = [line for rank in range(64) for line in nccl_rank(rank, 64, channels=32)]
    return repeated(as_bytes(lines), size)


def many_ranks(size: int) -> Iterator[bytes]:
    """Give each rank as many channels as fill the size. In a small log there are fewer ranks."""
    lengths = (len(as_bytes(nccl_rank(MANY_RANKS // 2, MANY_RANKS, channels=each))) for each in count(1))
    channels, length = next(each for each in enumerate(lengths, 1) if each[1] * MANY_RANKS >= size)
    every = (as_bytes(nccl_rank(rank, MANY_RANKS, channels=channels)) for rank in range(MANY_RANKS))
    return every if channels > 1 else islice(every, size // length)


def one_line(size: int) -> Iterator[bytes]:
    yield as_bytes(nccl_job(64))
    yield from repeated(as_bytes(training_steps(10_000)).replace(b"\n", b"\r"), size)


LOGS: dict[str, Callable[[int], Iterator[bytes]]] = {
    "training output": training,
    "NCCL INFO lines": info_lines,
    "100,000 ranks": many_ranks,
    "one line": one_line,
}


def run(*arguments: str) -> tuple[float, float, bytes]:
    """Run Python, and give its processor time, its peak memory in MiB and its output."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output


def explain(path: Path) -> tuple[float, float, bytes]:
    return run("-m", "gpurdma", "explain", "--log", str(path), "-o", "json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    size = parser.parse_args().megabytes * 10**6
    odd_rank = MANY_RANKS + 1
    ending = as_bytes([*nccl_rank(odd_rank, MANY_RANKS + 8, "IB/{gpu}"), completion(odd_rank, 12)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.log")
        path.write_bytes(ending)
        start_up = min(explain(path)[0] for _ in range(ROUNDS))
        print(f"processor time, best of {ROUNDS}; {start_up:.2f} s of ours is the start")
        print(f"{'log':16} {'MB':>6} {'loop s':>7} {'ours s':>7} {'ratio':>6} {'MiB':>5}")
        for name, pieces in LOGS.items():
            with path.open("wb") as file:
                file.writelines(pieces(size))
                file.write(ending)
            loop = min(run("-c", BARE_LOOP, str(path))[0] for _ in range(ROUNDS))
            seconds, mebibytes, output = min(explain(path) for _ in range(ROUNDS))
            findings = json.loads(output)["status"]["findings"]
            assert [each["code"] for each in findings] == ["PeerStoppedAnswering", "JobStagesThroughHost"]
            assert all(f"rank {odd_rank} " in each["message"] for each in findings)
            megabytes = path.stat().st_size / 10**6
            print(
                f"{name:16} {megabytes:6.0f} {loop:7.2f} {seconds:7.2f} {seconds / loop:6.1f} {mebibytes:5.0f}"
            )


if __name__ == "__main__":
    main()
