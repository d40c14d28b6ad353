"""The agents' DaemonSet, and agents that do not start."""

import pytest

from tests.lab.operator_process import NAMESPACE
from tests.lab.waiting import wait_for, wait_until_equal

DAEMONSET = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/gpurdma-agent"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


def pod_spec(scene):
    return (scene.plane.get(DAEMONSET) or {}).get("spec", {}).get("template", {}).get("spec")


def agent_pods(scene):
    pods = scene.plane.get(PODS)["items"]
    return {pod["spec"].get("nodeName"): pod for pod in pods if "deletionTimestamp" not in pod["metadata"]}


def test_it_is_made_returns_when_deleted_is_put_right_and_outlives_the_operator(scene, template):
    operator = scene.start_idle(template())
    first = scene.plane.get(DAEMONSET)

    scene.plane.request("DELETE", DAEMONSET)
    second = wait_for(lambda: scene.plane.get(DAEMONSET))
    assert second["metadata"]["uid"] != first["metadata"]["uid"]
    assert second["spec"] == first["spec"]

    scene.plane.kubectl("set", "image", "-n", NAMESPACE, "daemonset/gpurdma-agent", "agent=other:2")
    wait_until_equal(lambda: pod_spec(scene)["containers"][0]["image"], "agent:1")
    generation = scene.plane.get(DAEMONSET)["metadata"]["generation"]

    operator.terminate()
    scene.start_idle(template())
    assert scene.plane.get(DAEMONSET)["metadata"]["generation"] == generation


def test_a_changed_template_rolls_the_agents_and_a_broken_one_does_not(scene, template, tmp_path):
    scene.add("a")
    operator = scene.start_idle(template(hostNetwork=True))
    wait_for(lambda: "a" in agent_pods(scene))

    (tmp_path / "daemonset.yaml").write_text("kind: [")
    wait_for(lambda: "is not YAML" in operator.output())
    assert pod_spec(scene)["hostNetwork"]
    template(image="agent:2")

    def images():
        return [pod["spec"]["containers"][0]["image"] for pod in agent_pods(scene).values()]

    old = agent_pods(scene).get("a")
    wait_for(lambda: images() != ["agent:1"])
    # No kubelet confirms that the old pod has ended.
    scene.plane.kubectl(
        "delete", "pod", "-n", NAMESPACE, old["metadata"]["name"], "--force", "--ignore-not-found"
    )
    wait_until_equal(images, ["agent:2"])
    assert "hostNetwork" not in pod_spec(scene)
    assert scene.history.paths("a") == [None, "dmabuf"]


def test_a_refused_template_shows_in_readiness_and_labelling_goes_on(scene, template):
    scene.add("a")
    operator = scene.start(template(restartPolicy="Never"))

    wait_for(lambda: "restartPolicy" in operator.get("/readyz")[1])
    scene.await_path("a", "dmabuf")


def test_an_image_that_cannot_be_pulled_and_a_pod_that_stays_pending_are_told_once(scene, template):
    for name in ("pulling", "pending", "running"):
        scene.plane.add_node(name)
    operator = scene.start_idle(template(), "--agent-start-timeout=4s")
    pods = wait_for(
        lambda: agent_pods(scene).keys() == {"pulling", "pending", "running"} and agent_pods(scene)
    )
    waiting = {"waiting": {"reason": "ImagePullBackOff", "message": 'Back-off pulling image "agent:1"'}}
    container = {"name": "agent", "image": "agent:1", "imageID": "", "ready": False, "restartCount": 0}
    for node, status in (
        ("pulling", {"containerStatuses": [container | {"state": waiting}]}),
        ("running", {"phase": "Running"}),
    ):
        scene.plane.request("PATCH", f"{PODS}/{pods[node]['metadata']['name']}/status", {"status": status})

    assert "the kubelet has not started it" in scene.await_events("pending", "AgentNotStarting")[0]["message"]
    (event,) = scene.await_events("pulling", "AgentNotStarting")
    assert event["message"].endswith('ErrImagePull: Back-off pulling image "agent:1"')
    assert {"pulling", "pending"} == {
        r["node"] for r in operator.records() if r.get("reason") == "AgentNotStarting"
    }
    wait_until_equal(lambda: operator.metric("gpurdma_agents_not_starting"), 2)


@pytest.fixture
def restricted(scene):
    def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        scene.plane.request("PATCH", f"/api/v1/namespaces/{NAMESPACE}", {"metadata": {"labels": labels}})

    enforce("baseline")
    yield
    enforce(None)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"runtimeClassName": "nvidia"}, 'RuntimeClass "nvidia" not found'),
        ({"hostNetwork": True}, "violates PodSecurity"),
    ],
)
def test_a_pod_that_cannot_be_created_is_told_on_the_nodes_that_want_one(
    scene, template, restricted, spec, cause
):
    scene.plane.add_node("gpu", {"gpu": "yes"})
    scene.plane.add_node("cpu")
    scene.plane.add_node("reserved", {"gpu": "yes"}, [{"key": "reserved", "effect": "NoSchedule"}])
    operator = scene.start(template(nodeSelector={"gpu": "yes"}, **spec), "--agent-start-timeout=1s")

    assert cause in scene.await_events("gpu", "AgentNotStarting")[0]["message"]
    (line,) = [record for record in operator.records() if record.get("reason") == "AgentNotStarting"]
    assert (line["node"], line["level"]) == ("gpu", "warning")
    assert cause in line["message"]
