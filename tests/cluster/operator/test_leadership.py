"""Two replicas under a Lease."""

import signal

import pytest

from tests.lab.operator_process import NAMESPACE
from tests.lab.proxy import Proxy
from tests.lab.publishing import publish
from tests.lab.waiting import wait_for

LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
LEASE = f"{LEASES}/gpurdma-operator"


def fleet_writes(proxy):
    return [write for write in proxy.writes() if not write.path.startswith(LEASES)]


@pytest.fixture
def pair(scene):
    """The leader, which goes through the scene's proxy, and the standby with a proxy of its own."""

    def start(duration):
        flags = ("--leader-elect", f"--namespace={NAMESPACE}", f"--lease-duration={duration}")
        leader = scene.start_idle(*flags)
        proxy = scene.enter_context(Proxy(scene.plane))
        standby = scene.start(*flags, kubeconfig=scene.kubeconfig(proxy.url))
        wait_for(lambda: standby.get("/readyz")[0] == 200)
        return leader, standby, proxy

    return start


def test_one_writes_and_on_sigterm_hands_the_lease_over(scene, pair):
    scene.add("a")
    leader, standby, standby_proxy = pair("15s")
    publish(scene.plane, "a", "peermem")
    scene.await_path("a", "peermem")
    assert standby_proxy.writes() == []
    assert (standby.metric("gpurdma_leader"), standby.samples("gpurdma_nodes")) == (0, {})

    assert leader.terminate() == 0
    assert b'"holderIdentity":""' in scene.proxy.writes(LEASE)[-1].body
    publish(scene.plane, "a", "broken")

    scene.await_path("a", "none")
    assert scene.history.paths("a") == [None, "dmabuf", "peermem", "none"]
    assert scene.plane.get(LEASE)["spec"]["leaseTransitions"] == 1


def test_a_frozen_and_thawed_leader_writes_nothing_and_can_lead_again(scene, pair):
    scene.add("a")
    leader, standby, _ = pair("5s")
    leader.signal(signal.SIGSTOP)
    scene.proxy.requests[:] = [request for request in scene.proxy.requests if not request.is_write]
    # These wait in the frozen leader's sockets, and are long out of date when it wakes.
    scene.add("new", kind="peermem")
    for kind, path in (("broken", "none"), ("dmabuf", "dmabuf")):
        publish(scene.plane, "a", kind)
        scene.await_path("a", path)
    publish(scene.plane, "new", "broken")
    scene.await_path("new", "none")

    leader.signal(signal.SIGCONT)
    wait_for(lambda: leader.metric("gpurdma_leader") == 0)
    assert fleet_writes(scene.proxy) == []

    standby.terminate()
    publish(scene.plane, "a", "peermem")
    scene.await_path("a", "peermem")
    assert scene.history.paths("a") == [None, "dmabuf", "none", "dmabuf", "peermem"]
    assert scene.history.paths("new") == [None, "peermem", "none"]


def test_a_leader_that_cannot_renew_stops_writing_and_goes_on_when_it_can(scene):
    scene.add("a")
    leader = scene.start_idle("--leader-elect", f"--namespace={NAMESPACE}", "--lease-duration=3s")
    scene.proxy.rule = lambda request: 500 if request.path == LEASE else None
    # It tries every 0.4 s, and its claim is good for 2 s.
    wait_for(lambda: sum(request.status == 500 for request in scene.proxy.requests) > 6)

    publish(scene.plane, "a", "broken")
    wait_for(lambda: "the Lease is not held" in leader.output())
    assert scene.history.paths("a") == [None, "dmabuf"]

    scene.proxy.rule = lambda _: None
    scene.await_path("a", "none")
