"""The chart in the hands of tools that render it with no cluster."""

import re
import shlex
import shutil
import subprocess

import pytest
import yaml

from gpurdma import __version__
from gpurdma.kube.placement import runs_on
from tests.lab.chart import CHART
from tests.lab.rendering import agent_pods, helm_template, objects_in, render
from tests.lab.tools import ROOT, tool

pytestmark = pytest.mark.downloads


def test_the_manuals_command_keeps_nvidias_runtime_off_other_nodes():
    written = re.search(r"^helm (template [^|]*)\|", (ROOT / "docs/platforms.md").read_text(), re.MULTILINE)[
        1
    ]
    command = [tool("helm"), *shlex.split(written.replace("\\\n", "")), "--kubeconfig=/dev/null"]
    pods = agent_pods(objects_in(subprocess.check_output(command, cwd=ROOT, text=True)))

    def classes(labels):
        node = {"metadata": {"name": "a", "labels": {"kubernetes.io/os": "linux"} | labels}}
        return [spec.get("runtimeClassName") for spec in pods.values() if runs_on(spec, node)]

    assert classes({"nvidia.com/gpu.present": "true"}) == ["nvidia"]
    assert classes({"feature.node.kubernetes.io/amd-gpu": "true"}) == [None]
    assert classes({}) == []


def test_as_a_subchart_it_follows_its_condition(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/gpurdma")
    dependency = {"name": "gpurdma", "version": __version__, "condition": "gpurdma.enabled"}
    parent = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(yaml.dump(parent))
    agent = {"pools": [{"name": "a", "nodeLabel": {"key": "a"}}]}
    values = {"global": {"site": "a"}, "gpurdma": {"enabled": True, "agent": agent}}
    for program in ("helm3", "helm"):
        assert render(values, chart=tmp_path, program=program) == render({"agent": agent}, program=program)
    off = helm_template({"gpurdma": {"enabled": False}}, chart=tmp_path)
    assert (off.returncode, off.stdout.strip()) == (0, "")
