"""`history` on saved reports, and the past in `explain`."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import typer
import yaml
from typer.testing import CliRunner

from gpurdma.cli.commands.explain import explain
from gpurdma.cli.commands.history import history
from gpurdma.cli.render.grids import finding_title
from gpurdma.fleet.timeline import Period, grouped, items_of
from gpurdma.model.base import format_time, now
from gpurdma.model.baseline import Baseline, BaselineGpu, BaselineRail, RailsOfGpu
from gpurdma.model.conclusions import Finding
from gpurdma.model.resource import Capability
from tests.lab.reports import example

START = datetime(2026, 12, 26, 2, tzinfo=UTC)


def at(minutes):
    return format_time(START + timedelta(minutes=minutes))


def drop(minutes, device="mlx5_0", **more):
    return {
        "time": at(minutes),
        "kind": "LinkDown",
        "device": device,
        "message": "The link went down.",
        **more,
    }


def run(command, *arguments):
    app = typer.Typer(add_completion=False)
    app.command()(command)
    return CliRunner().invoke(app, list(arguments))


@pytest.fixture
def saved(tmp_path):
    def save(status=None, **histories):
        items = []
        for name, entries in histories.items():
            items.append(Capability(metadata={"name": name}, status=status or example("dmabuf", 2)).to_json())
            items[-1]["status"]["history"] = entries
        file = tmp_path / "fleet.json"
        file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return str(file)

    return save


def items(*arguments):
    return json.loads(run(history, "-o", "json", *arguments).stdout)["items"]


def test_the_nodes_histories_are_merged_in_time_and_each_item_has_its_node(saved):
    repeated = drop(9, count=2, lastTime=at(12))
    file = saved(a=[drop(1), repeated], b=[drop(5)])
    assert items("-f", file) == [
        {"node": "a", **drop(1)},
        {"node": "b", **drop(5)},
        {"node": "a", **repeated},
    ]
    assert yaml.safe_load(run(history, "-f", file, "-o", "yaml").stdout)["items"] == items("-f", file)
    assert [item["node"] for item in items("b", "-f", file)] == ["b"]


def test_like_entries_of_one_time_are_one_row(saved):
    file = saved(a=[drop(0), drop(0, "mlx5_1")], b=[drop(1, count=3)], c=[drop(1)], d=[drop(30)])
    _, together, alone = run(history, "-f", file).stdout.splitlines()
    assert " ".join(together.split()) == (
        f"{at(0)} a, b and 1 more LinkDown mlx5_0, mlx5_1 The link went down. (6 times, until {at(1)})"
    )
    assert alone.split()[:2] == [at(30), "d"]
    assert "a, b, c " in run(history, "-f", file, "--all").stdout


def test_a_fault_that_ends_and_begins_again_keeps_its_order():
    story = [{"time": at(0), "kind": kind} for kind in ("FaultBegan", "FaultEnded", "FaultBegan")]
    assert [group.first.kind for group in grouped(sorted(items_of("a", story, Period())))] == [
        entry["kind"] for entry in story
    ]


def test_a_period_takes_the_entries_that_touch_it(saved):
    recent = drop(0) | {"time": format_time(now() - timedelta(hours=1))}
    file = saved(a=[drop(0), drop(1, count=2, lastTime=at(20)), drop(15), drop(40)])
    chosen = items("-f", file, "--since", at(10), "--until", "2026-12-26T03:30:00+01:00")
    assert [item["time"] for item in chosen] == [at(1), at(15)]
    file = saved(a=[recent])
    assert (len(items("-f", file, "--since=2h")), items("-f", file, "--since=30m")) == (1, [])
    assert run(history, "-f", file, "--since=30m").stdout == "Nothing is recorded for that time.\n"


@pytest.mark.parametrize(
    "since", ["yesterday", "", "-2h", "2026", "2026-13-01", "99999999999999h", "\x1b[2J"]
)
def test_a_bad_time_is_a_clear_error(saved, since):
    done = run(history, "-f", saved(a=[]), f"--since={since}")
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.startswith("error: --since: ")
    assert "neither an age such as 2h" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--since=1h", "--until=2h"], "--since is later than --until"),
        (["-l", "pool=a"], "a saved list has no labels"),
        (["b"], "there is no report of b"),
        (["-f", "absent.json"], "cannot read absent.json"),
    ],
)
def test_a_wrong_call_names_its_cause(saved, arguments, words):
    done = run(history, "-f", saved(a=[]), *arguments)
    assert done.exit_code == 2
    assert words in done.stderr


@pytest.mark.parametrize("output", ["table", "markdown"])
@pytest.mark.parametrize("command", [history, explain])
def test_a_nodes_text_stays_text(saved, command, output):
    file = saved(a=[drop(0, "x\ny", message="\x1b[2J<b>|[red]")])
    printed = run(command, *(["-f"] if command is history else []), file, "-o", output).stdout
    assert "\x1b" not in printed
    assert "x\ny" not in printed
    assert ("\\<b\\>\\|\\[red\\]" if output == "markdown" else "\\x1b[2J<b>|[red]") in printed


def test_a_long_timeline_shows_its_end_and_says_so(saved):
    file = saved(**{name: [drop(10 * (100 * n + m)) for m in range(100)] for n, name in enumerate("abc")})
    done = run(history, "-f", file)
    assert (len(done.stdout.splitlines()), done.stdout.splitlines()[-1].split()[0]) == (201, at(2990))
    assert "100 earlier rows left out" in done.stderr
    assert len(run(history, "-f", file, "--all").stdout.splitlines()) == 301


def test_explain_shows_the_last_entries_and_when_the_rails_last_passed(saved):
    rails = [BaselineRail(nic="mlx5_0", last_passed=START), BaselineRail(nic="mlx5_1")]
    gpu = BaselineGpu(pci="0000:13:00.0", rails=[RailsOfGpu(nics=[rail.nic]) for rail in rails])
    status = example("dmabuf", 1, 2).but(baseline=Baseline(since=START, gpus=[gpu], rails=rails))
    printed = " ".join(run(explain, saved(status, a=[drop(20 * n) for n in range(1, 11)])).stdout.split())
    assert f"1 rail last passed with another node at {at(0)}; mlx5_1 never did" in printed
    assert "has 2 more" in printed
    assert f"{at(200)} LinkDown mlx5_0: The link went down." in printed
    assert at(40) not in printed


def test_a_fault_says_since_when_it_has_stood():
    finding = Finding(code="LinkFlapping", severity="warning", fault=True, since=START)
    assert finding_title(finding) == f"warning: LinkFlapping (a fault since {at(0)})"
