"""The recipes for other projects use labels, a condition, a role and a command that exist."""

import re
import subprocess
import sys

import pytest
import yaml

from gpurdma.controller.labels.views import PROBLEM
from gpurdma.model.labels import labels_for
from tests.lab.rendering import render
from tests.lab.reports import example
from tests.lab.tools import ROOT

TEXT = (ROOT / "docs" / "recipes.md").read_text()
RECIPES = [
    yaml.safe_load(block) for block in re.findall(r"^```yaml\n(.*?)^```", TEXT, re.MULTILINE | re.DOTALL)
]
OF_A_HEALTHY_NODE = labels_for(example("dmabuf"))


def recipe(kind):
    return next(one for one in RECIPES if one.get("kind") == kind or kind in one)


def pod_specs(document):
    if isinstance(document, dict):
        if "containers" in document:
            yield document
        document = list(document.values())
    for child in document if isinstance(document, list) else ():
        yield from pod_specs(child)


@pytest.mark.parametrize("kind", ["JobSet", "LeaderWorkerSet", "PyTorchJob", "RayJob", "Job"])
def test_each_pod_with_gpus_selects_labels_that_a_healthy_node_has(kind):
    selectors = [
        spec["nodeSelector"] for spec in pod_specs(recipe(kind)) if spec["containers"][0]["name"] != "head"
    ]
    assert selectors
    assert all(selector.items() <= OF_A_HEALTHY_NODE.items() for selector in selectors)


def test_the_controllers_read_our_condition():
    assert recipe("NodeReadinessRule")["spec"]["conditions"] == [{"type": PROBLEM, "requiredStatus": "False"}]
    (policy,) = recipe("kubernetes-object-monitor")["kubernetes-object-monitor"]["policies"]
    assert f'c.type == "{PROBLEM}"' in policy["predicate"]["expression"]
    assert policy["name"] != PROBLEM
    (rules,) = recipe("fault-quarantine")["fault-quarantine"]["validation"]["ruleSets"]
    assert f"'{policy['name']}'" in rules["match"]["all"][0]["expression"]


def test_the_validation_runs_a_command_of_ours_under_a_role_of_the_chart():
    (template,) = recipe("lifecycle-manager")["lifecycle-manager"]["config"]["templates"].values()
    (pod,) = pod_specs(yaml.safe_load(template))
    command = [sys.executable, "-m", "gpurdma", *pod["containers"][0]["args"], "--help"]
    assert subprocess.run(command, capture_output=True).returncode == 0
    role, account = re.search(r"--clusterrole (\S+) --serviceaccount \S+:(\S+)", TEXT).groups()
    assert ("ClusterRole", role) in render({})
    assert account == pod["serviceAccountName"]
