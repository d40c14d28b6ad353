"""Pools under the real DaemonSet controller and scheduler, with the operator under the chart's own account."""

import subprocess
import sys

from tests.lab import chart
from tests.lab.api import NODES
from tests.lab.chart import DAEMON_SETS, PODS
from tests.lab.label_history import LabelHistory, our_labels
from tests.lab.processes import free_port
from tests.lab.publishing import publish
from tests.lab.waiting import wait_for, wait_until_equal

H100 = {"name": "h100", "nodeLabel": {"key": "pool", "values": ["h100"]}, "expect": {"gpus": 8}}
MI300 = {"name": "mi300", "nodeLabel": {"key": "pool", "values": ["mi300"]}, "image": {"tag": "rocm"}}
BROKEN = {"name": "broken", "nodeLabel": {"key": "broken"}, "gpuAccess": "runtimeClass"}


def on_node(plane, node):
    """With those that are still ending."""
    pods = plane.get(
        f"{PODS}?labelSelector=app.kubernetes.io/component=agent&fieldSelector=spec.nodeName={node}"
    )
    return {pod["metadata"]["labels"].get("gpurdma.io/pool", ""): pod for pod in pods["items"]}


def await_handover(plane, node, old, new):
    """The scheduler holds the new agent back for as long as the old one exists."""

    def is_held_back(pod):
        said = " ".join(condition.get("message", "") for condition in pod["status"].get("conditions", []))
        return "anti-affinity" in said and pod["metadata"]["labels"].get("gpurdma.io/pool", "") == new

    wait_for(lambda: any(map(is_held_back, chart.pods_of(plane, "agent"))), "the new agent to wait")
    assert on_node(plane, node).keys() == {old}
    chart.end_pod(plane, on_node(plane, node)[old])
    wait_until_equal(lambda: on_node(plane, node).keys(), {new})


def test_a_node_changes_pools_with_one_agent_and_its_labels_and_a_removed_pool_goes(own_plane):
    plane, values = own_plane, {"metrics": {"port": free_port()}}

    def move(pool):
        plane.request("PATCH", f"{NODES}/a", {"metadata": {"labels": {"pool": pool}}})

    def daemon_sets():
        return {one["metadata"]["name"] for one in plane.get(DAEMON_SETS)["items"]}

    notes = chart.install(plane, values | {"agent": {"pools": [BROKEN, H100, MI300]}})
    assert "Pool h100: default, on nodes with pool=h100." in notes
    plane.add_node("a")
    publish(plane, "a")
    plane.add_node("b", {"pool": "h100", "broken": ""})
    pod = chart.await_pod(plane, "operator")
    with (
        LabelHistory(plane) as history,
        chart.run_locally(plane, pod, "--agent-start-timeout=2s") as operator,
    ):
        wait_until_equal(lambda: on_node(plane, "a").keys(), {""})
        wait_for(lambda: our_labels(plane.get(f"{NODES}/a")), "the labels")
        move("h100")
        await_handover(plane, "a", "", "h100")
        assert "--expect=gpus=8" in on_node(plane, "a")["h100"]["spec"]["containers"][0]["args"]
        move("mi300")
        await_handover(plane, "a", "h100", "mi300")
        assert on_node(plane, "a")["mi300"]["spec"]["containers"][0]["image"].endswith(":rocm")

        cause = 'RuntimeClass "nvidia" not found'
        events = (
            "/api/v1/namespaces/default/events?fieldSelector=reason=AgentNotStarting,involvedObject.name=b"
        )
        assert cause in wait_for(lambda: plane.get(events)["items"], "an Event")[0]["message"]
        status = subprocess.check_output(
            [sys.executable, "-m", "gpurdma", "status"], env=plane.env, text=True
        )
        assert "in the pool broken, its pod cannot be created" in " ".join(status.split())

        chart.install(plane, values | {"agent": {"pools": [H100]}})
        (operator.log.parent / "agent-template/daemonset.yaml").write_text(chart.templates(plane))
        wait_until_equal(daemon_sets, {"gpurdma-agent", "gpurdma-agent-h100"})
        await_handover(plane, "a", "mi300", "")
        wait_until_equal(lambda: on_node(plane, "b").keys(), {"h100"})
        assert history.paths("a") == [None, "dmabuf"]
        assert "Traceback" not in operator.output()
