"""status -f, diff, and the settings for many nodes, on saved lists."""

import json

import pytest
import yaml

from tests.lab.reports import changed, example, healthy
from tests.lab.rig import gpurdma
from tests.lab.saved import AMD_DMABUF_ONLY, saved
from tests.lab.tools import ROOT

GOOD = example("dmabuf", gpus=2)
RELEASED = ROOT / "tests/data/released"


def test_status_of_a_saved_list_judges_only_what_has_no_verdict():
    unjudged = json.loads(saved(GOOD, healthy(), GOOD.but(path="unknown", reason="Stale"), None))
    del unjudged["items"][1]["status"]["path"]
    summary = json.loads(gpurdma("status", "-f", "-", "-o", "json", stdin=json.dumps(unjudged)).stdout)
    assert summary["paths"] == {"dmabuf": ["gpu-0", "gpu-1"], "unknown": ["gpu-2"], "no report": ["gpu-3"]}
    assert summary["mislabelled"] == []


def test_status_of_one_node_in_a_list_that_the_first_release_saved():
    shown = gpurdma("status", "-f", RELEASED / "kubectl-list.yaml", "node/gpu-1").stdout
    assert shown.startswith("1 node, 0 capable of GPUDirect RDMA, 1 unhealthy\n")


def test_diff_exits_1_only_for_a_node_that_got_worse(tmp_path):
    rolled = changed(GOOD, gpu={"driver": "590\x1b[2J"})
    (old := tmp_path / "old").write_text(saved(GOOD, GOOD))
    done = gpurdma("diff", old, "-", stdin=saved(rolled, rolled))
    assert (done.returncode, "  2 nodes: driver 580.95.05 to 590\\x1b[2J\n" in done.stdout) == (0, True)
    done = gpurdma("diff", old, "-", "-o", "json", stdin=saved(rolled, example("broken", gpus=2)))
    assert (done.returncode, json.loads(done.stdout)["worse"]) == (1, ["gpu-1"])


def config_map(*statuses):
    return gpurdma("explain", "-", "--env", "rccl", "-o", "configmap", stdin=saved(*statuses))


def test_one_config_map_for_the_capable_nodes():
    done = config_map(AMD_DMABUF_ONLY, example("broken"), AMD_DMABUF_ONLY)
    assert yaml.safe_load(done.stdout)["data"] == {"NCCL_DMABUF_ENABLE": "1"}
    assert (done.returncode, "not shown to work on gpu-1, so" in done.stderr) == (1, True)


def test_no_config_map_where_nodes_disagree_or_none_is_capable():
    done = config_map(AMD_DMABUF_ONLY, GOOD, AMD_DMABUF_ONLY)
    assert (done.returncode, done.stdout) == (2, "")
    assert "NCCL_DMABUF_ENABLE is unset on gpu-1 but 1 on gpu-0, gpu-2" in done.stderr
    done = config_map(example("unknown"))
    assert (done.returncode, done.stdout) == (3, "")


TWICE = saved(GOOD, GOOD).replace("gpu-1", "gpu-0")
WRONG = [
    ("status -f -", '{"kind": "PodList", "items": [{"kind": "Pod"}]}', "it holds a Pod"),
    ("status -f -", TWICE, "two reports of gpu-0"),
    ("status -f - gpu-9", saved(GOOD), "has no report of gpu-9"),
    ("status -f - -l pool=a", "", "choose nodes by name"),
    ("status gpu-0 --pods job=a", "", "in one way"),
    ("status -n jobs", "", "-n needs --pods"),
    ("status ../x", "", "cannot be the name of a node"),
    ("diff missing", "", "cannot read missing: no such file"),
    ("diff - -", "", "only one of the lists"),
    (f"diff - {RELEASED / 'failing.json'}", saved(GOOD), "no node in common"),
    ("explain", "", "name a file or a node"),
    ("explain - -l pool=a", "", "but not both"),
    ("explain - -o configmap", "", "needs --env"),
    ("explain - -o configmap --env nccl --name A_b", "", "lower-case letters"),
]


@pytest.mark.parametrize(("words", "stdin", "cause"), WRONG, ids=[cause for _, _, cause in WRONG])
def test_a_wrong_call_gets_one_line(words, stdin, cause):
    done = gpurdma(*words.split(), stdin=stdin)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
