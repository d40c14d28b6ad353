"""Automatic checks at scale: the real operator and API server, and imagined agents with eight rails each.

First routine checks run for a while, at a shortened interval. Each node has one in an interval, so their writes for
each node are those of a default interval, which has 36 heartbeats. Then a tenth of the nodes ask at once.
"""

import argparse
import asyncio
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpurdma.agent.settings import AgentSettings
from gpurdma.check.automatic.candidates import LinkCheckSettings
from tests.bench.scale import peak_mib
from tests.bench.scale_fleet import STATUS, BenchFleet, each
from tests.lab.api import CHECKS
from tests.lab.control_plane import ControlPlane
from tests.lab.imagined_agents import ImaginedAgents, baseline_of
from tests.lab.imagined_fabric import Fabric
from tests.lab.operator_process import OperatorProcess, grant_rights
from tests.lab.waiting import wait_for

MOST_SECONDS = 300
MOST_MIB = 150
_ROUTINE_NODES_A_SECOND = 2
_WRITES = re.compile(
    r'^apiserver_request_total\{.*group="gpurdma.io".*verb="(?:PATCH|POST|PUT|DELETE)".*\} (\S+)$',
    re.MULTILINE,
)


def writes(plane: ControlPlane) -> int:
    """Counts every request that would change a report or a check, by the API server's own count."""
    return round(sum(map(float, _WRITES.findall(plane.request("GET", "/metrics")))))


async def populate(plane: ControlPlane, size: int) -> list[str]:
    fleet = BenchFleet(plane, size, plane.admin_token)
    baseline = {"baseline": baseline_of(STATUS).to_json()}
    async with fleet.http:
        await fleet.populate()
        await each(fleet.names, lambda name: fleet.report(name, baseline))
    return fleet.names


def are_all_finished(plane: ControlPlane) -> bool:
    return all("completionTime" in check.get("status", {}) for check in plane.get(CHECKS)["items"])


def routine_writes(plane: ControlPlane, operator: OperatorProcess, before: int) -> float:
    """Gives the writes for each node that was due, with its partners' and those of the checks themselves."""
    operator.terminate()
    log = operator.output()
    # A check that was cut short adds its writes, and not its nodes.
    made = [record for record in operator.records() if "dueRoutine" in record]
    due = sum(record["dueRoutine"] for record in made if f"The check {record['check']} is Passed" in log)
    if not due:
        sys.exit("No routine check has passed in that time.")
    yet_to_be_deleted = len(plane.get(CHECKS)["items"])
    print(f"{due} nodes had a routine check.")
    return (writes(plane) - before + yet_to_be_deleted) / due


def time_to_answer(plane: ControlPlane, agents: ImaginedAgents, asking: list[str]) -> float:
    """Gives the time from the first request until the last node's check has ended."""
    agents.tried.clear()
    began = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(agents.ask, asking))
    wait_for(lambda: agents.tried.keys() >= set(asking), "every node's check", timeout=3600, interval=0.5)
    wait_for(lambda: are_all_finished(plane), "the last check's end", timeout=600, interval=0.5)
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="?", default=5000)
    parser.add_argument("--seconds", type=float, default=120, help="how long routine checks run")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(Path(folder), controllers="", etcd="etcd-3.5") as plane,
    ):
        plane.install_crd()
        kubeconfig = plane.write_kubeconfig("operator", {"token": grant_rights(plane)})
        names = asyncio.run(populate(plane, arguments.nodes))
        asking = names[::10]
        # The imagined agents have no heartbeat.
        flags = ("--link-checks", "--stale-after=24h")
        with ImaginedAgents(plane, names, Fabric()) as agents:
            interval = f"--link-check-interval={max(len(names) // _ROUTINE_NODES_A_SECOND, 60)}s"
            before = writes(plane)
            with OperatorProcess(kubeconfig, Path(folder) / "routine.log", *flags, interval) as operator:
                operator.await_idle(timeout=1200)
                time.sleep(arguments.seconds)
                peak = peak_mib(operator.pid)
                per_node = routine_writes(plane, operator, before)
            with OperatorProcess(kubeconfig, Path(folder) / "asked.log", *flags) as operator:
                operator.await_idle(timeout=1200)
                seconds = time_to_answer(plane, agents, asking)
                peak = max(peak, peak_mib(operator.pid))
    heartbeats = LinkCheckSettings.interval / AgentSettings.heartbeat_interval
    print(
        f"Routine checks take {per_node:.1f} writes for each node in an interval, and heartbeats {heartbeats:.0f}."
    )
    print(f"{len(asking)} of {len(names)} nodes asked at once, and were all answered in {seconds:.0f} s.")
    print(f"The operator took {peak:.0f} MiB at its peak.")
    if per_node >= heartbeats or seconds > MOST_SECONDS or peak > MOST_MIB:
        sys.exit(f"The limits are the heartbeats' writes, {MOST_SECONDS} s and {MOST_MIB} MiB.")


if __name__ == "__main__":
    main()
