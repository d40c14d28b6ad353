"""What the API server stores for 8 GPUs and 32 NICs, its own metadata included."""

import json
from random import Random

import pytest

from gpurdma.model.counters import COUNTERS
from tests.lab.agent_process import AgentNode, grant_rights
from tests.lab.api import REPORTS
from tests.lab.pod_resources import describe_gpu
from tests.lab.signals import Signals
from tests.lab.standins import play_rates
from tests.lab.sysfs import gpu_address
from tests.lab.users import CUDA, Workloads, pod_uid, systemd_cgroup
from tests.lab.waiting import wait_until_equal


def flatten(node):
    """As in a VM with no switch, where every NIC is a rail of every GPU."""
    bus = node.tree.host_bridge("0000:00")
    bus.mkdir()
    for link in (node.tree.sys / "bus/pci/devices").iterdir():
        if (link / "resource").exists() or (link / "infiniband").exists():
            (link / "numa_node").write_text("0")
            (bus / link.name).symlink_to(link.resolve())
            link.unlink()
            link.symlink_to(bus / link.name)


def fill(node):
    """Give every rail a GUID, its counters and a rate, and the node more past than its history holds."""
    signals = Signals(node.tree)
    random = Random(1)
    for index in range(32):
        rail = f"mlx5_{index}"
        node.tree.file(
            f"sys/class/infiniband/{rail}/node_guid", f"a088:c203:00{index:02x}:{random.getrandbits(16):04x}"
        )
        node.tree.file(f"sys/class/infiniband/{rail}/fw_ver", "28.43.1014")
        for path, counter in list(COUNTERS.items())[1:15]:
            signals.set(rail, path, 0 if counter.maximum else random.randrange(10**6))
    for xid in range(100):
        signals.log(f"NVRM: Xid (PCI:{gpu_address(xid % 8)[:-2]}): {xid}, a")
    play_rates(node.tree, node.standins, gbps=390)


def run_pods(node):
    """Sixteen, as in serving, each with one GPU open."""
    workloads = Workloads(node.tree)
    for pod in range(1, 17):
        describe_gpu(node.tree.root, gpu_address(pod % 8), pod % 8)
        workloads.start(systemd_cgroup(pod_uid(pod)), *CUDA, f"/dev/nvidia{pod % 8}")


@pytest.mark.parametrize(
    ("flat", "fault", "path"),
    [(False, None, "dmabuf"), (False, "nowrite", "none"), (True, None, "dmabuf"), (True, "nowrite", "none")],
)
def test_the_stored_object_is_small(cluster, tmp_path, flat, fault, path):
    node = AgentNode(cluster, tmp_path, grant_rights(cluster), "large", gpus=8, nics_per_gpu=4)
    node.standins.set(dmabuf=fault, peermem=fault, name="NVIDIA H100 80GB HBM3")
    fill(node)
    if flat:
        flatten(node)
    node.start()
    try:
        node.await_status("path", path)
        stored = cluster.get(f"{REPORTS}/large")
        run_pods(node)
        wait_until_equal(lambda: len(node.status.get("users", [])), 16)
    finally:
        node.stop()
    with_pods = cluster.get(f"{REPORTS}/large")
    assert len(json.dumps(with_pods, separators=(",", ":"))) <= 48_000
    assert len(with_pods["status"]["pairs"]) == len(stored["status"]["pairs"])
    size = len(json.dumps(stored, separators=(",", ":")))
    print(f"{size} bytes")
    assert size <= 48_000
    assert len(json.dumps(stored["status"]["history"])) > (2000 if flat else 4000)
    assert stored["metadata"]["managedFields"]
    assert [len(gpu["rails"]) for gpu in stored["status"]["gpus"]] == [32 if flat else 4] * 8
    assert {pair["gpu"] for pair in stored["status"]["pairs"]} == set(map(gpu_address, range(8)))
    assert flat or len(stored["status"]["pairs"]) == 32
