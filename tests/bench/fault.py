"""From a fault to its name: the time from planting a black hole to `healthy=false`, with the NIC and the cause.

Four real agents with two soft-RoCE rails each run in a guest, and the real operator beside it. Their GPUs are busy
stand-ins, and a job writes round both rails. Nothing is set but `--no-bandwidth`, which bears only on idle GPUs.

Each sample breaks a node that has passed on every rail and has never asked for a check for errors. After one sample
on each, the nodes are made anew. No flow leads into the broken NIC, so one node sees errors and not two.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from gpurdma.agent.watch import READING_SECONDS
from tests.lab.guest import why_no_guest
from tests.lab.guest_fabric import PATIENCE, GuestFabric, black_hole, marks
from tests.lab.guest_job import GuestJob
from tests.lab.waiting import wait_for

MOST_SECONDS = 60


def renew(fabric: GuestFabric) -> None:
    """Make new nodes, start a job on their GPUs, and wait for the check that follows their boot."""
    fabric.start_nodes()
    fabric.occupy_gpus()
    fabric.start_operator("--link-checks")
    wait_for(fabric.have_all_rails_passed, "every rail to pass", PATIENCE, interval=0.5)


def await_label(fabric: GuestFabric, node: str) -> None:
    """Wait until a node is labelled as not healthy. If it never is, show how far the agents and the operator got."""
    try:
        wait_for(lambda: fabric.labels(node).get("healthy") == "false", "the label", PATIENCE, interval=0.2)
    except TimeoutError:
        print(json.dumps(fabric.reports()[node], indent=2), fabric.logs(), sep="\n", file=sys.stderr)
        raise


def time_to_name(fabric: GuestFabric, node: str, nic: str, random: Random) -> float:
    reports = fabric.await_rest()
    assert all(report["status"]["healthy"] for report in reports.values())
    assert "Errors" not in [one["reason"] for one in reports[node]["spec"]["lastCheck"].get("served", [])]
    with GuestJob(fabric.guest, fabric.flows(not_into=nic)):
        # The fault may come at any time between two readings of the counters.
        time.sleep(random.uniform(0, READING_SECONDS))
        began = time.monotonic()
        with fabric.broken(black_hole(nic)):
            await_label(fabric, node)
            seconds = time.monotonic() - began
            assert marks(fabric.await_rest()) == {node: ("PeerUnreachable", [nic], True)}
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=int, nargs="?", default=10)
    samples = parser.parse_args().samples
    if reason := why_no_guest():
        sys.exit(reason)
    random = Random(0)
    times = []
    with tempfile.TemporaryDirectory() as folder, GuestFabric(Path(folder), nodes=4, rails=2) as fabric:
        fabric.boot()
        nodes = list(fabric.nics)
        for sample in range(samples):
            index = sample % len(nodes)
            if index == 0:
                renew(fabric)
            else:
                verified = fabric.gpurdma("verify", nodes[index - 1])
                assert verified.returncode == 0, verified
            nic = random.choice(fabric.nics[nodes[index]])
            times.append(time_to_name(fabric, nodes[index], nic, random))
            print(
                f"{nic} of {nodes[index]}: {times[-1]:.1f} s, at a load of {os.getloadavg()[0]:.1f}",
                flush=True,
            )
    print(f"The median of {samples} is {statistics.median(times):.1f} s, and the worst {max(times):.1f} s.")
    if max(times) >= MOST_SECONDS:
        sys.exit(f"The limit is {MOST_SECONDS} s.")


if __name__ == "__main__":
    main()
