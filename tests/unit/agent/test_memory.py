"""What a new agent has of the last one's memory, while every GPU is in use."""

import base64
import json
import zlib

import pytest

from gpurdma.agent.identity import DeviceId, match
from tests.lab.agent_simulation import HOUR, MINUTE, Simulation, failure
from tests.lab.shapes import data_direct_tray, fall_off, function
from tests.lab.sysfs import gpu_address, server
from tests.lab.tools import ROOT

A, B = gpu_address(0), gpu_address(1)


def unpacked(node):
    return json.loads(zlib.decompress(base64.b64decode(node.memory)))


def packed(memory):
    return {"memory": base64.b64encode(zlib.compress(json.dumps(memory).encode())).decode()}


def test_the_memory_alone_gives_the_report_back(node):
    before = node.port("mlx5_0", up=False)
    node.busy = {A, B}
    node.restart({"memory": node.memory})
    after = node.run()
    assert (after.nics, after.pairs, after.findings[0]) == (before.nics, before.pairs, *before.findings)
    assert node.opened == []


def test_a_shortened_report_costs_the_memory_no_rail(tmp_path):
    node = Simulation(server(tmp_path, gpus=12, nics_per_gpu=11))
    refused = failure("register", "EIO")
    node.script = lambda gpu, test, nic: (
        refused if test != "control" and nic in ("mlx5_3", "mlx5_4") else None
    )
    assert node.run().shortened
    node.busy = {gpu.pci for gpu in node.report.gpus}
    node.restart(nics=("^mlx5_3",))
    assert (node.run().path, "mlx5_4" in node.report.findings[0].devices) == ("partial", True)
    assert len(node.memory) < 9000


def test_a_gpu_that_a_reboot_does_not_bring_back_keeps_its_name(fresh):
    fresh.facts[A] = {"uuid": "GPU-a", "serial": "1650"}
    fresh.run()
    fall_off(fresh.tree, A)
    fresh.reboot()
    assert "serial 1650" in fresh.run().message


def test_words_of_a_later_version_that_decide_nothing_cost_nothing(node):
    memory = unpacked(node) | {"novel": 1}
    memory["boot"]["gpus"][0]["pairs"][0]["seen"]["peermem"]["stage"] = "time"
    memory["boot"]["nics"][0]["seen"] |= {"iommu": "nested", "novel": 1}
    node.busy = {A, B}
    node.restart(packed(memory) | {"path": "direct", "expect": {"gpus": "all"}})
    assert (node.run().path, node.report.gpus_capable, node.opened) == ("dmabuf", 2, [])
    assert "novel" not in json.dumps(node.report.to_json())


@pytest.mark.parametrize("attempt", [{"result": "failed", "stage": "time"}, {"result": "slow"}])
def test_an_attempt_that_cannot_be_read_costs_only_its_own_pair(node, attempt):
    memory = unpacked(node)
    memory["boot"]["gpus"][0]["pairs"][0]["seen"] |= {"dmabuf": attempt, "peermem": attempt}
    node.busy = {A, B}
    node.restart(packed(memory))
    assert (node.run().path, node.report.gpus_capable) == ("unknown", 1)


@pytest.mark.parametrize(
    "damage", [lambda text: text[:100], lambda text: "not base64!", lambda text: text[::-1]]
)
def test_a_damaged_memory_is_set_aside_and_the_report_serves(node, damage):
    node.busy = {A, B}
    node.restart(node.report.to_json() | {"memory": damage(node.memory)})
    assert (node.run().path, node.opened) == ("dmabuf", [])


def test_a_record_that_names_a_nic_which_cannot_be_read_stops_no_agent(node):
    memory = unpacked(node)
    memory["boot"]["nics"][0]["id"] = 7
    node.restart(packed(memory), bandwidth=False)
    assert node.run().path == "dmabuf"


@pytest.mark.parametrize(("gpus", "nics_per_gpu"), [(2, 2), (12, 11)])
def test_a_report_without_a_memory_is_made_into_one(tmp_path, gpus, nics_per_gpu):
    node = Simulation(server(tmp_path, gpus, nics_per_gpu))
    stored = node.run().to_json()
    node.busy = {gpu.pci for gpu in node.report.gpus}
    node.restart(stored)
    assert (node.run(HOUR).path, node.report.agent, len(node.opened)) == ("dmabuf", None, gpus)


def test_a_released_report_of_another_boot_stops_no_agent_and_passes_nothing(fresh):
    fresh.busy = {A, B}
    fresh.restart(json.loads((ROOT / "tests/data/released/passing.json").read_text())["status"])
    assert fresh.run().reason == "GpuBusy"


def test_wrong_bytes_that_it_shows_are_remembered(node):
    stored = node.report.to_json()
    stored["pairs"][0] |= dict.fromkeys(("dmabuf", "peermem"), failure("compare", "Mismatch"))
    node.restart(stored)
    assert (node.run().reason, node.opened) == ("DataCorrupted", [(0, A)])


def test_a_stored_rail_that_turns_out_to_be_no_nic_is_no_dead_rail(tmp_path):
    node = Simulation(data_direct_tray(tmp_path))
    stored = node.run().to_json()
    pair = stored["pairs"][0]
    nic = next(nic for nic in stored["nics"] if nic["name"] == pair["nic"])
    smi = nic["name"].replace("mlx5_", "smi")
    stored["nics"].append(nic | {"name": smi, "pci": "0000:fe:00.0"})
    stored["gpus"][0]["rails"].append(smi)
    node.restart(stored)
    assert (node.run().gpus[0].rails, node.paths) == ([nic["name"]], ["dmabuf"])


def test_a_port_that_it_held_for_flapping_stays_a_fault(node):
    drop = {"nic": "mlx5_0", "at": HOUR - 2 * MINUTE, "upSince": HOUR - MINUTE, "repeated": True}
    node.restart(node.report.to_json() | {"agent": {"drops": [drop]}}, flap_hold=10 * MINUTE)
    assert node.run(10 * MINUTE - 1).fault == "LinkFlapping"
    assert node.run(1).healthy


def test_a_clock_that_was_set_back_does_not_hold_a_flapping_link_for_longer(node):
    memory = unpacked(node)
    memory["watching"]["rails"][0]["drops"] = {"flapping": True, "upSince": "2099-01-01T00:01:00Z"}
    node.restart(packed(memory), flap_hold=10 * MINUTE)
    assert node.run().fault == "LinkFlapping"
    assert node.run(10 * MINUTE).healthy


def test_two_nics_that_swap_their_names_keep_their_own_results(fresh):
    refused = failure("register", "EIO")
    fresh.script = lambda gpu, test, nic: refused if test != "control" and nic == "mlx5_0" else None
    fresh.run()
    fresh.busy = {A, B}
    cards = [
        (fresh.tree.sys / "class/infiniband" / name).resolve().parents[1] for name in ("mlx5_0", "mlx5_1")
    ]
    fresh.tree.hide("mlx5_0")
    fresh.tree.hide("mlx5_1")
    for card, name in zip(cards, ("mlx5_1", "mlx5_0"), strict=True):
        fresh.tree.rdma_device(card, name)
        fresh.tree.port(name, active=True, gbps=400)
    assert fresh.run().findings[0].devices == [A, "mlx5_1"]


def test_a_new_card_in_an_old_ones_place_has_none_of_its_past(fresh):
    guid = function(fresh.tree, "0000:14:00.0") / "infiniband/mlx5_0/node_guid"
    guid.write_text("0c42:a103:0000:0001")
    wrong = failure("compare", "Mismatch")
    fresh.script = lambda gpu, test, nic: wrong if test != "control" and nic == "mlx5_0" else None
    assert fresh.run().reason == "DataCorrupted"
    fresh.script = lambda *_: None
    guid.write_text("0c42:a103:0000:0002")
    fresh.restart()
    assert fresh.run().healthy is True


def test_a_guid_goes_before_an_address_unless_two_devices_claim_it():
    first, second = DeviceId("g1", "0000:14:00.0"), DeviceId("g2", "0000:15:00.0")
    moved = first._replace(address=second.address)
    assert match([moved], [first, second]) == {moved: first}
    twins = [first, second._replace(unique="g1")]
    assert match(twins[::-1], twins) == {twin: twin for twin in twins}
