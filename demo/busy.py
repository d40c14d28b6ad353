"""The demo's busy nodes: a job runs, a cable fails, and the real operator finds it with nobody asking."""

from typing import Any

from gpurdma.diagnosis.judge import judge
from gpurdma.model.base import format_time, now
from gpurdma.model.faults import StandingFault
from gpurdma.model.resource import Status
from gpurdma.model.task import FailedCheck
from tests.lab.api import NODES
from tests.lab.control_plane import ControlPlane
from tests.lab.imagined_agents import ImaginedAgents, baseline_of
from tests.lab.publishing import publish
from tests.lab.reports import changed, healthy
from tests.lab.waiting import wait_for

BUSY = [f"gpu-{number}" for number in range(1, 5)]
BAD_NODE = BUSY[2]
BAD_RAIL = "mlx5_5"
_PODS = "/api/v1/namespaces/default/pods"
_RESOURCES = {"nvidia.com/gpu": "8", "rdma/ib": "1"}


def _report_of(node: str) -> Status:
    """Make up the report of a sound node whose GPUs are all in use."""
    report = changed(healthy(8), host={"node": node}, gpu={"busy": True})
    return report.but(baseline=baseline_of(report))


class BusyAgents(ImaginedAgents):
    """Made-up agents that also judge their nodes again when a check's mark comes or goes."""

    def _see(self, report: Any) -> None:
        super()._see(report)
        node = report["metadata"]["name"]
        if node not in BUSY:
            return
        spec = report.get("spec", {})
        mark = FailedCheck.model_validate(spec["failedCheck"]) if "failedCheck" in spec else None
        clear_request = spec.get("clearRequest", {}).get("id")
        if self._is_new(node, "grounds", (mark, clear_request)) and (mark or clear_request):
            faults = [StandingFault(code="FailedCheck", since=now())] if mark else None
            judged = judge(_report_of(node).but(failed_check=mark, faults=faults)).to_json()
            changes = {
                key: judged.get(key) for key in ("failedCheck", "healthy", "fault", "findings", "message")
            }
            self._writers.submit(self._write, node, changes | {"observedClearRequest": clear_request})


def add_busy_nodes(plane: ControlPlane) -> BusyAgents:
    """Add the nodes. Their agents answer for as long as the result is entered."""
    for name in BUSY:
        plane.add_node(name, {"pool": "training"})
        room = {"capacity": _RESOURCES, "allocatable": _RESOURCES}
        plane.request("PATCH", f"{NODES}/{name}/status", {"status": room})
        publish(plane, name, _report_of(name))
    return BusyAgents(plane, BUSY)


def start_job(plane: ControlPlane) -> None:
    """Create a Job with a pod on each node. There is no kubelet, so the demo says that they run."""
    container = {
        "name": "trainer",
        "image": "pytorch",
        "resources": {"limits": _RESOURCES},
        "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
    }
    selector = {"pool": "training", "gpurdma.io/healthy": "true"}
    pod = {"restartPolicy": "Never", "nodeSelector": selector, "containers": [container]}
    spec = {
        "completionMode": "Indexed",
        "completions": len(BUSY),
        "parallelism": len(BUSY),
        "template": {"spec": pod},
    }
    plane.request(
        "POST", "/apis/batch/v1/namespaces/default/jobs", {"metadata": {"name": "train"}, "spec": spec}
    )

    def placed() -> list[str]:
        pods = plane.get(f"{_PODS}?labelSelector=job-name=train")["items"]
        return [pod["metadata"]["name"] for pod in pods if pod["spec"].get("nodeName")]

    wait_for(lambda: len(placed()) == len(BUSY), "the job's pods")
    started = format_time(now())
    state = {"running": {"startedAt": started}}
    running = {
        "name": "trainer",
        "image": "pytorch",
        "imageID": "",
        "ready": True,
        "restartCount": 0,
        "state": state,
    }
    for name in placed():
        status = {"phase": "Running", "startTime": started, "containerStatuses": [running]}
        plane.request("PATCH", f"{_PODS}/{name}/status", {"status": status})


def cut_a_cable(plane: ControlPlane, agents: BusyAgents) -> None:
    """Let one rail lose every packet. Its agent sees retries, as the counters would show them, and asks for a check."""
    agents.fabric.faults[BAD_NODE, BAD_RAIL] = "black hole"
    agents.ask(BAD_NODE)

    def is_labelled() -> bool:
        return plane.get(f"{NODES}/{BAD_NODE}")["metadata"]["labels"].get("gpurdma.io/healthy") == "false"

    wait_for(is_labelled, "the operator to find the cable", timeout=120)
