"""What the remedies add to a cold start: `python -m tests.bench.remedies [NODES]`.

Every report has timed rails, every node has a ResourceSlice, and one node in fifty has a failing GPU.
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from gpurdma.diagnosis.judge import judge
from tests.bench.scale import cpu_seconds, peak_mib
from tests.bench.scale_fleet import STATUS, BenchFleet, each
from tests.lab import chart
from tests.lab.control_plane import ControlPlane
from tests.lab.dra import SLICES, eight_gpus, resource_slice, tainted
from tests.lab.operator_process import ACCOUNT, OperatorProcess
from tests.lab.reports import changed, timed
from tests.lab.waiting import wait_for

REMEDIES = ("--node-taint", "--node-taint-after=0s", "--device-taints", "--node-condition")


async def populate(fleet: BenchFleet) -> None:
    sound = timed(STATUS, 380)
    sound_status = sound.to_json()
    failing_status = judge(changed(sound, nic={"active": False}, only=2)).to_json()
    failing = set(fleet.names[::50])

    async def complete(name: str) -> None:
        await fleet.report(name, failing_status if name in failing else sound_status)
        async with fleet.http.post(SLICES, json=resource_slice(name, eight_gpus())):
            pass

    await fleet.populate()
    await each(fleet.names, complete)


def cold_start(plane: ControlPlane, size: int, *flags: str) -> dict[str, float]:
    kubeconfig = plane.kubeconfig_for(chart.NAMESPACE, ACCOUNT)
    lines = ["wrote the labels", "wrote the condition"] if flags else ["wrote the labels"]
    began = time.monotonic()
    with OperatorProcess(kubeconfig, plane.directory / f"operator-{len(flags)}.log", *flags) as operator:
        for line in lines:
            wait_for(lambda line=line: operator.output().count(line) >= size, line, 900, 0.5)
        figures = {"Cold start, s": time.monotonic() - began, "CPU, s": cpu_seconds(operator.pid)}
        operator.await_idle(timeout=600)
        failing = len(range(0, size, 50)) if flags else 0
        wait_for(lambda: len(tainted(plane)) == failing, "the device taints")
        wait_for(lambda: operator.output().count("NodeTainted") == failing, "the node taints")
        if len(operator.samples("gpurdma_node_slowest_rail_gbps")) != size:
            raise RuntimeError("not every node has a slowest rail")
        return figures | {"Peak memory, with scrapes, MiB": peak_mib(operator.pid)}


async def measure(plane: ControlPlane, size: int) -> None:
    chart.install(plane, {name: {"enabled": True} for name in ("nodeTaint", "deviceTaints", "nodeCondition")})
    fleet = BenchFleet(plane, size, plane.admin_token)
    async with fleet.http:
        await populate(fleet)
        await fleet.reset()
        off = await asyncio.to_thread(cold_start, plane, size)
        await fleet.reset()
        on = await asyncio.to_thread(cold_start, plane, size, *REMEDIES)
    print(f"| {size:,} nodes | All off | All on | Ratio |\n| --- | --- | --- | --- |")
    for name in off:
        print(f"| {name} | {off[name]:.0f} | {on[name]:.0f} | {on[name] / off[name]:.2f} |")


if __name__ == "__main__":
    api = ["--runtime-config=resource.k8s.io/v1alpha3=true", "--etcd-compaction-interval=0"]
    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(
            Path(folder), controllers="", api_flags=api, etcd="etcd-3.5", gates=["DRADeviceTaints"]
        ) as plane,
    ):
        asyncio.run(measure(plane, int(sys.argv[1]) if sys.argv[1:] else 5000))
