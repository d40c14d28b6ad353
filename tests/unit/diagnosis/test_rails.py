import pytest

from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.rails import plan
from gpurdma.model.observations import Gpu, Nic, Pair
from gpurdma.model.resource import Status
from tests.lab.reports import MOVED, changed
from tests.lab.rig import findings

GPU = "0000:1a:00.0"


def machine(**nics):
    """Each NIC as (distance, Gb/s), with other fields as a third item."""
    return Status(
        gpus=[Gpu(pci=GPU)],
        nics=[
            Nic(name=name, gbps=gbps, **{"active": True, **dict(*more)})
            for name, (_, gbps, *more) in nics.items()
        ],
        pairs=[Pair(gpu=GPU, nic=name, distance=distance) for name, (distance, *_) in nics.items()],
    )


def rails(status, **settings):
    return plan(status, **settings).gpus[0].rails


def passing(status, **settings):
    return judge(changed(plan(status, **settings), pair={"dmabuf": MOVED, "peermem": MOVED}))


DOWN = {"active": False}
HIDDEN = {"active": None, "hidden": True}
SOFT = {"driver": "rxe"}


def test_on_a_switch_the_fastest_and_then_the_nearest():
    assert rails(machine(slow=("PIX", 25), a=("PXB", 400), b=("PXB", 400), far=("PHB", 800))) == ["a", "b"]
    assert rails(machine(a=("PIX", 400), b=("PXB", 400))) == ["a"]


def test_elsewhere_the_nearest_and_then_the_fastest_and_only_those_are_planned():
    status = machine(
        slow=("PHB", 100), a=("PHB", 200), b=("PHB", 200), far=("NODE", 800), off=("SYS", 800, DOWN)
    )
    assert rails(status) == ["a", "b"]
    assert [pair.nic for pair in plan(status).pairs] == ["a", "b"]
    assert len(plan(status, all_pairs=True).pairs) == 5


def test_software_is_a_rail_only_where_no_hardware_exists():
    assert rails(machine(rxe0=(None, 10, SOFT))) == ["rxe0"]
    assert rails(machine(rxe0=(None, 10, SOFT), mlx5_0=("SYS", 1))) == ["mlx5_0"]
    assert passing(machine(rxe0=(None, 10, SOFT), mlx5_0=("PIX", 400, DOWN))).reason == "NoActivePort"


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["far"], ["far"]),
        (["^near"], ["mid"]),
        (["^near,^m*"], ["far"]),
        (["f*", "mid"], ["mid"]),
        (["FAR:1"], ["far"]),
    ],
)
def test_the_nic_setting_narrows_the_candidates(patterns, expected):
    assert rails(machine(near=("PIX", 400), mid=("PHB", 400), far=("SYS", 400)), nics=patterns) == expected


@pytest.mark.parametrize("pattern", ["0", GPU, "1a:00.0", "00000000:1A:00.0", "0000:1?:*"])
def test_a_gpu_is_chosen_by_any_of_its_names(pattern):
    status = machine(a=("PIX", 400))
    planned = plan(status.but(gpus=[*status.gpus, Gpu(pci="0000:9a:00.0")]), gpus=[pattern])
    assert ([gpu.pci for gpu in planned.gpus], planned.host.excluded_gpus) == ([GPU], ["0000:9a:00.0"])


@pytest.mark.parametrize("settings", [{"gpus": ["7"]}, {"nics": ["other"]}])
def test_settings_that_match_nothing_show_nothing(settings):
    status = passing(machine(a=("PIX", 400)), **settings)
    assert (status.path, status.reason) == ("unknown", "NothingSelected")


@pytest.mark.parametrize(("dead", "code"), [(DOWN, "RailPortDown"), (DOWN | {"lost": True}, "RailMissing")])
def test_nothing_takes_a_dead_rails_place(dead, code):
    status = machine(rail=("PIX", 10, dead), slower=("PIX", 100), farther=("NODE", 400))
    assert rails(status, keep={GPU: {"rail": 400}}) == ["rail"]
    judged = passing(status, keep={GPU: {"rail": 400}})
    assert (judged.path, findings(judged)) == ("none", [(code, "error")])


def test_one_dead_rail_of_a_shared_switch_fails_the_gpu():
    assert (
        passing(machine(a=("PIX", 400), b=("PIX", 10, DOWN)), keep={GPU: {"a": 400, "b": 400}}).path == "none"
    )


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (("PIX", 100), ["new"]),
        (("NODE", 800), ["new"]),
        (("NODE", 400), ["new", "old"]),
        (("NODE", 200), ["old"]),
    ],
)
def test_a_nic_that_comes_up_is_held_against_the_rate_that_a_rail_has_had(new, expected):
    assert rails(machine(old=("NODE", 100), new=new), keep={GPU: {"old": 400}}) == expected


def test_a_nic_on_the_switch_that_was_down_all_along_is_the_rail():
    status = passing(machine(near=("PIX", 10, DOWN), other=("PHB", 400)))
    assert (status.path, findings(status)) == ("none", [("RailPortDown", "error")])


def test_away_from_switches_a_nearer_nic_that_was_down_all_along_is_a_fault_with_no_way_round():
    status = passing(machine(near=("PHB", 10, DOWN), rail=("SYS", 400)))
    assert (status.path, status.healthy, status.reason) == ("dmabuf", False, "Verified")
    assert (findings(status)[0], status.advice) == (("RailPortDown", "warning"), [])


def test_an_uncabled_second_port_is_no_warning():
    assert passing(machine(a=("PIX", 400), b=("PIX", 10, DOWN))).findings == []


def test_a_farther_nic_does_not_stand_in_for_a_hidden_one():
    status = judge(plan(machine(taken=("PIX", None, HIDDEN), far=("SYS", 400))))
    assert (status.gpus[0].rails, status.path, status.reason) == (["taken"], "unknown", "RdmaDevicesHidden")


def test_a_hidden_nic_keeps_its_last_result():
    status = passing(machine(taken=("PIX", 400, HIDDEN)))
    assert (status.path, findings(status)) == ("dmabuf", [("RdmaDevicesHidden", "info")])


@pytest.mark.parametrize(
    ("nics", "waits"),
    [
        ({}, True),
        ({"a": ("PIX", 400, DOWN)}, True),
        ({"a": ("PIX", 400), "b": ("PIX", 10, DOWN)}, False),
        ({"far": ("SYS", 400), "nearer": ("NODE", 10, DOWN)}, True),
        ({"a": ("PIX", 400), "storage": ("SYS", 10, DOWN)}, False),
    ],
)
def test_just_after_boot_a_missing_or_down_nic_gives_no_verdict(nics, waits):
    status = passing(changed(machine(**nics), host={"starting": True}))
    assert (status.path, status.reason) == (("unknown", "NodeStarting") if waits else ("dmabuf", "Verified"))
