import json

from tests.lab import agent_process
from tests.lab.api import REPORTS
from tests.lab.proxy import Proxy
from tests.lab.publishing import publish
from tests.lab.waiting import wait_for


def request_of(cluster, name):
    return cluster.get(f"{REPORTS}/{name}").get("spec", {}).get("probeRequest")


def test_it_waits_for_a_real_agent_and_exits_by_the_new_verdict(cluster, run, tmp_path):
    node = agent_process.AgentNode(cluster, tmp_path, cluster.admin_token, "gpu-0")
    with node.start():
        node.await_status("path", "dmabuf")
        assert run("reprobe", "gpu-0", "--wait") == (0, "gpu-0  dmabuf     Verified\n", "")
        node.standins.set(processes=1)
        probed = node.status["lastProbeTime"]
        assert run("reprobe", "gpu-0", "--wait")[:2] == (
            3,
            "gpu-0  dmabuf     Verified; 1 GPU in use, so not tested again\n",
        )
        assert node.status["lastProbeTime"] == probed
        node.standins.set(processes=None, context="crash")
        code, output, _ = run("reprobe", "gpu-0", "--wait")
        assert (code, "1 GPU could not be tested" in output) == (3, True)
        node.standins.set(context=None, dmabuf="corrupt", peermem="corrupt")
        assert run("reprobe", "gpu-0", "--wait")[:2] == (
            1,
            "gpu-0  none       DataCorrupted; unhealthy: DataCorrupted\n",
        )


def test_a_canary_that_got_slower_fails_every_gate_until_it_is_relearnt(cluster, run, tmp_path):
    node = agent_process.AgentNode(cluster, tmp_path, cluster.admin_token, "gpu-0")
    cluster.request("PATCH", "/api/v1/nodes/gpu-0", {"metadata": {"labels": {"canary": "yes"}}})
    cluster.add_node("other")
    publish(cluster, "other")
    with node.start():
        node.await_status("healthy", True)
        (tmp_path / "before.json").write_text(json.dumps(cluster.get(REPORTS)))
        publish(cluster, "other", "broken")
        assert run("diff", "before.json", "-l", "canary=yes")[0] == 0
        node.tree.port("mlx5_0", active=True, gbps=200)
        assert [run("reprobe", "gpu-0", "--wait", *more)[0] for more in ([], ["--strict"])] == [0, 1]
        assert run("status", "gpu-0", "--strict")[0] == 1
        code, output, _ = run("diff", "before.json", "-l", "canary=yes", "-ojson")
        assert (code, json.loads(output)["worse"]) == (1, ["gpu-0"])
        assert run("reprobe", "gpu-0", "--relearn", "--wait", "--strict")[0] == 0
        assert node.status["baseline"]["rails"][0]["gbps"] == 200


def test_an_old_verdict_is_no_answer(cluster, run):
    for name in ("paused", "silent", "unreported"):
        cluster.add_node(name, {"pool": "gpu"})
    for name in ("paused", "silent"):
        publish(cluster, name)
    cluster.request("PATCH", f"{REPORTS}/paused", {"spec": {"paused": True}})
    code, output, _ = run("reprobe", "-l", "pool=gpu", "--wait", "--timeout=1s", "-ojson")
    assert (code, [answer["result"] for answer in json.loads(output)]) == (
        3,
        ["paused", "timed out", "no report"],
    )


def test_without_wait_it_only_asks_and_a_mistyped_name_asks_nobody(cluster, run):
    cluster.add_node("gpu-0")
    publish(cluster, "gpu-0")
    assert run("reprobe", "gpu-0", "gpu-O")[0] == 2
    assert not request_of(cluster, "gpu-0")
    assert run("reprobe", "node/gpu-0") == (0, "gpu-0  requested\n", "")
    assert request_of(cluster, "gpu-0")


def test_answers_arrive_across_a_broken_watch_and_a_later_request(cluster, command):
    for name in ("a", "b"):
        cluster.add_node(name)
        publish(cluster, name)
    with Proxy(cluster) as proxy:
        kubeconfig = cluster.write_kubeconfig("proxied", {"token": cluster.admin_token}, proxy.url)
        process = command("reprobe", "a", "b", "--wait", "--kubeconfig", kubeconfig)
        wait_for(lambda: any(request.is_watch for request in proxy.requests))
        publish(cluster, "a", "peermem", observedProbeRequest=request_of(cluster, "a"))
        assert process.stdout.readline().split()[:2] == ["a", "peermem"]
        proxy.end_watches(REPORTS, 410)
        cluster.request("PATCH", f"{REPORTS}/b", {"spec": {"probeRequest": "someone else's"}})
        publish(cluster, "b", observedProbeRequest="someone else's")
        output, _ = process.communicate(timeout=60)
    assert (process.returncode, output.splitlines()[-1]) == (0, "2 nodes: 1 peermem, 1 dmabuf")


def test_under_429s_it_says_which_nodes_it_asked(cluster, run):
    for name in ("a", "b", "c"):
        cluster.add_node(name, {"pool": "gpu"})
        publish(cluster, name)
    with Proxy(cluster) as proxy:
        proxy.rule = lambda request: 429 if request.path == f"{REPORTS}/b" else None
        kubeconfig = cluster.write_kubeconfig("busy", {"token": cluster.admin_token}, proxy.url)
        code, output, _ = run(
            "reprobe", "-l", "pool=gpu", "--timeout=2s", "-ojson", "--kubeconfig", kubeconfig
        )
    assert (code, [answer["result"] for answer in json.loads(output)]) == (
        2,
        ["requested", "not asked", "requested"],
    )
    assert [bool(request_of(cluster, name)) for name in "abc"] == [True, False, True]
