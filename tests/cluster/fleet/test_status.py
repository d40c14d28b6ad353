import json
import os
import pty
import re
import textwrap

import yaml

from gpurdma.diagnosis.judge import judge
from gpurdma.model.check import Check, CheckSpec
from tests.lab.api import CHECKS, NODES, REPORTS
from tests.lab.proxy import Proxy
from tests.lab.publishing import deeply_nested, publish
from tests.lab.saved import AMD_DMABUF_ONLY
from tests.lab.waiting import wait_for

AGENT_LABELS = {"app.kubernetes.io/name": "gpurdma", "app.kubernetes.io/component": "agent"}


def add(cluster, name, kind="dmabuf", **changes):
    cluster.add_node(name, {"pool": "gpu"}, boot_id="boot")
    if kind:
        publish(cluster, name, kind, **changes)


def add_daemonset(cluster, namespace, **more):
    pod = {"nodeSelector": {"pool": "gpu"}, "containers": [{"name": "agent", "image": "none"}], **more}
    spec = {
        "selector": {"matchLabels": AGENT_LABELS},
        "template": {"metadata": {"labels": AGENT_LABELS}, "spec": pod},
    }
    body = {"metadata": {"name": "agent", "labels": AGENT_LABELS}, "spec": spec}
    cluster.request("POST", f"/apis/apps/v1/namespaces/{namespace}/daemonsets", body)


def user_of(cluster, namespace, resources):
    """The environment of someone who may read only these resources."""
    cluster.kubectl("create", "clusterrole", namespace, "--verb=get,list", f"--resource={resources}")
    binding = (f"--clusterrole={namespace}", f"--serviceaccount={namespace}:default")
    cluster.kubectl("create", "clusterrolebinding", namespace, *binding)
    cluster.await_served(REPORTS, cluster.token(namespace, "default"))
    return {"KUBECONFIG": str(cluster.kubeconfig_for(namespace, "default"))}


def test_the_fleet_by_path_by_cause_and_by_oddity(cluster, run):
    for number, kind in enumerate(["dmabuf"] * 5 + ["peermem"] * 2 + ["broken"]):
        add(cluster, f"gpu-{number}", kind)
    cluster.add_node("cpu-0")
    code, output, errors = run("status", "-l", "pool=gpu")
    assert (code, errors) == (0, "")
    assert output.startswith("8 nodes, 7 capable")
    assert re.search(r"peermem +2  gpu-5, gpu-6\n", output)
    assert "IommuTranslation (error), 1 node: gpu-7" in output
    assert "2 of 8: proprietary module, driver 535.183.01" in output
    assert "\x1b" not in output
    assert max(map(len, output.splitlines())) <= 80

    summary = json.loads(run("--context", "lab", "status", "-o", "json")[1])
    assert summary["paths"]["no report"] == ["cpu-0"]
    assert summary["silent"][0]["why"].endswith("Is the operator running?")
    assert yaml.safe_load(run("status", "-oyaml")[1]) == summary


def test_a_failed_check_shows_and_its_marks_show_even_without_it(cluster, namespace, run, tmp_path):
    def blamed(*words, **env):
        code, output, errors = run("status", "-ojson", *words, **env)
        assert code == 0, errors
        return [node for each in json.loads(output)["checks"] for node in each["blamed"]], errors

    for name in ("marked", "unmarked", "good"):
        add(cluster, name)
    check = Check(metadata={"name": "nightly"}, spec=CheckSpec(node_names=["marked", "unmarked", "good"]))
    cluster.request("POST", CHECKS, check.to_json())
    results = [
        {"name": name, "result": "Failed", "reason": "DataCorrupted"} for name in ("marked", "unmarked")
    ]
    status = {"phase": "Failed", "completionTime": "2030-01-01T03:00:00Z", "results": results}
    cluster.request("PATCH", f"{CHECKS}/nightly/status", {"status": status})
    mark = {"check": "nightly", "mode": "bandwidth", "code": "DataCorrupted"}
    cluster.request("PATCH", f"{REPORTS}/marked", {"spec": {"failedCheck": mark}})

    shown = run("status")[1]
    assert shown.splitlines()[0].endswith(", 1 failed check")
    assert "  nightly found DataCorrupted at 2030-01-01T03:00:00Z\n    Blamed: marked, unmarked\n" in shown
    assert blamed("good") == ([], "")
    nodes, errors = blamed(**user_of(cluster, namespace, "nodes,gpurdmacapabilities"))
    assert (nodes, "you may not list GpuRdmaChecks" in errors) == (["marked"], True)
    (tmp_path / "saved").write_text(cluster.kubectl("get", "capability", "-ojson"))
    assert blamed("-f", "saved") == (["marked"], "")
    with Proxy(cluster) as proxy:
        proxy.rule = lambda request: 404 if request.path.startswith(CHECKS) else None
        no_crd = cluster.write_kubeconfig("no-crd", {"token": cluster.admin_token}, proxy.url)
        assert blamed(KUBECONFIG=str(no_crd)) == (["marked"], "")


def test_nodes_that_do_not_report_are_explained_by_their_pods(cluster, namespace, run):
    for name in ("image", "pending"):
        add(cluster, name, None)
    add(cluster, "stale", path="unknown", reason="Stale")
    add(cluster, "rebooted")
    cluster.request("PATCH", f"{NODES}/rebooted/status", {"status": {"nodeInfo": {"bootID": "next"}}})
    cluster.add_node("cpu-0")
    add_daemonset(cluster, namespace)
    pods = f"/api/v1/namespaces/{namespace}/pods"

    def set_status(node, status):
        (pod,) = wait_for(lambda: cluster.get(f"{pods}?fieldSelector=spec.nodeName={node}")["items"])
        cluster.request("PATCH", f"{pods}/{pod['metadata']['name']}/status", {"status": status})

    waiting = {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}
    container = {"name": "agent", "image": "none", "imageID": "", "ready": False, "restartCount": 0}
    set_status("image", {"containerStatuses": [container | {"state": waiting}]})
    set_status("stale", {"phase": "Running"})
    for name in ("pending", "rebooted"):
        set_status(name, {})
    summary = json.loads(run("status", "-ojson")[1])
    assert summary["paths"] == {
        "unknown": ["rebooted", "stale"],
        "not selected": ["cpu-0"],
        "no report": ["image", "pending"],
    }
    why = {node: group["why"] for group in summary["silent"] for node in group["nodes"]}
    assert why["image"] == "Never reported: its pod does not start. ErrImagePull: no such image"
    assert why["pending"].startswith("Never reported: its pod does not start. ")
    assert why["rebooted"].startswith("No report since the node rebooted")
    assert why["stale"].startswith(f"Silent, so its labels were removed: its pod in {namespace} is running")


def test_a_pod_that_is_refused_is_explained_by_the_daemonsets_event(cluster, namespace, run):
    add(cluster, "gpu-0", None)
    add_daemonset(cluster, namespace, runtimeClassName="nvidia")
    wait_for(lambda: cluster.get(f"/api/v1/namespaces/{namespace}/events")["items"])
    assert 'RuntimeClass "nvidia" not found' in " ".join(run("status")[1].split())


def test_on_a_terminal_there_is_colour_and_a_nodes_text_stays_text(cluster, command):
    text = "[bold red]x[/] \x1b]0;title\x07\u202e\nforged"
    add(
        cluster,
        "gpu-0",
        "broken",
        findings=[{"code": "A\x1b[2J", "severity": "error", "message": text, "fix": text}],
    )

    def on_terminal(**env):
        ours, theirs = pty.openpty()
        process = command("status", stdout=theirs, TERM="xterm-256color", **env)
        process.communicate(timeout=60)
        shown = os.read(ours, 65536).decode()
        os.close(ours), os.close(theirs)
        return shown

    coloured = on_terminal()
    assert "\x1b[31m" in coloured
    plain = re.sub(r"\x1b\[[\d;]*m", "", coloured)
    assert all(line.isprintable() for line in plain.split("\r\n"))
    assert r"Fix: [bold red]x[/] \x1b]0;title\x07\u202e\nforged" in plain
    assert not re.search(r"\x1b\[[\d;]*3\dm", on_terminal(NO_COLOR="1"))


def test_explain_reads_a_node_and_says_when_its_report_no_longer_stands(cluster, run, tmp_path):
    add(cluster, "gpu-0", "peermem")
    code, output, errors = run("explain", "node/gpu-0", "-ojson")
    assert (code, errors, json.loads(output)["status"]["path"]) == (0, "", "peermem")
    for form in ("json", "yaml"):
        (tmp_path / "saved").write_text(cluster.kubectl("get", "gpurdmacapabilities", "-o", form))
        assert json.loads(run("explain", "saved", "-ojson")[1])["status"] == json.loads(output)["status"]
    assert json.loads(run("explain", "-l", "pool=gpu", "-ojson")[1])["items"] == [json.loads(output)]
    cluster.request("PATCH", f"{NODES}/gpu-0/status", {"status": {"nodeInfo": {"bootID": "next"}}})
    for words in (["gpu-0"], ["-l", "pool=gpu"]):
        code, output, errors = run("explain", *words)
        assert (code, output.splitlines()[0]) == (3, "gpu-0: unknown (Rebooted)")
        assert "No report since the node rebooted" in output
        assert errors.startswith("warning: ")


def test_a_stale_report_is_no_verdict_even_to_a_user_who_may_not_read_nodes(cluster, namespace, run):
    add(cluster, "gpu-0", path="unknown", reason="Stale")
    add(cluster, "gpu-1")
    limited = user_of(cluster, namespace, "gpurdmacapabilities")
    for env in ({}, limited):
        code, output, errors = run("explain", "gpu-0", **env)
        assert (code, output.splitlines()[0], "Silent" in errors) == (3, "gpu-0: unknown (Stale)", True)
    code, _, errors = run("explain", "gpu-1", **limited)
    assert (code, "you may not read the Node gpu-1" in errors) == (0, True)


def test_one_report_nested_beyond_pythons_default_does_not_hide_the_fleet(cluster, run):
    add(cluster, "deep")
    add(cluster, "other")
    with deeply_nested(cluster, "deep"):
        code, output, errors = run("status")
    assert (code, errors) == (0, "")
    assert output.startswith("2 nodes, 2 capable")


def test_silence_is_measured_by_the_servers_clock_and_not_by_ours(cluster, run):
    add(cluster, "gpu-0")
    with Proxy(cluster) as proxy:
        kubeconfig = str(cluster.write_kubeconfig("clock", {"token": cluster.admin_token}, proxy.url))

        def silent(clock_error, stale_after):
            proxy.clock_error = clock_error
            shown = run("status", "-ojson", f"--stale-after={stale_after}", KUBECONFIG=kubeconfig)[1]
            return bool(json.loads(shown)["silent"])

        # By this machine's clock, the first is overdue and the second is not.
        assert (silent(-7200, "1ms"), silent(7200, "1h")) == (False, True)


def test_status_of_named_nodes_and_of_one_jobs_nodes(cluster, namespace, run):
    for number in range(3):
        add(cluster, f"gpu-{number}")
    assert json.loads(run("status", "gpu-0", "node/gpu-2", "-ojson")[1])["paths"] == {
        "dmabuf": ["gpu-0", "gpu-2"]
    }
    for name, place in {
        "a": {"nodeName": "gpu-1"},
        "b": {"nodeName": "left"},
        "c": {"schedulerName": "none"},
    }.items():
        spec = {"containers": [{"name": "job", "image": "none"}], **place}
        pod = {"metadata": {"name": name, "labels": {"job": namespace, "rank": name}}, "spec": spec}
        cluster.request("POST", f"/api/v1/namespaces/{namespace}/pods", pod)
    code, output, errors = run("status", "--pods", f"job={namespace}", "-ojson")
    assert (code, json.loads(output)["paths"]) == (0, {"dmabuf": ["gpu-1"]})
    assert errors == "warning: 1 pod of 3 not yet on a node\nwarning: there is no node named left\n"
    assert "is on a node yet" in run("status", "--pods", "rank=c", "-n", namespace)[2]
    assert "no pod matches" in run("status", "--pods", f"job={namespace}", "-n", "default")[2]


def test_diff_of_kubectls_list_and_the_cluster(cluster, run, tmp_path):
    for name in ("same", "broken", "rebooted"):
        add(cluster, name)
    cluster.add_node("cpu-0")
    (tmp_path / "before").write_text(cluster.kubectl("get", "capability", "-ojson"))
    assert run("diff", "before") == (0, "3 nodes, 0 changed, 0 worse\n", "")
    publish(cluster, "broken", "broken")
    cluster.request("PATCH", f"{NODES}/rebooted/status", {"status": {"nodeInfo": {"bootID": "next"}}})
    code, output, _ = run("diff", "before", "-ojson")
    assert (code, json.loads(output)["worse"]) == (1, ["broken", "rebooted"])


def test_a_pools_settings_make_a_config_map_that_the_cluster_takes(cluster, namespace, run, tmp_path):
    for name in ("amd-0", "amd-1", "new"):
        cluster.add_node(name, {"pool": "amd"})
    for name in ("amd-0", "amd-1"):
        publish(cluster, name)
        status = {"status": judge(AMD_DMABUF_ONLY).to_json()}
        cluster.request("PATCH", f"{REPORTS}/{name}/status", status)
    add(cluster, "other")
    code, output, errors = run("explain", "-l", "pool=amd", "--env", "libfabric", "-o", "configmap")
    assert (code, "there is no present report of new" in errors) == (3, True)
    (tmp_path / "map").write_text(output)
    cluster.kubectl("apply", "-n", namespace, "-f", str(tmp_path / "map"))
    stored = cluster.get(f"/api/v1/namespaces/{namespace}/configmaps/gpurdma-libfabric")
    assert stored["data"] == {"FI_HMEM_ROCR_USE_DMABUF": "1"}
    # kubectl reads a bare y as true.
    env = run("explain", "amd-0", "--env", "ucx", "-o", "yaml")[1]
    pod = "{apiVersion: v1, kind: Pod, metadata: {name: job}, spec: {containers: [{name: a, image: a, env: ENV}]}}"
    manifest = yaml.safe_dump(yaml.safe_load(pod)).replace(" ENV\n", "\n" + textwrap.indent(env, "    "))
    made = cluster.kubectl("create", "-n", namespace, "--dry-run=server", "-ojson", "-f-", input=manifest)
    assert json.loads(made)["spec"]["containers"][0]["env"] == [
        {"name": "UCX_ROCM_COPY_DMABUF", "value": "y"}
    ]
    code, output, errors = run("explain", "-l", "pool", "--env", "libfabric", "-o", "configmap")
    assert (code, output, "is unset on other but 1 on amd-0, amd-1" in errors) == (2, "", True)


def test_wide_columns_and_kubectls_completion(cluster, command):
    add(cluster, "gpu-0")
    assert "DRIVER" not in cluster.kubectl("get", "capability")
    header, row = cluster.kubectl("get", "capability", "-owide").splitlines()
    assert (header.split()[-2:], row.split()[-2:]) == (
        ["DRIVER", "KERNEL"],
        ["580.95.05", "6.8.0-51-generic"],
    )
    for words, offered in ((["st"], "status"), (["--context", "lab", "status", ""], "gpu-0")):
        completing = command(*words, before=["__complete"])
        assert completing.communicate(timeout=60)[0].split() == [offered, ":0"]
