"""One release's life under a real kubelet, in order: each test starts where the one before it ended."""

import json

import pytest

from gpurdma import __version__
from tests.lab import chart, node_job, node_training
from tests.lab.api import NODES, REPORTS
from tests.lab.guest import RDMA_DEVICE, RDMA_INTERFACE
from tests.lab.image import IMAGE, PAUSE, REPOSITORY
from tests.lab.label_history import LabelHistory, our_labels
from tests.lab.node import NODE, cluster_with_node
from tests.lab.node_device_plugin import RESOURCE
from tests.lab.node_disk import make_disk
from tests.lab.node_gpu import gpu_stand_ins, stand_in_gpu
from tests.lab.rig import gpurdma
from tests.lab.standins import libraries
from tests.lab.sysfs import gpu_address
from tests.lab.waiting import wait_until_equal

pytestmark = [pytest.mark.node, pytest.mark.timeout(1200)]

# Short waits, and a deadline for workers that allows for emulation.
SETTINGS = {"lookInterval": "2s", "bootWait": "0s", "retryMin": "2s", "restartAfter": "20s", "timeout": "3m"}
TRAINING = "/api/v1/namespaces/default/pods/training"
SLEEPER = "/api/v1/namespaces/default/pods/sleeper"


@pytest.fixture(scope="module")
def cluster(builder, tmp_path_factory):
    libraries()  # Before the boot, after which the guest may not see new files.
    builder.build_pause()
    archives = [builder.export(IMAGE), builder.export(PAUSE)]
    disk = make_disk(builder.folder, archives, [(IMAGE, f"{REPOSITORY}:next")])
    with cluster_with_node(tmp_path_factory.mktemp("node"), disk) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def plane(cluster):
    return cluster.plane


@pytest.fixture(scope="module", autouse=True)
def with_gpu(cluster):
    """Made before the first test, so that the device plugin starts meanwhile."""
    return SETTINGS | stand_in_gpu(cluster.guest)


@pytest.fixture(autouse=True)
def _in_order(request, plane):
    """After a failure the rest would only wait out their limits."""
    if failed := getattr(request.module, "failed", None):
        pytest.fail(f"{failed} left the cluster unfit for this test", pytrace=False)
    failures = request.session.testsfailed
    yield
    if request.session.testsfailed > failures:
        request.module.failed = request.node.name
        logs = (
            "logs",
            "--namespace=gpurdma",
            "--selector=app.kubernetes.io/name=gpurdma",
            "--prefix",
            "--tail=30",
        )
        for command in (
            ("get", "pods,events", "--all-namespaces"),
            logs,
            ("get", "capability", "--output=yaml"),
        ):
            print(plane.kubectl(*command, check=False))


def eventually(read, expected):
    wait_until_equal(read, expected, timeout=600, interval=0.5)


def verdict(plane):
    """The label, and the report's reason."""
    status = (plane.get(f"{REPORTS}/{NODE}") or {}).get("status", {})
    return our_labels(plane.get(f"{NODES}/{NODE}")).get("path"), status.get("reason")


def containers(plane, *components):
    """For each: its tag, whether it is ready, and how often it restarted."""
    return [
        (pod["spec"]["containers"][0]["image"].rpartition(":")[2], state["ready"], state["restartCount"])
        for component in components
        for pod in chart.pods_of(plane, component)
        for state in pod["status"].get("containerStatuses", [])
    ]


def test_the_operator_starts_the_agent_and_the_node_is_none_for_the_true_reason(plane):
    chart.install(plane)
    eventually(lambda: verdict(plane), ("none", "NoGpu"))
    assert [nic["name"] for nic in plane.get(f"{REPORTS}/{NODE}")["status"]["nics"]] == [RDMA_DEVICE]
    # This kubelet has another root, so the folder that the chart mounts by default did not exist.
    eventually(lambda: containers(plane, "operator", "agent"), [(__version__, True, 0)] * 2)


def test_a_gpu_that_a_sleeping_pod_holds_is_not_opened_and_status_names_the_pod(cluster, plane, with_gpu):
    def holders():
        return [gpu.get("heldBy") for gpu in plane.get(f"{REPORTS}/{NODE}")["status"].get("gpus", [])]

    container = {"name": "job", "image": PAUSE, "resources": {"limits": {RESOURCE: 1}}}
    spec = {"restartPolicy": "Never", "containers": [container]}
    plane.request("POST", SLEEPER.rpartition("/")[0], {"metadata": {"name": "sleeper"}, "spec": spec})
    eventually(lambda: plane.get(SLEEPER)["status"]["phase"], "Running")
    # No retry comes within the next test's patience, so there only a look can find the GPU free.
    chart.install(plane, {"agent": with_gpu | {"retryMin": "1h", "retryMax": "1h"}})
    eventually(holders, [["default/sleeper"]])
    eventually(lambda: verdict(plane), (None, "GpuBusy"))
    assert "default/sleeper" in gpurdma("status", env={"KUBECONFIG": str(plane.kubeconfig)}).stdout
    assert gpu_stand_ins(cluster.guest).journal("context") == []


def test_once_that_pod_has_finished_the_node_becomes_dmabuf_and_a_pending_pod_runs(cluster, plane):
    def submit():
        spec = {
            "nodeSelector": {"gpurdma.io/healthy": "true"},
            "containers": [{"name": "job", "image": PAUSE}],
        }
        plane.request("POST", TRAINING.rpartition("/")[0], {"metadata": {"name": "training"}, "spec": spec})

    def status():
        return plane.get(TRAINING)["status"]

    submit()
    eventually(lambda: [c["reason"] for c in status().get("conditions", [])], ["Unschedulable"])
    with LabelHistory(plane) as history:
        assert gpu_stand_ins(cluster.guest).journal("context") == []
        # It ends and is not deleted, as a Job's pod does.
        plane.kubectl("exec", "--namespace=default", "sleeper", "--", "/busybox", "kill", "1", check=False)
        eventually(lambda: verdict(plane), ("dmabuf", "Verified"))
        assert plane.get(SLEEPER)["status"]["phase"] in ("Succeeded", "Failed")
        assert gpu_stand_ins(cluster.guest).journal("context")
        assert our_labels(plane.get(f"{NODES}/{NODE}"))["evidence"] == "transfer"
        eventually(lambda: status()["phase"] == "Pending", False)
        if status().get("reason") == "NodeAffinity":
            # The kubelet heard of the pod before it heard of the label. A Job would now make another pod.
            plane.kubectl("delete", "pod", "training", "--namespace=default")
            submit()
        eventually(lambda: status()["phase"], "Running")
        paths = history.paths(NODE)
        assert paths[paths.index("dmabuf") :] == ["dmabuf"]


def test_explain_finds_what_each_container_of_a_job_lacks(cluster, plane):
    # These are the next test's, and start now so that the agent's surveys pass meanwhile.
    node_training.submit(cluster)
    plane.apply(*node_job.OBJECTS)
    eventually(lambda: node_job.running(plane), True)
    results = node_job.explain_each(plane)
    assert {name: (code, findings) for name, (code, findings, _) in results.items()} == {
        "good": (0, []),
        "no-device": (1, ["PodLacksRdmaDevice"]),
        "host-path": (1, ["PodLacksRdmaDevice", "LibrarySettingConflicts"]),
        "non-root": (1, ["PodMemlockTooLow"]),
        "no-provider": (1, ["ImageLacksVerbs"]),
        "no-shell": (3, []),
        "no-address": (1, ["PodLacksRoceAddress"]),
    }, results
    printed = {name: text for name, (_, _, text) in results.items()}
    assert RDMA_DEVICE in printed["good"]
    assert "may not open /dev/infiniband/uverbs" in printed["host-path"]
    assert "IPC_LOCK does nothing for a user other than root" in printed["non-root"]
    assert "no rxe provider" in printed["no-provider"]
    assert "the image has no shell" in printed["no-shell"]
    assert "NCCL_IB_HCA, which may come from Secret job" in printed["no-device"]
    assert node_job.SECRET not in "".join(printed.values())
    plane.kubectl("delete", "pod", "job", "no-address", "--namespace=default", "--wait=false")


def test_a_pod_that_sends_from_host_memory_is_host_and_one_without_verbs_is_none(plane):
    gpus = [gpu_address(0)]
    eventually(
        lambda: node_training.users(plane),
        {
            "rank": {"gpus": gpus, "nics": [RDMA_DEVICE], "transport": "host"},
            "no-verbs": {"gpus": gpus, "nics": [], "transport": "none"},
        },
    )
    assert verdict(plane) == ("dmabuf", "Verified")
    counted = json.loads(gpurdma("status", "-o", "json", env=plane.env).stdout)["pods"]
    assert counted == {transport: {"count": 1, "nodes": [NODE]} for transport in ("host", "none")}


def test_a_cut_link_moves_the_label_and_explain_names_its_node_and_rail_and_not_the_victim(cluster, plane):
    assert plane.get(f"{REPORTS}/{NODE}")["status"]["nics"][0]["active"] is True
    with node_training.second_rank(plane):
        culprit = node_training.rank_on(plane, NODE)["metadata"]["name"]
        victim = node_training.rank_on(plane, node_training.OTHER_NODE)["metadata"]["name"]
        cluster.guest.run(["ip", "link", "set", RDMA_INTERFACE, "carrier", "off"], check=True)
        eventually(lambda: verdict(plane), ("none", "NoActivePort"))
        eventually(lambda: "status=12" in node_training.log(plane), True)
        code, answer = node_training.explain(plane)
    first = answer["findings"][0]
    assert (code, first["code"]) == (1, "PeerStoppedAnswering")
    assert (first["nodes"], first["devices"], first["pods"]) == ([NODE], [RDMA_DEVICE], [culprit])
    assert first["victims"] == [victim]
    assert "2 pods ran out of retries" in first["message"]
    assert node_training.OTHER_NODE not in first["message"] + first["fix"]


def test_the_label_follows_the_link_up_and_pods_that_have_ended_leave_the_report(cluster, plane):
    cluster.guest.run(["ip", "link", "set", RDMA_INTERFACE, "carrier", "on"], check=True)
    eventually(lambda: verdict(plane), ("dmabuf", "Verified"))
    eventually(lambda: node_training.users(plane), {})


def test_an_upgrade_rolls_the_agent_and_changes_no_label(plane, with_gpu):
    with LabelHistory(plane) as history:
        old_agent = chart.await_pod(plane, "agent")["metadata"]["name"]
        chart.install(plane, {"agent": with_gpu, "image": {"tag": "next"}})
        eventually(lambda: plane.get(f"{chart.PODS}/{old_agent}"), None)
        eventually(lambda: containers(plane, "operator", "agent"), [("next", True, 0)] * 2)
        # Only the new agent can answer this, so by then it has resumed, probed and written.
        plane.request("PATCH", f"{REPORTS}/{NODE}", {"spec": {"probeRequest": "after"}})
        eventually(lambda: plane.get(f"{REPORTS}/{NODE}")["status"].get("observedProbeRequest"), "after")
        assert history.paths(NODE) == ["dmabuf"]


def test_an_agent_that_started_before_its_device_recovers_by_itself(cluster, plane):
    cluster.guest.run(["rdma", "link", "delete", RDMA_DEVICE], check=True)
    plane.kubectl("delete", "pod", "--namespace=gpurdma", "--selector=app.kubernetes.io/component=agent")
    # Or the next agent would resume from it, and need no device to believe in the returning rail.
    plane.request("DELETE", f"{REPORTS}/{NODE}")
    eventually(lambda: verdict(plane), ("none", "NoRdmaDevice"))
    assert [restarts for _, _, restarts in containers(plane, "agent")] == [0]
    # This container's /dev was made without the device, and will never have it.
    cluster.guest.run(
        ["rdma", "link", "add", RDMA_DEVICE, "type", "rxe", "netdev", RDMA_INTERFACE], check=True
    )
    eventually(lambda: verdict(plane), ("dmabuf", "Verified"))
    eventually(lambda: containers(plane, "agent"), [("next", True, 1)])


def test_the_liveness_probe_fails_on_an_old_sign_of_life_and_passes_on_a_new_one(plane):
    pod = chart.await_pod(plane, "agent")
    probe = pod["spec"]["containers"][0]["livenessProbe"]["exec"]["command"]

    def exit_code(preparation):
        inside = ("exec", "--namespace=gpurdma", pod["metadata"]["name"], "--", "sh", "-c")
        return plane.kubectl(*inside, f'{preparation}; "$@"; echo $?', "sh", *probe).strip()

    # The agent may touch the file again before the probe looks, hence the tries.
    eventually(lambda: exit_code("touch -d '6 minutes ago' /tmp/alive"), "1")
    eventually(lambda: exit_code("true"), "0")


def test_an_uninstall_leaves_nothing_and_touches_nothing_else(plane):
    before = plane.get(f"{NODES}/{NODE}")["metadata"]["labels"]
    assert before["gpurdma.io/path"] == "dmabuf"
    plane.helm("uninstall", "gpurdma", "--namespace=gpurdma")
    eventually(lambda: (chart.leftovers(plane), plane.get(chart.PODS)["items"]), ([], []))
    others = {name: value for name, value in before.items() if not name.startswith("gpurdma.io/")}
    assert plane.get(f"{NODES}/{NODE}")["metadata"]["labels"] == others
    assert [c["restartCount"] for c in plane.get(TRAINING)["status"]["containerStatuses"]] == [0]
