"""The operator at fleet size: `python -m tests.bench.scale [NODES ...]`. docs/scale.md has the method."""

import argparse
import asyncio
import itertools
import json
import os
import re
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tests.bench.scale_fleet import BenchFleet
from tests.lab import chart
from tests.lab.api import NODES, REPORTS
from tests.lab.control_plane import ControlPlane
from tests.lab.operator_process import ACCOUNT, OperatorProcess
from tests.lab.waiting import wait_for

HEARTBEAT_INTERVAL = 600
CHANGES, CHANGES_A_SECOND = 400, 10
STEADY_SECONDS = 20
Figures = dict[str, float]


class Cost(NamedTuple):
    wall: float
    cpu: float


_NOTHING = Cost(0, 0)
_LABELLED = "wrote the labels"
_NO_COMPACTION = "--etcd-compaction-interval=0"
"""Compacting the writes of earlier runs would stall whichever run it met, so it is done between them."""


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


async def paced(names: list[str], per_second: float, act: Callable[[str], Awaitable[None]]) -> None:
    """On a schedule that does not wait for answers, so that a slow one cannot hide those behind it."""
    began = time.monotonic()
    async with asyncio.TaskGroup() as group:
        for index, name in enumerate(names):
            await asyncio.sleep(began + index / per_second - time.monotonic())
            group.create_task(act(name))  # type: ignore[arg-type]


class Run:
    def __init__(self, plane: ControlPlane, size: int) -> None:
        plane.install_crd()
        manifests = plane.helm("template", "gpurdma", chart.CHART, f"--namespace={chart.NAMESPACE}")
        plane.kubectl("create", "namespace", chart.NAMESPACE)
        plane.kubectl("apply", "--server-side", "--force-conflicts", "-f-", input=manifests)
        files = plane.get(f"/api/v1/namespaces/{chart.NAMESPACE}/configmaps/gpurdma-agent")["data"]
        (template := plane.directory / "daemonset.yaml").write_text(files["daemonset.yaml"])
        self._flags = ("--leader-elect", f"--namespace={chart.NAMESPACE}", f"--agent-template={template}")
        self._kubeconfig = plane.kubeconfig_for(chart.NAMESPACE, ACCOUNT)
        self._plane, self._size = plane, size
        self._fleet = BenchFleet(plane, size, plane.token(chart.NAMESPACE, ACCOUNT))
        self._cold_starts: list[Figures] = []
        self.figures: Figures = {}

    async def measure(self) -> Figures:
        fleet = self._fleet
        async with fleet.http:
            await fleet.populate()
            for kind, path in (("Node", NODES), ("Report", REPORTS)):
                stored = self._plane.get(f"{path}/{fleet.names[0]}")
                self.figures[f"{kind}, KB"] = len(json.dumps(stored, separators=(",", ":"))) / 1000
            await self._compare_cold_starts()
            writes = fleet.count_writes()
            with self._start("restarted") as leader:
                self._restart(leader, writes)
                await self._under_heartbeats(leader)
                self.figures["Restart and after: peak memory, MiB"] = peak_mib(leader.pid)
                await self._takeover(leader)
        return self.figures

    async def measure_pairs(self, count: int) -> Figures:
        """Only the cold start and the bare loop, often enough to say how certain their ratio is."""
        ways = [self._cold_start, lambda: self._bare_loop(whole_answers=False)]
        cold, bare = walls = list[float](), list[float]()
        async with self._fleet.http:
            await self._fleet.populate()
            for pair in range(count):
                for which in (pair % 2, 1 - pair % 2):
                    walls[which].append((await self._afresh(ways[which])).wall)
                print(f"Pair {pair + 1}: cold start {cold[-1]:.1f} s, bare loop {bare[-1]:.1f} s", flush=True)
        ratio = sum(cold) / sum(bare)
        spread = statistics.stdev(one - ratio * other for one, other in zip(cold, bare, strict=True))
        return {
            "Cold start / bare loop": ratio,
            "Its standard error": spread / count**0.5 / statistics.mean(bare),
        }

    async def _afresh(self, way: Callable[[], Awaitable[Cost]]) -> Cost:
        await self._fleet.unlabel()
        self._plane.compact(min(map(int, self._fleet.versions.values())))
        return await way()

    def _start(self, name: str) -> OperatorProcess:
        return OperatorProcess(self._kubeconfig, self._plane.directory / f"{name}.log", *self._flags)

    def _spent(self, since: Cost = _NOTHING) -> Cost:
        servers = sum(cpu_seconds(process.pid) for process in self._plane.processes.values())
        return Cost(time.monotonic() - since.wall, servers + time.process_time() - since.cpu)

    async def _compare_cold_starts(self) -> None:
        """Once in each order. Single timings differ by more than the operator differs from a bare loop."""
        ways: dict[str, Callable[[], Awaitable[Cost]]] = {
            "Cold start": self._cold_start,
            "Bare loop": lambda: self._bare_loop(whole_answers=False),
            "Whole-answer loop": lambda: self._bare_loop(whole_answers=True),
        }
        costs: dict[str, list[Cost]] = {name: [] for name in ways}
        for name in itertools.chain.from_iterable(itertools.permutations(ways)):
            costs[name].append(await self._afresh(ways[name]))
        for name, runs in costs.items():
            walls = [run.wall for run in runs]
            self.figures |= {
                f"{name}: mean, s": statistics.mean(walls),
                f"{name}: fastest, s": min(walls),
                f"{name}: slowest, s": max(walls),
            }
        cold, bare, whole = (Cost(*map(sum, zip(*runs, strict=True))) for runs in costs.values())
        self.figures |= {
            "Cold start / bare loop": cold.wall / bare.wall,
            "The same in CPU, servers included": cold.cpu / bare.cpu,
            "Cold start / whole-answer loop": cold.wall / whole.wall,
        }
        for name in self._cold_starts[0]:
            self.figures[f"Worst start: {name}"] = max(one[name] for one in self._cold_starts)

    async def _bare_loop(self, whole_answers: bool) -> Cost:
        began = self._spent()
        await self._fleet.bare_loop(whole_answers)
        return self._spent(began)

    async def _cold_start(self) -> Cost:
        writes, pages = self._fleet.count_writes(), self._fleet.count_etcd_pages()
        began, started = self._spent(), time.time()
        with self._start(f"cold-{len(self._cold_starts)}") as operator:
            # From its log, as polling the server or the metrics would be load of its own.
            while operator.output().count(_LABELLED) < self._size:
                operator.require_running()
                if self._spent(began).wall > 900:
                    raise TimeoutError("the operator has not labelled every node")
                await asyncio.sleep(0.2)
            cost, cpu = self._spent(began), cpu_seconds(operator.pid)
            last = [record for record in operator.records() if record["message"] == _LABELLED][-1]
            wall = datetime.fromisoformat(last["time"]).timestamp() - started
            operator.await_idle()
            if (labelled := self._fleet.count_labelled()) != self._size:
                raise RuntimeError(f"only {labelled} nodes have the right labels")
            self._cold_starts.append(
                {
                    "writes for each node": (self._fleet.count_writes() - writes) / self._size,
                    "pages read from etcd": self._fleet.count_etcd_pages() - pages,
                    "CPU for each node, ms": cpu / self._size * 1000,
                    "peak memory, MiB": peak_mib(operator.pid),
                }
            )
            operator.terminate()
        return Cost(wall, cost.cpu + cpu)

    def _restart(self, operator: OperatorProcess, writes: int) -> None:
        began = time.monotonic()
        operator.await_idle(timeout=600)
        self.figures["Restart to ready, s"] = time.monotonic() - began
        self.figures["Restart: writes"] = self._fleet.count_writes() - writes

    async def _under_heartbeats(self, operator: OperatorProcess) -> None:
        fleet, rate = self._fleet, self._size / HEARTBEAT_INTERVAL

        async def scrape() -> None:
            while True:
                await asyncio.to_thread(operator.get, "/metrics")
                await asyncio.sleep(15)

        background = [
            asyncio.create_task(paced(fleet.names[::-1], rate, fleet.report)),
            asyncio.create_task(scrape()),
        ]
        patches, cpu = operator.metric("gpurdma_node_patches_total") or 0, cpu_seconds(operator.pid)
        await asyncio.sleep(STEADY_SECONDS)
        self.figures["Steady: millicores"] = (cpu_seconds(operator.pid) - cpu) / STEADY_SECONDS * 1000
        self.figures["Steady: Node patches"] = (operator.metric("gpurdma_node_patches_total") or 0) - patches
        delays = await self._change(fleet.names[1 : CHANGES + 1])
        self.figures["Report to label: median, ms"] = statistics.median(delays) * 1000
        self.figures["Report to label: p99, ms"] = (
            statistics.quantiles(delays, n=100, method="inclusive")[98] * 1000
        )
        for task in background:
            task.cancel()
        await asyncio.gather(*background, return_exceptions=True)

    async def _change(self, names: list[str]) -> list[float]:
        """For each, the time from sending the report's patch to seeing the label in a watch."""
        sent: dict[str, float] = {}
        delays: list[float] = []

        async def change(name: str) -> None:
            sent[name] = time.monotonic()
            await self._fleet.report(name, {"path": "peermem", "dmabuf": False})

        async def observe() -> None:
            async for name, path in self._fleet.paths():
                if path == "peermem" and name in sent:
                    delays.append(time.monotonic() - sent.pop(name))
                    if len(delays) == len(names):
                        return

        async with asyncio.timeout(300):
            await asyncio.gather(observe(), paced(names, CHANGES_A_SECOND, change))
        return delays

    async def _takeover(self, leader: OperatorProcess) -> None:
        with self._start("standby") as standby:
            wait_for(lambda: standby.get("/readyz")[0] == 200)
            leader.kill()
            began = time.monotonic()
            wait_for(lambda: standby.metric("gpurdma_leader"), interval=0.2)
            self.figures["Leader killed to standby leading, s"] = time.monotonic() - began
            standby.await_idle(timeout=600)
            self.figures["Leader killed to standby ready, s"] = time.monotonic() - began


async def measure(size: int, etcd: str, pairs: int | None) -> Figures:
    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(Path(folder), controllers="", api_flags=[_NO_COMPACTION], etcd=etcd) as plane,
    ):
        run = Run(plane, size)
        return await (run.measure_pairs(pairs) if pairs else run.measure())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="*", default=[500, 5000])
    parser.add_argument("--old-etcd", action="store_true", help="the tests' etcd 3.4, in place of 3.5")
    parser.add_argument("--pairs", type=int, help="time only cold start and bare loop, this many times")
    arguments = parser.parse_args()
    sizes, etcd = arguments.nodes, "etcd" if arguments.old_etcd else "etcd-3.5"
    if min(sizes) < 10:
        parser.error("a fleet needs 10 nodes or more")
    if arguments.pairs is not None and arguments.pairs < 2:
        parser.error("a standard error needs 2 pairs or more")
    columns = [asyncio.run(measure(size, etcd, arguments.pairs)) for size in sizes]
    print(f"{'Nodes':<40}" + "".join(f"{size:>10}" for size in sizes))
    for name in columns[0]:
        print(f"{name:<40}" + "".join(f"{column[name]:>10.2f}" for column in columns))


if __name__ == "__main__":
    main()
