"""A node pool that declares our label and a start-up taint, under the real scheduler."""

from tests.lab.api import NODES
from tests.lab.label_history import our_labels
from tests.lab.proxy import Hold
from tests.lab.publishing import publish
from tests.lab.waiting import wait_for

KEY = "startup-taint.cluster-autoscaler.kubernetes.io/gpurdma"
STARTUP = {"key": KEY, "effect": "NoSchedule"}
GPU = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
DECLARED = {"gpurdma.io/path": "dmabuf"}


def provision(scene, *names):
    for name in names:
        scene.plane.add_node(name, DECLARED, [GPU, STARTUP])


def taints(scene, name):
    return scene.node(name)["spec"].get("taints", [])


def test_no_pod_lands_before_the_verdict_nor_on_a_node_that_failed(scene):
    operator = scene.start_idle(f"--startup-taint={KEY}")
    provision(scene, "bad", "good")
    scene.add_pod("job", nodeSelector=DECLARED, tolerations=[{"key": GPU["key"], "operator": "Exists"}])
    scene.await_unschedulable("job")
    publish(scene.plane, "good", "unknown")
    publish(scene.plane, "bad", "broken")
    scene.await_path("bad", "none")
    operator.await_idle()
    assert "nodeName" not in scene.pod("job")["spec"]
    assert scene.history.labels("good") == [{"path": "dmabuf"}]

    publish(scene.plane, "good")

    assert scene.await_binding("job") == "good"
    for name in ("bad", "good"):
        assert taints(scene, name) == [GPU]
        assert len(scene.proxy.writes(f"{NODES}/{name}")) == 1
        assert scene.events(name) == []
        for node in scene.history.versions(name):
            assert (STARTUP in node["spec"]["taints"]) == (our_labels(node) == {"path": "dmabuf"})


def test_a_taint_added_in_mid_patch_is_kept(scene):
    provision(scene, "a")
    publish(scene.plane, "a")
    scene.proxy.rule = hold = Hold(lambda request: request.is_write)
    scene.start(f"--startup-taint={KEY}")
    wait_for(hold.caught.is_set)
    maintenance = {"key": "maintenance", "effect": "NoSchedule"}
    scene.plane.request("PATCH", f"{NODES}/a", {"spec": {"taints": [GPU, STARTUP, maintenance]}})

    hold.released.set()

    wait_for(lambda: STARTUP not in taints(scene, "a"))
    assert taints(scene, "a") == [GPU, maintenance]


def test_the_other_taints_keep_every_field(scene):
    other = {"key": "other", "value": "x", "effect": "NoExecute", "timeAdded": "2020-01-02T03:04:05Z"}
    scene.plane.add_node("a", taints=[other, STARTUP])
    publish(scene.plane, "a")
    scene.start(f"--startup-taint={KEY}")
    scene.await_path("a", "dmabuf")
    assert taints(scene, "a") == [other]


def test_a_node_without_a_verdict_in_time_loses_the_declared_label_with_the_taint(scene):
    provision(scene, "absent", "untested")
    publish(scene.plane, "untested", "unknown")
    scene.start(f"--startup-taint={KEY}", "--startup-timeout=3s")

    for name in ("absent", "untested"):
        scene.await_events(name, "StartupTimedOut")
        assert taints(scene, name) == [GPU]
        assert scene.history.paths(name) == ["dmabuf", None]
        assert len(scene.proxy.writes(f"{NODES}/{name}")) == 1


def test_a_setting_keeps_the_taint_on_a_node_that_failed_until_it_passes(scene):
    provision(scene, "absent", "bad")
    publish(scene.plane, "bad", "broken")
    scene.start(f"--startup-taint={KEY}", "--startup-timeout=1s", "--keep-taint-on-failure")
    scene.await_path("absent", None)
    scene.await_path("bad", "none")
    assert taints(scene, "absent") == taints(scene, "bad") == [GPU, STARTUP]

    publish(scene.plane, "bad", "peermem")

    scene.await_path("bad", "peermem")
    assert taints(scene, "bad") == [GPU]
