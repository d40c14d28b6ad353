"""The node as its own witness: what outlasts a reboot, what is never remembered, and what starts it anew."""

import json

import pytest

from gpurdma.agent.publishing import is_news
from gpurdma.model.observations import Bandwidth
from tests.lab.agent_simulation import HOUR, MINUTE, Simulation, failure
from tests.lab.machine import Server
from tests.lab.reports import changed
from tests.lab.shapes import flat_vm, summary, unplug
from tests.lab.sysfs import gpu_address, server
from tests.lab.tools import ROOT


@pytest.fixture
def four(tmp_path):
    node = Server(tmp_path, gpus=4)
    assert summary(node.run()) == "dmabuf healthy"
    return node


def rails(status):
    return [",".join(gpu.rails) for gpu in status.gpus]


def codes(status):
    return [finding.code for finding in status.findings]


@pytest.mark.parametrize("lost", [[0], [0, 1], [0, 1, 2, 3]])
def test_a_power_cycle_does_not_mend_lost_gpus(four, lost):
    for index in lost:
        four.gpus[index] = None
    four.power_cycle()
    report = four.power_cycle()
    assert (report.healthy, report.fault, report.gpus_capable) == (False, "GpuLost", 4 - len(lost))
    assert report.findings[0].devices == [gpu_address(index) for index in lost]
    assert "GPU-0" in report.findings[0].message


def test_a_lost_gpu_is_known_by_its_uuid_when_the_others_move_up(four):
    four.gpus = ["GPU-1", "GPU-2", "GPU-3", None]
    report = four.power_cycle()
    assert (report.fault, report.findings[0].devices) == ("GpuLost", ["GPU-0"])
    four.gpus[3] = "GPU-new"
    assert summary(four.power_cycle()) == "dmabuf healthy"


def test_new_addresses_for_every_device_lose_nothing_and_alarm_nobody(four):
    since = four.report.baseline.since
    four.domain = 1
    four.now += HOUR
    report = four.power_cycle()
    assert (summary(report), report.baseline.since, len(four.labels)) == ("dmabuf healthy", since, 1)
    assert [rail.pci[:4] for rail in report.baseline.rails] == ["0001"] * 4


def test_rails_that_are_gone_after_a_reboot_are_missing(four):
    for card in four.cards[:2]:
        card.present = False
    report = four.power_cycle()
    assert summary(report) == "partial unhealthy RailMissing"
    assert "lspci -k -s 0000:14:00.0" in report.findings[0].fix


def test_ports_that_all_fall_to_a_lower_rate_are_slow_through_a_reboot(four):
    for card in four.cards:
        card.gbps = 100
    assert summary(four.run()) == "dmabuf unhealthy SlowRail"
    assert "has run at 400" in four.power_cycle().findings[0].message


def test_relearning_accepts_the_node_as_it_is_once(four):
    four.gpus[2:] = [None, None]
    four.run()
    assert summary(four.ask(relearn=True)) == "dmabuf healthy"
    four.gpus[1] = None
    four.run()
    four.restart(four.report.to_json())
    assert four.run().fault == "GpuLost"


def test_a_new_part_takes_an_old_ones_place_and_is_held_to_its_rate(four):
    four.gpus[0] = "GPU-new"
    four.cards[1].guid = "0c42:a103:ffff:0001"
    four.cards[1].gbps = 200
    report = four.power_cycle()
    assert (codes(report), report.baseline.gpus[0].uuid) == (["SlowRail"], "GPU-new")
    assert report.baseline.rails[1].guid == "0c42:a103:ffff:0001"


@pytest.mark.parametrize("domain", [0, 1], ids=["the same addresses", "other addresses"])
def test_a_machine_with_none_of_its_gpus_starts_anew(four, domain):
    four.gpus = ["GPU-a", "GPU-b", None, None]
    four.cards[0].gbps = four.cards[1].gbps = 200
    four.domain = domain
    report = four.power_cycle()
    assert summary(report) == "dmabuf healthy BaselineSetAside"
    assert [gpu.uuid for gpu in report.baseline.gpus] == ["GPU-a", "GPU-b"]
    assert codes(four.skip(24 * HOUR)) == []


def test_what_goes_to_vfio_or_is_left_out_leaves_the_baseline(tmp_path):
    node = Server(tmp_path, gpus=4, nics_per_gpu=2)
    node.run()
    node.gpu_drivers[0] = node.cards[2].driver = "vfio-pci"
    node.restart(nics=("^mlx5_7",))
    report = node.run()
    assert (summary(report), rails(report)) == ("dmabuf healthy", ["mlx5_3", "mlx5_4,mlx5_5", "mlx5_6"])
    assert [rail.nic for rail in report.baseline.rails] == ["mlx5_3", "mlx5_4", "mlx5_5", "mlx5_6"]


def test_a_device_between_two_drivers_is_no_fault_unless_it_stays_so(four):
    four.gpu_drivers[0] = four.cards[1].driver = None
    four.script = lambda gpu, *_: failure("init", "CUDA_ERROR_NO_DEVICE") if gpu == gpu_address(0) else None
    assert four.run(90).healthy is None
    assert {finding.code for finding in four.run(30).findings if finding.fault} == {
        "GpuFaulty",
        "RailMissing",
    }


def test_turning_mig_on_changes_nothing_in_it(four):
    before = four.report.baseline
    four.extras = lambda fresh: fresh.but(gpus=[gpu.but(mig=True) for gpu in fresh.gpus])
    assert (four.ask().gpus[0].mig, four.report.baseline) == (True, before)


def test_a_spare_port_never_becomes_a_rail_and_delays_no_verdict(tmp_path):
    node = Server(tmp_path, spares=1, uptime=MINUTE)
    for up in (False, True, False, True):
        for card in node.cards:
            card.up = up
        node.run(MINUTE)
    assert (summary(node.skip(HOUR)), rails(node.report)) == ("dmabuf healthy", ["mlx5_0", "mlx5_1"])
    assert summary(node.power_cycle(uptime=MINUTE)) == "dmabuf healthy"
    node.cards[0].up = False
    assert node.skip(HOUR).findings[0].devices == [gpu_address(0), "mlx5_0"]


def test_a_port_that_the_siblings_use_is_a_rail_although_it_was_never_up(tmp_path):
    node = Server(tmp_path, gpus=4, nics_per_gpu=2)
    node.cards[1].up = False
    assert node.run().fault == node.run(MINUTE).fault == "RailPortDown"
    assert "mlx5_1" not in node.report.baseline.rails_by_name
    assert node.power_cycle(uptime=MINUTE).path == "partial"


def test_after_a_boot_it_waits_for_the_rails_that_it_has_had(four):
    four.cards[0].present = False
    assert (four.power_cycle(uptime=MINUTE).reason, four.report.healthy) == ("NodeStarting", None)
    assert four.run(9 * MINUTE).fault == "RailMissing"


def test_a_faster_nic_that_comes_up_replaces_a_rail(tmp_path):
    node = Server(tmp_path, gpus=1, spares=1)
    node.cards[0].gbps = 100
    node.run()
    node.spares[0].up = True
    assert rails(node.run()) == ["spare0"]
    node.cards[0].up = False
    assert (summary(node.run()), [rail.nic for rail in node.report.baseline.rails]) == (
        "dmabuf healthy",
        ["spare0"],
    )


def test_in_a_flat_vm_a_rail_that_is_gone_after_a_reboot_is_missing(tmp_path):
    node = Simulation(flat_vm(tmp_path))
    node.run()
    unplug(node.tree, "0100:00:00.0")
    node.reboot()
    assert (node.run().path, node.report.fault) == ("partial", "RailMissing")


def measure(node, gbps):
    for card in node.cards:
        card.measured = gbps
    node.now += MINUTE
    return node.ask()


def test_the_usual_rate_is_the_median_of_the_first_three(four):
    for gbps in (379, 391, 385, 399):
        measure(four, gbps)
    assert [rail.usual_gbps for rail in four.report.baseline.rails] == [385] * 4


def test_a_driver_that_slows_every_rail_alike_is_a_fault_until_they_are_timed_faster(four):
    measure(four, 379)
    four.driver = "590.1.2"
    for _ in range(3):
        assert measure(four, 264).fault == "LowBandwidth"
    for card in four.cards:
        card.measured = None
    assert four.power_cycle().fault == "LowBandwidth"
    assert summary(measure(four, 380)) == "dmabuf healthy"


def test_a_rail_that_failed_under_load_is_not_mended_by_a_boot_in_which_it_is_not_timed(four):
    stalled = Bandwidth(error="NoCompletion", alone=True, expected_gbps=400)
    four.extras = lambda fresh: changed(fresh, pair={"bandwidth": stalled}, only=0)
    assert four.ask().fault == "StreamFailed"
    four.extras = lambda fresh: fresh
    assert four.power_cycle().fault == "StreamFailed"


def test_it_keeps_when_each_rail_was_tried_and_passed(four):
    four.tracker.see_link_results([("mlx5_0", False)], four.wall)
    assert summary(four.run()) == "dmabuf healthy NotJoined"
    passed = four.wall
    four.tracker.see_link_results([("mlx5_0", True)], passed)
    four.now += HOUR
    four.tracker.see_link_results([("mlx5_0", False), ("no rail", True)], four.wall)
    four.run()
    rail = four.power_cycle().baseline.rails[0]
    assert (rail.last_tried, rail.last_passed, four.report.findings) == (four.wall, passed, [])


def test_an_unchanged_node_has_no_news(tmp_path):
    node = Server(tmp_path, spares=1)
    node.cards[0].up = False
    for _ in range(3):
        measure(node, 390)
    before = node.tracker.report(node.wall)
    node.skip(13 * HOUR)
    assert not is_news(node.tracker.report(node.wall), before)


DAMAGE = {
    "no mapping": lambda baseline: "none",
    "a rate that is text": lambda baseline: baseline | {"rails": [baseline["rails"][0] | {"gbps": "fast"}]},
    "a GPU twice": lambda baseline: baseline | {"gpus": baseline["gpus"] * 2},
    "no GPUs": lambda baseline: baseline | {"gpus": []},
}


@pytest.mark.parametrize("with_memory", [True, False])
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_baseline_is_set_aside_and_makes_no_verdict_better(four, damage, with_memory):
    four.gpus[2:] = [None, None]
    stored = four.run().to_json() | {"memory": four.memory if with_memory else "garbled"}
    four.reboot()
    four.restart(stored | {"baseline": damage(stored["baseline"])})
    assert summary(four.run()) == "partial unhealthy GpuLost BaselineSetAside"
    assert len(four.report.baseline.gpus) == 4


def test_a_baseline_that_somebody_has_edited_is_put_back(four):
    stored = four.report.to_json() | {"memory": four.memory}
    stored["baseline"]["rails"][0]["gbps"] = 100
    four.restart(stored)
    assert (codes(four.run()), four.report.baseline.rails[0].gbps) == (["BaselineSetAside"], 400)


def released(name):
    return json.loads((ROOT / f"tests/data/149ba81/{name}.json").read_text())["status"]


def upgraded(tmp_path, name):
    """The machine of a released report, with both GPUs in use, under a new agent."""
    node = Simulation(server(tmp_path, 2, 2))
    node.facts = {gpu_address(index): {"uuid": f"GPU-{index}"} for index in range(2)}
    node.busy = set(node.facts)
    node.restart(released(name))
    return node


def test_a_node_with_a_released_report_learns_its_baseline_and_keeps_its_labels(tmp_path):
    node = upgraded(tmp_path, "sound")
    baseline = node.run(HOUR).baseline
    assert ([gpu.uuid for gpu in baseline.gpus], len(baseline.rails)) == (["GPU-0", "GPU-1"], 4)
    assert (node.paths, node.report.healthy, node.opened) == (["dmabuf"], True, [])


@pytest.mark.parametrize(
    ("name", "gone", "fault"),
    [("dead-rail", "0000:14:00.0", "RailMissing"), ("lost-gpu", gpu_address(1), "GpuLost")],
)
def test_what_a_released_report_shows_as_broken_stays_so_after_a_reboot(tmp_path, name, gone, fault):
    node = upgraded(tmp_path, name)
    unplug(node.tree, gone)
    node.run()
    node.reboot()
    assert node.run().fault == fault


def test_spare_ports_that_a_released_agent_took_for_rails_are_let_go(tmp_path):
    node = upgraded(tmp_path, "spare-ports")
    node.busy.clear()
    node.tree.port("mlx5_1", active=False)
    assert summary(node.port("mlx5_3", up=False)) == "dmabuf healthy"
