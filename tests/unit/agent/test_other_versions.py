"""Resuming from a status that an older or a newer agent wrote, while every GPU is in use."""

import json
from pathlib import Path

import pytest

from tests.lab.agent_simulation import HOUR, Simulation, failure
from tests.lab.shapes import data_direct_tray
from tests.lab.sysfs import gpu_address

A, B = gpu_address(0), gpu_address(1)


@pytest.fixture
def released(fresh):
    """What the agent of 0.1.0 stored for this very machine and boot."""
    for module in ("ib_core", "ib_uverbs", "ib_umad", "rdma_ucm", "mlx5_ib", "mlx5_core"):
        fresh.tree.module(module, version="25.10")
    fresh.busy = {A, B}
    return json.loads((Path(__file__).parent / "status-of-0.1.0.json").read_text())


def test_an_upgrade_costs_a_busy_node_nothing(fresh, released):
    fresh.restart(released)
    fresh.run(HOUR)
    fresh.restart()
    fresh.run(HOUR)
    assert (fresh.paths, fresh.opened) == (["dmabuf"], [])


def test_an_upgrade_does_not_hide_a_new_nic_driver(fresh, released):
    fresh.tree.module("mlx5_core", version="26.1")
    fresh.restart(released, never_open_busy=True)
    assert fresh.run().path == "unknown"


def test_after_a_roll_back_words_that_decide_nothing_cost_nothing(node):
    stored = node.report.to_json() | {"path": "direct", "expect": {"gpus": "all"}}
    stored["pairs"][0]["peermem"]["stage"] = "time"
    stored["nics"][0]["iommu"] = "nested"
    node.busy = {A, B}
    node.restart(stored)
    assert (node.run().path, node.report.gpus_capable, node.opened) == ("dmabuf", 2, [])


@pytest.mark.parametrize("attempt", [{"result": "failed", "stage": "time"}, {"result": "slow"}])
def test_after_a_roll_back_an_attempt_that_cannot_be_read_costs_only_its_own_pair(node, attempt):
    stored = node.report.to_json()
    stored["pairs"][0] |= {"dmabuf": dict(attempt), "peermem": dict(attempt)}
    node.busy = {A, B}
    node.restart(stored, never_open_busy=True)
    assert (node.run().path, node.report.gpus_capable) == ("unknown", 1)


def test_a_device_that_the_older_version_took_for_a_nic_is_forgotten(tmp_path):
    node = Simulation(data_direct_tray(tmp_path))
    stored = node.run().to_json()
    pair = stored["pairs"][0]
    nic = next(nic for nic in stored["nics"] if nic["name"] == pair["nic"])
    smi, skipped = nic["name"].replace("mlx5_", "smi"), {"result": "skipped"}
    stored["nics"].append(nic | {"name": smi, "control": failure("open", "NotVisible")})
    stored["pairs"].append(pair | {"nic": smi, "dmabuf": skipped, "peermem": skipped})
    stored["gpus"][0]["rails"].append(smi)
    node.busy = {gpu["pci"] for gpu in stored["gpus"]}
    node.restart(stored)
    assert (node.run().gpus[0].rails, node.paths, len(node.opened)) == ([nic["name"]], ["dmabuf"], 4)
