import pytest

from gpurdma.kube.placement import runs_on

NODE = {"metadata": {"name": "a", "labels": {"gpu": "h100", "count": "8"}}}


def requiring(*terms):
    return {
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        }
    }


def rule(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("spec", "runs"),
    [
        ({}, True),
        ({"nodeSelector": {"gpu": "a100"}}, False),
        (requiring(rule("gpu", "In", "a100"), rule("driver", "DoesNotExist")), True),
        (requiring(rule("gpu", "NotIn", "h100")), False),
        (requiring(rule("driver", "NotIn", "paused")), True),
        (requiring(rule("driver", "Exists")), False),
        (requiring(rule("count", "Gt", "4")), True),
        (requiring(rule("count", "Lt", "8")), False),
        (requiring(rule("gpu", "Gt", "4")), False),
        (requiring({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}), True),
        (requiring({}), False),
    ],
)
def test_selectors(spec, runs):
    assert runs_on(spec, NODE) == runs


@pytest.mark.parametrize(
    ("key", "effect", "tolerations", "runs"),
    [
        ("gpu", "NoSchedule", [], False),
        ("gpu", "PreferNoSchedule", [], True),
        ("node.kubernetes.io/unschedulable", "NoSchedule", [], True),
        ("gpu", "NoExecute", [{"operator": "Exists"}], True),
        ("gpu", "NoExecute", [{"operator": "Exists", "effect": "NoSchedule"}], False),
        ("gpu", "NoSchedule", [{"key": "gpu", "value": "yes"}], True),
        ("gpu", "NoSchedule", [{"key": "gpu"}], False),
    ],
)
def test_taints(key, effect, tolerations, runs):
    node = NODE | {"spec": {"taints": [{"key": key, "value": "yes", "effect": effect}]}}
    assert runs_on({"tolerations": tolerations}, node) == runs
