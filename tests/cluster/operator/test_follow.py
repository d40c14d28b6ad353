"""`Client.follow` against the real API server, with a proxy for its faults."""

from functools import partial

import pytest

from gpurdma.kube.api import NODES, ApiError, named
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import from_kubeconfig
from tests.lab.proxy import Proxy


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster) as running:
        yield running


@pytest.fixture
def client(cluster, proxy):
    kubeconfig = cluster.write_kubeconfig("proxied", {"token": cluster.admin_token}, url=proxy.url)
    return Client(partial(from_kubeconfig, [kubeconfig], None), attempts=1)


def test_it_gives_what_is_there_and_then_each_change_through_an_outage(cluster, proxy, client):
    for name in ("a", "other"):
        cluster.add_node(name)
    codes = iter([503])
    proxy.rule = lambda _: next(codes, None)
    changes = ((name, node is not None) for name, node in client.follow(NODES, ["a", "b"], seconds=30))
    assert [next(changes), next(changes)] == [("a", True), ("b", False)]
    for name in ("another", "b"):
        client.request("POST", NODES, {"metadata": {"name": name}})
    client.request("DELETE", named(NODES, "a"))
    assert [next(changes), next(changes)] == [("b", True), ("a", False)]


@pytest.mark.parametrize(("code", "seconds"), [(403, 600), (503, 2)])
def test_it_raises_a_refusal_and_an_outage_that_lasts_to_the_end(proxy, client, code, seconds):
    proxy.rule = lambda _: code
    with pytest.raises(ApiError, match=f"lab {code}"):
        list(client.follow(NODES, ["a"], seconds=seconds))
