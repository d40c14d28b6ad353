import io
from datetime import UTC, datetime, timedelta

from rich.console import Console

from gpurdma.cli.render.fleet import FleetView
from gpurdma.diagnosis.judge import judge
from gpurdma.fleet.digests import node_digest, report_digest
from gpurdma.fleet.summary import summarise
from tests.lab.reports import changed, example

NOW = datetime(2030, 1, 1, tzinfo=UTC)
GOOD = example("dmabuf")


def member(name, status=GOOD, *, owner="uid", heard=NOW, **labels):
    labels = {"gpurdma.io/path": status.path, **labels}
    fields = {"f:status": {"f:lastHeartbeatTime": {}}}
    metadata = {
        "name": name,
        "ownerReferences": [{"kind": "Node", "uid": owner}],
        "managedFields": [{"time": heard.isoformat(), "fieldsV1": fields}],
    }
    node = node_digest({"metadata": {"name": name, "uid": "uid", "labels": labels}})
    return node, report_digest({"metadata": metadata, "status": status.to_json()})


def summary_of(members):
    return summarise(*zip(*members, strict=True), NOW - timedelta(hours=1), lambda node: "trouble")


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
    finding = example("broken").findings[0]
    faulty = [GOOD.but(path="none", findings=[finding.but(code=f"Cause{n}")]) for n in range(12)]
    names = [f"ip-10-0-{n}-100.{'very-long.' * (n % 12)}internal" for n in range(120)]
    summary = summary_of([member(name, faulty[n % 12]) for n, name in enumerate(names)])
    for width in (40, 80):
        assert max(map(len, rendered(summary, width).splitlines())) <= width
    assert len(rendered(summary).splitlines()) <= 40
    assert "--all shows 9 more groups" in rendered(summary)
    whole = "".join(rendered(summary, everything=True).split())
    assert all(name in whole for name in names)
