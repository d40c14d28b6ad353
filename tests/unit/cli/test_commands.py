"""probe, topo and explain, as a user meets them."""

import json
import os
import pty
import subprocess

import pytest
import yaml

from gpurdma.cli.durations import parse_duration
from gpurdma.cli.options import ExpectOption
from gpurdma.cli.output import Format, print_data
from gpurdma.diagnosis.judge import judge
from gpurdma.model.expectations import KEYS, Expect
from gpurdma.model.observations import Bandwidth
from gpurdma.model.task import FailedCheck
from tests.lab.reports import EXPORTED, changed, example, failed, healthy
from tests.lab.rig import GPURDMA, gpurdma
from tests.lab.saved import AMD_DMABUF_ONLY, saved
from tests.lab.sysfs import Tree, server


def on_terminal(*arguments, env=None):
    ours, theirs = pty.openpty()
    surroundings = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    surroundings |= {"TERM": "xterm", "COLUMNS": "80", **(env or {})}
    with subprocess.Popen([*GPURDMA, *arguments], stdout=theirs, stderr=theirs, env=surroundings):
        os.close(theirs)
        shown = b""
        try:
            while data := os.read(ours, 65536):
                shown += data
        except OSError:
            pass
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize(
    ("kinds", "code"),
    [
        ("dmabuf", 0),
        ("peermem", 0),
        ("partial", 1),
        ("broken", 1),
        ("unknown", 3),
        ("dmabuf unknown broken", 1),
    ],
)
def test_explain_exits_by_the_verdict_and_changes_nothing(kinds, code):
    text = saved(*map(example, kinds.split()))
    done = gpurdma("explain", "-", "-o", "json", stdin=text)
    assert (done.returncode, json.loads(done.stdout)) == (code, json.loads(text))


def test_explain_believes_the_observations_and_not_the_stored_verdict():
    done = gpurdma(
        "explain", "-", stdin=saved(example("broken").but(path="dmabuf", reason="Verified", findings=[]))
    )
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "gpu-0: none (IommuTranslation)")


def test_the_matrix_marks_each_tested_cell():
    status = changed(healthy(2), pair={"dmabuf": failed("register", "EIO")}, only=1)
    lines = [line.split() for line in gpurdma("explain", "-", stdin=saved(status)).stdout.splitlines()]
    assert ["mlx5_0", "PIX*DP", "."] in lines
    assert ["mlx5_1", ".", "PIX*xP"] in lines


def test_topo_draws_every_pair_within_80_columns(tmp_path):
    done = gpurdma("topo", "--root", server(tmp_path, 16, 4, efa=True).root)
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("rdmap20s0")]
    assert [cell for row in rows[-2:] for cell in row[1:]] == ["PIX*"] + ["NODE"] * 3 + ["SYS"] * 4 + [
        "NODE"
    ] * 4 + ["SYS"] * 4
    assert (done.returncode, max(map(len, done.stdout.splitlines())) <= 80) == (0, True)


@pytest.mark.parametrize("output", ["table", "markdown"])
def test_text_from_a_node_stays_text(output):
    hostile = "\x1b]0;title\x07[red]<img src=x>|\n# heading"
    status = changed(
        healthy(), host={"kernel": hostile}, gpu={"name": hostile}, pair={"dmabuf": failed("read", hostile)}
    )
    shown = gpurdma("explain", "-", "-o", output, stdin=saved(status)).stdout
    assert "[red" in shown
    assert not any(raw in shown for raw in ("\x1b", "\x07", "\n# heading"))
    assert output == "table" or "<img" not in shown.replace("\\<", "")


def test_a_name_that_the_locale_cannot_print():
    report = saved(changed(healthy(), gpu={"name": "Radeon\u2122"}, nic={"gbps": 400.0}))
    done = gpurdma("explain", "-", stdin=report, env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "Radeon\\u2122" in done.stdout, " 400 " in done.stdout) == (0, True, True)


def test_markdown_has_the_verdict_the_matrix_the_findings_and_the_advice():
    shown = gpurdma("explain", "-", "-o", "markdown", stdin=saved(example("peermem", 1))).stdout.splitlines()
    assert shown[0] == "## gpu-0: peermem (ProprietaryKernelModule)"
    assert {
        "| mlx5_0 | PIX\\*xP |",
        "### warning: ProprietaryKernelModule",
        "### advice: mscclpp (0.7 and later)",
    } <= set(shown)


def test_colour_only_on_a_terminal_that_wants_it(tmp_path):
    (file := tmp_path / "report.json").write_text(saved(example("dmabuf")))
    assert "\x1b[32m" in on_terminal("explain", file)
    assert "\x1b[32m" not in on_terminal("explain", file, env={"NO_COLOR": "1"})
    assert "\x1b" not in gpurdma("explain", file).stdout


def test_progress_on_a_terminal(tmp_path):
    assert "0000:13:00.0  done" in on_terminal("probe", "--root", server(tmp_path, 1, 0).root)


def test_settings_for_a_shell_and_for_a_pod():
    script = gpurdma("explain", "-", "--env", "UCX", stdin=saved(AMD_DMABUF_ONLY)).stdout
    shell = subprocess.run(
        ["sh", "-ec", f"{script}\nprintenv UCX_ROCM_COPY_DMABUF"], capture_output=True, text=True
    )
    assert (shell.stdout, shell.stderr) == ("y\n", "")
    pod = gpurdma("explain", "-", "--env", "rccl", "-o", "yaml", stdin=saved(AMD_DMABUF_ONLY)).stdout
    assert yaml.safe_load(pod) == [{"name": "NCCL_DMABUF_ENABLE", "value": "1"}]
    assert (
        gpurdma("explain", "-", "--env", "nccl", stdin=saved(judge(healthy()))).stdout
        == "# nccl: nothing to set.\n"
    )


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["probe", "--nic", "mlx5_9"], "--nic mlx5_9 matches no NIC; this machine has mlx5_0"),
        (["probe", "--gpu", "^0"], "--gpu leaves out every GPU"),
        (["topo", "--gpu", "1"], "--gpu 1 matches no GPU; this machine has 0000:13:00.0"),
        (["topo", "--root", "/nowhere"], "/nowhere/sys is missing"),
        (["probe", "--expect", "nics=8"], "one of path, gpus, railsPerGpu"),
        (["probe", "--expect", "gpus=8", "--expect", "gpus=4"], "gpus is given twice"),
        (["topo", "--expect", "path=dmabuf"], "topo tests nothing"),
        (["topo", "--ignore-finding", "RailPortDown,Slow"], "no finding named Slow. Choose from A"),
        (["probe", "--timeout", "soon"], "not a length of time"),
        (["probe", "--timeout", "0"], "longer than zero"),
        (["probe", "--timeout=-5s"], "cannot be negative"),
    ],
)
def test_a_wrong_call_names_its_cause(tmp_path, arguments, complaint):
    done = gpurdma(arguments[0], "--root", server(tmp_path).root, *arguments[1:])
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_an_unknown_library():
    done = gpurdma("explain", "-", "--env", "mpi", stdin="")
    assert (done.returncode, "choose one of nccl, rccl" in done.stderr) == (2, True)


def test_what_probe_saves_explain_reads_and_neither_loads_the_cluster_code(tmp_path):
    quiet = {"CUDA_VISIBLE_DEVICES": "", "PYTHONPROFILEIMPORTTIME": "1"}
    probed = gpurdma("probe", "--root", Tree(tmp_path).root, "-o", "yaml", env=quiet)
    explained = gpurdma("explain", "-", "-o", "yaml", stdin=probed.stdout, env=quiet)
    assert (probed.returncode, yaml.safe_load(probed.stdout)["status"]["reason"]) == (1, "NoGpu")
    assert explained.stdout == probed.stdout
    imported = {line.rpartition("|")[2].strip() for line in (probed.stderr + explained.stderr).splitlines()}
    assert "pydantic" in imported
    assert not imported & {"kopf", "kubernetes", "pyverbs", "pynvml", "aiohttp"}


def test_the_help_names_every_expectation():
    assert [key for key in KEYS if key not in ExpectOption.__metadata__[0].help] == []


@pytest.mark.parametrize("output", ["table", "markdown"])
def test_a_report_has_what_a_vendor_asks_for_and_each_rails_rate(output):
    gpu = {"uuid": "GPU-5f1c2a7e-93b4-4d08-a6c1-0e7d2b9f4a31", "serial": "1654123004567"}
    nic = {"guid": "a088:c203:0012:3456", "firmware": "28.39.1002", "mtu": 4096}
    fast, slow = (Bandwidth(write_gbps=384, read_gbps=read, expected_gbps=400) for read in (371.4, 190))
    status = changed(
        changed(healthy(8), gpu=gpu, nic=nic, pair={"bandwidth": fast}), pair={"bandwidth": slow}, only=7
    )
    shown = gpurdma("explain", "-", "-o", output, stdin=saved(status)).stdout
    assert [shown.count(str(value)) for value in (gpu | nic).values()] == [8] * 5
    assert (shown.count("371 ===="), shown.count("190 ==..")) == (7, 1)
    assert output == "markdown" or max(map(len, shown.splitlines())) <= 80


@pytest.mark.parametrize(
    ("export", "cells"),
    [
        (EXPORTED, "ok not tried not tried"),
        (failed("export", "CUDA_ERROR_NOT_SUPPORTED"), "failed fails not tried"),
    ],
)
def test_with_no_nic_the_table_says_that_nothing_was_tried(export, cells):
    status = changed(healthy(), gpu={"rails": [], "export": export}).but(nics=[], pairs=[])
    shown = " ".join(gpurdma("explain", "-", stdin=saved(status)).stdout.split())
    assert f"HBM3 {cells}" in shown
    assert "There is no RDMA NIC, so no transfer was tried." in shown


def test_explain_holds_a_report_to_what_it_records_unless_it_is_given_other_settings():
    report = saved(healthy(2).but(expect=Expect(gpus=8)))

    def explained(*flags):
        done = gpurdma("explain", "-", *flags, stdin=report)
        return done.returncode, done.stdout.splitlines()[1]

    assert explained() == (0, "unhealthy: NotAsExpected")
    assert explained("--strict") == (1, "unhealthy: NotAsExpected")
    assert explained("--strict", "--expect", "gpus=2", "--expect", "gbps=400") == (0, "healthy")
    assert explained("--expect", "") == (0, "healthy")
    assert explained("--strict", "--ignore-finding", "NotAsExpected") == (0, "healthy")


@pytest.mark.parametrize("command", ["probe", "topo"])
def test_expectations_and_ignored_findings_are_recorded_and_judged(tmp_path, command):
    flags = ["--expect", "gpus=8", "--ignore-finding", "SlowRail,AcsRedirect", "--strict", "-o", "json"]
    done = gpurdma(command, "--root", server(tmp_path).root, *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    status = json.loads(done.stdout)["status"]
    assert (status["expect"], status["ignoredFindings"]) == ({"gpus": 8}, ["AcsRedirect", "SlowRail"])
    assert [finding["code"] for finding in status["findings"] if finding.get("fault")] == ["NotAsExpected"]
    assert done.returncode == 1


def test_each_gpu_has_its_own_path():
    shown = gpurdma("explain", "-", stdin=saved(example("partial", gpus=2))).stdout.splitlines()
    assert [line.split()[-1] for line in shown if "H100" in line] == ["none", "dmabuf"]


@pytest.mark.parametrize("output", ["table", "markdown"])
def test_explain_names_what_holds_each_gpu_that_waits(output):
    status = changed(healthy(3), gpu={"busy": True, "held_by": ["training/llama-0"]}, only=0)
    status = changed(status, gpu={"busy": True, "held_by": ["serving/chat"]}, only=2)
    status = changed(status, host={"kubelet_asked": False})
    shown = " ".join(gpurdma("explain", "-", "-o", output, stdin=saved(status)).stdout.split())
    assert "waiting for a test: GPU 0000:13:00.0 held by training/llama-0" in shown
    assert "waiting for a test: GPU 0000:33:00.0 held by serving/chat" in shown
    assert "only the driver was asked" in shown


def test_wrong_bytes_never_exit_0_though_the_other_path_passes():
    status = changed(healthy(), pair={"dmabuf": failed("compare", "Mismatch")})
    done = gpurdma("explain", "-", stdin=saved(status))
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "gpu-0: peermem (DataCorrupted)")


@pytest.mark.parametrize("reason", ["Stale", "DriverChanging"])
def test_a_verdict_that_the_operator_withdrew_is_not_drawn_again(reason):
    report = saved(judge(AMD_DMABUF_ONLY).but(path="unknown", reason=reason))
    done = gpurdma("explain", "-", stdin=report)
    assert (done.returncode, done.stdout.splitlines()[0]) == (3, f"gpu-0: unknown ({reason})")
    assert not {"healthy", "Verified", "Set:", "pass,"} & set(done.stdout.split())
    again = gpurdma("explain", "-", "-o", "json", stdin=report).stdout
    assert gpurdma("explain", "-", "-o", "json", stdin=again).stdout == again
    assert json.loads(again)["status"]["conditions"][0]["status"] == "False"


@pytest.mark.parametrize(
    ("code", "flags", "exit_code"),
    [
        ("DataCorrupted", [], 1),
        ("MtuMismatch", [], 0),
        ("DataCorrupted", ["--ignore-finding=FailedCheck"], 0),
    ],
)
def test_wrong_bytes_that_a_check_saw_never_exit_0_either(code, flags, exit_code):
    marked = healthy().but(failed_check=FailedCheck(check="nightly", mode="reach", code=code))
    assert gpurdma("explain", "-", *flags, stdin=saved(marked)).returncode == exit_code


def test_yaml_quotes_whatever_kubectl_could_take_for_a_number_or_a_boolean(capsys):
    texts = ["0X1F", "+.5", ".5E3", "1e5", "y"]
    print_data({"values": texts, "keys": dict.fromkeys(texts, 1), "off": True}, Format.YAML)
    values = "".join(f'- "{text}"\n' for text in texts)
    keys = "".join(f'  "{text}": 1\n' for text in texts)
    assert capsys.readouterr().out == f"values:\n{values}keys:\n{keys}'off': true\n"


@pytest.mark.parametrize(("text", "seconds"), [("30", 30), ("1.5", 1.5), ("500ms", 0.5), ("1h30m", 5400)])
def test_lengths_of_time(text, seconds):
    assert parse_duration(text) == seconds


def test_a_name_too_long_for_its_table_is_cut_and_spares_the_other_columns():
    shown = gpurdma("explain", "-", stdin=saved(changed(healthy(), gpu={"name": "Long " * 40}))).stdout
    (row,) = [line for line in shown.splitlines() if "Long" in line]
    assert len(row) <= 80
    assert row.split()[-4:] == ["ok", "passes", "passes", "dmabuf"]
