"""Faults between the operator and the API server. None may set or remove a label wrongly, however briefly."""

import collections
import itertools
import signal
import threading

import pytest

from gpurdma.kube.async_client import PAGE
from tests.lab.api import CHECKS, NODES, REPORTS
from tests.lab.control_plane import ControlPlane
from tests.lab.operator_process import ACCOUNT, NAMESPACE, grant_rights
from tests.lab.operator_scene import Scene
from tests.lab.proxy import Hold
from tests.lab.publishing import publish
from tests.lab.waiting import wait_for


def hold_patch_of(scene, name):
    scene.proxy.rule = hold = Hold(lambda request: request.is_write and request.path == f"{NODES}/{name}")
    return hold


def test_killed_in_mid_write(scene):
    names = [f"n{number}" for number in range(24)]
    scene.add(*names)
    hold = hold_patch_of(scene, "n12")
    first = scene.start()
    wait_for(hold.caught.is_set)
    first.kill()
    publish(scene.plane, "n12", "broken")
    scene.start_idle()

    # The dead operator's patch arrives after its successor's.
    hold.released.set()
    wait_for(lambda: 409 in [write.status for write in scene.proxy.writes(f"{NODES}/n12")])

    for name in names:
        assert scene.history.paths(name) == [None, "none" if name == "n12" else "dmabuf"]


@pytest.mark.parametrize("made_again", [False, True])
def test_a_node_deleted_in_mid_patch_is_neither_re_created_nor_its_successor_labelled(scene, made_again):
    scene.add("a")
    hold = hold_patch_of(scene, "a")
    operator = scene.start()
    wait_for(hold.caught.is_set)
    scene.plane.request("DELETE", f"{NODES}/a")
    if made_again:
        scene.plane.add_node("a", boot_id="first-boot")

    hold.released.set()
    scene.settle(operator)

    assert [write.status for write in scene.proxy.writes(f"{NODES}/a")] == [409 if made_again else 404]
    assert (scene.plane.get(f"{NODES}/a") is not None) == made_again
    assert scene.history.paths("a") == [None]


def test_the_api_server_goes_down_and_comes_back(scene):
    scene.add("steady", "changing")
    operator = scene.start_idle(kubeconfig=scene.kubeconfig(scene.plane.url))
    version = scene.node("steady")["metadata"]["resourceVersion"]

    scene.plane.stop_api_server()
    wait_for(lambda: operator.get("/readyz")[0] == 503)
    assert operator.get("/healthz")[0] == 200
    scene.plane.start_api_server()
    publish(scene.plane, "changing", "broken")

    scene.await_path("changing", "none")
    operator.await_idle()
    assert scene.history.paths("changing") == [None, "dmabuf", "none"]
    assert scene.node("steady")["metadata"]["resourceVersion"] == version
    assert operator.samples("gpurdma_api_errors_total")["network",] > 0


def test_429_and_5xx_on_every_kind_of_request(scene):
    scene.add("steady")
    scene.start_idle().terminate()
    scene.add("a", "b", "c")
    scene.plane.add_node("forged", {"gpurdma.io/path": "dmabuf"})
    codes, refused = itertools.cycle((429, 500, 503)), set()

    def refuse_each_once(request):
        if (kind := (request.method, request.path, request.is_watch)) not in refused:
            refused.add(kind)
            return next(codes)
        return None

    scene.proxy.rule = refuse_each_once
    operator = scene.start_idle()

    assert [scene.history.paths(name) for name in ("steady", "a", "b", "c")] == [[None, "dmabuf"]] * 4
    assert scene.history.paths("forged") == ["dmabuf", None]
    assert {("429",), ("500",), ("503",)} <= operator.samples("gpurdma_api_errors_total").keys()


def test_a_200_that_is_no_kubernetes_object_on_every_kind_of_request(scene, template):
    scene.add("steady")
    scene.start_idle().terminate()
    scene.add("a")
    scene.plane.add_node("forged", {"gpurdma.io/path": "dmabuf"})
    pages = (b"{}", b'["ok"]', b"<html>Sign in \xff</html>", b'{"kind":"Status","metadata":{}}')
    left = collections.defaultdict(lambda: list(pages))

    def answer_each_with_every_page(request):
        is_ours = "/pods" in request.path or request.path.startswith((NODES, REPORTS, "/apis/coordination"))
        waiting = left[request.method, request.path, request.is_watch]
        return waiting.pop() if is_ours and waiting else None

    scene.proxy.rule = answer_each_with_every_page
    scene.kopf_may_end_on = ("UnicodeDecodeError", "KeyError", "TypeError")
    operator = scene.start(template(), "--leader-elect", "--lease-duration=3s", "--watch-timeout=2s")
    operator.await_idle(timeout=120)

    scene.await_path("a", "dmabuf")
    scene.await_path("forged", None)
    assert scene.history.paths("steady") == [None, "dmabuf"]
    assert "does not answer as a Kubernetes API server" in operator.output()
    assert operator.terminate() == 0


def test_labels_and_checks_are_right_again_after_etcd_is_restored_from_an_older_copy(tmp_path):
    def make_check(name):
        kind = {"apiVersion": "gpurdma.io/v1alpha1", "kind": "GpuRdmaCheck"}
        plane.request("POST", CHECKS, kind | {"metadata": {"name": name}, "spec": {"nodeNames": ["absent"]}})

    def await_end(name):
        wait_for(
            lambda: "completionTime" in plane.get(f"{CHECKS}/{name}").get("status", {}), f"{name} to end"
        )

    with ControlPlane(tmp_path / "plane", controllers="") as plane:
        plane.install_crd()
        with Scene(plane, grant_rights(plane), tmp_path) as scene:
            scene.add("steady", "rebooted")
            scene.add("mended", kind="broken")
            operator = scene.start_idle("--watch-timeout=2s")
            scene.proxy.rule = hold = Hold(lambda request: request.path == f"{CHECKS}/old/status")
            make_check("old")
            wait_for(hold.caught.is_set)
            plane.back_up()
            hold.released.set()
            await_end("old")
            publish(plane, "mended")
            for number in range(300):
                scene.label("steady", {"count": str(number)})
            publish(plane, "steady")
            scene.settle(operator)

            plane.restore()
            publish(plane, "mended", "peermem")
            scene.reboot("rebooted", "second-boot")
            scene.add("new")
            make_check("new")

            for name, path in {
                "mended": "peermem",
                "rebooted": None,
                "new": "dmabuf",
                "steady": "dmabuf",
            }.items():
                scene.await_path(name, path)
            await_end("old")
            await_end("new")
            operator.await_idle()
            assert "as after a restore of etcd" in operator.output()
            assert "silent" not in operator.output()


def test_a_list_that_stays_incomplete_and_expires_removes_nothing(scene):
    names = [f"n{number:03}" for number in range(PAGE + 5)]
    scene.add(*names)
    scene.start_idle().terminate()
    scene.proxy.requests.clear()
    scene.kopf_may_end_on = ("lab 410",)
    scene.proxy.rule = lambda request: (
        410 if request.path == REPORTS and "continue" in request.query else None
    )

    operator = scene.start()
    wait_for(lambda: sum(request.status == 410 for request in scene.proxy.requests) >= 3)
    assert operator.get("/readyz")[0] == 503
    assert operator.samples("gpurdma_nodes") == {}
    scene.proxy.rule = lambda request: 410 if request.path == NODES and "continue" in request.query else None
    scene.proxy.end_watches(NODES, 410)
    wait_for(lambda: any(request.status == 410 and request.path == NODES for request in scene.proxy.requests))
    scene.proxy.rule = lambda _: None
    operator.await_idle()

    assert operator.samples("gpurdma_nodes")["dmabuf",] == len(names)
    assert scene.proxy.writes() == []
    assert all(scene.history.paths(name) == [None, "dmabuf"] for name in names)
    assert operator.terminate() == 0


@pytest.mark.parametrize("code", [410, 500])
def test_what_happens_in_the_gap_of_a_broken_watch_is_caught_up(scene, code):
    scene.kopf_may_end_on = ("lab 500",)
    scene.add("steady", "changed", "unreported", "deleted")
    operator = scene.start_idle()
    for path in (NODES, REPORTS):
        scene.proxy.mute_watches(path)
    publish(scene.plane, "changed", "peermem")
    scene.plane.request("DELETE", f"{REPORTS}/unreported")
    scene.plane.request("DELETE", f"{NODES}/deleted")

    for path in (NODES, REPORTS):
        scene.proxy.end_watches(path, code)

    scene.await_path("unreported", None)
    assert scene.history.paths("steady") == [None, "dmabuf"]
    assert scene.history.paths("changed") == [None, "dmabuf", "peermem"]
    assert scene.history.paths("unreported") == [None, "dmabuf", None]
    assert operator.samples("gpurdma_node_path").keys() == {("steady", "dmabuf"), ("changed", "peermem")}


def test_a_list_of_several_pages_leaves_no_report_to_be_read_singly(scene):
    names = [f"n{number:03}" for number in range(PAGE + 5)]
    scene.add(*names)
    operator = scene.start_idle()
    scene.proxy.mute_watches(REPORTS)
    scene.plane.request("DELETE", f"{REPORTS}/n000")

    scene.proxy.end_watches(REPORTS, 410)
    scene.await_path("n000", None)
    scene.settle(operator)

    read = {request.path for request in scene.proxy.requests if request.path.startswith(f"{REPORTS}/")}
    assert read == {f"{REPORTS}/n000"}
    assert all(scene.history.paths(name) == [None, "dmabuf"] for name in names[1:])


def test_a_watch_that_goes_silent_is_replaced(scene):
    scene.add("steady", "changed", "rebooted")
    scene.start_idle("--watch-timeout=2s")
    for path in (NODES, REPORTS):
        scene.proxy.mute_watches(path)

    publish(scene.plane, "changed", "peermem")
    scene.reboot("rebooted", "second-boot")

    scene.await_path("changed", "peermem")
    scene.await_path("rebooted", None)
    assert scene.history.paths("steady") == [None, "dmabuf"]
    assert scene.history.paths("changed") == [None, "dmabuf", "peermem"]


def test_a_token_that_is_revoked_and_replaced(scene):
    secrets = f"/api/v1/namespaces/{NAMESPACE}/secrets"
    scene.plane.request("POST", secrets, {"metadata": {"name": "lifeline"}})
    bound = (
        "create",
        "token",
        ACCOUNT,
        "-n",
        NAMESPACE,
        "--bound-object-kind=Secret",
        "--bound-object-name=lifeline",
    )
    kubeconfig = scene.kubeconfig(user={"token": scene.plane.kubectl(*bound).strip()})
    scene.add("steady", "changed")
    operator = scene.start_idle("--watch-timeout=2s", kubeconfig=kubeconfig)

    scene.plane.request("DELETE", f"{secrets}/lifeline")
    wait_for(lambda: {r.path for r in scene.proxy.requests if r.status == 401} >= {NODES, REPORTS})
    publish(scene.plane, "changed", "peermem")
    scene.kubeconfig().replace(kubeconfig)

    scene.await_path("changed", "peermem")
    operator.await_idle()
    assert scene.history.paths("steady") == [None, "dmabuf"]
    assert scene.history.paths("changed") == [None, "dmabuf", "peermem"]


def test_health_fails_when_the_work_has_stopped_and_recovers_with_it(scene):
    scene.add("a")
    operator = scene.start_idle("--watch-timeout=1s")
    assert operator.get("/healthz") == (200, "ok\n")

    scene.proxy.rule = lambda request: 403 if request.path == NODES else None
    wait_for(lambda: operator.get("/healthz")[0] == 503, interval=0.3)
    assert "watching nodes has not worked for 10 s: lab 403" in operator.get("/healthz")[1]
    assert operator.output().count("lab 403") == 1

    scene.proxy.rule = lambda _: None
    operator.await_idle()
    assert scene.history.paths("a") == [None, "dmabuf"]


def test_it_is_not_ready_while_a_label_is_refused_and_the_metric_stays_with_the_label(scene):
    scene.add("refused", "other")
    operator = scene.start_idle()
    scene.proxy.rule = lambda request: 403 if request.path == f"{NODES}/refused" else None

    publish(scene.plane, "refused", "partial")
    wait_for(lambda: "refused: lab 403" in operator.get("/readyz")[1], "the refusal to show")
    publish(scene.plane, "other", "partial")
    scene.await_path("other", "partial")
    wait_for(lambda: operator.samples("gpurdma_node_healthy") == {("refused",): 1, ("other",): 0})
    assert (operator.get("/readyz")[0], operator.get("/healthz")[0]) == (503, 200)

    scene.proxy.rule = lambda _: None
    operator.await_idle()
    assert scene.history.paths("refused") == [None, "dmabuf", "partial"]


def test_on_sigterm_each_label_that_was_changed_gets_its_event(scene):
    names = [f"n{number}" for number in range(12)]
    scene.add(*names)
    operator = scene.start_idle("--leader-elect", f"--namespace={NAMESPACE}")
    signalled = threading.Event()

    def hold_events_and_one_label(request):
        if request.path.endswith("/events") or request.path == f"{NODES}/n0":
            signalled.wait(60)

    scene.proxy.rule = hold_events_and_one_label
    for name in names:
        publish(scene.plane, name, "peermem")
    for name in names[1:]:
        scene.await_path(name, "peermem")
    operator.signal(signal.SIGTERM)
    wait_for(lambda: "stopp" in operator.output())
    signalled.set()

    assert operator.wait() == 0
    assert [name for name in names if not scene.events(name)] == []
