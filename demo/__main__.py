"""`make demo`: the chart on a real control plane, the agent on this machine, and a pod placed by its label."""

import argparse
import re
import shlex
import signal
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from demo.busy import BAD_NODE, BAD_RAIL, BUSY, add_busy_nodes, cut_a_cable, start_job
from demo.rack import RACK, add_rack
from gpurdma.diagnosis.judge import judge
from tests.lab import chart
from tests.lab.api import NODES, REPORTS
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import Process, free_port
from tests.lab.publishing import heartbeat, publish
from tests.lab.reports import Example, changed, healthy
from tests.lab.rig import gpurdma
from tests.lab.tools import tool
from tests.lab.waiting import wait_for

EXAMPLES: dict[str, Example] = {
    "example-dmabuf": "dmabuf",
    "example-peermem": "peermem",
    "example-broken": "broken",
}
SLOW_RAIL = "example-slow-rail"
"""GPUDirect works there, so only its health keeps the pod off it."""


def say(step: str) -> None:
    print(f"==> {step}", flush=True)


def show(plane: ControlPlane, command: str) -> None:
    print(f"\n$ kubectl {command}\n{plane.kubectl(*command.split())}", flush=True)


def show_gpurdma(plane: ControlPlane, command: str) -> None:
    print(f"\n$ kubectl gpurdma {command}", flush=True)
    done = gpurdma(*command.split(), env=plane.env)
    print(done.stderr + done.stdout, flush=True)


def this_machine() -> str:
    return re.sub(r"[^a-z0-9]+", "-", socket.gethostname().lower())[:63].strip("-") or "this-machine"


def start_gpurdma(plane: ControlPlane, stack: ExitStack) -> list[Process]:
    """Install the chart, and run the operator and this machine's agent as processes."""
    machine = this_machine()
    plane.add_node(machine, boot_id=Path("/proc/sys/kernel/random/boot_id").read_text().strip())
    say("helm install gpurdma charts/gpurdma")
    agent_values = {"nodeSelector": {"kubernetes.io/hostname": machine}, "bootWait": "0s"}
    chart.install(plane, {"agent": agent_values, "metrics": {"port": free_port()}})
    say("Running the operator under the chart's service account (there is no kubelet, so pods are processes)")
    operator_pod = chart.await_pod(plane, "operator")
    operator = stack.enter_context(chart.run_locally(plane, operator_pod, "--link-checks"))
    say(f"Running the agent for this machine, {machine}")
    agent_pod = chart.await_pod(plane, "agent", machine)
    agent = stack.enter_context(chart.run_locally(plane, agent_pod))
    return [operator, agent]


def publish_slow_rail(plane: ControlPlane) -> None:
    status = judge(changed(healthy(8), nic={"gbps": 200}, only=3)).to_json()
    del status["gpus"]  # They are those of any good node, and `publish` takes their number.
    publish(plane, SLOW_RAIL, gpus=8, **status)


def await_labels(plane: ControlPlane, daemons: list[Process]) -> None:
    def settled() -> bool:
        for daemon in daemons:
            daemon.require_running()
        for node in plane.request("GET", NODES)["items"]:
            report: Any = plane.get(f"{REPORTS}/{node['metadata']['name']}") or {}
            label = node["metadata"]["labels"].get("gpurdma.io/path", "unknown")
            if report.get("status", {}).get("path") != label:
                return False
        return True

    wait_for(settled, "every node's report and label", timeout=180, interval=0.2)


def place_pod(plane: ControlPlane) -> None:
    say(
        "Creating a pod with a nodeSelector for path=dmabuf and healthy=true, for the real scheduler to place"
    )
    pods = "/api/v1/namespaces/default/pods"
    selector = {"gpurdma.io/path": "dmabuf", "gpurdma.io/healthy": "true"}
    spec = {"nodeSelector": selector, "containers": [{"name": "job", "image": "job"}]}
    plane.request("POST", pods, {"metadata": {"name": "training"}, "spec": spec})
    wait_for(lambda: plane.request("GET", f"{pods}/training")["spec"].get("nodeName"), "the scheduler")
    show(plane, "get pod training -o custom-columns=POD:metadata.name,NODE:spec.nodeName")


def find_a_bad_cable(plane: ControlPlane, stack: ExitStack) -> None:
    say("Starting a job on four more nodes, whose agents and fabric are made up too")
    agents = stack.enter_context(add_busy_nodes(plane))
    start_job(plane)
    say(f"The cable of {BAD_RAIL} on {BAD_NODE} fails. Nobody runs a command")
    cut_a_cable(plane, agents)
    show(plane, f"get capability {' '.join(BUSY)}")
    show_gpurdma(plane, "explain job/train")
    say("The cable is replaced")
    agents.fabric.faults.clear()
    show_gpurdma(plane, f"verify {BAD_NODE}")


def stay_up(plane: ControlPlane) -> None:
    programs = f"{Path(sys.executable).parent}:{tool('kubectl').parent}"
    say("The cluster stays up until Ctrl-C. In another terminal:")
    print(f"\nexport KUBECONFIG={shlex.quote(str(plane.kubeconfig))} PATH={shlex.quote(programs)}:$PATH")
    print("kubectl gpurdma status\nkubectl gpurdma explain example-broken\n", flush=True)
    while True:
        time.sleep(300)
        # The examples have no agent, and would turn stale.
        for name in (*EXAMPLES, SLOW_RAIL, *RACK, *BUSY):
            if plane.get(f"{REPORTS}/{name}"):
                heartbeat(plane, name)


def demo(keep: bool) -> None:
    say("Fetching etcd, Kubernetes and Helm into .lab/ (only the first time)")
    for name in ("etcd", "kube-apiserver", "kubectl", "helm"):
        tool(name)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpurdma-demo-")))
        say("Starting etcd, the API server, the scheduler and the controller manager on loopback")
        plane = stack.enter_context(ControlPlane(folder))
        daemons = start_gpurdma(plane, stack)
        say("Adding four example nodes, whose observations are made up")
        for name, kind in EXAMPLES.items():
            plane.add_node(name)
            publish(plane, name, kind, gpus=8)
        plane.add_node(SLOW_RAIL)
        publish_slow_rail(plane)
        await_labels(plane, daemons)
        show(plane, "get capability")
        columns = (f"{name.upper()}:metadata.labels.gpurdma\\.io/{name}" for name in ("path", "healthy"))
        show(plane, f"get nodes -o custom-columns=NODE:metadata.name,{','.join(columns)}")
        place_pod(plane)
        say("Adding a rack whose agents and fabric are made up, with one switch port's MTU too small")
        stack.enter_context(add_rack(plane))
        show_gpurdma(plane, "check -l rack=r9 --expect gpus=8,gbps=400")
        find_a_bad_cable(plane, stack)
        if keep:
            stay_up(plane)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", action="store_true", help="stay up until Ctrl-C")
    keep = parser.parse_args().keep
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        demo(keep)
    except KeyboardInterrupt:
        say("Stopped, and cleaned up")
    else:
        say("Cleaned up. `make demo KEEP=1` leaves the cluster up")


if __name__ == "__main__":
    main()
