"""`explain pod/` against a real API server. There is no kubelet, so it has the spec alone."""

import json

import pytest
import yaml

from tests.lab.api import NODES, REPORTS
from tests.lab.proxy import Proxy
from tests.lab.publishing import publish

RUNNING = {"phase": "Running", "containerStatuses": [{"name": "train", "state": {"running": {}}}]}
PRIVILEGED = {"securityContext": {"privileged": True}}


@pytest.fixture
def start(cluster, namespace):
    cluster.add_node("gpu-0", boot_id="first")
    publish(cluster, "gpu-0")
    pods = f"/api/v1/namespaces/{namespace}/pods"

    def start(name="job", status=RUNNING, pod=(), **container):
        containers = [{"name": "train", "image": "train", **container}]
        spec = {"nodeName": "gpu-0", "containers": containers, **dict(pod)}
        cluster.request("POST", pods, {"metadata": {"name": name}, "spec": spec})
        cluster.request("PATCH", f"{pods}/{name}/status", {"status": status})
        return cluster.get(f"{pods}/{name}")

    return start


@pytest.fixture
def explain(run, namespace):
    return lambda *words, **env: run("explain", "-n", namespace, *words, **env)


def test_a_pod_that_cannot_be_explained_gets_one_line(cluster, start, explain):
    cluster.add_node("gpu-1")
    start()
    start("waiting", {"phase": "Pending"}, {"nodeName": None, "nodeSelector": {"no": "where"}})
    start("done", {"phase": "Succeeded"})
    start("elsewhere", pod={"nodeName": "gpu-1"})
    for words, expected, cause in [
        ("pod/gone", 2, "there is no pod named gone in the namespace"),
        ("pod/", 2, "there is no pod named"),
        ("pod/job -c other", 2, "no container named other: choose one of train"),
        ("pod/waiting", 3, "is not on a node yet"),
        ("pod/done", 3, "has finished (Succeeded)"),
        ("pod/elsewhere", 3, "gpu-1, has no report yet"),
    ]:
        code, output, errors = explain(*words.split())
        assert (code, output, errors.count("\n"), cause in errors) == (expected, "", 1, True), errors


def test_the_yaml_of_each_fix_mends_the_pod_and_no_secret_is_asked_for(cluster, namespace, start, explain):
    cluster.request("PATCH", f"{NODES}/gpu-0/status", {"status": {"allocatable": {"rdma/ib": "1k"}}})
    settings = {"metadata": {"name": "nccl"}, "data": {"NCCL_NET": "Socket", "PASSWORD": "hunter2"}}
    cluster.request("POST", f"/api/v1/namespaces/{namespace}/configmaps", settings)
    sources = [{"secretRef": {"name": "keys"}}, {"configMapRef": {"name": "nccl"}}]
    start(status={"phase": "Pending"}, envFrom=sources)
    asked = []
    with Proxy(cluster) as proxy:
        proxy.rule = lambda request: asked.append((request.method, request.path))
        watched = cluster.write_kubeconfig("watched", {"token": cluster.admin_token}, proxy.url)
        code, output, _ = explain("pod/job", "-o", "json", KUBECONFIG=str(watched))
    assert {method for method, _ in asked} == {"GET"}
    assert not any("secrets" in path for _, path in asked)
    findings = json.loads(output)["status"]["findings"]
    assert (code, [each["code"] for each in findings]) == (
        1,
        ["PodLacksRdmaDevice", "LibrarySettingConflicts"],
    )
    assert "hunter2" not in output
    fixes = [yaml.safe_load(each["fix"].partition("\n")[2])["containers"][0] for each in findings]
    mended = {key: value for fix in fixes for key, value in fix.items() if key != "name"}
    assert start("mended", {"phase": "Pending"}, envFrom=sources, **mended)["spec"]["containers"][0][
        "resources"
    ]["limits"] == {"rdma/ib": "1"}
    code, output, _ = explain("pod/mended", "-o", "json")
    assert (code, json.loads(output)["status"]["findings"]) == (3, [])


def test_a_user_who_may_read_only_pods_and_reports(cluster, namespace, start, run):
    start(envFrom=[{"configMapRef": {"name": "nccl"}}], **PRIVILEGED)
    cluster.kubectl("create", "clusterrole", namespace, "--verb=get", "--resource=pods,gpurdmacapabilities")
    binding = (f"--clusterrole={namespace}", f"--serviceaccount={namespace}:default")
    cluster.kubectl("create", "clusterrolebinding", namespace, *binding)
    cluster.await_served(f"{REPORTS}/gpu-0", cluster.token(namespace, "default"))
    # The namespace is the context's.
    code, output, errors = run(
        "explain", "pod/job", KUBECONFIG=str(cluster.kubeconfig_for(namespace, "default"))
    )
    assert (code, errors.count("\n"), "you may not read the Node gpu-0" in errors) == (3, 1, True)
    assert "you may not exec in this pod" in " ".join(output.split())
    assert "the variables in ConfigMap nccl" in output
    user = {"token": cluster.admin_token, "as": f"system:serviceaccount:{namespace}:default"}
    acting = cluster.write_kubeconfig("acting", user, namespace=namespace)
    assert "impersonates" in run("explain", "pod/job", KUBECONFIG=str(acting))[1]
    publish(cluster, "gpu-0", path="unknown", reason="Stale")
    output = " ".join(run("explain", "pod/job", KUBECONFIG=str(acting))[1].split())
    assert "gpu-0 (unknown)" in output
    assert "the node's present state: Silent" in output


def test_a_claim_of_gpus_alone_brings_no_nic(cluster, namespace, start, explain):
    claims = f"/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims"
    for name, driver, expected in [("gpus", "gpu.nvidia.com", 1), ("nics", "dra.net", 3)]:
        requests = [{"name": "one", "exactly": {"deviceClassName": driver}}]
        cluster.request(
            "POST", claims, {"metadata": {"name": name}, "spec": {"devices": {"requests": requests}}}
        )
        results = [{"request": "one", "driver": driver, "pool": "gpu-0", "device": "first"}]
        cluster.request(
            "PATCH", f"{claims}/{name}/status", {"status": {"allocation": {"devices": {"results": results}}}}
        )
        pod = {"resourceClaims": [{"name": "own", "resourceClaimName": name}]}
        start(name, {"phase": "Pending"}, pod, resources={"claims": [{"name": "own"}]})
        assert explain(f"pod/{name}")[0] == expected


def test_a_report_from_before_a_reboot_and_a_pods_own_text(cluster, start, explain):
    cluster.request("PATCH", f"{NODES}/gpu-0/status", {"status": {"nodeInfo": {"bootID": "second"}}})
    start(
        status={"phase": "Pending"},
        env=[{"name": "NCCL_IB_HCA", "value": "\x1b[2J[red]<b>\n# x"}],
        **PRIVILEGED,
    )
    table, markdown = explain("pod/job")[1], explain("pod/job", "-o", "markdown")[1]
    assert "No report since the node rebooted" in " ".join(table.split())
    assert r"\x1b[2J[red]<b>\n#" in table
    assert r"\\x1b\[2J\[red\]\<b\>\\n\# x" in markdown
    assert "\x1b" not in table + markdown
