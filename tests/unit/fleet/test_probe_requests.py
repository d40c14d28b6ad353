import pytest

from gpurdma.diagnosis.judge import judge
from gpurdma.fleet import probe_requests
from gpurdma.fleet.probe_requests import answer_in, ask
from gpurdma.kube.api import ApiError
from gpurdma.model.conclusions import Finding
from gpurdma.model.memory import AgentState
from gpurdma.model.task import FailedCheck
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
        agent=AgentState(spared=spared),
        observed_probe_request="now",
    )
    answer = answer_in(
        {"metadata": {"name": "n"}, "spec": {"probeRequest": "now"}, "status": status.to_json()}
    )
    assert (answer.code, answer.note) == (code, note)


@pytest.mark.parametrize(
    ("codes", "exit_code"), [(["MtuMismatch"], 0), (["MtuMismatch", "DataCorrupted"], 1)]
)
def test_a_checks_mark_for_wrong_bytes_fails_the_answer(codes, exit_code):
    mark = FailedCheck.of([FailedCheck(check="nightly", mode="reach", code=code) for code in codes])
    status = judge(example("dmabuf").but(failed_check=mark, observed_probe_request="now"))
    answer = answer_in(
        {"metadata": {"name": "n"}, "spec": {"probeRequest": "now"}, "status": status.to_json()}
    )
    assert (answer.result, answer.code) == ("dmabuf", exit_code)


class Refusing:
    """A client that gives each node's refusals in turn, and then takes the request."""

    def __init__(self, **refusals):
        self.refusals = refusals

    def patch(self, path, change):
        if codes := self.refusals.get(path.rpartition("/")[2]):
            raise ApiError(codes.pop(0), "refused")
        return change


def test_a_busy_server_is_tried_again_and_one_refusal_stops_no_other_node(monkeypatch):
    monkeypatch.setattr(probe_requests.time, "sleep", lambda _: None)
    answers = ask(Refusing(a=[429, 429], b=[403]), ["a", "b", "c"], timeout=300)
    assert [(each.result, each.code) for each in answers] == [
        ("requested", 0),
        ("not asked", 2),
        ("requested", 0),
    ]


def test_a_refusal_of_every_node_is_one_error():
    with pytest.raises(ApiError):
        ask(Refusing(a=[403], b=[403]), ["a", "b"], timeout=300)
