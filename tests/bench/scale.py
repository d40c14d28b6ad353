"""The operator at fleet size: `python -m tests.bench.scale [NODES]`. docs/benchmarks.md has the method."""

import argparse
import asyncio
import json
import os
import re
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path

import yaml

from tests.bench.scale_fleet import PODS, BenchFleet
from tests.lab import chart
from tests.lab.api import NODES, REPORTS
from tests.lab.control_plane import ControlPlane
from tests.lab.operator_process import ACCOUNT, OperatorProcess
from tests.lab.waiting import wait_for

HEARTBEAT_INTERVAL = 600
CHANGES, CHANGES_A_SECOND = 400, 10
STEADY_SECONDS = 20
_AUDIT_SOON = "--watch-timeout=10s"
"""Brings the audit of the watches forward from 240 s to 40 s, into the middle of the changes."""
Figures = dict[str, float]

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


class Bench:
    def __init__(self, plane: ControlPlane, size: int) -> None:
        plane.install_crd()
        manifests = plane.helm("template", "gpurdma", chart.CHART, f"--namespace={chart.NAMESPACE}")
        plane.kubectl("create", "namespace", chart.NAMESPACE)
        plane.kubectl("apply", "--server-side", "--force-conflicts", "-f-", input=manifests)
        files = plane.get(f"/api/v1/namespaces/{chart.NAMESPACE}/configmaps/gpurdma-agent")["data"]
        (template := plane.directory / "daemonset.yaml").write_text(files["daemonset.yaml"])
        self._flags = ("--leader-elect", f"--namespace={chart.NAMESPACE}", f"--agent-template={template}")
        self._kubeconfig = plane.kubeconfig_for(chart.NAMESPACE, ACCOUNT)
        self._plane = plane
        self._size = size
        pod = next(yaml.safe_load_all(files["daemonset.yaml"]))["spec"]["template"]
        self._fleet = BenchFleet(plane, size, plane.token(chart.NAMESPACE, ACCOUNT), pod)

    async def measure(self, runs: int) -> list[Figures]:
        async with self._fleet.http:
            await self._fleet.populate()
            for kind, path in (("Node", NODES), ("report", REPORTS), ("pod", PODS)):
                stored = json.dumps(self._plane.get(f"{path}/{self._fleet.names[0]}"), separators=(",", ":"))
                print(f"Each {kind} is {len(stored) / 1000:.1f} KB.", flush=True)
            return [await self._run(number) for number in range(runs)]

    async def _run(self, number: int) -> Figures:
        """The bare loop comes first and last in turn, so that drift favours neither."""
        bare = None if number % 2 else await self._bare_loop()
        await self._fleet.reset()
        figures: Figures = {}
        counts = self._fleet.count_writes(), self._fleet.count_etcd_pages()
        started = time.time()
        with self._start(f"leader-{number}") as leader:
            cold = await self._until_labelled(leader) - started
            figures["Cold start: CPU for each node, ms"] = cpu_seconds(leader.pid) / self._size * 1000
            leader.await_idle(timeout=600)
            if (labelled := self._fleet.count_labelled()) != self._size:
                raise RuntimeError(f"only {labelled} nodes have the right labels")
            figures["Cold start: writes for each node"] = (
                self._fleet.count_writes() - counts[0]
            ) / self._size
            figures["Cold start: pages read from etcd"] = self._fleet.count_etcd_pages() - counts[1]
            peak = peak_mib(leader.pid)
            with self._start(f"standby-{number}", _AUDIT_SOON) as standby:
                figures |= self._take_over(leader, standby)
                figures |= await self._under_heartbeats(standby)
                figures["Peak memory, MiB"] = max(peak, peak_mib(standby.pid))
                if standby.metric("gpurdma_agents_not_starting") != 1:
                    raise RuntimeError("the operator has not found the one pod that does not start")
                standby.terminate()
        bare = bare or await self._bare_loop()
        print(f"Run {number + 1}: cold start {cold:.1f} s, bare loop {bare:.1f} s", flush=True)
        return {"Cold start, s": cold, "Bare loop, s": bare, "Cold start / bare loop": cold / bare, **figures}

    def _start(self, name: str, *flags: str) -> OperatorProcess:
        return OperatorProcess(self._kubeconfig, self._plane.directory / f"{name}.log", *self._flags, *flags)

    async def _bare_loop(self) -> float:
        await self._fleet.reset()
        began = time.monotonic()
        await self._fleet.bare_loop()
        return time.monotonic() - began

    async def _until_labelled(self, operator: OperatorProcess) -> float:
        """The time of the last label. From the log, as polling the server would be load of its own."""
        async with asyncio.timeout(900):
            while operator.output().count(_LABELLED) < self._size:
                operator.require_running()
                await asyncio.sleep(0.2)
        last = [record for record in operator.records() if record["message"] == _LABELLED][-1]
        return datetime.fromisoformat(last["time"]).timestamp()

    def _take_over(self, leader: OperatorProcess, standby: OperatorProcess) -> Figures:
        wait_for(lambda: standby.get("/readyz")[0] == 200)
        writes = self._fleet.count_writes()
        leader.kill()
        began = time.monotonic()
        wait_for(lambda: standby.metric("gpurdma_leader"), interval=0.2)
        leading = time.monotonic() - began
        # Not `await_idle` at once, whose scrapes of 10,000 series would slow what is timed.
        wait_for(lambda: standby.get("/readyz")[0] == 200, timeout=600, interval=0.2)
        ready = time.monotonic() - began
        standby.await_idle(timeout=600)
        return {
            "Leader killed, until the standby leads, s": leading,
            "Leader killed, until the standby is ready, s": ready,
            "Writes at that takeover": self._fleet.count_writes() - writes,
        }

    async def _under_heartbeats(self, operator: OperatorProcess) -> Figures:
        fleet = self._fleet
        rate = self._size / HEARTBEAT_INTERVAL

        async def scrape() -> None:
            while True:
                await asyncio.to_thread(operator.get, "/metrics")
                await asyncio.sleep(15)

        patches = operator.metric("gpurdma_node_patches_total") or 0
        cpu = cpu_seconds(operator.pid)
        background = [
            asyncio.create_task(paced(fleet.names[::-1], rate, fleet.report)),
            asyncio.create_task(scrape()),
        ]
        await asyncio.sleep(STEADY_SECONDS)
        figures = {
            "Heartbeats alone: millicores": (cpu_seconds(operator.pid) - cpu) / STEADY_SECONDS * 1000,
            "Heartbeats alone: Node patches": (operator.metric("gpurdma_node_patches_total") or 0) - patches,
        }
        delays = [delay * 1000 for delay in await self._change(fleet.names[1 : CHANGES + 1])]
        for task in background:
            task.cancel()
        await asyncio.gather(*background, return_exceptions=True)
        return figures | {
            "Report to label: median, ms": statistics.median(delays),
            "Report to label: p99, ms": statistics.quantiles(delays, n=100, method="inclusive")[98],
        }

    async def _change(self, names: list[str]) -> list[float]:
        """For each, the time from sending the report's patch to seeing the label in a watch."""
        sent: dict[str, float] = {}
        delays: list[float] = []

        async def change(name: str) -> None:
            sent[name] = time.monotonic()
            await self._fleet.degrade(name)

        async def observe() -> None:
            async for name, path in self._fleet.paths():
                if path == "peermem" and name in sent:
                    delays.append(time.monotonic() - sent.pop(name))
                    if len(delays) == len(names):
                        return

        async with asyncio.timeout(300):
            await asyncio.gather(observe(), paced(names, CHANGES_A_SECOND, change))
        return delays


async def measure(size: int, runs: int, etcd: str) -> list[Figures]:
    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(Path(folder), controllers="", api_flags=[_NO_COMPACTION], etcd=etcd) as plane,
    ):
        return await Bench(plane, size).measure(runs)


def _short(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="?", default=5000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--old-etcd", action="store_true", help="the tests' etcd 3.4, in place of 3.5")
    arguments = parser.parse_args()
    if arguments.nodes < 10 or arguments.runs < 1:
        parser.error("it needs 10 nodes or more, and a run")
    runs = asyncio.run(measure(arguments.nodes, arguments.runs, "etcd" if arguments.old_etcd else "etcd-3.5"))
    print(f"\n| {arguments.nodes:,} nodes | Median | Range |\n| --- | --- | --- |")
    for name in runs[0]:
        values = [run[name] for run in runs]
        print(
            f"| {name} | {_short(statistics.median(values))} | {_short(min(values))} to {_short(max(values))} |"
        )


if __name__ == "__main__":
    main()
