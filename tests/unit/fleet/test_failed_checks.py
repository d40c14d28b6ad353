import pytest

from gpurdma.check.failures import check_digest, failed_checks

MARK = {"check": "old", "mode": "reach", "code": "MtuMismatch", "message": "Why."}


def check(day, failed=(), passed=(), suspected=(), code="DataCorrupted", **spec):
    results = [{"name": node, "result": "Failed", "reason": code} for node in failed]
    results += [{"name": node, "result": "Passed"} for node in passed]
    findings = [{"code": code, "fault": True, "message": node, "nodes": [node]} for node in failed]
    if suspected:
        findings.append({"code": "SwitchSuspected", "fault": True, "nodes": list(suspected)})
    status = {
        "phase": "Failed" if findings else "Passed",
        "completionTime": f"2030-01-0{day}T03:00:00Z",
        "results": results,
        "findings": [*findings, {"code": "NotTested", "nodes": ["c"]}],
    }
    return check_digest({"metadata": {"name": f"day-{day}"}, "spec": spec, "status": status})


def shown(*checks, marks=(), nodes="abc"):
    found = failed_checks(checks, dict(marks), set(nodes))
    return [(each.check, each.code, each.blamed, each.involved) for each in found]


def test_a_failed_check_shows_whom_it_blamed_and_whom_it_could_only_suspect():
    assert shown(check(1, failed="a", suspected="ab")) == [
        ("day-1", "DataCorrupted", ["a"], []),
        ("day-1", "SwitchSuspected", [], ["a", "b"]),
    ]


def test_only_the_chosen_nodes_count_and_the_message_is_about_one_of_them():
    (found,) = failed_checks([check(1, failed="ab")], {}, {"b"})
    assert (found.blamed, found.message) == (["b"], "b")
    assert shown(check(1, failed="a"), nodes="bc") == []


def test_a_check_that_fails_every_night_shows_once():
    assert shown(check(2, failed="a"), check(1, failed="a")) == [("day-2", "DataCorrupted", ["a"], [])]


@pytest.mark.parametrize(
    ("failing", "passing", "day", "stands"),
    [
        ({}, {}, 3, False),
        ({}, {}, 1, True),
        ({"mode": "reach"}, {}, 3, False),
        ({}, {"mode": "reach"}, 3, True),
        ({"trafficClass": 106}, {}, 3, True),
        ({"expect": {"gpus": 8}}, {}, 3, True),
        ({"expect": {"bandwidthGbps": 380}}, {"expect": {"bandwidthGbps": 100}}, 3, True),
        ({"expect": {"bandwidthGbps": 100}}, {"expect": {"bandwidthGbps": 380}}, 3, False),
        ({"expect": {"gpus": 9}, "code": "NotAsExpected"}, {"expect": {"gpus": 8}}, 3, False),
        ({}, {"mode": "of a newer version"}, 3, True),
    ],
)
def test_only_a_later_check_that_tests_as_much_clears_a_node(failing, passing, day, stands):
    assert bool(shown(check(2, failed="a", **failing), check(day, passed="a", **passing))) == stands


def test_a_mark_shows_without_its_check_and_once_beside_it():
    assert shown(marks={"a": MARK, "b": MARK}) == [("old", "MtuMismatch", ["a", "b"], [])]
    mark = MARK | {"check": "day-1", "code": "DataCorrupted"}
    assert shown(check(1, failed="a"), marks={"a": mark}) == [("day-1", "DataCorrupted", ["a"], [])]


def test_each_blame_of_a_mark_shows():
    mark = MARK | {"others": [{"check": "newer", "code": "DataCorrupted"}]}
    assert shown(marks={"a": mark}) == [
        ("old", "MtuMismatch", ["a"], []),
        ("newer", "DataCorrupted", ["a"], []),
    ]


def test_a_check_that_has_not_begun():
    assert shown(check_digest({"metadata": {"name": "new"}, "spec": {}})) == []
