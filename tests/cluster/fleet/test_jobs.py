"""`explain KIND/NAME` and `--pods` against a real API server. It has no kubelet, so a proxy gives the logs."""

import json
import threading
from collections import Counter

import pytest

from gpurdma.kube.client import CONNECTIONS
from gpurdma.model.users import User
from tests.lab.api import REPORTS
from tests.lab.jobs import happened, nccl_stall, nccl_start, pod_spec, pod_status, terminated
from tests.lab.proxy import Proxy
from tests.lab.publishing import publish
from tests.lab.reports import changed, healthy

SCHEMA = {"openAPIV3Schema": {"type": "object"}}
HERDS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "herds.farm.example"},
    "spec": {
        "group": "farm.example",
        "scope": "Namespaced",
        "names": {"kind": "Herd", "plural": "herds", "shortNames": ["hd"]},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": SCHEMA}],
    },
}


def reference(owner):
    metadata = owner["metadata"]
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
    }


@pytest.fixture
def herd(cluster, namespace):
    """Makes an object of a kind that the product has never heard of."""
    herds = f"/apis/farm.example/v1/namespaces/{namespace}/herds"
    cluster.apply(HERDS)
    cluster.await_served(herds)

    def herd(name, *owners):
        metadata = {"name": name, "ownerReferences": [reference(owner) for owner in owners]}
        return cluster.request(
            "POST", herds, {"apiVersion": "farm.example/v1", "kind": "Herd", "metadata": metadata}
        )

    return herd


@pytest.fixture
def start(cluster, namespace):
    pods = f"/api/v1/namespaces/{namespace}/pods"
    for node in ("gpu-0", "gpu-1"):
        cluster.add_node(node)
        publish(cluster, node)

    def start(index, *owners, **status):
        name = f"train-{index}"
        metadata = {
            "name": name,
            "labels": {"app": namespace},
            "ownerReferences": list(map(reference, owners)),
        }
        cluster.request("POST", pods, {"metadata": metadata, "spec": pod_spec(f"gpu-{index % 2}")})
        return cluster.request("PATCH", f"{pods}/{name}/status", {"status": pod_status(index, **status)})

    return start


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster) as proxy:
        proxy.logs = {}
        proxy.rule = lambda request: give_log(proxy, request)
        yield proxy


def give_log(proxy, request):
    *_, pod, last = request.path.split("/")
    return proxy.logs.get((pod, "previous" in request.query), "").encode() if last == "log" else None


@pytest.fixture
def explain(cluster, namespace, proxy, run):
    kubeconfig = cluster.write_kubeconfig("through", {"token": cluster.admin_token}, proxy.url, namespace)
    return lambda *words: run("explain", *words, KUBECONFIG=str(kubeconfig))


def pods_in(output):
    return sorted(pod for group in json.loads(output)["status"]["groups"] for pod in group["pods"])


def test_pods_are_found_through_any_chain_of_owners(cluster, namespace, herd, start, proxy, explain):
    top = herd("top")
    leader = start(0, herd("leaders", top))
    workers = herd("workers", leader)
    start(1, workers)
    start(2, workers)
    ring = herd("ring")
    other_half = herd("ring-2", ring)
    path = f"/apis/farm.example/v1/namespaces/{namespace}/herds/ring"
    cluster.request("PATCH", path, {"metadata": {"ownerReferences": [reference(other_half)]}})
    start(3, other_half)
    herd("empty")

    assert pods_in(explain("hd/top", "-o", "json")[1]) == ["train-0", "train-1", "train-2"]
    fetched = Counter(request.path for request in proxy.requests if "/herds/" in request.path)
    assert set(fetched.values()) == {1}
    assert pods_in(explain("Herds.farm.example/ring", "-o", "json")[1]) == ["train-3"]
    for words, expected, cause in [
        ("herd/empty", 3, "the Herd empty has no pods"),
        ("deploy/gone", 2, "there is no Deployment named gone"),
        ("flock/top", 2, "is not a file, and the cluster has no kind named flock"),
        ("--pods=app=none", 3, "matches app=none"),
    ]:
        code, output, errors = explain(words)
        assert (code, output, errors.count("\n"), cause in errors) == (expected, "", 1, True), errors


def test_a_job_whose_link_dropped(cluster, herd, start, proxy, explain):
    job = herd("train")
    for index in range(3):
        start(index, job, last=terminated(640))
        proxy.logs[f"train-{index}", True] = nccl_start(index) + nccl_stall(index, 630, 1)
    dropped = happened(600, "LinkDown", "mlx5_1", "The link went \x1b[2J[red]<b>down.")
    publish(cluster, "gpu-1", healthy(2).but(history=[dropped]))

    code, output, _ = explain("herd/train")
    first_lines = " ".join(output.partition("Fix:")[0].split())
    assert (code, "\x1b" in output, "gpu-0" in first_lines) == (1, False, False)
    assert "on gpu-1, the link of mlx5_1 went down" in first_lines
    assert "are only victims: train-0, train-2" in first_lines
    assert r"\\x1b\[2J\[red\]\<b\>" in explain("herd/train", "-o", "markdown")[1]
    code, output, _ = explain("pod/train-1", "-o", "json", "--library", "ucx")
    status = json.loads(output)["status"]
    assert (code, status["transport"], status["findings"][0]["devices"]) == (1, "gpudirect", ["mlx5_1"])


def test_a_refused_log_and_exec_are_one_line_each_and_the_node_still_counts(
    cluster, namespace, herd, start, run
):
    job = herd("train")
    pods = [start(index, job) for index in range(4)]
    users = [
        User(pod_uid=pod["metadata"]["uid"], gpus=[healthy(2).gpus[1].pci], transport="host") for pod in pods
    ]
    publish(cluster, "gpu-0", healthy(2).but(users=users[0::2]))
    publish(cluster, "gpu-1", changed(healthy(2), nic={"gbps": 100}, only=1).but(users=users[1::2]))
    cluster.kubectl("create", "clusterrole", namespace, "--verb=get", "--resource=gpurdmacapabilities")
    account = f"--serviceaccount={namespace}:default"
    cluster.kubectl("create", "role", "pods", "-n", namespace, "--verb=get,list", "--resource=pods")
    cluster.kubectl("create", "rolebinding", "pods", "-n", namespace, "--role=pods", account)
    cluster.kubectl("create", "clusterrolebinding", namespace, f"--clusterrole={namespace}", account)
    cluster.await_served(f"{REPORTS}/gpu-0", cluster.token(namespace, "default"))
    kubeconfig = str(cluster.kubeconfig_for(namespace, "default"))

    code, output, errors = run("explain", "herd/train", "-o", "json", KUBECONFIG=kubeconfig)
    status = json.loads(output)["status"]
    assert (code, status["transport"], errors.count("\n")) == (1, "host", 1), errors
    assert [finding["code"] for finding in status["findings"]] == ["SlowRail", "JobStagesThroughHost"]
    assert [line.rpartition("pods/")[2] for line in status["unseen"]] == ["exec)", "log)"]
    node = " ".join(run("explain", "gpu-1", KUBECONFIG=kubeconfig)[1].split())
    assert f"Pods: {namespace}/train-1, {namespace}/train-3" in node


def test_many_pods_take_few_requests_at_once_and_like_ones_are_not_all_entered(
    namespace, start, proxy, explain
):
    count = 3 * CONNECTIONS
    for index in range(count):
        start(index)
        proxy.logs[f"train-{index}", False] = nccl_start(index, "host" if index == 20 else "gpudirect")
    together = threading.Barrier(CONNECTIONS, timeout=60)
    waiting = set()
    most = []

    def give_logs_together(request):
        if request.path.endswith("/log"):
            waiting.add(request.path)
            together.wait()
            most.append(len(waiting))
            together.wait()
            waiting.remove(request.path)
        return give_log(proxy, request)

    proxy.rule = give_logs_together
    code, output, _ = explain("--pods", f"app={namespace}", "-o", "json")
    status = json.loads(output)["status"]
    assert (code, status["transport"], max(most)) == (1, "mixed", CONNECTIONS)
    assert [(len(group["pods"]), group["transport"]) for group in status["groups"]] == [
        (23, "gpudirect"),
        (1, "host"),
    ]
    assert 0 < sum(request.path.endswith("/exec") for request in proxy.requests) < count


def test_a_pod_that_waits_because_its_driver_denies_rdma(cluster, namespace, start, explain):
    nics = healthy(2).nics
    devices = [
        {
            "name": f"nic-{index}",
            "attributes": {"pciAddress": {"string": nic.pci}, "rdma": {"bool": bool(index)}},
        }
        for index, nic in enumerate(nics)
    ]
    pool = {"name": "gpu-0", "generation": 1, "resourceSliceCount": 1}
    published = {"driver": "dra.net", "nodeName": "gpu-0", "pool": pool, "devices": devices}
    slices = "/apis/resource.k8s.io/v1/resourceslices"
    cluster.request("POST", slices, {"metadata": {"name": namespace}, "spec": published})
    spec = pod_spec(None) | {"resourceClaims": [{"name": "rails", "resourceClaimName": "rails"}]}
    cluster.request(
        "POST", f"/api/v1/namespaces/{namespace}/pods", {"metadata": {"name": "waits"}, "spec": spec}
    )
    try:
        code, output, _ = explain("pod/waits", "-o", "json")
    finally:
        cluster.request("DELETE", f"{slices}/{namespace}")
    [finding] = json.loads(output)["status"]["findings"]
    assert (code, finding["code"], finding["devices"]) == (1, "ResourceSliceDeniesRdma", ["mlx5_0"])
    assert explain("pod/waits")[0] == 3
