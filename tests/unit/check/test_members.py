"""What a check makes of a node's report."""

from dataclasses import replace

import pytest

from gpurdma.check.members import fabric_key, member_of
from gpurdma.model.base import now
from gpurdma.model.baseline import Baseline, BaselineGpu, BaselineRail, RailsOfGpu
from gpurdma.model.check import CheckSpec
from gpurdma.model.expectations import Expect
from gpurdma.model.task import FailedCheck
from tests.lab.imagined_fabric import Fabric, check, fleet
from tests.lab.reports import SKIPPED, changed, example, healthy, timed

REACH = CheckSpec(mode="reach")


def with_baseline(report, usual_gbps=None):
    gpus = [BaselineGpu(pci=gpu.pci, rails=[RailsOfGpu(nics=list(gpu.rails))]) for gpu in report.gpus]
    rails = [BaselineRail(nic=nic.name, pci=nic.pci, usual_gbps=usual_gbps) for nic in report.nics]
    return report.but(baseline=Baseline(since=now(), gpus=gpus, rails=rails))


def test_only_efa_is_kept_to_its_zone():
    assert fabric_key("efa", "a") != fabric_key("efa", "b")
    assert fabric_key("roce", "a") == fabric_key("roce", "b")
    assert fabric_key("roce", "a") != fabric_key("infiniband", "a")
    assert str(fabric_key("efa", "us-east-1a")) == "EFA in us-east-1a"


TROUBLED = {
    "busy and never probed": changed(
        healthy(2), gpu={"busy": True, "export": None}, pair={"dmabuf": SKIPPED, "peermem": SKIPPED}
    ),
    "without a verdict": example("unknown", 2),
    "no transfer passes": example("broken", 2),
    "a slow port": changed(healthy(2), nic={"gbps": 100}, only=0).but(expect=Expect(gbps=400)),
    "a slow loopback": timed(timed(healthy(2), 380), 90, only=0),
    "a lost GPU": changed(with_baseline(healthy(2)), gpu={"lost": True, "rails": None}, only=0),
    "marked": healthy(2).but(
        failed_check=FailedCheck(check="old", mode="reach", code="PeerUnreachable", devices=["mlx5_0"])
    ),
}


@pytest.mark.parametrize("trouble", TROUBLED)
@pytest.mark.parametrize(
    ("faults", "first"), [({}, "Passed"), ({("odd", "mlx5_0"): "small MTU"}, "MtuMismatch")]
)
def test_reach_gives_each_rail_that_is_up_its_own_result(trouble, faults, first):
    members = [*fleet(3, mode="reach"), member_of("odd", "rack-0", TROUBLED[trouble], REACH)]
    status = check(members, Fabric(faults), REACH)
    assert [rail.result for rail in status.results[-1].rails] == [first, "Passed"]


def test_a_rail_that_is_down_has_its_own_fault_for_a_result():
    members = [*fleet(3, mode="reach"), member_of("odd", "rack-0", example("partial", 2), REACH)]
    assert [rail.result for rail in check(members, Fabric(), REACH).results[-1].rails] == [
        "RailPortDown",
        "Passed",
    ]


FLAT_VM = timed(changed(healthy(2), host={"virtual_topology": True}, pair={"distance": "PHB"}), 380)
EFA = changed(healthy(2), nic={"driver": "efa", "link_layer": "Unknown", "gbps": 100})
BROADCOM = changed(healthy(2), nic={"driver": "bnxt_en", "link_layer": "Ethernet"})
FAST_PORT = changed(healthy(2), nic={"gbps": 800})


@pytest.mark.parametrize(
    ("report", "sound", "slow"),
    [
        (FLAT_VM, 300, 200),
        (EFA, 90, 4),
        (BROADCOM, 200, 20),
        (with_baseline(BROADCOM, usual_gbps=380), 300, 200),
        (FAST_PORT, 380, 40),
        (with_baseline(FAST_PORT, usual_gbps=780), 380, 200),
    ],
    ids=["flat VM", "EFA", "Broadcom", "Broadcom with a usual rate", "800G", "800G with a usual rate"],
)
def test_a_fabric_that_is_slow_everywhere_fails(report, sound, slow):
    node = member_of("", "", report, CheckSpec())
    members = [replace(node, name=f"gpu-{number}") for number in range(4)]

    def phase(gbps):
        lies = {one.name: lambda truth: truth.but(gbps=gbps) for one in members}
        return check(members, Fabric(lies=lies), CheckSpec()).phase

    assert (phase(sound), phase(slow)) == ("Passed", "Failed")


def test_a_rail_that_came_up_as_ethernet_leaves_its_node_among_its_like():
    report = changed(healthy(4), nic={"link_layer": "Ethernet"}, only=1)
    status = check([*fleet(3, 4, mode="reach"), member_of("odd", "rack-0", report, REACH)], Fabric(), REACH)
    assert [rail.result == "Passed" for rail in status.results[-1].rails] == [True, False, True, True]
