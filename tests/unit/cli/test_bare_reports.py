"""A report that lists no device, because the server refused those or the agent could not see them."""

import json

import pytest

from gpurdma.agent.publishing import without_detail
from gpurdma.diagnosis.judge import judge
from gpurdma.model.observations import Host
from gpurdma.model.resource import Capability, Status
from tests.lab.reports import example
from tests.lab.rig import gpurdma


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (
            next(without_detail(example("partial"), "too long")),
            1,
            ["partial", "RailPortDown", "ReportRefused"],
        ),
        (list(without_detail(example("dmabuf"), "too long"))[-1], 0, ["dmabuf", "ReportRefused"]),
        (judge(Status(host=Host(scan_error="it hangs"))), 3, ["unknown", "SysfsStalled"]),
    ],
)
def test_it_opens_with_its_verdict_and_says_why_it_is_bare(tmp_path, status, code, words):
    file = tmp_path / "report.json"
    file.write_text(json.dumps(Capability(metadata={"name": "gpu-0"}, status=status).to_json()))
    explained = gpurdma("explain", file)
    assert explained.returncode == code
    assert [word for word in words if word not in explained.stdout] == []
    assert words[-1] in gpurdma("status", "-f", file).stdout
