"""A real agent and its workers on stand-in devices, with the test in the operator's place."""

from pathlib import Path

import pytest

from tests.lab.agent_process import AgentNode, grant_rights
from tests.lab.pod_resources import StandInKubelet, describe_gpu
from tests.lab.sysfs import gpu_address
from tests.lab.waiting import wait_for, wait_until_equal

ON_GPU = {"nic": "mlx5_0", "gpu": gpu_address(0), "route": "dmabuf"}


@pytest.fixture(scope="module")
def token(control_plane):
    return grant_rights(control_plane)


@pytest.fixture
def node(cluster, token, tmp_path):
    node = AgentNode(cluster, tmp_path, token, "gpu-0")
    node.start()
    node.await_status("path", "dmabuf")
    yield node
    node.stop()
    assert "Traceback" not in node.log.read_text()


def take(node, task, step, *ends, seconds=600):
    node.ask(check={"id": task, "step": step, "ends": ends, "seconds": seconds})

    def answer():
        found = node.status["check"]
        return found.get("task") == task and (found.get("step") == step or "dropped" in found) and found

    return wait_for(answer)


def workers(node):
    """One that has died with its agent holds nothing, even while nobody has reaped it."""
    return [process for process in node.standins.process_ids() if Path(f"/proc/{process}/exe").exists()]


def test_whatever_ends_a_task_frees_its_buffers(node):
    assert node.status["check"] == {}
    for task, ending in (("withdrawn", {"check": None}), ("paused", {"paused": True})):
        assert "rkey" in take(node, task, "open", ON_GPU)["ends"][0]["card"]
        assert len(workers(node)) == 1
        node.ask(**ending)
        wait_until_equal(lambda: workers(node), [])
    wait_for(lambda: "ends" not in node.status["check"])
    node.ask(paused=False)
    take(node, "forsaken", "open", ON_GPU, seconds=1)
    wait_until_equal(lambda: node.status["check"].get("dropped"), "its next step did not come")
    assert (workers(node), node.standins.journal("leaked")) == ([], [])


def test_an_agent_that_restarts_in_the_middle_says_so(node):
    take(node, "task", "open", ON_GPU)
    take(node, "task", "send", ON_GPU)
    node.start()
    wait_for(lambda: "dropped" in node.status["check"])
    assert take(node, "task", "send", ON_GPU)["dropped"] == "its agent was restarted in the middle"
    assert workers(node) == []


def test_a_busy_gpu_an_unknown_device_and_a_bad_card_cost_only_their_own_ends(node):
    node.standins.set(processes=1, used_mib=40_000)
    contexts, ends = (
        node.contexts_made,
        [ON_GPU, {"nic": "../mlx5_9"}, {"nic": "mlx5_0", "peer": '{"gid": 1}'}],
    )
    take(node, "task", "accept", *ends)
    closed = take(node, "task", "reply", *ends)["ends"]
    assert [(end["stage"], end["error"]) for end in closed] == [
        ("local", error) for error in ("GpuBusy", "NotVisible", "BadCard")
    ]
    assert node.contexts_made == contexts


def test_a_gpu_that_is_given_to_a_pod_is_neither_opened_nor_timed(node):
    uuid = describe_gpu(node.tree.root, ON_GPU["gpu"])
    with StandInKubelet(node.tree.root / "var/lib/kubelet/pod-resources") as kubelet:
        contexts = node.contexts_made
        kubelet.give("ml/trainer", uuid)
        assert take(node, "task", "open", ON_GPU)["ends"] == [{"stage": "local", "error": "GpuBusy"}]
    assert node.contexts_made == contexts


def test_blame_makes_the_node_unhealthy_across_a_restart_until_it_is_lifted(node):
    node.ask(failedCheck={"check": "rack-9", "mode": "reach", "code": "MtuMismatch", "devices": ["mlx5_0"]})
    node.await_status("healthy", False)
    node.start()
    take(node, "task", "attend")
    (finding,) = [finding for finding in node.status["findings"] if finding.get("fault")]
    assert (node.status["path"], finding["code"], finding["devices"]) == ("dmabuf", "FailedCheck", ["mlx5_0"])
    node.ask(failedCheck=None)
    node.await_status("healthy", True)
