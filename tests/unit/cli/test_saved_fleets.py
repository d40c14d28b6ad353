"""status -f, diff, and the settings for many nodes, on saved lists."""

import json
import re

import pytest
import yaml

from gpurdma.model.observations import Bandwidth, Nic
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


def test_status_joins_several_files(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(saved(GOOD).replace("gpu-0", name))
    done = gpurdma("status", "-f", tmp_path / "a", "-f", tmp_path / "b", "-o", "json")
    assert json.loads(done.stdout)["paths"] == {"dmabuf": ["a", "b"]}


def test_status_has_each_peer_group_under_like():
    timed = changed(GOOD, pair={"bandwidth": Bandwidth(write_gbps=380)})
    odd = changed(timed, host={"kernel": "6.11.0"})
    summary = json.loads(gpurdma("status", "-f-", "-ojson", stdin=saved(timed, timed, odd)).stdout)
    assert summary["odd"][0]["like"] == summary["bandwidth"][0]["like"] == GOOD.gpus[0].name


@pytest.mark.parametrize(
    ("newer", "unknown"),
    [
        ({"path": "nvlink"}, "status.path is 'nvlink'"),
        ({"path": "none", "findings": [{"code": "X", "severity": "fatal"}]}, "severity is 'fatal'"),
    ],
)
def test_a_verdict_in_a_newer_versions_words_is_judged_afresh_with_a_warning(newer, unknown):
    report = json.loads(saved(GOOD))
    report["status"] |= newer
    done = gpurdma("status", "-f-", "-ojson", stdin=json.dumps(report))
    assert json.loads(done.stdout)["paths"] == {"dmabuf": ["gpu-0"]}
    assert done.stderr.startswith("warning: this version does not know the stored verdict of gpu-0")
    assert unknown in done.stderr


def config_map(*statuses, library="libfabric"):
    return gpurdma("explain", "-", "--env", library, "-o", "configmap", stdin=saved(*statuses))


def test_one_config_map_for_the_capable_nodes():
    done = config_map(AMD_DMABUF_ONLY, example("broken"), AMD_DMABUF_ONLY)
    assert yaml.safe_load(done.stdout)["data"] == {"FI_HMEM_ROCR_USE_DMABUF": "1"}
    assert (done.returncode, "not shown to work on gpu-1, so" in done.stderr) == (1, True)


def test_no_config_map_where_nodes_disagree_or_none_is_capable():
    done = config_map(AMD_DMABUF_ONLY, GOOD, AMD_DMABUF_ONLY)
    assert (done.returncode, done.stdout) == (2, "")
    assert "FI_HMEM_ROCR_USE_DMABUF is unset on gpu-1 but 1 on gpu-0, gpu-2" in done.stderr
    done = config_map(example("unknown"))
    assert (done.returncode, done.stdout) == (3, "")


ROCE = changed(GOOD, nic={"gid_index": 3, "pkey_index": 1}, pair={"distance": "PHB"})
ROCE = ROCE.but(nics=[*ROCE.nics, Nic(name="mlx5_8", active=True, gbps=25)])
GRACE = changed(GOOD, gpu={"coherent": True}, pair={"distance": "NODE"})
OF_THE_HOST = ["NCCL_IB_HCA==mlx5_0,mlx5_1", "NCCL_IB_GID_INDEX=3", "NCCL_IB_PKEY=1"]


def left_out(done):
    return re.findall(r"^warning: left out (\S+), as \w", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("status", "library", "data", "omitted"),
    [
        (ROCE, "nccl", {"NCCL_NET_GDR_LEVEL": "PHB"}, OF_THE_HOST),
        (ROCE, "mooncake", {}, ["MC_GID_INDEX=3", "MC_PKEY_INDEX=1"]),
        (GRACE, "nccl", {}, ["NCCL_NET_GDR_LEVEL=SYS"]),
        (AMD_DMABUF_ONLY, "rccl", {}, ["NCCL_DMABUF_ENABLE=1"]),
        (AMD_DMABUF_ONLY, "ucx", {}, ["UCX_ROCM_COPY_DMABUF=y"]),
        (GOOD, "nccl", {}, []),
    ],
    ids=["the host's values", "Mooncake's indexes", "old versions", "RCCL's mount", "UCX's mount", "nothing"],
)
def test_a_config_map_holds_only_what_is_right_in_every_job(status, library, data, omitted):
    done = config_map(status, library=library)
    assert (done.returncode, yaml.safe_load(done.stdout)["data"], left_out(done)) == (0, data, omitted)
    assert ("the ConfigMap is empty" in done.stderr) == (not data)


def test_nodes_need_not_agree_on_what_is_left_out():
    done = config_map(ROCE, changed(ROCE, nic={"gid_index": 5}), library="nccl")
    assert (done.returncode, left_out(done)[1]) == (0, "NCCL_IB_GID_INDEX")


def test_a_pods_env_gets_no_value_of_the_host_and_is_told_what_a_setting_needs():
    done = gpurdma("explain", "-", "--env", "nccl", "-o", "json", stdin=saved(ROCE))
    assert ([each["name"] for each in json.loads(done.stdout)], left_out(done)) == (
        ["NCCL_NET_GDR_LEVEL"],
        OF_THE_HOST,
    )
    done = gpurdma("explain", "-", "--env", "rccl", "-o", "json", stdin=saved(AMD_DMABUF_ONLY))
    assert (len(json.loads(done.stdout)), "/boot/config" in done.stderr) == (1, True)


def test_a_shell_on_the_node_gets_every_setting_with_its_condition():
    script = gpurdma("explain", "-", "--env", "nccl", stdin=saved(ROCE)).stdout
    assert [f"export {setting}\n" in script for setting in OF_THE_HOST] == [True] * 3
    assert script.replace("\n# ", " ").count("a pod") == 3


TWICE = saved(GOOD, GOOD).replace("gpu-1", "gpu-0")
WRONG = [
    ("status -f -", '{"kind": "PodList", "items": [{"kind": "Pod"}]}', "it holds a Pod"),
    ("status -f -", TWICE, "two reports of gpu-0"),
    ("status -f - gpu-9", saved(GOOD), "no report of gpu-9 in -"),
    ("status -f - -l pool=a", "", "choose nodes by name"),
    ("status gpu-0 --pods job=a", "", "in one way"),
    ("status -n jobs", "", "-n needs --pods"),
    ("status ../x", "", "cannot be the name of a node"),
    ("diff missing", "", "cannot read missing: no such file"),
    ("status -f - -f -", "", "only one of the lists can"),
    ("diff - -", "", "only one of the lists"),
    (f"diff - {RELEASED / 'failing.json'}", saved(GOOD), "no node in common"),
    ("explain", "", "name a file, a node"),
    ("explain - -l pool=a", "", "but not both"),
    ("explain - -o configmap", "", "needs --env"),
    ("explain - -o configmap --env nccl --name A_b", "", "lower-case letters"),
]


@pytest.mark.parametrize(("words", "stdin", "cause"), WRONG, ids=[cause for _, _, cause in WRONG])
def test_a_wrong_call_gets_one_line(words, stdin, cause):
    done = gpurdma(*words.split(), stdin=stdin)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
