"""What the API server stores for 8 GPUs and 32 NICs, its own metadata included."""

import json

import pytest

from tests.lab.agent_process import AgentNode, grant_rights
from tests.lab.api import REPORTS
from tests.lab.sysfs import gpu_address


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


@pytest.mark.parametrize(
    ("flat", "fault", "path", "limit"),
    [
        (False, None, "dmabuf", 24_000),
        (False, "nowrite", "none", 32_000),
        (True, None, "dmabuf", 24_000),
        (True, "nowrite", "none", 32_000),
    ],
)
def test_the_stored_object_is_small(cluster, tmp_path, flat, fault, path, limit):
    node = AgentNode(cluster, tmp_path, grant_rights(cluster), "large", gpus=8, nics_per_gpu=4)
    node.standins.set(dmabuf=fault, peermem=fault, name="NVIDIA H100 80GB HBM3")
    if flat:
        flatten(node)
    node.start()
    try:
        node.await_status("path", path)
    finally:
        node.stop()
    stored = cluster.get(f"{REPORTS}/large")
    size = len(json.dumps(stored, separators=(",", ":")))
    print(f"{size} bytes")
    assert size <= limit
    assert stored["metadata"]["managedFields"]
    assert [len(gpu["rails"]) for gpu in stored["status"]["gpus"]] == [32 if flat else 4] * 8
    assert {pair["gpu"] for pair in stored["status"]["pairs"]} == set(map(gpu_address, range(8)))
    assert flat or len(stored["status"]["pairs"]) == 32
