"""Every manifest and every set of values in the manual, against the real API server and scheduler."""

import json
import re

import pytest
import yaml

from tests.lab.chart import CHART
from tests.lab.manual import PAGES
from tests.lab.operator_process import NAMESPACE
from tests.lab.publishing import publish
from tests.lab.tools import ROOT

OTHER_PROJECTS = (
    *("kueue.x-k8s.io/", "karpenter.sh/", "jobset.x-k8s.io/", "leaderworkerset.x-k8s.io/"),
    *("kubeflow.org/", "ray.io/", "batch.volcano.sh/", "readiness.node.x-k8s.io/"),
)
"""Their kinds are not in the lab, so their manifests are only parsed."""


def yaml_blocks(page):
    return re.findall(r"^ *```ya?ml\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)


def manifests(page):
    documents = [document for block in yaml_blocks(page) for document in yaml.safe_load_all(block)]
    return [one for one in documents if isinstance(one, dict) and {"apiVersion", "kind"} <= one.keys()]


@pytest.mark.parametrize("page", [page for page in PAGES if yaml_blocks(page)], ids=lambda page: page.name)
def test_manifests_and_values_are_accepted(cluster, namespace, page, tmp_path):
    for manifest in manifests(page):
        if manifest["apiVersion"].startswith(OTHER_PROJECTS):
            continue
        if "namespace" in manifest.get("metadata", {}):
            manifest["metadata"]["namespace"] = namespace
        trial = (
            "apply",
            "--server-side",
            "--dry-run=server",
            "--validate=strict",
            f"--namespace={namespace}",
            "-f-",
        )
        assert "server dry run" in cluster.kubectl(*trial, input=json.dumps(manifest, default=str))
    for block in yaml_blocks(page):
        if block.lstrip().startswith("# values.yaml"):
            (tmp_path / "values.yaml").write_text(block)
            assert "kind: Deployment" in cluster.helm(
                "template", "gpurdma", CHART, "--values", tmp_path / "values.yaml"
            )


def test_the_scheduling_recipes_place_pods_as_they_say(scene):
    pods = {
        one["metadata"]["name"]: one for one in manifests(ROOT / "docs/scheduling.md") if one["kind"] == "Pod"
    }
    assert pods.keys() == {"needs-dmabuf", "prefers-dmabuf", "needs-near-rails"}
    scene.add("broken", kind="broken")
    scene.add("untested", kind="unknown")
    scene.add("near-peermem", kind="peermem")
    scene.plane.add_node("far-dmabuf")
    publish(scene.plane, "far-dmabuf", distance="SYS")
    scene.start_idle()

    def place(name):
        scene.plane.request("POST", f"/api/v1/namespaces/{NAMESPACE}/pods", pods[name])
        return scene.await_binding(name)

    # The first two show that the scheduler has seen both nodes' labels.
    assert place("needs-near-rails") == "near-peermem"
    assert place("needs-dmabuf") == "far-dmabuf"
    assert place("prefers-dmabuf") == "far-dmabuf"
