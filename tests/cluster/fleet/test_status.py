import json
import os
import pty
import re

import yaml

from tests.lab.api import NODES
from tests.lab.publishing import deeply_nested, publish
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
    cluster.request("PATCH", f"{NODES}/gpu-0/status", {"status": {"nodeInfo": {"bootID": "next"}}})
    assert "No report since the node rebooted" in run("explain", "gpu-0")[2]


def test_one_report_nested_beyond_pythons_default_does_not_hide_the_fleet(cluster, run):
    add(cluster, "deep")
    add(cluster, "other")
    with deeply_nested(cluster, "deep"):
        code, output, errors = run("status")
    assert (code, errors) == (0, "")
    assert output.startswith("2 nodes, 2 capable")
