"""`explain --log`, through the command."""

import bz2
import gzip
import json
import lzma

import pytest
import typer
import yaml
from typer.testing import CliRunner

from gpurdma.cli.commands.explain import explain
from gpurdma.model.resource import Capability
from tests.lab.job_logs import as_bytes, completion, nccl_job
from tests.lab.reports import example

DIED = [*nccl_job(16), completion(1, 4)]


def run(*arguments, stdin=None):
    app = typer.Typer(add_completion=False)
    app.command()(explain)
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin)


def words(text):
    return " ".join(text.split())


@pytest.fixture
def report(tmp_path):
    file = tmp_path / "report.json"
    file.write_text(json.dumps(Capability(metadata={"name": "gpu-7"}, status=example("broken", 2)).to_json()))
    return file


@pytest.mark.parametrize(
    ("lines", "code", "said"),
    [
        (nccl_job(16), 0, "Transport: gpudirect"),
        (nccl_job(8), 0, "Transport: local"),
        (nccl_job(16, "Socket/0"), 1, "error: JobUsesTcp"),
        (["NCCL version 2.28.9+cuda13.0"], 3, "NCCL_DEBUG=INFO"),
        ([], 3, "the log is empty"),
    ],
)
def test_a_file_and_standard_input_give_the_same_answer_and_exit_code(tmp_path, lines, code, said):
    file = tmp_path / "job.log"
    file.write_bytes(as_bytes(lines))
    for result in (run("--log", file), run("--log", "-", stdin=as_bytes(lines))):
        assert result.exit_code == code
        assert said in words(result.stdout)


def test_a_log_alone_lists_the_causes_and_a_report_chooses(report):
    alone = words(run("--log", "-", stdin=as_bytes(DIED)).stdout)
    assert "Possibly: ACS" in alone
    assert "Possibly: An IOMMU" in alone
    assert "Name the node" in alone
    chosen = words(run(report, "--log", "-", stdin=as_bytes(DIED)).stdout)
    assert "Cause: An IOMMU translates the NIC's addresses. On gpu-7:" in chosen
    assert "Possibly" not in chosen
    assert "Fix:" in chosen


def test_json_and_yaml_say_the_same(report):
    as_json = json.loads(run(report, "--log", "-", "-o", "json", stdin=as_bytes(DIED)).stdout)
    assert yaml.safe_load(run(report, "--log", "-", "-o", "yaml", stdin=as_bytes(DIED)).stdout) == as_json
    status = as_json["status"]
    assert (status["answer"], status["transport"]) == ("blocked", "gpudirect")
    assert (status["causes"][0]["name"], status["causes"][0]["standing"]) == ("Iommu", "holds")
    assert status["processes"][0]["error"]["code"] == "GpuMemoryAccessFailed"


@pytest.mark.parametrize("output", ["table", "markdown"])
def test_the_name_of_a_log_and_its_text_stay_text(tmp_path, output):
    file = tmp_path / "[red]*a*\x1b]0;x\x07.log"
    file.write_bytes(as_bytes([completion(1, 12, "mlx5_1\x1b]0;x\x07<b>").replace("train-0", "__a__")]))
    printed = run("--log", file, "-o", output).stdout
    assert "PeerStoppedAnswering" in printed
    assert "\x1b" not in printed
    assert "<b>" not in printed
    assert ("__a__" in printed) == (output == "table")


@pytest.mark.parametrize(
    ("compress", "program"), [(gzip.compress, "zcat"), (lzma.compress, "xzcat"), (bz2.compress, "bzcat")]
)
def test_an_archive_is_refused_with_the_way_to_read_it(compress, program):
    result = run("--log", "-", stdin=compress(as_bytes(DIED)))
    assert result.exit_code == 2
    assert f"`{program}`" in result.stderr


@pytest.mark.parametrize(("name", "reason"), [("absent.log", "no such file"), ("", "is a directory")])
def test_a_log_that_cannot_be_read_is_one_line(tmp_path, name, reason):
    result = run("--log", tmp_path / name)
    assert result.exit_code == 2
    assert reason in result.stderr
