"""The two kinds of taint and the condition, under the chart's rights and policies and before the real scheduler."""

import pytest

from gpurdma.diagnosis.judge import judge
from tests.lab import remedies
from tests.lab.api import NODES, REPORTS
from tests.lab.dra import (
    DRANET,
    DRIVER,
    RULES,
    SLICES,
    eight_gpus,
    nic_device,
    resource_slice,
    tainted,
)
from tests.lab.label_history import our_labels
from tests.lab.operator_process import NAMESPACE
from tests.lab.operator_scene import Scene
from tests.lab.proxy import Hold
from tests.lab.publishing import publish
from tests.lab.remedies import FOREIGN, STRATEGIC, UNHEALTHY
from tests.lab.reports import changed, healthy, timed
from tests.lab.sysfs import gpu_address
from tests.lab.waiting import wait_for, wait_until_equal

FLAGS = ("--device-taints", "--device-taints-owner=gpurdma-device-taints", "--node-condition")
CLAIMS = f"/apis/resource.k8s.io/v1/namespaces/{NAMESPACE}/resourceclaims"
CLASSES = "/apis/resource.k8s.io/v1/deviceclasses"
SOUND = healthy(8)
RAIL_DOWN = changed(SOUND, nic={"active": False}, only=2)


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with remedies.installed(tmp_path_factory.mktemp("remedies")) as plane:
        plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        plane.service_account(NAMESPACE, "default")
        yield plane


@pytest.fixture
def scene(plane, tmp_path):
    with Scene(plane, remedies.operator_token(plane), tmp_path) as scene:
        yield scene
    logs = "".join(operator.output() for operator in scene.operators)
    print(logs[-20_000:])
    for collection in (REPORTS, NODES, SLICES, RULES):
        plane.request("DELETE", collection)
    assert "Traceback" not in logs


def add(scene, name, status):
    scene.plane.add_node(name, boot_id="first-boot")
    scene.plane.request("POST", SLICES, resource_slice(name, eight_gpus()))
    publish(scene.plane, name, status)


def conditions(scene, name):
    return {one["type"]: one for one in scene.node(name)["status"]["conditions"]}


def await_state(scene, name, condition, *devices):
    def state():
        problem = conditions(scene, name).get("GpuRdmaProblem")
        return problem and (problem["status"], problem["reason"]), tainted(scene.plane)

    wait_until_equal(state, (condition, list(devices)))


def test_claims_get_the_other_seven_gpus_and_the_eighth_after_its_repair(scene):
    def claim(name, count):
        request = {"name": "gpu", "exactly": {"deviceClassName": DRIVER, "count": count}}
        scene.plane.request(
            "POST", CLAIMS, {"metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}}
        )
        scene.add_pod(name, resourceClaims=[{"name": "gpu", "resourceClaimName": name}])

    def given(name):
        scene.await_binding(name)
        allocation = scene.plane.get(f"{CLAIMS}/{name}")["status"]["allocation"]
        return sorted(result["device"] for result in allocation["devices"]["results"])

    def complaint(name):
        return str(scene.pod(name)["status"].get("conditions"))

    scene.plane.request("POST", CLASSES, {"metadata": {"name": DRIVER}, "spec": {}})
    add(scene, "a", RAIL_DOWN)
    scene.start_idle(*FLAGS)
    await_state(scene, "a", ("True", "RailPortDown"), "a/gpu-5")

    claim("seven", 7)
    assert given("seven") == [f"gpu-{n}" for n in range(8) if n != 5]
    claim("eighth", 1)
    wait_for(lambda: "cannot allocate all claims" in complaint("eighth"))

    publish(scene.plane, "a", SOUND)
    await_state(scene, "a", ("False", "Healthy"))
    assert given("eighth") == ["gpu-5"]
    wait_for(lambda: "GpuUntainted" in [event["reason"] for event in scene.events("a")])
    (event,) = [event for event in scene.events("a") if event["reason"] == "GpuTainted"]
    assert event["message"].startswith(f"GPU {gpu_address(2)} ({DRIVER} gpu-5) fails")


def test_a_dead_rails_nic_is_tainted_beside_its_gpu_until_it_has_passed(scene):
    nic = "a/pci-0000-33-01-0"
    add(scene, "a", RAIL_DOWN)
    nics = [nic_device(one.pci, one.name) for one in SOUND.nics]
    scene.plane.request("POST", SLICES, resource_slice("a", nics, driver=DRANET))
    operator = scene.start_idle(*FLAGS)
    wait_until_equal(lambda: tainted(scene.plane), ["a/gpu-5", nic])
    wait_until_equal(lambda: operator.samples("gpurdma_failing_nics").get(("tainted",)), 1)

    spec = {"selectors": [{"cel": {"expression": f"device.driver == '{DRANET}'"}}]}
    scene.plane.request("POST", CLASSES, {"metadata": {"name": DRANET}, "spec": spec})
    request = {"name": "nic", "exactly": {"deviceClassName": DRANET, "count": 8}}
    claim = {"metadata": {"name": "nics"}, "spec": {"devices": {"requests": [request]}}}
    scene.plane.request("POST", CLAIMS, claim)
    scene.add_pod("nics", resourceClaims=[{"name": "nics", "resourceClaimName": "nics"}])
    wait_for(lambda: "cannot allocate all claims" in str(scene.pod("nics")["status"].get("conditions")))

    # Its port is up after a reboot, and it has not been tried.
    scene.reboot("a", "second-boot")
    publish(scene.plane, "a", "unknown", gpus=8)
    scene.settle(operator)
    assert tainted(scene.plane) == ["a/gpu-5", nic]

    publish(scene.plane, "a", changed(SOUND, gpu={"ecc_errors": 3}, only=2))
    wait_until_equal(lambda: tainted(scene.plane), ["a/gpu-5"])
    assert scene.await_binding("nics") == "a"
    wait_for(lambda: {"NicTainted", "NicUntainted"} <= {event["reason"] for event in scene.events("a")})


def test_a_fault_on_a_busy_node_without_a_verdict_has_its_label_event_metrics_condition_and_taint(scene):
    lost = changed(SOUND, gpu={"lost": True}, only=2)
    findings = [*judge(lost).to_json()["findings"], {"code": "GpuBusy", "severity": "info"}]
    add(scene, "a", "unknown")
    operator = scene.start_idle(*FLAGS)

    publish(scene.plane, "a", lost, path="unknown", healthy=False, findings=findings)

    await_state(scene, "a", ("True", "GpuLost"), "a/gpu-5")
    assert our_labels(scene.node("a")) == {"healthy": "false", "fault": "GpuLost"}
    wait_for(lambda: "HealthChanged" in [event["reason"] for event in scene.events("a")])
    assert operator.samples("gpurdma_node_healthy") == {("a",): 0}
    assert operator.samples("gpurdma_node_fault") == {("GpuLost", "a"): 1}
    assert operator.samples("gpurdma_node_busy") == {("a",): 1}
    assert operator.samples("gpurdma_node_incapable") == {}

    scene.label("a", {"nvidia.com/gpu.deploy.client": "false"})
    wait_until_equal(lambda: our_labels(scene.node("a")), {})
    assert "healthy" not in scene.status("a")
    assert operator.samples("gpurdma_node_busy") == {}


def test_both_are_put_right_and_last_until_a_verdict_shows_the_node_good(scene):
    failing = ("True", "RailPortDown"), "a/gpu-5"
    add(scene, "a", RAIL_DOWN)
    ready = conditions(scene, "a")["Ready"]
    operator = scene.start_idle(*FLAGS)
    await_state(scene, "a", *failing)

    operator.kill()
    scene.proxy.requests.clear()
    operator = scene.start_idle(*FLAGS)
    assert scene.proxy.writes() == []

    (name,) = [one["metadata"]["name"] for one in scene.plane.get(RULES)["items"]]
    scene.plane.request("PATCH", f"{RULES}/{name}", {"spec": {"deviceSelector": {"device": None}}})
    long_ago = "2020-01-01T00:00:00Z"
    edited = {"type": "GpuRdmaProblem", "reason": "Edited", "lastTransitionTime": long_ago}
    scene.plane.request(
        "PATCH", f"{NODES}/a/status", {"status": {"conditions": [edited]}}, content_type=STRATEGIC
    )
    await_state(scene, "a", *failing)

    publish(scene.plane, "a", timed(timed(SOUND, 380), 100, only=1))
    await_state(scene, "a", ("True", "LowBandwidth"))
    problem = conditions(scene, "a")["GpuRdmaProblem"]
    assert (problem["lastTransitionTime"], "mlx5_1" in problem["message"]) == (long_ago, True)

    publish(scene.plane, "a", RAIL_DOWN)
    await_state(scene, "a", *failing)
    before = conditions(scene, "a"), scene.plane.get(RULES)["items"]
    client = "nvidia.com/gpu.deploy.client"
    for lapse in (
        lambda: scene.reboot("a", "second-boot"),
        lambda: publish(scene.plane, "a", "unknown"),
        lambda: publish(scene.plane, "a", "broken"),
        lambda: publish(scene.plane, "a", RAIL_DOWN, reason="Stale"),
        lambda: scene.plane.request("DELETE", f"{REPORTS}/a"),
        lambda: scene.label("a", {client: "paused-for-driver-upgrade"}),
    ):
        lapse()
        wait_for(lambda: "healthy" not in our_labels(scene.node("a")), "the verdict to lapse")
        scene.label("a", {client: None})
        scene.settle(operator)
        publish(scene.plane, "a", RAIL_DOWN)
        wait_for(lambda: "healthy" in our_labels(scene.node("a")), "the verdict")
    assert (conditions(scene, "a"), scene.plane.get(RULES)["items"]) == before

    # The other GPUs have jobs by now, so the node has no verdict. The mended one has its own.
    publish(scene.plane, "a", SOUND, path="unknown", healthy=None)
    await_state(scene, "a", failing[0])
    publish(scene.plane, "a", SOUND)
    await_state(scene, "a", ("False", "Healthy"))
    scene.reboot("a", "third-boot")
    await_state(scene, "a", None)
    assert conditions(scene, "a") == {"Ready": ready}

    publish(scene.plane, "a", RAIL_DOWN)
    await_state(scene, "a", *failing)
    scene.plane.request("DELETE", f"{NODES}/a")
    wait_until_equal(lambda: tainted(scene.plane), [])


def test_taints_stop_at_the_cap_and_a_repair_makes_room(scene):
    def await_gpus(**states):
        wait_until_equal(
            lambda: operator.samples("gpurdma_failing_gpus"), {(k,): n for k, n in states.items()}
        )

    for name in "abc":
        add(scene, name, RAIL_DOWN)
    scene.add("no-slice", kind="partial")
    scene.proxy.rule = lambda request: 500 if (request.method, request.path) == ("POST", RULES) else None
    operator = scene.start(*FLAGS, "--device-taints-max-percent=50")
    wait_for(lambda: "tainting devices failed" in operator.output())
    assert (operator.get("/readyz")[0], operator.samples("gpurdma_failing_gpus")) == (503, {})
    scene.proxy.rule = lambda _: None
    await_gpus(tainted=2, capped=1, unlisted=1)
    assert tainted(scene.plane) == ["a/gpu-5", "b/gpu-5"]

    publish(scene.plane, "a", SOUND)
    wait_until_equal(lambda: tainted(scene.plane), ["b/gpu-5", "c/gpu-5"])
    await_gpus(tainted=2, capped=0, unlisted=1)


def node_taints(scene, name):
    return scene.node(name)["spec"].get("taints", [])


def test_a_pod_with_no_selector_is_kept_off_through_a_reboot_and_placed_after_the_repair(scene):
    flags = ("--node-taint", "--node-taint-after=1s")
    hold = Hold(lambda request: request.is_write and b"gpurdma.io/unhealthy" in request.body)
    scene.proxy.rule = hold
    add(scene, "a", RAIL_DOWN)
    operator = scene.start(*flags)
    assert hold.caught.wait(60)
    scene.plane.request("PATCH", f"{NODES}/a", {"spec": {"taints": [FOREIGN]}})
    hold.released.set()
    wait_until_equal(
        lambda: [one["key"] for one in node_taints(scene, "a")], [FOREIGN["key"], UNHEALTHY["key"]]
    )
    before = node_taints(scene, "a")
    assert before[1].keys() == {*UNHEALTHY, "timeAdded"}
    # Once the scheduler has placed this one, it has seen the taint.
    scene.label("a", {"seen": "true"})
    scene.add_pod("driver", nodeSelector={"seen": "true"}, tolerations=[UNHEALTHY | {"operator": "Exists"}])
    assert scene.await_binding("driver") == "a"
    scene.add_pod("job")
    scene.await_unschedulable("job")
    (event,) = scene.await_events("a", "NodeTainted")
    assert "RailPortDown" in event["message"]

    scene.reboot("a", "second-boot")
    scene.await_path("a", None)
    operator.kill()
    operator = scene.start_idle(*flags)
    wait_until_equal(lambda: operator.samples("gpurdma_remedy_nodes").get(("taint", "applied")), 1)
    scene.add_pod("later")
    scene.await_unschedulable("later")
    assert node_taints(scene, "a") == before
    assert "nodeName" not in scene.pod("job")["spec"]

    publish(scene.plane, "a", SOUND)
    assert [scene.await_binding(name) for name in ("job", "later")] == ["a", "a"]
    assert node_taints(scene, "a") == [FOREIGN]
    wait_for(lambda: "NodeUntainted" in [event["reason"] for event in scene.events("a")])


def test_the_node_taint_and_the_condition_stop_at_their_caps_and_a_repair_makes_room(scene):
    def state():
        problems = {name: conditions(scene, name).get("GpuRdmaProblem", {}).get("status") for name in "abcd"}
        return [name for name in "abcd" if node_taints(scene, name)], problems

    for name in "abcd":
        add(scene, name, SOUND)
    caps = ("--node-taint-max-percent=25", "--node-condition-max-percent=50")
    operator = scene.start_idle("--node-taint", "--node-taint-after=0s", "--node-condition", *caps)
    wait_until_equal(state, ([], dict.fromkeys("abcd", "False")))
    for name in "cba":
        publish(scene.plane, name, RAIL_DOWN)
        scene.await_path(name, "partial")
    wait_until_equal(state, (["c"], {"a": None, "b": "True", "c": "True", "d": "False"}))
    wait_until_equal(
        lambda: operator.samples("gpurdma_remedy_nodes"),
        {
            ("taint", "applied"): 1,
            ("taint", "capped"): 2,
            ("condition", "applied"): 2,
            ("condition", "capped"): 1,
        },
    )

    publish(scene.plane, "c", SOUND)
    wait_until_equal(state, (["b"], {"a": "True", "b": "True", "c": "False", "d": "False"}))

    operator.kill()
    scene.start()
    wait_until_equal(lambda: state()[0], [])
