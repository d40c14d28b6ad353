"""Whatever is missing, the answer is one line and exit code 2."""

import pytest

from tests.lab.api import REPORTS
from tests.lab.processes import free_port
from tests.lab.proxy import Proxy

COMMANDS = pytest.mark.parametrize("words", ["status", "explain gpu-0", "reprobe gpu-0 --wait"])


def line_of(result):
    code, output, errors = result
    assert (code, output, errors.count("\n")) == (2, "", 1), errors
    return errors


@COMMANDS
def test_no_cluster_no_crd_and_no_permission(cluster, run, words):
    def line(kubeconfig):
        return line_of(run(*words.split(), KUBECONFIG=str(kubeconfig)))

    cluster.add_node("gpu-0")
    assert "no cluster is configured" in line("")
    closed = cluster.write_kubeconfig("closed", {}, url=f"https://127.0.0.1:{free_port()}")
    assert line(closed).endswith(": connection refused\n")
    nobody = cluster.kubeconfig_for("default", "default")
    assert "no permission: system:serviceaccount:default:default may not" in line(nobody)
    with Proxy(cluster) as proxy:
        proxy.rule = lambda request: 404 if request.path.startswith(REPORTS) else None
        assert "CRD is missing" in line(
            cluster.write_kubeconfig("bare", {"token": cluster.admin_token}, proxy.url)
        )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("explain gpu-9", "there is no node or file named gpu-9"),
        ("explain gpu-0", "gpu-0 has no report yet"),
        ("explain gpu-0.json", "cannot read gpu-0.json: no such file"),
        ("reprobe gpu-0 gpu-9", "there is no node named gpu-9"),
        ("reprobe", "name a node, or pass -l"),
        ("reprobe -l pool=none", "no node matches pool=none"),
        ("status gpu-0 gpu-9", "there is no node named gpu-9"),
        ("explain -l pool=none", "no node matches pool=none"),
        ("status -l a==b==c", "found '=='"),
        ("status --context other", "has no context other"),
    ],
)
def test_a_wrong_call(cluster, run, words, cause):
    cluster.add_node("gpu-0")
    assert cause in line_of(run(*words.split()))
