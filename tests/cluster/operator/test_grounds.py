"""A verdict lasts as long as its grounds."""

import itertools

import pytest

from tests.lab.api import NODES, REPORTS
from tests.lab.operator_process import NAMESPACE
from tests.lab.publishing import heartbeat, publish
from tests.lab.waiting import wait_for

DRIVER = "nvidia.com/gpu.deploy.client"
STALE_AFTER = 5


def ages(operator):
    return {name: age for (name,), age in operator.samples("gpurdma_node_report_age_seconds").items()}


def test_a_reboot_removes_the_labels_until_the_new_probe_even_when_paused(scene):
    scene.add("a", "paused")
    scene.plane.request("PATCH", f"{REPORTS}/paused", {"spec": {"paused": True}})
    operator = scene.start_idle()
    for name in ("a", "paused"):
        scene.reboot(name, "second-boot")
        scene.await_path(name, None)
    heartbeat(scene.plane, "a")
    scene.settle(operator)
    assert scene.history.paths("a") == scene.history.paths("paused") == [None, "dmabuf", None]

    publish(scene.plane, "a", "peermem")

    scene.await_path("a", "peermem")
    assert "Rebooted" in scene.await_events("a", "VerdictWithdrawn", "VerdictRestored")[0]["message"]


def test_a_driver_change_removes_the_labels_until_the_agent_reports_after_it(scene):
    scene.add("a")
    scene.label("a", {DRIVER: "true"})
    first = scene.start_idle()
    scene.label("a", {DRIVER: "paused-for-driver-upgrade"})
    scene.await_path("a", None)
    # The old agent's last words, before it is evicted.
    publish(scene.plane, "a")
    wait_for(lambda: scene.status("a")["reason"] == "DriverChanging")

    first.kill()
    scene.label("a", {DRIVER: "true"})
    scene.start_idle()
    assert scene.history.paths("a") == [None, "dmabuf", None]

    publish(scene.plane, "a", "peermem")
    scene.await_path("a", "peermem")
    assert scene.history.paths("a") == [None, "dmabuf", None, "peermem"]


def test_a_report_from_after_a_driver_change_stands_though_the_node_watch_lags(scene):
    scene.add("a")
    scene.start_idle()
    scene.label("a", {DRIVER: "paused-for-driver-upgrade"})
    scene.await_path("a", None)
    scene.proxy.mute_watches(NODES)
    scene.label("a", {DRIVER: "true"})
    publish(scene.plane, "a", "peermem")
    seen = len(scene.proxy.requests)

    def has_looked_twice_or_written():
        calls = [(r.method, r.path) for r in scene.proxy.requests[seen:]]
        return calls.count(("GET", f"{REPORTS}/a")) >= 2 or scene.status("a")["path"] != "peermem"

    wait_for(has_looked_twice_or_written)
    assert scene.status("a")["path"] == "peermem"
    scene.proxy.end_watches(NODES)
    scene.await_path("a", "peermem")


def test_the_labels_go_though_the_report_cannot_be_marked_yet(scene):
    scene.plane.add_node("a")
    publish(scene.plane, "a", conditions=[{"type": f"Other{n}", "status": "True"} for n in range(8)])
    scene.start_idle()
    scene.proxy.rule = lambda request: 403 if request.path.endswith("/status") else None

    scene.label("a", {DRIVER: "false"})

    scene.await_path("a", None)
    assert scene.status("a")["path"] == "dmabuf"
    scene.proxy.rule = lambda _: None
    wait_for(lambda: scene.status("a")["reason"] == "DriverChanging")


def test_only_the_silent_agent_goes_stale_whatever_the_clocks_say(scene):
    scene.add("silent", "slow", "fast", "paused")
    publish(scene.plane, "silent", healthy=True)
    scene.plane.request("PATCH", f"{REPORTS}/paused", {"spec": {"paused": True}})
    with scene.heartbeats(slow=-3600, fast=3600, paused=0):
        # An overdue report earns no label, so it must not fall silent while the operator starts.
        with scene.heartbeats(silent=3600):
            scene.start_idle(f"--stale-after={STALE_AFTER}s")
        before = scene.status("silent")
        wait_for(lambda: scene.history.paths("silent") == [None, "dmabuf", None])

        after = scene.status("silent")
        assert (after["path"], after["reason"]) == ("unknown", "Stale")
        assert not {"dmabuf", "peermem", "evidence", "distance", "gpusCapable", "healthy"} & after.keys()
        assert [(c["type"], c["status"], c["reason"]) for c in after["conditions"]] == [
            ("Ready", "False", "Stale")
        ]
        assert all(
            after[key] == before[key] for key in ("host", "gpus", "nics", "pairs", "lastHeartbeatTime")
        )
        publish(scene.plane, "silent")
        scene.await_path("silent", "dmabuf")

    for name in ("slow", "fast", "paused"):
        assert scene.history.paths(name) == [None, "dmabuf"]
    assert len(scene.proxy.writes(REPORTS)) == 1


@pytest.mark.parametrize(
    ("errors", "flags"),
    [((7200, 0), ("--leader-elect", f"--namespace={NAMESPACE}")), ((-7200, -7200), ())],
    ids=["the server's goes forward and back", "ours is ahead"],
)
def test_a_dead_agent_loses_its_labels_after_trouble_with_a_clock(scene, errors, flags):
    # The proxy moves the server's clock and not its stamps, so all look silent meanwhile. Five are a mass.
    scene.add("dead", *"abcd")
    scene.start_idle().terminate()
    with scene.heartbeats(a=0, b=0, c=0, d=0):
        with scene.heartbeats(dead=0):
            scene.proxy.clock_error = errors[0]
            scene.start_idle(f"--stale-after={STALE_AFTER}s", *flags)
            scene.proxy.clock_error = errors[1]
        scene.await_path("dead", None)

    assert scene.history.paths("a") == scene.history.paths("b") == [None, "dmabuf"]


def test_another_writer_of_the_status_is_no_heartbeat(scene):
    scene.add("dead")
    scene.start_idle().terminate()
    scene.start_idle(f"--stale-after={STALE_AFTER}s")
    notes = (f"note {number}" for number in itertools.count())

    def is_stale_after_another_write():
        change = {"status": {"conditions": [{"type": "Audited", "status": "True", "message": next(notes)}]}}
        report = scene.plane.request("PATCH", f"{REPORTS}/dead/status?fieldManager=auditor", change)
        return report["status"]["reason"] == "Stale"

    wait_for(is_stale_after_another_write, interval=0.5)
    scene.await_path("dead", None)


def test_when_most_agents_fall_silent_their_labels_are_kept_also_over_a_restart(scene):
    scene.add(*"abcde", "alive")
    first = scene.start_idle()
    first.terminate()
    with scene.heartbeats(alive=0):
        second = scene.start_idle(f"--stale-after={STALE_AFTER}s")
        wait_for(lambda: ages(second)["a"] > STALE_AFTER + 2, interval=0.3)
        assert second.metric("gpurdma_mass_silence") == 1
        second.kill()
        third = scene.start_idle(f"--stale-after={STALE_AFTER}s")
        assert ages(third)["a"] > STALE_AFTER + 2, "a restart must not reset the age"
        wait_for(lambda: "5 of 6 agents are silent" in third.output())
        assert [scene.history.paths(name) for name in "abcde"] == [[None, "dmabuf"]] * 5

        with scene.heartbeats(a=0, b=0):
            scene.await_path("c", None)

    assert scene.history.paths("a") == scene.history.paths("b") == [None, "dmabuf"]


def test_only_agents_that_should_be_running_make_a_mass_silence(scene, template):
    def told():
        events = scene.plane.get(f"/api/v1/namespaces/{NAMESPACE}/events")["items"]
        return [
            (one["involvedObject"]["kind"], one["message"])
            for one in events
            if one["reason"] == "MassSilence"
        ]

    gpu_nodes = [f"gpu-{number}" for number in range(6)]
    cpu_nodes = [f"cpu-{number}" for number in range(7)]
    scene.add(*gpu_nodes, *cpu_nodes)
    for name in gpu_nodes:
        scene.label(name, {"gpu": "true"})
    only_gpu_nodes = template(nodeSelector={"gpu": "true"})
    scene.start_idle(only_gpu_nodes).terminate()
    with scene.heartbeats(**dict.fromkeys(gpu_nodes[1:], 0)):
        operator = scene.start_idle(only_gpu_nodes, f"--stale-after={STALE_AFTER}s")
        for name in ("gpu-0", *cpu_nodes):
            scene.await_path(name, None)
        assert told() == []
        assert ages(operator).keys() == set(gpu_nodes), "an age would raise an alert for good"

    ((kind, message),) = wait_for(told)
    assert kind == "DaemonSet"
    assert message.startswith("5 of 5 agents are silent")


def test_a_node_made_again_under_the_same_name_inherits_nothing(scene):
    scene.add("a")
    operator = scene.start_idle()
    # Holds the old report in place, as a slow garbage collector would.
    scene.plane.request("PATCH", f"{REPORTS}/a", {"metadata": {"finalizers": ["example.com/hold"]}})
    try:
        scene.plane.request("DELETE", f"{NODES}/a")
        scene.plane.add_node("a", boot_id="first-boot")
        scene.settle(operator)
        assert scene.status("a")["path"] == "dmabuf"
    finally:
        scene.plane.request("PATCH", f"{REPORTS}/a", {"metadata": {"finalizers": None}})

    assert scene.history.paths("a") == [None, "dmabuf", None]
    assert scene.events("a") == []
