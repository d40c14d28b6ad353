"""The synchronous client against the real API server, with a proxy for its faults."""

import base64
import itertools
import json
import shutil
import socket
from functools import partial

import pytest

from gpurdma.kube import client as api
from gpurdma.kube.api import NODES, ApiError, named
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError, from_kubeconfig, from_pod
from tests.lab.certificates import Authority
from tests.lab.proxy import Proxy


def client_for(kubeconfig, **options):
    return Client(partial(from_kubeconfig, [kubeconfig], None), **options)


def name_of(item):
    return item["metadata"]["name"]


@pytest.fixture
def proxied(cluster, proxy):
    return cluster.write_kubeconfig("proxied", {"token": cluster.admin_token}, url=proxy.url)


def test_a_client_certificate_is_presented(cluster):
    cluster.add_node("a")
    assert name_of(client_for(cluster.kubelet_kubeconfig("a")).get(named(NODES, "a"))) == "a"


def test_a_server_signed_by_another_authority_is_refused(cluster, tmp_path):
    config = json.loads(cluster.kubeconfig.read_text())
    other = base64.b64encode(Authority(tmp_path).certificate.read_bytes()).decode()
    config["clusters"][0]["cluster"]["certificate-authority-data"] = other
    (tmp_path / "config").write_text(json.dumps(config))
    with pytest.raises(ClusterError, match="certificate is not trusted"):
        client_for(tmp_path / "config", attempts=1).get(NODES)
    config["clusters"][0]["cluster"] = {"server": cluster.url, "insecure-skip-tls-verify": True}
    (tmp_path / "config").write_text(json.dumps(config))
    assert client_for(tmp_path / "config").get(NODES)["items"] == []


def test_in_a_pod_the_token_is_read_for_each_request(cluster, tmp_path):
    shutil.copy(cluster.authority.certificate, tmp_path / "ca.crt")
    client = Client(partial(from_pod, cluster.address, str(cluster.port), tmp_path))
    for token, code in (("expired", 401), (cluster.token("default", "default"), 403)):
        (tmp_path / "token").write_text(token)
        with pytest.raises(ApiError) as refusal:
            client.get(NODES)
        assert refusal.value.code == code
    (tmp_path / "token").write_text(cluster.admin_token + "\n")
    assert client.get(NODES)["items"] == []


def test_429_and_5xx_are_tried_again_and_a_refusal_is_not(proxy, proxied):
    codes = iter([429, 503, None, 403, 500, 500, 500])
    proxy.rule = lambda _: next(codes)
    client = client_for(proxied)
    assert client.get(NODES)["items"] == []
    for code in (403, 500):
        with pytest.raises(ApiError, match=f"lab {code}"):
            client.get(NODES)
    assert len(proxy.requests) == 7


def test_a_list_starts_again_when_its_snapshot_is_gone(cluster, proxy, proxied, monkeypatch):
    monkeypatch.setattr(api, "_PAGE", 2)
    for name in "abcde":
        cluster.add_node(name)
    count = itertools.count()
    proxy.rule = lambda request: 410 if next(count) == 1 else None
    assert client_for(proxied).collect(NODES, name_of)[0] == list("abcde")
    assert ["continue" in request.query for request in proxy.requests] == [False, True, False, True, True]


@pytest.mark.parametrize(
    ("fault", "message"),
    [(Proxy.mute_watches, "did not answer in time"), (partial(Proxy.end_watches, code=410), "lab 410")],
)
def test_a_watch_that_goes_silent_or_expires_is_an_error(cluster, proxy, proxied, fault, message):
    _, version = client_for(cluster.kubeconfig).collect(NODES, name_of)
    cluster.add_node("a")
    events = client_for(proxied, timeout=1).watch(NODES, {}, version, seconds=2)
    assert next(events)[0] == "ADDED"
    fault(proxy, NODES)
    with pytest.raises(ClusterError, match=message):
        list(events)


def test_a_server_that_never_answers_times_out(cluster):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        config = cluster.write_kubeconfig("mute", {}, url=f"https://127.0.0.1:{mute.getsockname()[1]}")
        with pytest.raises(ClusterError, match=r"cannot reach the cluster at .*: it did not answer in time"):
            client_for(config, timeout=0.2, attempts=1).get(NODES)
