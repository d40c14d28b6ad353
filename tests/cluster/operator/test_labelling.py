"""From a report to a label to a scheduled pod."""

from tests.lab.api import NODES, REPORTS
from tests.lab.label_history import our_labels
from tests.lab.publishing import heartbeat, publish
from tests.lab.waiting import wait_for, wait_until_equal

DMABUF = {
    "path": "dmabuf",
    "capable": "true",
    "healthy": "true",
    "dmabuf": "true",
    "peermem": "true",
    "gpus-capable": "2",
    "distance": "PIX",
    "evidence": "transfer",
    "network": "infiniband",
}
NONE = {
    "path": "none",
    "capable": "false",
    "dmabuf": "false",
    "peermem": "false",
    "gpus-capable": "0",
    "network": "infiniband",
}


def test_with_no_arguments_it_labels_a_pod_is_bound_and_sigterm_ends_it(scene):
    scene.add("legacy", kind="peermem")
    scene.add("broken", kind="broken")
    scene.plane.add_node("good")
    operator = scene.start(kubeconfig=scene.kubeconfig(scene.plane.url), serve=False)
    scene.await_path("legacy", "peermem")
    scene.await_path("broken", "none")
    scene.add_pod("training", nodeSelector={"gpurdma.io/path": "dmabuf"})
    scene.await_unschedulable("training")

    publish(scene.plane, "good")

    assert scene.await_binding("training") == "good"
    assert operator.terminate() == 0
    assert scene.history.labels("good") == [{}, DMABUF]
    assert {record["level"] for record in operator.records()} == {"info"}


def test_a_changed_verdict_changes_the_labels_and_is_an_event_unlike_the_first(scene):
    scene.add("a")
    scene.start_idle()
    for kind, path in (("broken", "none"), ("dmabuf", "dmabuf"), ("unknown", None), ("dmabuf", "dmabuf")):
        publish(scene.plane, "a", kind)
        scene.await_path("a", path)

    assert scene.history.labels("a") == [{}, DMABUF, NONE, DMABUF, {}, DMABUF]
    events = scene.await_events(
        "a", "VerdictChanged", "VerdictChanged", "VerdictWithdrawn", "VerdictRestored"
    )
    assert [event["type"] for event in events] == ["Warning", "Normal", "Warning", "Normal"]
    assert events[0]["message"].startswith("The path went from dmabuf to none. IommuTranslation: ")
    assert "VerdictChanged" in scene.plane.kubectl("describe", "node", "a")


def test_health_is_a_label_and_its_change_an_event_that_names_the_fault(scene):
    scene.plane.add_node("a")
    publish(scene.plane, "a", healthy=None)
    scene.start_idle()
    fault = {"code": "SlowRail", "severity": "warning", "fault": True, "message": "mlx5_3 is slow."}
    findings = [{"code": "VirtualTopology", "severity": "info"}, fault]
    for healthy in (True, False, True):
        publish(scene.plane, "a", healthy=healthy, findings=[] if healthy else findings)
        wait_until_equal(lambda: our_labels(scene.node("a")).get("healthy"), str(healthy).lower())

    assert [labels.get("healthy") for labels in scene.history.labels("a")[1:]] == [
        None,
        "true",
        "false",
        "true",
    ]
    events = scene.await_events("a", "HealthChanged", "HealthChanged")
    assert [(event["type"], event["message"]) for event in events] == [
        ("Warning", "The node is not healthy. SlowRail: mlx5_3 is slow."),
        ("Normal", "The node is healthy again."),
    ]
    assert [labels.get("fault") for labels in scene.history.labels("a")[1:]] == [None, None, "SlowRail", None]

    publish(scene.plane, "a", "partial")
    table = scene.plane.kubectl("get", "gpurdmacapabilities").splitlines()
    assert [line.split()[-1] for line in table] == ["FAULT", "RailPortDown"]


def test_one_patch_a_node_and_no_write_for_a_heartbeat_or_a_restart(scene):
    names = [f"n{number}" for number in range(20)]
    scene.add(*names)
    scene.add("untested", kind="unknown")
    first = scene.start_idle()
    assert sorted(write.path for write in scene.proxy.writes()) == sorted(f"{NODES}/{name}" for name in names)
    first.terminate()
    scene.proxy.requests.clear()

    second = scene.start_idle()
    heartbeat(scene.plane, "n0")
    scene.settle(second)

    assert [write.path for write in scene.proxy.writes() if "marker" not in write.path] == []
    assert not [request for request in scene.proxy.requests if request.path.startswith(f"{REPORTS}/")]
    metadata = scene.plane.get(f"{REPORTS}/n0")["metadata"]
    assert not {"annotations", "finalizers"} & metadata.keys()


def test_our_labels_are_put_right_and_nothing_else_is_touched(scene):
    others = {"team": "vision", "not.gpurdma.io/path": "x", "gpurdma.io.example.com/path": "y"}
    taints = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
    before = scene.plane.add_node("a", others, taints)
    publish(scene.plane, "a")
    scene.plane.add_node("bare")
    operator = scene.start_idle()

    for tampering in (
        {"gpurdma.io/path": "none"},
        {"gpurdma.io/capable": None},
        {"gpurdma.io/invented": "1"},
    ):
        scene.label("a", tampering)
        wait_for(lambda: our_labels(scene.node("a")) == DMABUF)
    scene.label("bare", {"gpurdma.io/path": "dmabuf"})
    scene.await_path("bare", None)
    scene.settle(operator)

    assert scene.history.labels("a")[1::2] == [DMABUF] * 4
    for node in scene.history.versions("a")[1:]:
        assert node["metadata"]["labels"].items() >= before["metadata"]["labels"].items()
        assert node["spec"] == before["spec"]
        assert node["metadata"].get("annotations") == before["metadata"].get("annotations")
    assert scene.events("a") == scene.events("bare") == []


def test_a_deleted_node_takes_its_report_along(scene):
    scene.add("a")
    operator = scene.start_idle()
    scene.plane.request("DELETE", f"{NODES}/a")

    # The garbage collector learns of a new CRD only every 30 s.
    wait_for(lambda: scene.plane.get(f"{REPORTS}/a") is None, timeout=120)
    assert operator.samples("gpurdma_node_path") == {}


def test_a_deleted_report_costs_the_labels_unless_it_is_published_again_at_once(scene):
    scene.add("gone", "back")
    scene.start_idle()
    scene.plane.request("DELETE", f"{REPORTS}/back")
    publish(scene.plane, "back")
    scene.plane.request("DELETE", f"{REPORTS}/gone")

    scene.await_path("gone", None)

    assert scene.history.paths("back") == [None, "dmabuf"]
    scene.await_events("gone", "VerdictWithdrawn")


def test_text_from_a_node_stays_text(scene):
    text = 'x\n{"level":"error","message":"forged"}\x1b[2J\u202e%s{0}'
    scene.add("a")
    operator = scene.start_idle()
    findings = [{"code": f'C{n}"}} 1\ngpurdma_leader 7', "severity": "error"} for n in range(64)]

    publish(scene.plane, "a", "broken", reason=text, message=text * 15, findings=findings)

    (event,) = scene.await_events("a", "VerdictChanged")
    assert event["message"].isprintable()
    assert "\\x1b[2J" in event["message"]
    assert scene.history.labels("a") == [{}, DMABUF, NONE]
    assert "forged" not in [record["message"] for record in operator.records()]
    assert "\x1b" not in operator.output()
    assert operator.samples("gpurdma_nodes_with_finding") == {("Other", "error"): 1}
    assert operator.metric("gpurdma_leader") == 1
