import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpurdma.controller.labels.views import view_report
from gpurdma.model.conclusions import Verdict
from gpurdma.model.labels import labels_for
from tests.lab.reports import example


def short(verdict):
    return {name.removeprefix("gpurdma.io/"): value for name, value in labels_for(verdict).items()}


def test_no_verdict_gives_no_label():
    assert labels_for(None) == labels_for(Verdict(dmabuf=True, gpus_capable=3)) == {}


def test_a_fault_without_a_verdict_gives_that_label_alone():
    assert short(Verdict(healthy=False, dmabuf=False, gpus_capable=3)) == {"healthy": "false"}
    assert short(Verdict(healthy=True)) == {}


def test_a_path_that_was_not_tested_has_no_label():
    verdict = Verdict(path="peermem", peermem=True, gpus_capable=8, distance="PXB", evidence="registration")
    assert short(verdict) == {
        "path": "peermem",
        "capable": "true",
        "peermem": "true",
        "gpus-capable": "8",
        "distance": "PXB",
        "evidence": "registration",
    }


def test_only_a_capable_node_has_distance_and_evidence():
    verdict = Verdict(path="partial", dmabuf=False, gpus_capable=7, distance="PIX", evidence="transfer")
    assert short(verdict) == {"path": "partial", "capable": "false", "dmabuf": "false", "gpus-capable": "7"}


def stored_labels(**status):
    labels = view_report({"metadata": {"uid": "u", "resourceVersion": "1"}, "status": status}, None, 0).labels
    return {name.removeprefix("gpurdma.io/"): value for name, value in labels.items()}


def test_a_node_is_labelled_with_its_first_fault_and_its_network():
    assert short(example("partial")).items() >= {"fault": "RailPortDown", "network": "infiniband"}.items()
    assert "fault" not in short(example("dmabuf").but(fault="RailPortDown"))
    untested = Verdict(healthy=False, fault="GpuLost", network="roce")
    assert short(untested) == {"healthy": "false", "fault": "GpuLost"}


@pytest.mark.parametrize("text", ["two words", "A" * 64, "-", "Größe", "GpuLost\n", "MadeUp", "x" * 999])
def test_a_nodes_own_text_is_never_a_labels_value(text):
    labels = stored_labels(path="dmabuf", healthy=False, fault=text, network=text)
    assert (labels["healthy"], labels["fault"], labels.get("network")) == ("false", "Other", None)


def test_an_older_agents_fault_is_read_from_its_findings():
    findings = [{"code": "IommuTranslation"}, {"code": "GpuLost", "fault": True}]
    assert stored_labels(path="partial", healthy=False, findings=findings)["fault"] == "GpuLost"
    assert stored_labels(path="partial", healthy=False, findings=findings[:1])["fault"] == "IommuTranslation"
    assert "fault" not in stored_labels(path="dmabuf", healthy=True, findings=findings[:1])


KEYS = st.sampled_from(
    [*Verdict().model_dump(by_alias=True), "host", "bootID", "findings", "code", "lastHeartbeatTime"]
)
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(["dmabuf", "none", "PIX"])
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=6
)


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.dictionaries(KEYS, VALUES), st.sampled_from([{}, {"path": "dmabuf"}]))
def test_any_status_at_all_gives_only_valid_labels(status, path):
    report = view_report({"metadata": {"uid": "u", "resourceVersion": "1"}, "status": status | path}, None, 0)
    assert all(re.fullmatch("[A-Za-z0-9]{1,63}", value) for value in report.labels.values())
    assert ("gpurdma.io/path" in report.labels) == ((status | path).get("path") in ("dmabuf", "none"))
