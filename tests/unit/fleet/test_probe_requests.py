import pytest

from gpurdma.fleet.probe_requests import answer_in
from gpurdma.model.conclusions import Finding
from gpurdma.model.memory import AgentMemory
from tests.lab.reports import example


@pytest.mark.parametrize(
    ("path", "fault", "spared", "code", "note"),
    [
        ("peermem", "DataCorrupted", None, 1, "unhealthy: DataCorrupted"),
        ("unknown", "DataCorrupted", None, 1, "unhealthy: DataCorrupted"),
        ("peermem", "DataCorrupted", ["a"], 1, "1 GPU in use, so not tested again; unhealthy: DataCorrupted"),
        ("dmabuf", "SlowRail", None, 0, "unhealthy: SlowRail"),
        ("unknown", "RailPortDown", None, 3, "unhealthy: RailPortDown"),
    ],
)
def test_an_answer_names_the_faults_and_wrong_bytes_fail_it(path, fault, spared, code, note):
    status = example("dmabuf", gpus=1).but(
        path=path,
        healthy=False,
        findings=[Finding(code=fault, severity="warning", fault=True)],
        agent=AgentMemory(spared=spared),
        observed_probe_request="now",
    )
    answer = answer_in(
        {"metadata": {"name": "n"}, "spec": {"probeRequest": "now"}, "status": status.to_json()}
    )
    assert (answer.code, answer.note) == (code, note)
