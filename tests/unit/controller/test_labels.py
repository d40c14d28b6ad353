import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpurdma.controller.labels.views import view_report
from gpurdma.model.conclusions import Verdict
from gpurdma.model.labels import labels_for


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
