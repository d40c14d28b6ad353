"""What befalls the agent's report and its way to the API server."""

import itertools
import json

import pytest

from tests.lab import agent_process
from tests.lab.api import NODES, REPORTS
from tests.lab.waiting import wait_for


def test_steady_state_is_one_small_write_a_heartbeat_and_a_watch_on_one_object(node, proxy):
    node.start("--heartbeat-interval=1s", url=proxy.url)
    node.await_status("path", "dmabuf")
    settled = len(proxy.writes())
    wait_for(lambda: len(proxy.writes()) >= settled + 2)
    for write in proxy.writes()[settled:]:
        assert (write.method, write.path) == ("PATCH", f"{REPORTS}/{node.name}/status")
        assert list(json.loads(write.body)["status"]) == ["lastHeartbeatTime"]
    lists = [request.query["fieldSelector"] for request in proxy.requests if request.query]
    assert lists == [f"metadata.name={node.name}"] * 2


def test_retries_that_meet_the_same_obstacle_write_nothing(node, proxy):
    node.standins.set(context=2)
    node.start("--heartbeat-interval=100h", "--stale-after=200h", url=proxy.url)
    node.await_status("path", "unknown")
    wait_for(lambda: "export" in node.status["gpus"][0])
    writes, tries = len(proxy.writes()), node.contexts_made
    wait_for(lambda: node.contexts_made >= tries + 3)
    assert len(proxy.writes()) == writes


def test_a_deleted_report_is_published_again_without_a_probe(node, history, cluster):
    node.start()
    node.await_label("dmabuf")
    cluster.request("DELETE", f"{REPORTS}/{node.name}")
    node.await_status("path", "dmabuf")
    assert (node.contexts_made, history.paths(node.name)) == (1, [None, "dmabuf"])


def test_a_verdict_that_was_marked_stale_is_restored(node, cluster):
    node.start()
    node.await_status("path", "dmabuf")
    marked = {"status": {"path": "unknown", "reason": "Stale", "dmabuf": None}}
    cluster.request("PATCH", f"{REPORTS}/{node.name}/status", marked)
    node.await_status("dmabuf", True)


def test_a_node_made_again_gets_a_report_of_its_own(node, history, cluster):
    node.start("--heartbeat-interval=1s")
    node.await_label("dmabuf")
    cluster.request("DELETE", f"{NODES}/{node.name}")
    wait_for(lambda: "there is no node named" in node.log.read_text())
    uid = node.register()["metadata"]["uid"]
    node.await_label("dmabuf")
    assert [
        owner["uid"] for owner in cluster.get(f"{REPORTS}/{node.name}")["metadata"]["ownerReferences"]
    ] == [uid]


def test_an_earlier_nodes_report_is_taken_over_without_its_verdict_or_its_pause(node, history, cluster):
    node.start()
    node.await_label("dmabuf")
    node.stop()
    # The finalizer stands for a garbage collector that is behind.
    held = {"metadata": {"finalizers": ["example.com/hold"]}, "spec": {"paused": True}}
    cluster.request("PATCH", f"{REPORTS}/{node.name}", held)
    try:
        cluster.request("DELETE", f"{NODES}/{node.name}")
        node.register()
        node.tree.nvidia_driver("590.1.2")
        node.standins.set(dmabuf="corrupt", peermem="corrupt")
        node.start()
        node.await_label("none")
        assert history.paths(node.name) == [None, "dmabuf", None, "none"]
    finally:
        cluster.request("PATCH", f"{REPORTS}/{node.name}", {"metadata": {"finalizers": None}})


def test_a_token_that_rotates_is_picked_up(node, history, proxy, cluster):
    node.start(url=proxy.url)
    node.await_label("dmabuf")
    # The proxy plays the first token's expiry. What the file holds then is refused by the server itself.
    node.token_file.write_text("not valid")
    codes = iter([401])
    proxy.rule = lambda request: next(codes, None)
    node.tree.port("mlx5_0", active=False)
    wait_for(lambda: "Unauthorized" in node.log.read_text())
    assert node.status["path"] == "dmabuf"
    node.token_file.write_text(cluster.token(agent_process.NAMESPACE, agent_process.ACCOUNT))
    node.await_label("none")
    assert history.paths(node.name) == [None, "dmabuf", "none"]


@pytest.mark.parametrize("fault", ["mute", 410])
def test_a_request_gets_through_a_watch_that_went_silent_or_expired(node, proxy, fault):
    node.start("--watch-timeout=1s" if fault == "mute" else "--watch-timeout=5m", url=proxy.url)
    node.await_status("path", "dmabuf")
    wait_for(lambda: any(request.is_watch and request.status for request in proxy.requests))
    proxy.mute_watches(REPORTS)
    node.ask(probeRequest="1")
    if fault != "mute":
        proxy.end_watches(REPORTS, fault)
    node.await_status("observedProbeRequest", "1")


def test_refusals_and_an_outage_delay_a_change_and_lose_nothing(node, history, proxy, cluster):
    node.start(url=proxy.url)
    node.await_label("dmabuf")
    codes = itertools.chain([429, 500, 503, 502], itertools.repeat(None))
    proxy.rule = lambda request: next(codes) if request.is_write else None
    node.tree.port("mlx5_0", active=False)
    node.await_label("none")

    cluster.stop_api_server()
    node.tree.port("mlx5_0", active=True)
    wait_for(lambda: "cannot reach the cluster" in node.log.read_text())
    node.await_looks(2)
    cluster.start_api_server()
    node.await_label("dmabuf")
    assert history.paths(node.name) == [None, "dmabuf", "none", "dmabuf"]


def test_a_report_that_the_server_refuses_goes_without_its_detail_and_says_so(node, history):
    node.start("--heartbeat-interval=1s")
    node.await_label("dmabuf")
    node.tree.file("sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error", str(2**63))
    wait_for(lambda: "errorCounters" in node.status["nics"][0])
    # No integer of the CRD holds this.
    abi = (node.tree.sys / "class/infiniband_verbs/uverbs0").resolve() / "abi_version"
    abi.write_text(str(2**64))
    node.tree.port("mlx5_0", active=False)
    node.await_label("none")
    refused = node.status["findings"][-1]
    assert (refused["code"], "verbsABI" in refused["message"], "nics" in node.status) == (
        "ReportRefused",
        True,
        False,
    )
    abi.write_text("1")
    wait_for(lambda: "nics" in node.status and "refusal" not in node.status)
    assert history.paths(node.name) == [None, "dmabuf", "none"]


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--root=/nowhere", "/nowhere/sys is missing"),
        ("--health-file=/nowhere/alive", "cannot touch the health file /nowhere/alive"),
        ("--node-name=$(NODE_NAME)", "cannot be the name of a node"),
        ("--heartbeat-interval=2h", "must be shorter than --stale-after"),
    ],
)
def test_a_wrong_call_ends_with_one_line(node, flag, cause):
    agent = node.start(flag)
    assert agent.wait() == 2
    (line,) = agent.output().splitlines()
    assert cause in line
