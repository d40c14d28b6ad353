"""`kubectl gpurdma check`, with no more rights than the chart's role for it."""

import json
import signal
from xml.etree import ElementTree

import pytest
import yaml

from tests.lab.api import CHECKS, REPORTS
from tests.lab.chart import CHART
from tests.lab.processes import Process
from tests.lab.proxy import Proxy
from tests.lab.reports import example
from tests.lab.rig import GPURDMA, gpurdma
from tests.lab.waiting import wait_for

pytestmark = pytest.mark.usefixtures("operator")

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture(scope="module")
def roles(control_plane):
    only = "--show-only=templates/user-roles.yaml"
    control_plane.kubectl("apply", "-f-", input=control_plane.helm("template", "gpurdma", CHART, only))
    surroundings = {}
    for role in ("gpurdma-checker", "gpurdma-viewer"):
        control_plane.service_account("default", role)
        binding = ("clusterrolebinding", role, f"--clusterrole={role}", f"--serviceaccount=default:{role}")
        control_plane.kubectl("create", *binding)
        control_plane.await_served(CHECKS, control_plane.token("default", role))
        surroundings[role] = {"KUBECONFIG": str(control_plane.kubeconfig_for("default", role))}
    return surroundings


def test_each_format_names_the_rail_and_its_cause(cluster, agents, roles):
    status = example("dmabuf", 2).to_json()
    status["nics"][1] |= {"guid": "a088:c203:00e4:1f2a", "firmware": "28.39<&|\x1b"}
    status["gpus"][1]["serial"] = "1654123009871"
    cluster.kubectl(
        "patch",
        "capability/gpu-2",
        "--subresource=status",
        "--type=merge",
        "-p",
        json.dumps({"status": status}),
    )
    agents.fabric.faults["gpu-2", "mlx5_1"] = "shaped"
    done = gpurdma("check", "-l", "rack=r9", "--expect=gpus=2", env=roles["gpurdma-checker"])
    print(done.stderr, done.stdout)
    assert done.returncode == 1
    assert "Round 1: joining like rails, in 2 pairs of nodes." in done.stderr
    assert "gpu-2  Failed    391 97X" in done.stdout
    assert "error: LowBandwidth" in done.stdout
    assert cluster.get(f"{REPORTS}/gpu-2")["spec"]["failedCheck"]["code"] == "LowBandwidth"

    def shown(output):
        again = gpurdma(
            "check", "--show", done.stdout.partition(":")[0], "-o", output, env=roles["gpurdma-viewer"]
        )
        assert (again.returncode, again.stderr) == (1, "")
        return again.stdout

    swap = [{"op": "replace", "path": "/status/nics/1/guid", "value": "the:new:part"}]
    cluster.kubectl(
        "patch", "capability/gpu-2", "--subresource=status", "--type=json", "-p", json.dumps(swap)
    )
    assert json.loads(shown("json")) == yaml.safe_load(shown("yaml"))
    row = r"| gpu-2 | mlx5_1 | LowBandwidth | 97 | 0000:23:01.0 | a088:c203:00e4:1f2a |"
    row += r" 28.39\<\&\|\\x1b | 0000:23:00.0 | 1654123009871 |"
    assert row in shown("markdown").splitlines()
    suites = ElementTree.fromstring(shown("junit"))
    assert [suites.get(count) for count in ("tests", "failures", "errors")] == ["13", "3", "0"]
    rail = suites.find("testsuite[@name='gpu-2']/testcase[@name='mlx5_1']")
    assert rail.find("failure").get("type") == "LowBandwidth"
    assert "Firmware: 28.39<&|\\x1b" in rail.find("system-out").text


@pytest.mark.parametrize(
    ("nodes", "code", "errors"), [(["gpu-0", "node/gpu-1"], 0, "0"), (["gpu-0"], 3, "4")]
)
def test_only_a_whole_pass_exits_0_or_reads_as_one(agents, roles, nodes, code, errors):
    done = gpurdma("check", *nodes, "--mode=reach", "-o", "junit", env=roles["gpurdma-checker"])
    assert (done.returncode, ElementTree.fromstring(done.stdout).get("errors")) == (code, errors)


@pytest.mark.parametrize(
    ("role", "arguments", "words"),
    [
        ("checker", [], "name the nodes"),
        ("checker", ["gpu-0", "gpu-9"], "there is no node named gpu-9"),
        ("checker", ["-l", "rack=r10"], "no node matches rack=r10"),
        ("checker", ["gpu-0", "--expect=gpu=8"], "'gpu' is no expectation"),
        ("checker", ["--show=nightly"], "there is no check named nightly"),
        ("checker", ["--show=nightly", "--no-mark-nodes"], "takes none of a new one's settings"),
        ("checker", ["--show=nightly", "--cross-rails"], "takes none of a new one's settings"),
        ("checker", ["gpu-0", "--service-level=16"], "--service-level"),
        ("checker", ["gpu-0", "--pods=job-name=train"], "choose the nodes in one way"),
        ("viewer", ["gpu-0"], "may not create gpurdmachecks"),
    ],
)
def test_a_wrong_call_makes_no_check(cluster, roles, role, arguments, words):
    cluster.add_node("gpu-0")
    done = gpurdma("check", *arguments, env=roles[f"gpurdma-{role}"])
    assert (done.returncode, done.stdout, cluster.get(CHECKS)["items"]) == (2, "", [])
    assert words in done.stderr


@pytest.mark.parametrize(("flag", "marks"), [("--mark-nodes", True), ("--no-mark-nodes", False)])
def test_either_flag_reaches_the_check(cluster, roles, flag, marks):
    cluster.add_node("gpu-0")
    done = gpurdma("check", "gpu-0", flag, "-o", "json", env=roles["gpurdma-checker"])
    assert json.loads(done.stdout)["spec"]["markNodes"] is marks


def test_a_jobs_nodes_are_checked_with_its_settings(cluster, agents):
    for node in ("gpu-1", "gpu-3"):
        pod = {"metadata": {"name": f"train-{node}", "labels": {"job-name": "train"}}}
        pod["spec"] = {"nodeName": node, "containers": [{"name": "main", "image": "train"}]}
        cluster.request("POST", PODS, pod)
    agents.fabric.spine = lambda *_: True
    settings = ("--service-level=3", "--cross-rails", "--parallel=1", "--mode=reach")
    try:
        done = gpurdma(
            "check", "--pods=job-name=train", "-n", "default", *settings, "-o", "json", env=cluster.env
        )
    finally:
        cluster.kubectl("delete", "pods", "-l", "job-name=train", "--force")
    spec = json.loads(done.stdout)["spec"]
    assert (done.returncode, spec["nodeNames"]) == (0, ["gpu-1", "gpu-3"])
    assert (spec["serviceLevel"], spec["crossRails"], spec["parallel"]) == (3, True, 1)
    assert "Round 2: joining unlike rails" in done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGHUP], ids=lambda stop: stop.name)
def test_a_signal_deletes_the_check_and_its_tasks(cluster, checks, agents, roles, tmp_path, stop):
    agents.silent_at["gpu-0"] = "send"
    # A shell's background job inherits an ignored SIGINT, and one under nohup an ignored SIGHUP.
    arguments = ["env", "--default-signal", *GPURDMA, "check", "gpu-0", "gpu-1"]
    with Process(arguments, tmp_path / "log", roles["gpurdma-checker"]) as command:
        wait_for(lambda: agents.steps["send"] and "Round 1" in command.output())
        command.signal(stop)
        assert command.wait() == 130
    assert cluster.get(CHECKS)["items"] == []
    checks.await_no_task()


def test_a_request_whose_answer_was_lost_makes_no_second_check(cluster):
    def store_the_first_and_fail(request):
        if request.method == "POST" and len(proxy.writes()) == 1:
            cluster.request("POST", CHECKS, json.loads(request.body))
            return 504
        return None

    cluster.add_node("gpu-0")
    with Proxy(cluster) as proxy:
        proxy.rule = store_the_first_and_fail
        kubeconfig = cluster.write_kubeconfig("lossy", {"token": cluster.admin_token}, proxy.url)
        done = gpurdma("check", "gpu-0", "-o", "json", "--kubeconfig", kubeconfig)
    names = [check["metadata"]["name"] for check in cluster.get(CHECKS)["items"]]
    assert names == [json.loads(done.stdout)["metadata"]["name"]]
