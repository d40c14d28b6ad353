"""What `helm template` makes of the chart, with no cluster."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from tests.lab.chart import CHART
from tests.lab.tools import tool

Objects = dict[tuple[str, str], Any]


def helm_template(
    values: Mapping[str, Any], *flags: str, program: str = "helm", chart: Path = CHART
) -> subprocess.CompletedProcess[str]:
    command = [str(tool(program)), "template", "gpurdma", str(chart), "--kubeconfig=/dev/null", "--values=-"]
    return subprocess.run([*command, *flags], input=json.dumps(values), capture_output=True, text=True)


def objects_in(manifests: str) -> Objects:
    """By kind and name. The agents' templates count as objects."""

    def by_name(text: str) -> Objects:
        return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(text) if one}

    objects = by_name(manifests)
    return objects | by_name(objects["ConfigMap", "gpurdma-agent"]["data"]["daemonset.yaml"])


def render(values: Mapping[str, Any], *flags: str, program: str = "helm", chart: Path = CHART) -> Objects:
    done = helm_template(values, *flags, program=program, chart=chart)
    assert done.returncode == 0, done.stderr
    return objects_in(done.stdout)


def agent_pods(objects: Objects) -> dict[str, Any]:
    """The spec of each pool's pods, by the pool's name. That of `agent.*` is under ""."""
    return {
        name.removeprefix("gpurdma-agent").removeprefix("-"): one["spec"]["template"]["spec"]
        for (kind, name), one in objects.items()
        if kind == "DaemonSet"
    }
