import pytest

from gpurdma.fleet.changes import compare
from gpurdma.fleet.digests import report_digest
from gpurdma.model.conclusions import Finding
from gpurdma.model.observations import Bandwidth
from tests.lab.reports import changed, example

GOOD = example("dmabuf").but(healthy=True, findings=[])


def fleet(*statuses):
    reports = (
        {"metadata": {"name": f"n{n}"}, "status": each.to_json() if each else {}}
        for n, each in enumerate(statuses)
    )
    return {digest.name: digest for digest in map(report_digest, reports)}


def having(code, fault=True, **changes):
    return GOOD.but(
        **{"healthy": not fault, "findings": [Finding(code=code, severity="warning", fault=fault)]} | changes
    )


def on(path, **changes):
    return GOOD.but(path=path, healthy=None, **changes)


def timed(gbps, **more):
    return changed(GOOD, pair={"bandwidth": Bandwidth(write_gbps=390, read_gbps=gbps)}, **more)


def slow(*nics):
    return GOOD.but(
        healthy=False, findings=[Finding(code="SlowRail", severity="warning", fault=True, devices=nics)]
    )


CASES = {
    "every rail slower": (timed(379), timed(264), {"a measured rate fell by 30% or more": True}),
    "a little slower": (timed(379), timed(330), {"a measured rate fell by 10% or more": False}),
    "noise": (timed(379), timed(370), {}),
    "not timed again": (timed(379), GOOD, {}),
    "every port at half": (
        GOOD,
        changed(GOOD, nic={"gbps": 200}),
        {"a rail's port fell from 400 to 200 Gb/s": True, "NICs at 400 to 200 Gb/s": False},
    ),
    "a fault that spreads": (
        slow("mlx5_0"),
        slow("mlx5_0", "mlx5_1"),
        {"SlowRail spread to more devices": True},
    ),
    "a fault on a renamed NIC": (slow("mlx5_0"), slow("ibp20s0"), {}),
    "nothing": (GOOD, GOOD, {}),
    "a driver": (GOOD, changed(GOOD, gpu={"driver": "590"}), {"driver 580.95.05 to 590": False}),
    "what an older agent did not record": (GOOD.but(healthy=None), changed(GOOD, nic={"mtu": 4096}), {}),
    "a whole number with a point": (GOOD, changed(GOOD, nic={"gbps": 400.0}), {}),
    "a lesser path": (GOOD, on("peermem"), {"path dmabuf to peermem": True}),
    "a better path": (on("peermem"), GOOD, {"path peermem to dmabuf": False}),
    "a lost verdict": (GOOD, on("unknown"), {"path dmabuf to unknown": True}),
    "a lost report": (GOOD, None, {"path dmabuf to no report": True}),
    "no use before or after": (on("none"), on("unknown"), {"path none to unknown": False}),
    "one more bad GPU": (
        on("partial", gpus_capable=7),
        on("partial", gpus_capable=6),
        {"7 to 6 GPUs pass": True},
    ),
    "a GPU gone in a reboot": (GOOD, GOOD.but(gpus=GOOD.gpus[1:]), {"8 to 7 GPUs": True}),
    "a fault": (GOOD, having("SlowRail"), {"healthy to unhealthy": True, "SlowRail appeared": True}),
    "a repair": (having("SlowRail"), GOOD, {"unhealthy to healthy": False, "SlowRail cleared": False}),
    "another fault": (
        having("SlowRail"),
        having("GpuLost"),
        {"GpuLost appeared": True, "SlowRail cleared": False},
    ),
    "a mere warning": (GOOD, having("FarRail", None), {"FarRail appeared": False}),
    "an old finding that is now called a fault": (
        having("AcsRedirect", None, healthy=None),
        having("AcsRedirect"),
        {},
    ),
    "a fault on a node without a verdict": (
        on("unknown"),
        having("RailPortDown", path="unknown"),
        {"became unhealthy": True, "RailPortDown appeared": True},
    ),
    "the same fault, of which an older agent drew no conclusion": (
        having("RailPortDown", path="unknown", healthy=None),
        having("RailPortDown", path="unknown"),
        {},
    ),
    "a warning that became a fault there": (
        having("RailPortDown", None, path="unknown", healthy=None),
        having("RailPortDown", path="unknown"),
        {"became unhealthy": True},
    ),
    "untested is not mended": (having("SlowRail"), on("unknown"), {"path dmabuf to unknown": True}),
}


@pytest.mark.parametrize(("old", "new", "changes"), CASES.values(), ids=CASES)
def test_what_is_a_change_and_what_is_worse(old, new, changes):
    found = compare(fleet(old), fleet(new))
    assert {change.change: change.worse for change in found.changes} == changes
    assert (found.changed, found.worse) == (["n0"] * bool(changes), ["n0"] * any(changes.values()))


def test_like_changes_are_grouped_and_one_worse_node_comes_before_them():
    rolled = changed(GOOD, gpu={"driver": "590"})
    old, new = fleet(GOOD, GOOD, GOOD, GOOD), fleet(rolled, rolled, rolled.but(path="none"), None, GOOD, None)
    del new["n3"]
    assert [(change.change, change.nodes) for change in compare(old, new).changes] == [
        ("path dmabuf to none", ["n2"]),
        ("driver 580.95.05 to 590", ["n0", "n1", "n2"]),
        ("gone", ["n3"]),
        ("new, dmabuf", ["n4"]),
    ]
