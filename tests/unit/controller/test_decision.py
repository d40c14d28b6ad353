from dataclasses import replace
from datetime import UTC, datetime

import pytest

from gpurdma.controller.labels.decision import decide, standing_of
from gpurdma.controller.labels.transitions import news_of
from gpurdma.controller.labels.views import NodeView, ReportView, view_node, view_report
from gpurdma.controller.settings import Settings

NOW = 1_000_000
LABELS = {"gpurdma.io/path": "dmabuf"}
NODE = NodeView("node", "7", LABELS, boot_id="boot")
REPORT = ReportView(
    "report", "3", LABELS, "dmabuf", "Verified", owners=("node",), boot_id="boot", heard_at=NOW
)
OVERDUE = {"heard_at": NOW - 3601}


def decision(node=NODE, report=REPORT, counts=True):
    return decide(node, standing_of(node, report, Settings(), NOW, silence_counts=counts), Settings(), NOW)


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
        ({"driver_changing": True}, {"path": "unknown", **OVERDUE}, True, "DriverChanging", False),
        ({}, {"heard_at": NOW - 3600}, True, "Verified", False),
        ({}, OVERDUE, True, "Stale", True),
        ({}, OVERDUE, False, "Verified", False),
        ({"boot_id": "next"}, OVERDUE, False, "Rebooted", False),
        ({"labels": {}}, OVERDUE, False, "Stale", False),
        ({"starting_since": NOW}, OVERDUE, False, "Stale", False),
    ],
)
def test_what_holds(node, report, counts, reason, mark):
    standing = decision(replace(NODE, **node), replace(REPORT, **report), counts).standing
    assert (standing.reason, standing.mark) == (reason, mark)
    assert standing.labels == (LABELS if reason == "Verified" else {})


@pytest.mark.parametrize(("waited", "timed_out"), [(899, False), (900, True)])
def test_a_starting_node_has_fifteen_minutes(waited, timed_out):
    patch = {"metadata": {"resourceVersion": "7", "labels": {"gpurdma.io/path": None}}}
    decided = decision(replace(NODE, starting_since=NOW - waited), None)
    assert (decided.patch, decided.lift_taint) == ((patch, True) if timed_out else (None, False))


def test_the_wait_runs_from_the_creation_or_from_when_the_taint_came():
    metadata = {"uid": "node", "resourceVersion": "8", "creationTimestamp": stamp(500)}
    tainted = {"metadata": metadata, "spec": {"taints": [{"key": "starting", "effect": "NoSchedule"}]}}
    assert view_node(tainted, "starting", None, NOW).starting_since == 500
    later = view_node(tainted, "starting", NODE, NOW)
    assert later.starting_since == view_node(tainted, "starting", later, NOW + 60).starting_since == NOW
    assert view_node(tainted, None, None, NOW).starting_since is None


def test_age_comes_from_the_servers_stamp_on_the_agents_write():
    def heard_at(*entries, before=None, heartbeat="1999-01-01T00:00:00Z"):
        fields = [{"manager": who, "subresource": part, "time": stamp(time)} for who, part, time in entries]
        metadata = {"uid": "report", "resourceVersion": "4", "managedFields": fields}
        return view_report(
            {"metadata": metadata, "status": {"lastHeartbeatTime": heartbeat}}, before, NOW
        ).heard_at

    assert (
        heard_at(("gpurdma", "status", 500), ("gpurdma-operator", "status", 900), ("kubectl", "", 900)) == 501
    )
    assert heard_at(("gpurdma", "status", NOW + 9000)) == NOW
    earlier = replace(REPORT, heartbeat="same", heard_at=700)
    assert heard_at(before=earlier, heartbeat="same") == 700
    assert heard_at(before=earlier, heartbeat="new") == NOW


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
