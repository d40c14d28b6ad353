"""The call itself, against a real gRPC server."""

import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpurdma.kubelet import client as client_module
from gpurdma.kubelet.client import Kubelet
from gpurdma.model.allocations import Allocations
from tests.lab.pod_resources import StandInKubelet, field
from tests.lab.sysfs import gpu_address
from tests.lab.waiting import wait_for

FIRST = gpu_address(0)
RESTARTED = "the kubelet has restarted, and may not list its pods yet"


def test_a_gpu_is_held_from_when_it_is_given_until_its_pod_has_finished(kubelet, client):
    assert client.allocations() == Allocations(asked=True)
    kubelet.give("ml/trainer", f"GPU-{FIRST}")
    assert client.allocations() == Allocations(True, {FIRST: ["ml/trainer"]})
    kubelet.take_back("ml/trainer")
    assert client.allocations() == Allocations(asked=True)


def test_without_a_socket_nothing_is_started_or_loaded(tmp_path):
    program = """
import sys
from pathlib import Path
from gpurdma.kubelet.client import Kubelet
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print("started"))
print(Kubelet(Path("absent"), Path("."), 1).allocations())
print([name for name in ("grpclib", "google.protobuf", "pydantic", "kubernetes", "urllib3") if name in sys.modules])
"""
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert said.splitlines() == [str(Allocations()), "[]"]


def test_a_kubelet_that_hangs_leaves_every_gpu_in_use(tree, kubelet):
    kubelet.hang()
    answer = Kubelet(kubelet.folder, tree.root, 0.3).allocations()
    assert answer == Allocations(asked=True, problem="the kubelet did not answer within 0.3s")
    assert not answer.is_free(FIRST)


def test_a_rate_limit_is_named_and_ends(kubelet, client):
    kubelet.rate_limit()
    assert client.allocations().problem == "the kubelet answered RESOURCE_EXHAUSTED (rejected by rate limit)"
    kubelet.recover()
    assert client.allocations().is_free(FIRST)


@pytest.mark.parametrize(
    "nonsense",
    [b"\xff\xff no protobuf", field(9, "another message"), field(1, field(7, "no pod"))],
    ids=["no protobuf", "another message", "a pod with no name"],
)
def test_nonsense_is_no_empty_node(kubelet, client, nonsense):
    kubelet.answer_nonsense(nonsense)
    assert client.allocations() == Allocations(asked=True, problem="the kubelet's answer is no list of pods")


def test_a_server_that_speaks_no_grpc_is_no_empty_node(tree, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("kubelet.sock")
        listener.listen()

        def refuse():
            with listener.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=refuse, daemon=True).start()
        assert (
            Kubelet(tmp_path, tree.root, 30).allocations().problem
            == "the kubelet's socket broke off the call"
        )


def test_no_gpu_is_free_while_the_kubelet_restarts(tree):
    kubelet = StandInKubelet(tree.root / "kubelet")
    kubelet.give("ml/trainer", f"GPU-{FIRST}")
    client = Kubelet(kubelet.folder, tree.root, 30)
    with kubelet:
        before = client.allocations()
    assert client.allocations().problem == "the kubelet's socket cannot be reached (Connection refused)"
    kubelet.socket.unlink()
    assert client.allocations().problem == f"the kubelet's socket {kubelet.socket} is gone"
    # A new kubelet answers at once, and hears of its pods only later: first of the static ones, then of the rest.
    with StandInKubelet(kubelet.folder) as new:
        new.give("kube-system/static")
        assert client.allocations().problem == RESTARTED
    with StandInKubelet(kubelet.folder) as new:
        an_hour_ago = time.time() - 3600
        os.utime(new.socket, (an_hour_ago, an_hour_ago))
        assert client.allocations().problem == RESTARTED
        new.give("ml/trainer", f"GPU-{FIRST}")
        assert client.allocations() == before == Allocations(True, {FIRST: ["ml/trainer"]})


@pytest.mark.downloads
def test_a_driver_that_blocks_is_given_up_on(kubelet, tree, standins, monkeypatch):
    monkeypatch.setattr(client_module, "_OWN_SECONDS", 0)
    standins.set(nvml="hang")
    kubelet.give("ml/trainer", "MIG-0")
    problem = Kubelet(kubelet.folder, tree.root, 2).allocations().problem
    assert problem == "the kubelet's devices were not identified within 2s"


@pytest.mark.downloads
def test_a_driver_that_crashes_the_process_is_a_problem(kubelet, client, standins):
    standins.set(nvml="crash")
    kubelet.give("ml/trainer", "MIG-0")
    assert client.allocations().problem == "the process that asks the kubelet failed (exit status -11)"


def test_callers_that_wait_together_share_an_answer_but_not_one_begun_before_them(kubelet, client):
    kubelet.hang()
    with ThreadPoolExecutor(9) as threads:
        first = threads.submit(client.allocations)
        wait_for(lambda: kubelet.calls, "the first call")
        others = [threads.submit(client.allocations) for _ in range(8)]
        wait_for(lambda: all(other.running() for other in others), "the other callers")
        kubelet.recover()
        assert all(answer.result().is_free(FIRST) for answer in (first, *others))
    assert 2 <= kubelet.calls < 9
