"""What a rail's rate is held against, which rails are odd, and what to do first about a slow one."""

import pytest

from gpurdma.diagnosis import bandwidth
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.views import rail_rates
from tests.lab.cases.speed import HALF_A_LINK, at_rate, with_usual_rate
from tests.lab.reports import changed, healthy
from tests.lab.shapes import flat_vm, probed
from tests.lab.sysfs import gpu_address


def faults(status):
    return [finding.code for finding in judge(status).findings if finding.fault]


def slow(status):
    return [pair.nic for pair in bandwidth.slow_rails(status)]


@pytest.mark.parametrize(
    ("driver", "distance", "expected", "floor"),
    [
        ("mlx5_core", "PIX", 400, 240),
        ("mlx5_core", "PIX", 800, 160),
        ("efa", "PIX", 100, 20),
        ("bnxt_en", "PXB", 400, 80),
        ("mlx5_core", "NODE", 400, 40),
    ],
)
def test_every_hardware_nic_has_a_floor(driver, distance, expected, floor):
    node = changed(healthy(2), nic={"driver": driver, "gbps": expected}, pair={"distance": distance})
    assert faults(at_rate(node, floor, expected_gbps=expected)) == []
    assert faults(at_rate(node, floor - 1, expected_gbps=expected)) == ["LowBandwidth"]


def test_a_software_nic_has_no_floor_and_no_usual_rate():
    node = changed(healthy(), nic={"driver": "rxe"})
    assert faults(at_rate(with_usual_rate(node, 0.8), 0.3, expected_gbps=10)) == []


@pytest.mark.parametrize(
    ("gbps", "alone", "codes"), [(304, True, []), (303, True, ["LowBandwidth"]), (303, False, [])]
)
def test_rails_that_slow_down_alike_are_held_to_their_usual_rate(gbps, alone, codes):
    status = at_rate(with_usual_rate(healthy(8), 380), gbps, alone=alone)
    assert (faults(status), len(slow(status))) == (codes, 8 * (gbps < 304))


def test_a_far_gpu_is_not_held_to_the_usual_rate_that_a_nearer_one_gave():
    node = with_usual_rate(healthy(2), 380)
    node = changed(node, gpu={"rails": ["mlx5_0"]}, pair={"nic": "mlx5_0", "distance": "SYS"}, only=1)
    assert slow(at_rate(node, 150, only=1)) == []
    assert slow(at_rate(at_rate(node, 150, only=1), 250, only=0)) == ["mlx5_0"]


def timed_vm(root, own=380, far=145, untimed=(), **settings):
    """The nth NIC belongs to the nth GPU, which the VM does not show."""
    status = probed(flat_vm(root), **settings)
    for index, pair in enumerate(status.pairs):
        is_own = int(pair.gpu[:4]) - 1 == int(pair.nic[-1])
        if pair.gpu not in untimed:
            status = at_rate(status, own if is_own else far, only=index)
    return status


@pytest.mark.parametrize(
    "without", [{"untimed": ["0001:00:00.0"]}, {"gpus": ["^0001:00:00.0"]}], ids=["not timed", "left out"]
)
def test_in_a_flat_vm_a_nic_is_not_judged_without_the_gpu_that_may_be_its_own(tmp_path, without):
    status = timed_vm(tmp_path, **without)
    counted = ["mlx5_1", "mlx5_2", "mlx5_3"]
    assert (faults(status), slow(status)) == ([], [])
    assert [pair.nic for pair in bandwidth.timed_rails(Machine(status))] == counted
    assert [rate.nic for rate in rail_rates(status.to_json())] == counted


def test_such_a_nic_must_still_reach_what_any_far_rail_does(tmp_path):
    assert slow(timed_vm(tmp_path, far=4, untimed=["0001:00:00.0"])) == ["mlx5_0"]


def test_a_repeat_that_is_slower_than_another_gpus_figure_still_confirms_it(tmp_path):
    status = at_rate(at_rate(timed_vm(tmp_path), 100, only=2, alone=False), 99, only=0)
    assert (status.pairs[0].nic, status.pairs[2].nic, faults(status)) == (
        "mlx5_0",
        "mlx5_0",
        ["LowBandwidth"],
    )


@pytest.mark.parametrize(("index", "codes"), [(0, ["StreamFailed"]), (1, [])], ids=["its own", "a far one"])
def test_in_a_flat_vm_a_failed_stream_counts_unless_the_nic_serves_another_gpu_well(tmp_path, index, codes):
    assert faults(at_rate(timed_vm(tmp_path), None, only=index, error="NoCompletion")) == codes


def test_a_stream_that_failed_once_is_repeated_and_is_no_fault_yet():
    status = at_rate(healthy(), None, error="NoCompletion", alone=False)
    assert (slow(status), faults(status)) == (["mlx5_0"], [])


@pytest.mark.parametrize(("distance", "codes"), [("NODE", []), ("PXB", ["LinkDegraded"])])
def test_a_superchips_link_counts_only_for_a_rail_that_crosses_it(distance, codes):
    node = changed(healthy(), gpu={"coherent": True}, pair={"distance": distance})
    assert faults(at_rate(node, 380, degraded_links=[HALF_A_LINK])) == codes


def with_nics(status, indexes, **changes):
    for index in indexes:
        status = changed(status, nic=changes, only=index)
    return status


def with_extra_ports(**traits):
    """Two of eight GPUs have a second rail of the same model, as for storage."""
    status = changed(healthy(8, 2), nic={"mtu": 4096})
    gpus = [gpu.but(rails=gpu.rails[: 2 if index < 2 else 1]) for index, gpu in enumerate(status.gpus)]
    rails = {name for gpu in gpus for name in gpu.rails}
    nics = [nic for nic in with_nics(status, (1, 3), **traits).nics if nic.name in rails]
    return status.but(gpus=gpus, nics=nics, pairs=[pair for pair in status.pairs if pair.nic in rails])


@pytest.mark.parametrize(
    ("trait", "code"), [({"mtu": 1024}, "OddMtu"), ({"link_layer": "Ethernet"}, "OddLinkLayer")]
)
class TestOddRails:
    @pytest.mark.parametrize(("gpus", "nics_per_gpu"), [(8, 1), (4, 2), (1, 4)])
    def test_one_unlike_the_others_is_named(self, trait, code, gpus, nics_per_gpu):
        status = with_nics(changed(healthy(gpus, nics_per_gpu), nic={"mtu": 4096}), [2], **trait)
        (finding,) = [finding for finding in judge(status).findings if finding.code == code]
        assert (finding.fault, finding.devices) == (True, ["mlx5_2"])

    def test_rails_that_are_all_alike_are_not_odd(self, trait, code):
        assert faults(changed(healthy(8), nic=trait)) == []

    def test_a_port_beside_a_gpus_full_set_of_rails_is_not_odd(self, trait, code):
        assert faults(with_extra_ports(**trait)) == []

    def test_another_model_is_not_odd(self, trait, code):
        status = with_nics(changed(healthy(8), nic={"mtu": 4096}), [2], device_id="15b3:a2dc", **trait)
        assert faults(status) == []


FIRMWARE = changed(healthy(4), nic={"firmware": "28.43.1014", "relaxed_ordering": True})
ONE_SLOW = at_rate(at_rate(FIRMWARE, 380), 190, only=1)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (changed(ONE_SLOW, nic={"degraded_link": HALF_A_LINK}, only=1), "Mend LinkDegraded first"),
        (changed(ONE_SLOW, pair={"acs_redirect": ["0000:22:01.0"]}, only=1), "0000:22:01.0"),
        (changed(ONE_SLOW, nic={"relaxed_ordering": False}, only=1), "relaxed ordering for mlx5_1"),
        (changed(ONE_SLOW, nic={"firmware": "28.39.1002"}, only=1), "28.43.1014"),
        (changed(with_usual_rate(ONE_SLOW, 380), nic={"gbps": 200}, only=1), "cable"),
        (at_rate(with_usual_rate(FIRMWARE, 380), 264), "reprobe NODE --relearn"),
        (changed(at_rate(FIRMWARE, 190), host={"virtual_topology": True}), "ATS"),
        (ONE_SLOW, "-e 0000:23:00 -e 0000:23:01"),
        pytest.param(
            changed(ONE_SLOW, nic={"relaxed_ordering": False}), "AER", id="what fast rails have too"
        ),
    ],
)
def test_the_first_step_for_a_slow_rail_is_for_the_cause_that_the_report_shows(status, words):
    (finding,) = [finding for finding in judge(status).findings if finding.code == "LowBandwidth"]
    assert words in finding.fix


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (changed(healthy(2), nic={"degraded_link": HALF_A_LINK, "slot": "32"}, only=1), "mlx5_1 in slot 32"),
        (at_rate(healthy(2), 380, only=1, degraded_links=[HALF_A_LINK]), f"reseat GPU {gpu_address(1)}"),
        (changed(healthy(2), pair={"degraded_links": [HALF_A_LINK]}, only=1), "below 0000:12:00.0"),
        (changed(healthy(2), nic={"degraded_link": HALF_A_LINK}), "bifurcation"),
        (changed(healthy(2), nic={"degraded_link": HALF_A_LINK.but(speed=16, width=16)}), "link speed"),
    ],
)
def test_the_first_step_for_a_degraded_link_names_its_place(status, words):
    (finding,) = judge(status).findings
    assert words in finding.fix
