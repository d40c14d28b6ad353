"""What the chart's admission policies let the operator do with the rights that the remedies give it."""

import pytest

from tests.lab import remedies
from tests.lab.api import NODES
from tests.lab.dra import RULES
from tests.lab.remedies import FOREIGN, SELECTOR, STRATEGIC, TAINT, UNHEALTHY, refusal, rule


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """With one Node, which no test changes: `refusal` makes dry runs."""
    with remedies.installed(tmp_path_factory.mktemp("policies")) as plane:
        plane.add_node("a", taints=[FOREIGN])
        yield plane


@pytest.fixture
def token(plane):
    return remedies.operator_token(plane)


def test_the_policy_admits_only_the_one_node_taint(plane, token):
    def setting(*taints):
        return refusal(plane, token, "PATCH", f"{NODES}/a", {"spec": {"taints": taints}})

    assert setting(FOREIGN, UNHEALTHY) == ""
    for change in ({"effect": "NoExecute"}, {"key": "gpurdma.io/other"}, {"value": "x"}):
        assert "may add no taint but gpurdma.io/unhealthy:NoSchedule" in setting(FOREIGN, UNHEALTHY | change)
    assert "only lift its start-up taint and" in setting(UNHEALTHY)


def test_the_policy_admits_only_a_rule_for_one_device(plane, token):
    def creating(**changes):
        return refusal(plane, token, "POST", RULES, rule(**changes))

    assert creating() == ""
    partial = [{key: value for key, value in SELECTOR.items() if key != part} for part in SELECTOR]
    for selector in (None, {}, *partial):
        assert "must name a driver, a pool and a device" in creating(selector=selector)
    for taint in ({"effect": "NoExecute"}, {"key": "other"}):
        assert "must be gpurdma.io/failing:NoSchedule" in creating(taint=TAINT | taint)
    assert "carry its labels" in creating(labels={})
    plane.request("POST", RULES, rule(labels={}))
    assert "carry its labels" in refusal(plane, token, "DELETE", f"{RULES}/rule")
    assert "cannot patch" in refusal(plane, token, "PATCH", f"{RULES}/rule", {})


def test_the_policy_admits_only_the_one_condition(plane, token):
    def patching(patch, kind=STRATEGIC):
        return refusal(plane, token, "PATCH", f"{NODES}/a/status", patch, content_type=kind)

    def condition(name, **fields):
        return {"status": {"conditions": [{"type": name, **fields}]}}

    ours = condition("GpuRdmaProblem", status="True")
    assert patching(ours) == ""
    for refused in (
        patching(ours, "application/merge-patch+json"),
        patching(condition("Ready", status="False")),
        patching(condition("Ready", **{"$patch": "delete"})),
        patching(condition("Another", status="True")),
    ):
        assert "no condition but GpuRdmaProblem" in refused
    for patch in (
        {"metadata": {"labels": {"pool": "b"}}},
        {"metadata": {"annotations": {"a": "b"}}},
        {"status": {"allocatable": {"cpu": "0"}}},
        {"status": {"addresses": [{"type": "Hostname", "address": "b"}]}},
    ):
        assert "nothing through a Node's status" in patching(patch)
