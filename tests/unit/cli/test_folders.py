"""status -f, diff and history -f on a folder of saved reports."""

import json
import os

import pytest

from tests.lab.reports import example
from tests.lab.rig import gpurdma
from tests.lab.saved import saved

GOOD = saved(example("dmabuf", gpus=2))
BROKEN = saved(example("broken", gpus=2))
CUT_SHORT = GOOD[:200]
ENTRY = {"time": "2026-12-26T02:00:00Z", "kind": "Boot", "message": "The node booted."}


def folder_of(folder, **texts):
    """A file for each node."""
    folder.mkdir()
    for node, text in texts.items():
        (folder / f"{node}.json").write_text(text.replace('"gpu-0"', f'"{node}"'))
    return folder


def test_status_names_what_is_no_report_and_reads_the_rest(tmp_path):
    folder = folder_of(tmp_path / "reports", a=GOOD, b=CUT_SHORT, c=GOOD, d=GOOD.replace("gpu-0", ""))
    (folder / "earlier").mkdir()
    (folder / "link").symlink_to("nowhere")
    os.mkfifo(folder / "pipe")
    (folder / ".c.json.draft").write_text(CUT_SHORT)
    done = gpurdma("status", "-f", folder, "-o", "json")
    assert (done.returncode, json.loads(done.stdout)["paths"]) == (0, {"dmabuf": ["a", "c"]})
    named = [line.split()[1] for line in done.stderr.splitlines()]
    assert named == [f"{folder / name}:" for name in ("b.json", "d.json", "earlier", "link", "pipe")]
    assert "b.json: it is not valid JSON" in done.stderr


@pytest.mark.parametrize(("a", "b", "code"), [(GOOD, GOOD, 0), (GOOD, "", 3), (BROKEN, "", 1)], ids="031")
def test_strict_status_does_not_pass_a_file_that_it_could_not_read(tmp_path, a, b, code):
    folder = folder_of(tmp_path / "reports", a=a, b=b)
    assert gpurdma("status", "--strict", "-f", folder).returncode == code


def test_strict_status_of_named_nodes_minds_no_other_file(tmp_path):
    folder = folder_of(tmp_path / "reports", a=GOOD, b="")
    assert gpurdma("status", "--strict", "-f", folder, "a").returncode == 0


def test_a_folder_without_a_report_or_with_two_of_a_node_is_an_error(tmp_path):
    done = gpurdma("status", "-f", folder_of(tmp_path / "none", a=""))
    assert (done.returncode, done.stderr.splitlines()[-1]) == (2, f"error: {tmp_path}/none holds no report")
    folder = folder_of(tmp_path / "twice", a=GOOD)
    (folder / "copy").write_text((folder / "a.json").read_text())
    done = gpurdma("status", "-f", folder)
    assert done.returncode == 2
    assert f"{folder}/copy: there are two reports of a, here and in {folder}/a.json" in done.stderr


def diff(tmp_path, old, new):
    done = gpurdma(
        "diff", folder_of(tmp_path / "old", **old), folder_of(tmp_path / "new", **new), "-o", "json"
    )
    changes = {each["change"]: each["nodes"] for each in json.loads(done.stdout)["changes"]}
    return done.returncode, changes, done.stderr


@pytest.mark.parametrize("side", ["old", "new"])
def test_diff_calls_a_node_with_an_unreadable_file_neither_gone_nor_new_and_does_not_pass(tmp_path, side):
    whole = {"a": GOOD, "b": GOOD}
    code, changes, said = diff(tmp_path, **{"old": whole, "new": whole, side: whole | {"b": CUT_SHORT}})
    assert (code, changes) == (2, {})
    assert f"{side}/b.json: it is not valid JSON" in said
    assert "could not compare b," in said


def test_diff_still_exits_1_for_another_node_that_got_worse(tmp_path):
    code, changes, _ = diff(tmp_path, {"a": GOOD, "b": GOOD}, {"a": BROKEN, "b": ""})
    assert (code, changes["path dmabuf to none"], "gone" in changes) == (1, ["a"], False)


def test_diff_does_not_pass_a_node_that_it_could_read_on_neither_side(tmp_path):
    assert diff(tmp_path, {"a": GOOD, "b": ""}, {"a": GOOD, "b": ""})[0] == 2


def test_diff_of_whole_folders_tells_a_node_that_is_gone(tmp_path):
    assert diff(tmp_path, {"a": GOOD, "b": GOOD}, {"a": GOOD}) == (0, {"gone": ["b"]}, "")


def test_history_reads_a_folder(tmp_path):
    report = json.loads(GOOD)
    report["status"]["history"] = [ENTRY]
    done = gpurdma("history", "-f", folder_of(tmp_path / "reports", a=json.dumps(report), b=""), "-o", "json")
    assert [item["node"] for item in json.loads(done.stdout)["items"]] == ["a"]
    assert "b.json: it is empty" in done.stderr
