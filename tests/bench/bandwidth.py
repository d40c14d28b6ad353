"""How true the timed rate is, and what timing costs: beside perftest on soft-RoCE, and on a clock that plays 800 Gb/s.

`make bench-bandwidth ARGS=clock` or `ARGS=soft-roce` runs one half.
"""

import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median

from tests.lab import fabric
from tests.lab.guest import Guest
from tests.lab.rig import GPURDMA
from tests.lab.standins import StandIns, play_rates
from tests.lab.sysfs import Tree, gpu_address, server

ROUNDS = 5
RAILS, LINK_GBPS, SHAPED_MBPS = 8, 800, 40
OPERATIONS = ("write", "read")
STREAM = [sys.executable, "-m", "tests.lab.stream"]


def spread(values: Sequence[float], digits: int = 3) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def ours(guest: Guest, operation: str, seconds: float) -> dict[str, float]:
    printed = guest.run([*STREAM, *fabric.DEVICES, str(seconds), operation], check=True).stdout
    return json.loads(printed.splitlines()[-1])


def perftest(guest: Guest, operation: str, options: str = "") -> tuple[float, float]:
    """Its average in Gb/s, and the seconds that its client took. The two meet on the guest's own loopback."""
    command = f"ib_{operation}_bw -F -x 1 {options} -d"
    script = f"""
        {command} {fabric.DEVICES[1]} > /dev/null &
        until ss -ltn | grep -q :18515; do sleep 0.1; done
        date +%s.%N; {command} {fabric.DEVICES[0]} 127.0.0.1; date +%s.%N; wait $!
    """
    printed = guest.run(script, check=True).stdout
    mib_a_second = float(re.findall(r"^\s*65536\s+\d+\s+\S+\s+(\S+)", printed, re.M)[0])
    start, *_, end = printed.split()
    return mib_a_second * 2**23 / 1e9, float(end) - float(start)


def on_soft_roce(folder: Path) -> None:
    with Guest(folder) as guest:
        fabric.cable(guest)
        print(f"gpurdma over perftest on soft-RoCE: median (range) of {ROUNDS} pairs")
        for operation in OPERATIONS:
            # Here posting does the work, so the queue runs dry and the probe would record nothing.
            runs = [
                (ours(guest, operation, 2), perftest(guest, operation, "-n 1000")[0]) for _ in range(ROUNDS)
            ]
            ratios = [(own["gbps"] or own["mean"]) / theirs for own, theirs in runs]
            dry = sum(own["gbps"] is None for own, _ in runs)
            print(f"  unshaped {operation:5}  {spread(ratios)}; {dry} ran dry, and count by their mean")
        print(f"  the default run of ib_write_bw, unshaped, takes {perftest(guest, 'write')[1]:.1f} s")
        fabric.shape(guest, SHAPED_MBPS)
        for operation in OPERATIONS:
            runs = [
                (ours(guest, operation, 10), perftest(guest, operation, "-n 200")[0]) for _ in range(ROUNDS)
            ]
            ratios = [(own["gbps"] or 0) / theirs for own, theirs in runs]
            mbps = median((own["gbps"] or 0) * 1000 for own, _ in runs)
            print(f"  {SHAPED_MBPS} Mb/s  {operation:5}  {spread(ratios)}; gpurdma reads {mbps:.1f} Mb/s")


@contextmanager
def throttling(processes: Callable[[], Iterable[int]]) -> Iterator[None]:
    """Stops them for 30 ms in every 100, as a CPU limit does."""

    def throttle() -> None:
        while not ended.wait(0.07):
            stopped = list(processes())
            for how, pause in ((signal.SIGSTOP, 0.03), (signal.SIGCONT, 0)):
                for pid in stopped:
                    with suppress(ProcessLookupError):
                        os.kill(pid, how)
                time.sleep(pause)

    ended, thread = threading.Event(), threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def children(pid: int) -> Iterator[int]:
    for listed in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            yield from map(int, listed.read_text().split())


def streams(standins: StandIns, *, throttled: bool) -> tuple[float, float]:
    """The lowest share of the link, and the cores that all rails use while they stream."""
    with ExitStack() as held:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | standins.env}
        commands = [[*STREAM, f"mlx5_{rail}", f"mlx5_{rail}", "2", *OPERATIONS] for rail in range(RAILS)]
        running = [held.enter_context(subprocess.Popen(command, **pipes)) for command in commands]
        for process in running:
            process.stdout.readline()
        with throttling(lambda: [process.pid for process in running if throttled]):
            for process in running:
                process.stdin.close()
            runs = [json.loads(line) for process in running for line in process.stdout]
    cores = RAILS * sum(run["cpu"] for run in runs) / sum(run["wall"] for run in runs)
    return min(run["gbps"] or 0 for run in runs) / LINK_GBPS, cores


def probe(
    tree: Tree, standins: StandIns, *options: str, throttled: bool = False
) -> tuple[float, float, float]:
    """The lowest share of the link in the report, and the command's seconds of wall clock and of CPU."""
    command = [*GPURDMA, "probe", "--root", tree.root, "-o", "json", *options]
    start, cpu = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with (
        subprocess.Popen(command, env=os.environ | standins.env, stdout=subprocess.PIPE) as process,
        throttling(lambda: children(process.pid) if throttled else ()),
    ):
        pairs = json.load(process.stdout)["status"]["pairs"]
    figures = [
        pair.get("bandwidth", {}).get(f"{operation}Gbps", 0) for pair in pairs for operation in OPERATIONS
    ]
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    return min(figures) / LINK_GBPS, time.monotonic() - start, cpu


def on_a_clock(folder: Path) -> None:
    tree, standins = server(folder / "root", RAILS), StandIns(folder / "control")
    nics = [f"mlx5_{rail}" for rail in range(RAILS)]
    standins.set(gpus=map(gpu_address, range(RAILS)), nics=nics)
    play_rates(tree, standins, LINK_GBPS)
    print(f"{RAILS} rails at once on a stand-in of {LINK_GBPS} Gb/s: median (range) of {ROUNDS} runs")
    for throttled, name in ((False, "left to run"), (True, "stopped 30%")):
        shares, cores = zip(*(streams(standins, throttled=throttled) for _ in range(ROUNDS)), strict=True)
        # A NIC moves the bytes itself. The stand-in spends this process's CPU on one copy.
        standins.set(stream_copies=0)
        without_copy = [streams(standins, throttled=throttled)[1] for _ in range(ROUNDS)]
        standins.set(stream_copies=None)
        reported = [probe(tree, standins, throttled=throttled)[0] for _ in range(ROUNDS)]
        print(f"  {name}: slowest stream {spread(shares)} of the link, on {spread(cores, 2)} cores")
        print(f"  {name}: without the stand-in's copying, on {spread(without_copy, 2)} cores")
        print(f"  {name}: lowest figure of `gpurdma probe` {spread(reported)}")
    runs = [(probe(tree, standins), probe(tree, standins, "--no-bandwidth")) for _ in range(ROUNDS)]
    print(f"  a probe without timing takes {spread([bare[1] for _, bare in runs], 2)} s")
    wall, cpu = ([timed[column] - bare[column] for timed, bare in runs] for column in (1, 2))
    print(f"  timing adds {spread(wall, 2)} s, and {spread(cpu, 2)} s of CPU")


def main() -> None:
    halves = {"clock": on_a_clock, "soft-roce": on_soft_roce}
    for name in sys.argv[1:] or halves:
        before = os.getloadavg()[0]
        with tempfile.TemporaryDirectory() as folder:
            halves[name](Path(folder))
        print(f"  load on {os.cpu_count()} cores: {before:.1f} before, {os.getloadavg()[0]:.1f} after")


if __name__ == "__main__":
    main()
