"""From the last chart before 0.2.0, with what its agent and its operator had stored for a node."""

import json
from contextlib import ExitStack

import pytest

from gpurdma import __version__
from tests.lab import chart
from tests.lab.agent_process import AgentNode
from tests.lab.api import NODES, REPORTS
from tests.lab.chart import BEFORE_0_2_0, CHART, NAMESPACE
from tests.lab.label_history import LabelHistory
from tests.lab.pod_resources import StandInKubelet, describe_gpu
from tests.lab.processes import free_port
from tests.lab.publishing import heartbeat, publish
from tests.lab.rendering import agent_pods, objects_in
from tests.lab.sysfs import gpu_address
from tests.lab.waiting import wait_for, wait_until_equal

STORED = json.loads((BEFORE_0_2_0.parent / "tested-node.json").read_text())
VALUES = {
    "agent": {
        "lookInterval": "100ms",
        "expect": {"gpus": 2},
        "pools": [{"name": "h100", "nodeLabel": {"key": "pool"}, "timeout": "45s"}],
    },
    "nodeCondition": {"enabled": True},
}


def upgrade(plane, program, *flags):
    """Gives Helm's notes, and the flags of each pool's agent."""
    notes = plane.helm("upgrade", "gpurdma", CHART, "-n", NAMESPACE, *flags, program=program)
    pods = agent_pods(objects_in(plane.helm("get", "manifest", "gpurdma", "-n", NAMESPACE, program=program)))
    assert all("/var/lib/kubelet/pod-resources" in str(pod["volumes"]) for pod in pods.values())
    return notes, {pool: pod["containers"][0]["args"] for pool, pod in pods.items()}


def stored_node(plane, folder, name):
    node = AgentNode(plane, folder / name, "", name, gpus=2)
    plane.request("PATCH", f"{NODES}/{name}", {"metadata": {"labels": STORED["labels"]}})
    publish(plane, name)
    replacing = [{"op": "add", "path": "/status", "value": STORED["status"]}]
    plane.request("PATCH", f"{REPORTS}/{name}/status", replacing, content_type="application/json-patch+json")
    heartbeat(plane, name)
    return node


def test_idle_and_busy_nodes_keep_their_labels(own_plane, tmp_path):
    def new_operator():
        pods = chart.pods_of(plane, "operator")
        return next(
            (pod for pod in pods if pod["spec"]["containers"][0]["image"].endswith(__version__)), None
        )

    plane = own_plane
    chart.install(plane, VALUES | {"metrics": {"port": free_port()}}, chart=BEFORE_0_2_0)
    idle = stored_node(plane, tmp_path, "idle")
    busy = stored_node(plane, tmp_path, "busy")
    with LabelHistory(plane) as history, ExitStack() as running:
        _, flags = upgrade(plane, "helm", "--reset-then-reuse-values")
        assert {"--busy-gpus=never", "--expect=gpus=2", "--timeout=45s"} <= {*flags["h100"]}
        running.enter_context(chart.run_locally(plane, wait_for(new_operator, "the new operator's pod")))
        for node in (idle, busy):
            pod = chart.await_pod(plane, "agent", node.name)
            kubelet = running.enter_context(StandInKubelet(chart.kubelet_folder(plane, pod)))
            if node is busy:
                kubelet.give(
                    "ml/trainer", *(describe_gpu(node.tree.root, gpu_address(n), n) for n in range(2))
                )
            stand_ins = ["env", *map("=".join, node.standins.env.items())]
            running.enter_context(chart.run_locally(plane, pod, f"--root={node.tree.root}", under=stand_ins))
            node.ask(probeRequest="after")
        idle.await_status("observedProbeRequest", "after")
        wait_until_equal(lambda: [gpu.get("heldBy") for gpu in busy.status["gpus"]], [["ml/trainer"]] * 2)
        assert idle.contexts_made
        assert not busy.contexts_made
        for node in (idle, busy):
            for version in history.versions(node.name):
                assert version["metadata"]["labels"].items() >= STORED["labels"].items()


@pytest.mark.parametrize("program", ["helm3", "helm"])
def test_reused_values_do_not_bring_the_old_default_along(own_plane, program):
    chart.install(own_plane, VALUES, program=program, chart=BEFORE_0_2_0)
    notes, flags = upgrade(own_plane, program, "--reuse-values")
    assert all(
        {"--busy-gpus=never", "--flap-hold=6h", "--expect=gpus=2"} <= {*flags[pool]} for pool in ("", "h100")
    )
    assert "agent.busyGpus is never" in notes
    assert "agent.flapHold is 6h" in notes

    notes, flags = upgrade(own_plane, program, "--reset-then-reuse-values", "--set=agent.busyGpus=when-safe")
    assert "--busy-gpus=when-safe" in flags[""]
    assert "WARNING: agent.busyGpus is when-safe" in notes
