from dataclasses import replace
from datetime import UTC, datetime

import pytest

from gpurdma.controller.labels.decision import decide, effective_verdict
from gpurdma.controller.labels.transitions import news_of
from gpurdma.controller.labels.views import NodeView, ReportView, view_node, view_report
from gpurdma.controller.settings import Settings

NOW = 1_000_000
LABELS = {"gpurdma.io/path": "dmabuf"}
NODE = NodeView("node", "7", LABELS, boot_id="boot")
REPORT = ReportView(
    "report", "3", LABELS, "dmabuf", reason="Verified", owners=("node",), boot_id="boot", heard_at=NOW
)
UNHEALTHY = {"gpurdma.io/healthy": "false", "gpurdma.io/fault": "RailPortDown"}
FAULT_ALONE = replace(REPORT, labels=UNHEALTHY, path="unknown", reason="GpuBusy", fault="RailPortDown: Down.")
UNTESTED = replace(FAULT_ALONE, labels={}, fault="")
OVERDUE = {"heard_at": NOW - 3601}


def decision(node=NODE, report=REPORT, counts=True):
    return decide(
        node, effective_verdict(node, report, Settings(), NOW, silence_counts=counts), Settings(), NOW
    )


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@pytest.mark.parametrize(
    ("node", "report", "counts", "reason", "mark"),
    [
        ({}, {}, True, "Verified", False),
        ({}, {"owners": ()}, True, "Verified", False),
        ({}, {"owners": ("earlier",)}, True, "NoReport", False),
        ({}, {"heard_at": None}, True, "NoReport", False),
        ({"boot_id": "next"}, {}, True, "Rebooted", False),
        ({"boot_id": ""}, {}, True, "Verified", False),
        ({}, {"boot_id": ""}, True, "Verified", False),
        ({"driver_changing": True}, {}, True, "DriverChanging", True),
        (
            {"driver_changing": True},
            {"path": "unknown", "labels": {}, **OVERDUE},
            True,
            "DriverChanging",
            False,
        ),
        ({}, {"reason": "DriverChanging"}, True, "DriverChanging", False),
        ({}, {"reason": "Stale", **OVERDUE}, True, "Stale", False),
        ({}, {"heard_at": NOW - 3600}, True, "Verified", False),
        ({}, OVERDUE, True, "Stale", True),
        ({}, OVERDUE, False, "Verified", False),
        ({"boot_id": "next"}, OVERDUE, False, "Rebooted", False),
        ({"labels": {}}, OVERDUE, False, "Stale", False),
        ({"starting_since": NOW}, OVERDUE, False, "Stale", False),
    ],
)
def test_what_holds(node, report, counts, reason, mark):
    verdict = decision(replace(NODE, **node), replace(REPORT, **report), counts).verdict
    assert (verdict.reason, verdict.mark) == (reason, mark)
    assert verdict.labels == (LABELS if reason == "Verified" else {})


@pytest.mark.parametrize(("waited", "timed_out"), [(899, False), (900, True)])
def test_a_starting_node_has_fifteen_minutes(waited, timed_out):
    patch = {"metadata": {"resourceVersion": "7", "labels": {"gpurdma.io/path": None}}}
    decided = decision(replace(NODE, starting_since=NOW - waited), None)
    assert (decided.patch, decided.lift_taint) == ((patch, True) if timed_out else (None, False))


@pytest.mark.parametrize(
    ("node", "report", "reason", "mark"),
    [
        ({}, OVERDUE, "Stale", True),
        ({"boot_id": "next"}, {}, "Rebooted", False),
        ({"driver_changing": True}, {}, "DriverChanging", True),
    ],
)
def test_a_fault_without_a_verdict_lapses_as_a_verdict_does(node, report, reason, mark):
    verdict = decision(replace(NODE, labels=UNHEALTHY, **node), replace(FAULT_ALONE, **report)).verdict
    assert (verdict.labels, verdict.reason, verdict.mark) == ({}, reason, mark)


def test_a_fault_voids_what_the_pool_declared_and_the_taint_waits_for_the_verdict():
    starting = replace(NODE, labels=LABELS | {"gpurdma.io/healthy": "true"}, starting_since=NOW)
    faulty = decision(starting, FAULT_ALONE)
    assert faulty.patch["metadata"]["labels"] == {"gpurdma.io/path": None, **UNHEALTHY}
    mended = decision(replace(starting, labels=UNHEALTHY), UNTESTED)
    assert mended.patch["metadata"]["labels"] == dict.fromkeys(UNHEALTHY)
    assert (faulty.lift_taint, mended.lift_taint) == (False, False)


@pytest.mark.parametrize(
    ("labels", "reports", "expected"),
    [
        ({}, [UNTESTED, FAULT_ALONE, FAULT_ALONE], ["RailPortDown"]),
        ({}, [FAULT_ALONE, UNTESTED, FAULT_ALONE], ["RailPortDown", "no longer says", "RailPortDown"]),
        (UNHEALTHY, [FAULT_ALONE], []),
        (UNHEALTHY, [replace(REPORT, labels=LABELS | {"gpurdma.io/healthy": "true"})], ["healthy again"]),
    ],
)
def test_a_fault_without_a_verdict_is_news_once(labels, reports, expected):
    node = replace(NODE, labels=labels)
    last = None
    said = []
    for report in reports:
        decided = decision(node, report)
        news, last = news_of(node, decided, last)
        said += news
        node = replace(node, labels=decided.verdict.labels)
    for item, words in zip(said, expected, strict=True):
        assert item.reason == "HealthChanged"
        assert words in item.message


def test_the_wait_runs_from_the_creation_or_from_when_the_taint_came():
    metadata = {"uid": "node", "resourceVersion": "8", "creationTimestamp": stamp(500)}
    tainted = {"metadata": metadata, "spec": {"taints": [{"key": "starting", "effect": "NoSchedule"}]}}
    assert view_node(tainted, "starting", None, NOW).starting_since == 500
    later = view_node(tainted, "starting", NODE, NOW)
    assert later.starting_since == view_node(tainted, "starting", later, NOW + 60).starting_since == NOW
    assert view_node(tainted, None, None, NOW).starting_since is None


def stored(time, heartbeat="1999-01-01T00:00:00Z", **status):
    """Its heartbeat was stored at `time`, and others have written since."""
    owned = {"f:path": 900, "f:lastHeartbeatTime": time}
    fields = [{"time": stamp(at), "fieldsV1": {"f:status": {key: {}}}} for key, at in owned.items() if at]
    metadata = {"uid": "report", "resourceVersion": "4", "managedFields": fields}
    return {"metadata": metadata, "status": {"lastHeartbeatTime": heartbeat, **status}}


def test_age_comes_from_the_servers_stamp_on_the_heartbeat():
    assert view_report(stored(500), None, NOW, clock_offset=100).heard_at == 401
    unstamped = view_report(stored(None), None, 700)
    assert view_report(stored(None), unstamped, NOW).heard_at == 700
    assert view_report(stored(None, "new"), unstamped, NOW).heard_at == NOW


def test_a_fault_is_as_old_as_its_agent_says_whatever_the_nodes_clock():
    def unhealthy_since(before, now, **finding):
        findings = [{"code": "GpuLost", "fault": True, **finding}]
        report = stored(now - 1, "1999-01-01T00:10:00Z", healthy=False, findings=findings)
        return view_report(report, before, now)

    assert unhealthy_since(None, NOW, since="1999-01-01T00:00:00Z").unhealthy_since == NOW - 600
    assert unhealthy_since(None, NOW, since="2100-01-01T00:00:00Z").unhealthy_since == NOW
    first_seen = unhealthy_since(None, NOW)
    assert unhealthy_since(first_seen, NOW + 60).unhealthy_since == NOW
    assert view_report(stored(NOW, healthy=True), first_seen, NOW + 60).unhealthy_since is None


@pytest.mark.parametrize(("before", "after"), [(0, 7200), (7200, 0)])
def test_a_jump_of_the_servers_clock_changes_no_age(before, after):
    report = stored(NOW + before - 1)
    first = view_report(report, None, NOW + 5, before)
    assert first.heard_at == view_report(report, first, NOW + 600, after).heard_at == NOW


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ([True, False, False, True], [(True, "not healthy. GpuLost: It left."), (False, "healthy again")]),
        ([None, True], []),
        ([None, False], [(True, "GpuLost")]),
        ([False, None], [(False, "no longer says")]),
        ([False, "withdrawn", False], []),
        ([True, "withdrawn", False], [(True, "GpuLost")]),
        (["withdrawn", False], []),
    ],
)
def test_a_change_of_health_is_news_and_names_the_first_fault(verdicts, expected):
    findings = [{"code": "Note"}, {"code": "GpuLost", "fault": True, "message": "It left."}]
    findings += [{"code": "SlowRail", "fault": True}]
    node, last, said = replace(NODE, labels={}), None, []
    for healthy in verdicts:
        status = {"path": "unknown"} if healthy == "withdrawn" else {"path": "dmabuf", "healthy": healthy}
        report = view_report(stored(NOW, findings=findings, **status), None, NOW)
        news, last = news_of(node, decision(node, report), last)
        said += [item for item in news if item.reason == "HealthChanged"]
    for item, (warning, words) in zip(said, expected, strict=True):
        assert item.warning == warning
        assert words in item.message


@pytest.mark.parametrize(
    ("node", "reasons"),
    [
        ({}, ["VerdictChanged"]),
        ({"labels": {}}, []),
        ({"starting_since": NOW}, []),
        ({"labels": {"gpurdma.io/path": "x"}}, []),
    ],
)
def test_after_a_restart_only_a_label_of_ours_is_an_earlier_verdict(node, reasons):
    node = replace(NODE, **node)
    news, _ = news_of(node, decision(node, replace(REPORT, path="none")), None)
    assert [item.reason for item in news] == reasons
