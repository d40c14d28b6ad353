"""What befalls a machine, with the real agent, workers and operator, and every label that it ever had."""

import ctypes
import errno
import json
import os
import signal
from pathlib import Path

import pytest

from tests.lab.api import NODES
from tests.lab.pod_resources import StandInKubelet, describe_gpu
from tests.lab.shapes import stalling
from tests.lab.standins import play_rates
from tests.lab.waiting import wait_for

DRIVER_LABEL = "nvidia.com/gpu.deploy.client"
PTRACE_SEIZE = 0x4206
SYSTEM_DRIVER_MISMATCH = 803


def workers(agent):
    return [int(pid) for task in Path(f"/proc/{agent.pid}/task").iterdir() for pid in _children(task)]


def _children(task):
    try:
        return (task / "children").read_text().split()
    except OSError:
        return []


@pytest.mark.parametrize("node", [(2, 2)], indirect=True)
def test_a_restart_among_busy_gpus_opens_none_and_changes_nothing(node, history):
    agent = node.start()
    node.await_label("dmabuf")
    before, contexts = node.status, node.contexts_made
    assert contexts == 2
    node.standins.set(processes=1, used_mib=30_000)
    assert agent.terminate() == 0

    node.start("--heartbeat-interval=1s")
    node.await_heartbeat()
    node.await_looks()
    assert node.status | {"lastHeartbeatTime": None} == before | {"lastHeartbeatTime": None}
    node.ask(probeRequest="1")
    node.await_status("observedProbeRequest", "1")
    assert len(node.status["agent"]["spared"]) == 2
    assert node.contexts_made == contexts

    node.standins.set(processes=None, used_mib=None)
    wait_for(lambda: node.contexts_made == 2 * contexts, "the GPUs to be caught idle")
    assert history.paths(node.name) == [None, "dmabuf"]


def test_a_gpu_waits_for_the_end_of_its_pod_and_for_no_timer(node, history):
    with StandInKubelet(node.tree.root / "var/lib/kubelet/pod-resources") as kubelet:
        kubelet.give("ml/trainer", describe_gpu(node.tree.root, "0000:13:00.0"))
        node.start(pace=("--look-interval=100ms", "--retry-max=1h"))
        node.await_status("reason", "GpuBusy")
        assert (node.status["gpus"][0]["heldBy"], node.contexts_made) == (["ml/trainer"], 0)
        kubelet.take_back("ml/trainer")
        node.await_label("dmabuf")


@pytest.mark.parametrize("node", [(2, 1)], indirect=True)
def test_a_read_of_sysfs_that_hangs_fails_its_own_rail_and_stops_nothing(node, history):
    node.start("--timeout=5s", "--heartbeat-interval=1s")
    node.await_label("dmabuf")
    with stalling(node.tree.sys / "class/infiniband/mlx5_0/ports/1/state"):
        node.await_heartbeat()
        node.await_label("partial")
        assert [finding["code"] for finding in node.status["findings"]] == ["NicFaulty", "SysfsStalled"]
        node.tree.port("mlx5_1", active=False)
        node.await_label("none")
    node.await_label("partial")


def test_an_ecc_error_reaches_the_label_between_two_probes_and_opens_no_gpu(node, history):
    node.start("--heartbeat-interval=1s")
    node.await_label("dmabuf")
    node.standins.set(ecc_errors=1)
    node.await_label("none")
    assert (node.status["reason"], node.contexts_made) == ("GpuFaulty", 1)


def test_a_rail_that_dies_and_then_flaps_moves_the_label_as_little_as_it_must(node, history):
    node.start()
    node.await_label("dmabuf")
    for up, path in ((False, "none"), (True, "dmabuf")) * 2:
        node.tree.port("mlx5_0", active=up)
        node.await_label(path)
        # This port counts no drops, so each state must last until a reading has seen it.
        node.await_looks()
    node.tree.port("mlx5_0", active=False)
    wait_for(lambda: node.status["nics"][0].get("flapping"))
    node.await_label("dmabuf")
    paths = history.paths(node.name)
    for up in (True, False, True):
        node.tree.port("mlx5_0", active=up)
        node.await_looks()
    assert (history.paths(node.name), node.status["healthy"]) == (paths, False)
    node.start("--flap-hold=1s")
    wait_for(lambda: "watched" not in node.status)


def test_expectations_change_the_health_and_open_no_gpu(node):
    play_rates(node.tree, node.standins, gbps=390)
    node.start("--expect=gpus=8,gbps=400", "--no-bandwidth")
    node.await_status("path", "dmabuf")
    assert (node.status["healthy"], node.status["pairs"][0].get("bandwidth")) == (False, None)
    node.start("--expect=gpus=8", "--ignore-finding=NotAsExpected")
    node.await_status("healthy", True)
    assert (node.status["expect"], node.status["ignoredFindings"]) == ({"gpus": 8}, ["NotAsExpected"])
    assert node.contexts_made == 1


def test_a_failure_is_published_after_a_second_probe(node, history):
    node.start()
    node.await_label("dmabuf")
    node.standins.set(dmabuf=errno.EOPNOTSUPP)
    node.ask(probeRequest="1")
    node.await_label("peermem")
    assert (node.contexts_made, node.status["observedProbeRequest"]) == (3, "1")
    assert history.paths(node.name) == [None, "dmabuf", "peermem"]


def test_a_driver_upgrade_is_not_disturbed_and_ends_in_a_new_container(node, history):
    flags = ("--gpu-access=default", "--restart-after=1s")
    agent = node.start(*flags)
    node.await_label("dmabuf")
    node.label(DRIVER_LABEL, "paused-for-driver-upgrade")
    node.await_status("reason", "DriverChanging")
    node.tree.nvidia_driver("590.1.2")
    node.standins.set(init=SYSTEM_DRIVER_MISMATCH)
    node.await_looks()
    assert (node.contexts_made, node.status["reason"]) == (1, "DriverChanging")

    node.label(DRIVER_LABEL, "true")
    assert agent.wait() == 0
    assert node.status["reason"] == "GpuDriverMismatch"
    node.standins.set(init=None)
    node.start(*flags)
    node.await_label("dmabuf")
    assert node.status["gpus"][0]["driver"] == "590.1.2"
    assert history.paths(node.name) == [None, "dmabuf", None, "dmabuf"]


def test_it_reports_again_when_the_same_driver_comes_back(node, history):
    node.start()
    node.await_label("dmabuf")
    node.label(DRIVER_LABEL, "false")
    node.await_label(None)
    node.await_looks()
    node.label(DRIVER_LABEL, "true")
    node.await_label("dmabuf")
    wait_for(lambda: node.contexts_made == 2, "a new probe")
    assert history.paths(node.name) == [None, "dmabuf", None, "dmabuf"]


def test_after_a_reboot_there_is_no_label_until_the_port_is_up_and_tested(node, history, cluster):
    node.start()
    node.await_label("dmabuf")
    node.stop()
    node.tree.file("proc/sys/kernel/random/boot_id", "second-boot")
    node.tree.file("proc/uptime", "20.00 30.00")
    node.tree.port("mlx5_0", active=False)
    node.standins.set(dmabuf=errno.EOPNOTSUPP)
    cluster.request(
        "PATCH", f"{NODES}/{node.name}/status", {"status": {"nodeInfo": {"bootID": "second-boot"}}}
    )
    node.await_label(None)
    node.start()
    wait_for(lambda: node.status["host"]["bootID"] == "second-boot")
    assert node.status["path"] == "unknown"
    node.tree.port("mlx5_0", active=True)
    node.await_label("peermem")
    assert history.paths(node.name) == [None, "dmabuf", None, "peermem"]


def test_paused_stops_probes_and_not_heartbeats(node, history):
    node.start("--heartbeat-interval=1s")
    node.await_label("dmabuf")
    node.ask(paused=True, probeRequest="1")
    node.await_heartbeat()
    node.await_looks()
    assert (node.contexts_made, node.status.get("observedProbeRequest")) == (1, None)
    node.ask(paused=False)
    node.await_status("observedProbeRequest", "1")
    assert history.paths(node.name) == [None, "dmabuf"]


def test_a_worker_beyond_sigkill_neither_blocks_heartbeats_nor_is_joined(node, history):
    agent = node.start("--heartbeat-interval=1s", "--timeout=5s")
    node.await_label("dmabuf")
    node.standins.set(context="hang")
    node.ask(probeRequest="1")
    wait_for(lambda: node.contexts_made == 2, "the worker to hang")
    (worker,) = workers(agent)
    # A traced process is not handed to its parent until its tracer lets go, killed or not.
    assert ctypes.CDLL(None, use_errno=True).ptrace(PTRACE_SEIZE, worker, None, None) == 0
    try:
        os.kill(worker, signal.SIGSTOP)
        node.standins.set(context=None)
        node.await_heartbeat()
        assert "observedProbeRequest" not in node.status
        node.await_status("observedProbeRequest", "1")
        node.ask(probeRequest="2")
        node.await_status("observedProbeRequest", "2")
        assert (workers(agent), node.contexts_made) == ([worker], 2)
        assert node.status["agent"]["kept"]
    finally:
        os.kill(worker, signal.SIGKILL)
        while os.WIFSTOPPED(os.waitpid(worker, 0)[1]):
            pass
    wait_for(lambda: "agent" not in node.status, "a probe to succeed again")
    assert history.paths(node.name) == [None, "dmabuf"]


def test_a_machine_beyond_the_crds_bounds_still_publishes(node, history):
    names = [f"mlx5_{n}" for n in range(300)]
    for n, name in enumerate(names[1:]):
        address = f"0001:{n // 32:02x}:{n % 32:02x}.0"
        node.tree.nic(node.tree.host_bridge("0001:00"), address, name)
    node.tree.file("proc/sys/kernel/osrelease", "6.8.0-" + "x" * 500)
    node.start()
    node.await_label("dmabuf")
    assert (node.status["shortened"], len(node.status["nics"])) == (True, 256)


def test_it_listens_on_no_port_holds_no_driver_and_logs_json(node):
    agent = node.start()
    node.await_status("path", "dmabuf")
    own = {str(fd.readlink()) for fd in Path(f"/proc/{agent.pid}/fd").iterdir()}
    sockets = [line.split() for kind in ("tcp", "tcp6") for line in _table(agent, kind)]
    states = {fields[3] for fields in sockets if f"socket:[{fields[9]}]" in own}
    assert states == {"01"}, "established only"
    mapped = Path(f"/proc/{agent.pid}/maps").read_text()
    assert not [name for name in ("libcuda", "libnvidia-ml", "pyverbs", "kopf", "aiohttp") if name in mapped]
    assert workers(agent) == []
    records = wait_for(lambda: [json.loads(line) for line in agent.output().splitlines()])
    assert [(record["path"], record["reason"]) for record in records] == [("dmabuf", "Verified")]


def _table(agent, kind):
    table = Path(f"/proc/{agent.pid}/net/{kind}")
    return table.read_text().splitlines()[1:] if table.exists() else []


def test_a_slower_port_is_a_fault_until_the_baseline_is_learnt_anew(node):
    node.start()
    node.await_status("healthy", True)
    node.tree.port("mlx5_0", active=True, gbps=200)
    node.await_status("fault", "SlowRail")
    node.ask(relearnRequest="1")
    node.await_status("observedRelearnRequest", "1")
    node.await_status("healthy", True)
