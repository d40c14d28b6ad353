import io
from datetime import UTC, datetime, timedelta

import pytest
from rich.console import Console

from gpurdma.cli.render.fleet import FleetView
from gpurdma.diagnosis.judge import judge
from gpurdma.fleet.digests import node_digest, report_digest
from gpurdma.fleet.summary import summarise, summarise_saved
from gpurdma.model.conclusions import Finding
from gpurdma.model.labels import labels_for
from gpurdma.model.observations import Bandwidth
from gpurdma.model.users import User
from tests.lab.reports import SKIPPED, changed, example, healthy

NOW = datetime(2030, 1, 1, tzinfo=UTC)
GOOD = example("dmabuf")


def member(name, status=GOOD, *, owner="uid", heard=NOW, **labels):
    labels = labels_for(status) | labels
    fields = {"f:status": {"f:lastHeartbeatTime": {}}}
    metadata = {
        "name": name,
        "ownerReferences": [{"kind": "Node", "uid": owner}],
        "managedFields": [{"time": heard.isoformat(), "fieldsV1": fields}],
    }
    node = node_digest({"metadata": {"name": name, "uid": "uid", "labels": labels}})
    return node, report_digest({"metadata": metadata, "status": status.to_json()})


def summary_of(members):
    return summarise(*zip(*members, strict=True), NOW.timestamp() - 3600, lambda node: "trouble")


def usual(count, **labels):
    return [member(f"gpu-{number:03}", **labels) for number in range(count)]


def rendered(summary, width=80, everything=False):
    screen = Console(file=io.StringIO(), width=width)
    FleetView(screen, everything=everything).print(summary)
    return screen.file.getvalue()


def test_odd_ones_out_say_how_they_differ():
    old = judge(changed(GOOD, host={"kernel": "5.10.0-8"}, gpu={"kernel_module": "proprietary"}))
    patched = changed(GOOD, host={"kernel": "6.8.0-52-generic"})
    members = [*usual(20), *(member(f"old-{n}", old) for n in range(3)), member("patched", patched)]
    output = rendered(summary_of(members))
    assert "3 of 24: proprietary module, kernel 5.10\n" in output
    assert "1 of 24: kernel 6.8.0-52-generic\n" in output


def test_other_models_are_not_odd_and_a_node_that_lost_a_gpu_or_its_driver_is():
    other = changed(example("peermem"), gpu={"name": "NVIDIA A10"})
    nameless = changed(GOOD, gpu={"name": None}, host={"kernel": "6.11.0"})
    small = {"node.kubernetes.io/instance-type": "small"}
    members = [*usual(5), member("short", example("dmabuf", gpus=7)), member("nameless", nameless)]
    members += [member(f"a10-{n}", other, **small) for n in range(3)]
    assert [(odd.nodes, odd.of, odd.differences) for odd in summary_of(members).odd] == [
        (["nameless"], 7, ["kernel 6.11"]),
        (["short"], 7, ["7 GPUs", "7 active NICs"]),
    ]


def test_without_a_majority_nobody_is_odd():
    other = changed(GOOD, host={"kernel": "6.11.0"})
    assert summary_of([*usual(2), member("a", other), member("b", other)]).odd == []


def test_reports_that_no_longer_stand_are_not_counted_as_capable():
    summary = summary_of(
        [
            member("earlier", owner="another"),
            member("upgrading", **{"nvidia.com/gpu.deploy.client": "false"}),
            member("overdue", heard=NOW - timedelta(hours=2)),
            member("forged", **{"gpurdma.io/path": "none"}),
        ]
    )
    assert summary.paths == {
        "dmabuf": ["forged", "overdue"],
        "unknown": ["upgrading"],
        "no report": ["earlier"],
    }
    assert sorted(node for group in summary.silent for node in group.nodes) == [
        "earlier",
        "overdue",
        "upgrading",
    ]
    assert summary.mislabelled == ["forged"]


def test_many_causes_and_long_names_fit_the_screen_and_all_loses_nothing():
    finding = example("broken").findings[0].but(fix="A fix that takes one line.")
    faulty = [GOOD.but(path="none", findings=[finding.but(code=f"Cause{n}")]) for n in range(12)]
    names = [f"ip-10-0-{n}-100.{'very-long.' * (n % 12)}internal" for n in range(120)]
    summary = summary_of([member(name, faulty[n % 12]) for n, name in enumerate(names)])
    for width in (40, 80):
        assert max(map(len, rendered(summary, width).splitlines())) <= width
    assert len(rendered(summary).splitlines()) <= 40
    assert "--all shows 9 more groups" in rendered(summary)
    whole = "".join(rendered(summary, everything=True).split())
    assert all(name in whole for name in names)


def with_finding(code, severity, fault=None):
    finding = Finding(code=code, severity=severity, fault=fault, message="Why.", fix="How.")
    return GOOD.but(findings=[finding], healthy=not fault)


def test_unhealthy_nodes_are_counted_and_come_first():
    released = example("partial").but(healthy=None)
    rebooted = member("gone", with_finding("SlowRail", "warning", True), owner="another")
    members = [*usual(3), member("slow", with_finding("SlowRail", "warning", True)), member("old", released)]
    lines = rendered(summary_of([*members, rebooted])).splitlines()
    assert lines[0] == "6 nodes, 4 capable of GPUDirect RDMA, 2 unhealthy"
    assert lines[1].split() == ["unhealthy", "2", "old,", "slow"]


def test_no_error_and_no_fault_is_hidden_behind_warnings():
    members = [member(f"w{n}", with_finding(f"Common{n % 5}", "warning")) for n in range(50)]
    members += [member(f"e{n}", with_finding(f"Rare{n}", "error")) for n in range(4)]
    members += [member("slow", with_finding("SlowRail", "warning", True))]
    members += [member(f"cpu{n}", with_finding("NoGpu", "error")) for n in range(9)]
    shown = [line.split()[0] for line in rendered(summary_of(members)).splitlines() if "), " in line]
    assert shown == ["Rare0", "Rare1", "Rare2", "Rare3", "SlowRail", "NoGpu"]


def test_a_health_label_that_differs_from_the_report():
    forged = member("forged", with_finding("SlowRail", "warning", True), **{"gpurdma.io/healthy": "true"})
    assert summary_of([*usual(2), forged]).mislabelled == ["forged"]


def odd_ones(statuses):
    members = [member(f"n{number}", status) for number, status in enumerate(statuses)]
    return [(odd.nodes, odd.differences, odd.usual) for odd in summary_of(members).odd]


def test_one_nics_mtu_or_firmware_makes_a_node_odd_and_not_knowing_them_does_not():
    fleet = changed(GOOD, nic={"mtu": 4096, "firmware": "28.39"})
    odd = changed(fleet, nic={"mtu": 1024, "firmware": "28.36"}, only=5)
    assert odd_ones([odd, GOOD, fleet, fleet, fleet]) == [
        (["n0"], ["firmware 28.36/28.39", "MTU 1024/4096"], ["firmware 28.39", "MTU 4096"])
    ]


def test_a_rail_in_another_slot_shows_though_the_farthest_distance_is_the_same():
    fleet, odd = (changed(GOOD, pair={"distance": "NODE"}, only=index) for index in (7, 3))
    assert odd_ones([odd, fleet, fleet]) == [
        (["n0"], ["rails at PIX but NODE for GPU3"], ["rails at PIX but NODE for GPU7"])
    ]


def on_subnets(thirds, second=0, status=GOOD):
    subnets = [None if third is None else f"10.{second}.{third}.0/24" for third in thirds]
    return status.but(nics=[nic.but(subnet=subnet) for nic, subnet in zip(status.nics, subnets, strict=True)])


IN_ORDER, SWAPPED = range(8), [0, 1, 2, 4, 3, 5, 6, 7]


def test_two_rails_in_each_others_subnets():
    racks = [on_subnets(IN_ORDER, rack) for rack in (0, 0, 1, 1, 1)]
    assert odd_ones([on_subnets(SWAPPED), *racks]) == [
        (
            ["n0"],
            ["10.0.3.0/24 on GPU4", "10.0.4.0/24 on GPU3"],
            ["10.0.3.0/24 on GPU3", "10.0.4.0/24 on GPU4"],
        )
    ]


FLAT_VM = changed(GOOD, host={"virtual_topology": True})
FABRICS = {
    "routed, with subnets of each node's own": [
        on_subnets(SWAPPED, 9),
        *(on_subnets(IN_ORDER, n) for n in range(4)),
    ],
    "one subnet, and a port without an address": [on_subnets([None] + [0] * 7), *[on_subnets([0] * 8)] * 3],
    "two nodes that disagree": [on_subnets(SWAPPED), on_subnets(IN_ORDER), GOOD, GOOD],
    "VMs, whose order says nothing": [
        on_subnets(order, 0, FLAT_VM) for order in (SWAPPED, IN_ORDER, IN_ORDER)
    ],
}


@pytest.mark.parametrize("statuses", FABRICS.values(), ids=FABRICS)
def test_subnets_raise_no_false_alarm(statuses):
    assert odd_ones(statuses) == []


def test_a_roll_out_that_is_half_done_shows_though_nobody_is_odd():
    rolled = [member(f"new-{n}", changed(GOOD, gpu={"driver": "590.44.01"})) for n in range(47)]
    cpu = member("cpu", judge(GOOD.but(gpus=[], pairs=[])))
    summary = summary_of([*usual(47), *rolled, cpu])
    assert summary.odd == []
    assert "  driver    580.95.05 (47), 590.44.01 (47)\n  kernel    6.8.0-51-generic (94)\n" in rendered(
        summary
    )


def timed(write, read, expected=400, status=GOOD, only=None):
    rates = Bandwidth(write_gbps=write, read_gbps=read, expected_gbps=expected)
    return changed(status, pair={"bandwidth": rates}, only=only)


def test_the_slowest_rails_and_nodes_stand_beside_their_like():
    fast = timed(390, 380)
    statuses = {
        "a": fast,
        "b": fast,
        "one-rail": timed(95, 380, status=fast, only=2),
        "all-rails": timed(390, 190),
    }
    statuses |= {"by-design": timed(90, 90, expected=100), "untimed": GOOD}
    shown = " ".join(rendered(summary_of(member(*each) for each in statuses.items())).split())
    assert (
        "HBM3: 32 rails, median 380, expected 400 Slowest rails: one-rail mlx5_2 95 (25%), all-rails" in shown
    )
    assert "Slowest nodes: all-rails 190 (50%), a 380 (100%)" in shown
    assert "8 rails, median 90, expected 100 Slowest rails: by-design mlx5_0 90 (100%)" in shown


def in_use(only=None, **gpu):
    """A node whose GPUs, or the one at index `only`, were left alone before their first test."""
    gpu = {"busy": True, "export": SKIPPED.but(error="GpuBusy")} | gpu
    return judge(changed(GOOD, gpu=gpu, pair={"dmabuf": SKIPPED, "peermem": SKIPPED}, only=only))


def test_a_gpu_that_waits_for_its_test_is_shown_with_what_holds_it():
    statuses = {
        "a-tested": changed(GOOD, gpu={"busy": True, "held_by": ["serving/a", "serving/b"]}, only=1),
        "held": in_use(held_by=["training/llama-0"]),
        "process": in_use(only=0),
        "unsure": in_use(only=2, busy=None, usage_error="the kubelet did not answer"),
        "working": changed(GOOD, gpu={"busy": True}),
    }
    summary = summary_of(member(*each) for each in statuses.items())
    assert summary.unhealthy == []
    assert [(each.node, len(each.gpus), each.pods) for each in summary.waiting] == [
        ("held", 8, ["training/llama-0"]),
        ("process", 1, []),
        ("unsure", 1, []),
        ("a-tested", 1, ["serving/a", "serving/b"]),
    ]
    shown = " ".join(rendered(summary, everything=True).split())
    assert "held: 8 GPUs held by training/llama-0 GPUs: 0000:13:00.0, " in shown
    assert "process: GPU 0000:13:00.0 in use" in shown
    assert "unsure: GPU 0000:33:00.0 perhaps in use, as the kubelet did not answer" in shown
    assert "a-tested: GPU 0000:23:00.0 held by serving/a, serving/b" in shown


def with_pods(*transports):
    users = [User(podUID=str(n), transport=each) for n, each in enumerate(transports)]
    return GOOD.but(users=users)


def test_pods_are_counted_by_transport_on_the_nodes_whose_reports_stand():
    members = [
        member("a", with_pods("gpudirect", "gpudirect", "host")),
        member("b", with_pods("gpudirect", "unknown")),
        member("replaced", with_pods("host", "none"), owner="another"),
        *usual(2),
    ]
    summary = summary_of(members)
    assert summary.to_json()["pods"] == {
        "gpudirect": {"count": 3, "nodes": ["a", "b"]},
        "host": {"count": 1, "nodes": ["a"]},
        "unknown": {"count": 1, "nodes": ["b"]},
    }
    assert "  gpudirect        3  on a, b\n  host             1  on a\n" in rendered(summary)
    assert "Pods" not in rendered(summary_of(usual(2)))


def test_a_large_busy_fleet_fits_the_screen():
    members = [member(f"gpu-{n:03}", in_use(held_by=[f"training/llama-{n}"])) for n in range(100)]
    summary = summary_of(members)
    shown = rendered(summary)
    assert "Waiting for a test: 800 GPUs on 100 nodes\n  gpu-000: 8 GPUs held by training/llama-0\n" in shown
    assert len(shown.splitlines()) <= 30
    assert "training/llama-99" in rendered(summary, everything=True)


def test_a_fault_on_a_node_without_a_verdict_is_counted_and_must_be_labelled():
    status = with_finding("RailPortDown", "warning", True).but(path="unknown")
    labelled = member("labelled", status, **{"gpurdma.io/healthy": "false"})
    declared = member("declared", status, **{"gpurdma.io/healthy": "true"})
    starting = member("starting", example("unknown"), **{"gpurdma.io/healthy": "true"})
    summary = summary_of([labelled, declared, starting])
    assert (summary.unhealthy, summary.mislabelled) == (["declared", "labelled"], ["declared"])


def test_a_far_pair_that_the_verdict_ignores_is_not_among_the_slowest_rails():
    flat = changed(timed(380, 380, status=example("dmabuf", gpus=2)), pair={"distance": "PHB"})
    far = flat.pairs[0].but(nic="mlx5_1", bandwidth=Bandwidth(write_gbps=145, expected_gbps=400))
    flat = changed(flat, gpu={"rails": ["mlx5_0", "mlx5_1"]}).but(pairs=[*flat.pairs, far])
    (ranking,) = summary_of([member("vm", flat)]).bandwidth
    assert [rail.gbps for rail in ranking.rails] == [380, 380]


@pytest.mark.parametrize(
    ("paths", "code"),
    [
        (["dmabuf", "peermem", "cpu"], 0),
        (["dmabuf", "unknown"], 3),
        (["broken", "unknown"], 1),
        (["slow"], 1),
    ],
)
def test_the_strict_exit_code(paths, code):
    made = {
        "cpu": judge(healthy().but(gpus=[], nics=[], pairs=[])),
        "slow": judge(changed(healthy(8), nic={"gbps": 100}, only=3)),
    }
    statuses = [made.get(path) or judge(example(path)) for path in paths]
    reports = [{"metadata": {"name": f"n{n}"}, "status": each.to_json()} for n, each in enumerate(statuses)]
    assert summarise_saved(list(map(report_digest, reports))).strict_exit_code() == code
