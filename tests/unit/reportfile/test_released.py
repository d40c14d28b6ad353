"""What earlier releases saved opens whole."""

import json

import pytest
import yaml

from gpurdma.diagnosis.judge import judge
from gpurdma.model.check import Check
from gpurdma.reportfile.reports import read_reports
from tests.lab.tools import ROOT

VERDICTS = {"gpu-0": ("dmabuf", "Verified"), "gpu-1": ("partial", "TransferFailed")}


@pytest.mark.parametrize("form", ["json", "yaml"])
@pytest.mark.parametrize("name", ["passing", "failing", "kubectl-list"])
def test_no_field_is_lost_and_the_verdict_is_the_same(name, form):
    file = ROOT / f"tests/data/released/{name}.{form}"
    saved = json.loads(file.read_text()) if form == "json" else yaml.safe_load(file.read_text())
    with file.open("rb") as stream:
        reports = read_reports(stream)
    for report, item in zip(reports, saved.get("items", [saved]), strict=True):
        assert {key: value for key, value in report.to_json().items() if key in item} == item
        judged = judge(report.status)
        assert (judged.path, judged.reason) == VERDICTS[report.name]


@pytest.mark.parametrize("name", ["sound", "dead-rail", "lost-gpu", "spare-ports"])
def test_an_agents_report_without_a_baseline_opens_whole(name):
    file = ROOT / f"tests/data/149ba81/{name}.json"
    with file.open("rb") as stream:
        [report] = read_reports(stream)
    saved = json.loads(file.read_text())
    assert report.to_json() == saved
    judged = judge(report.status)
    assert (judged.path, judged.healthy) == (saved["status"]["path"], saved["status"]["healthy"])


def test_a_stored_check_opens_whole():
    saved = json.loads((ROOT / "tests/data/149ba81/check.json").read_text())
    check = Check.model_validate(saved)
    assert check.model_dump(mode="json", by_alias=True, exclude_unset=True) == saved
    assert (check.status.phase, check.spec.model_extra, check.status.model_extra) == ("Failed", {}, {})
