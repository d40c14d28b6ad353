"""What `verify` asks of a node, and what it makes of the answers."""

import pytest

from gpurdma.check.members import member_of
from gpurdma.diagnosis.judge import judge
from gpurdma.fleet.verify.rules import Verification, needed_checks
from gpurdma.model.check import CheckSpec
from gpurdma.model.expectations import parse_expect
from gpurdma.model.task import Blame, FailedCheck
from tests.lab.imagined_fabric import Fabric, check
from tests.lab.reports import changed, healthy

IN_CLASS = Blame(check="a", mode="reach", traffic_class=106, service_level=3, code="TrafficClassDropped")
SLOW = Blame(check="b", mode="bandwidth", expect=parse_expect("bandwidthGbps=380"), code="LowBandwidth")
SOUND = healthy(2)
PORT_DOWN = changed(SOUND, nic={"active": False}, only=0)
CORRUPTED = changed(SOUND, pair={"wrong_bytes": ["dmabuf"]}, only=0)


def checked(mode, report=SOUND, fabric=None, nodes=4):
    spec = CheckSpec(mode=mode)
    members = [member_of(f"gpu-{n}", "", SOUND if n else report, spec) for n in range(nodes)]
    verification = Verification("gpu-0", links="passed")
    verification.take_check("check-1", mode, check(members, fabric or Fabric(), spec))
    return verification


def test_each_blame_gets_a_check_as_strict_as_far_as_the_mode_allows():
    mark = FailedCheck.of([IN_CLASS, SLOW, SLOW])
    assert needed_checks(mark, "bandwidth") == [
        CheckSpec(traffic_class=106, service_level=3),
        CheckSpec(expect=SLOW.expect),
    ]
    assert needed_checks(mark, "reach")[1] == CheckSpec(mode="reach")
    assert needed_checks(None, "reach") == [CheckSpec(mode="reach")]


@pytest.mark.parametrize(
    ("arguments", "links", "words"),
    [
        (("reach", CORRUPTED), "passed", ""),
        (("reach", PORT_DOWN), "untested", "mlx5_0"),
        (
            ("reach", SOUND, Fabric({("gpu-0", "mlx5_1"): "small MTU"})),
            "failed",
            "MtuMismatch: mlx5_1 of gpu-0",
        ),
        (("reach", SOUND, Fabric({("gpu-1", "mlx5_1"): "small MTU"})), "passed", ""),
        (("reach", SOUND, Fabric({("gpu-1", "mlx5_1"): "small MTU"}), 2), "failed", "A pair fails"),
        (("bandwidth", SOUND, Fabric({("gpu-0", "mlx5_1"): "shaped"})), "failed", "LowBandwidth"),
        (("bandwidth", SOUND, Fabric(apart=lambda *pair: "gpu-0" in pair)), "passed", "the rate"),
        (("bandwidth", changed(SOUND, gpu={"busy": True})), "passed", "the rate"),
    ],
)
def test_a_check_counts_by_what_the_nodes_rails_did(arguments, links, words):
    verification = checked(*arguments)
    assert (verification.links, bool(verification.notes)) == (links, bool(words))
    assert words in " ".join(verification.notes)


@pytest.mark.parametrize(
    ("links", "report", "is_marked", "result", "code"),
    [
        ("passed", SOUND, False, "healthy", 0),
        ("passed", CORRUPTED, False, "unhealthy", 1),
        ("passed", SOUND, True, "untested", 3),
        ("failed", SOUND, True, "unhealthy", 1),
        ("failed", SOUND, False, "untested", 3),
        ("untested", SOUND, False, "untested", 3),
        ("untested", SOUND, True, "untested", 3),
        ("untested", PORT_DOWN, True, "unhealthy", 1),
    ],
)
def test_only_a_node_that_has_passed_and_is_healthy_exits_0(links, report, is_marked, result, code):
    verification = Verification("gpu-0", links=links)
    spec = {"failedCheck": SLOW.to_json()} if is_marked else {}
    verification.conclude({"spec": spec, "status": judge(report).to_json()})
    assert (verification.result, verification.code) == (result, code)
