"""The operator reads Nodes as protobuf and skims reports. Neither may change what it sees."""

import asyncio
import contextlib
import json
from typing import get_args

import pytest

from gpurdma.controller.labels.views import STATUS_KEYS, view_node, view_report
from gpurdma.kube.async_client import SLIM_NODES, AsyncClient
from gpurdma.kube.client import NODES, REPORTS, ApiError
from gpurdma.kube.credentials import find_credentials
from gpurdma.kube.parsing import skimmer
from tests.lab.reports import Example
from tests.lab.waiting import wait_until_equal

STARTUP = {"key": "starting", "effect": "NoSchedule"}
OTHER = {"key": "other", "value": "x", "effect": "NoExecute", "timeAdded": "2020-01-02T03:04:05Z"}


def in_session(kubeconfig, work):
    async def run():
        async with AsyncClient(lambda: find_credentials(kubeconfig)) as session:
            return await work(session)

    return asyncio.run(run())


async def listed(session):
    return [node async for page in session.pages(NODES, accept=SLIM_NODES) for node in page["items"]]


async def watched(session, version, count):
    events = session.watch(NODES, {}, version, 30, lambda: None, SLIM_NODES)
    async with contextlib.aclosing(events):
        return [(await anext(events))["object"] for _ in range(count)]


def views(nodes):
    return {node["metadata"]["name"]: view_node(node, "starting", None, 0) for node in nodes}


def test_a_node_looks_the_same_as_from_json(cluster):
    cluster.add_node("plain")
    cluster.add_node("labelled", {"gpurdma.io/path": "dmabuf", "gpurdma.io/empty": ""}, boot_id="böot")
    cluster.add_node("upgrading", {"nvidia.com/gpu.deploy.client": "paused"})
    cluster.add_node("new", taints=[OTHER, STARTUP])
    cluster.add_node("stamped", taints=[STARTUP | {"timeAdded": "2021-01-01T00:00:00Z"}])
    version = cluster.get(NODES)["metadata"]["resourceVersion"]
    cluster.kubectl("annotate", "nodes", "--all", "note=changed")
    expected = views(cluster.get(NODES)["items"])

    for work in (listed, lambda session: watched(session, version, len(expected))):
        nodes = in_session(cluster.kubeconfig, work)
        assert views(nodes) == expected
        assert not any("capacity" in node["status"] for node in nodes), "the server sent JSON"


def test_a_skimmed_report_looks_the_same_as_a_whole_one(scene):
    for kind in get_args(Example):
        scene.add(kind, kind=kind)
    whole = scene.plane.get(REPORTS)

    skimmed = skimmer(STATUS_KEYS)(json.dumps(whole))

    assert skimmed != whole
    for one, other in zip(skimmed["items"], whole["items"], strict=True):
        assert view_report(one, None, 2e9) == view_report(other, None, 2e9)


def test_the_servers_refusals_keep_their_code_and_words(cluster):
    with pytest.raises(ApiError, match='cannot list resource "nodes"') as forbidden:
        in_session(cluster.kubeconfig_for("default", "default"), listed)
    cluster.add_node("a")
    cluster.stop_api_server()
    cluster.start_api_server()
    with pytest.raises(ApiError, match="too old resource version") as expired:
        in_session(cluster.kubeconfig, lambda session: watched(session, "1", 1))
    assert (forbidden.value.code, expired.value.code) == (403, 410)


@pytest.mark.parametrize("json_only", [False, True])
def test_other_taints_stay_whole_in_either_encoding(scene, json_only):
    scene.proxy.json_only = json_only
    scene.add("listed")
    scene.start_idle("--startup-taint=starting")
    scene.add("watched")

    for name in ("listed", "watched"):
        scene.plane.request("PATCH", f"{NODES}/{name}", {"spec": {"taints": [OTHER, STARTUP]}})
        wait_until_equal(lambda name=name: scene.node(name)["spec"]["taints"], [OTHER])
        assert scene.history.paths(name) == [None, "dmabuf"]
