"""Kinds of NIC that no kernel here has, played by a stand-in under real pyverbs."""

import pytest

from tests.lab.reports import MOVED, REGISTERED, failed
from tests.lab.rig import findings


@pytest.mark.parametrize(("required", "gid"), [(0, -1), (1, 0)])
def test_infiniband_is_addressed_by_lid_and_by_gid_where_the_port_requires_it(rig, required, gid):
    rig.standins.set(grh_required=required)
    assert rig.probe().evidence == "transfer"
    assert set(rig.standins.journal("address")) == {f"address mlx5_0 port 1 gid {gid}"}


def test_the_second_port_of_a_device(rig):
    rig.tree.port("mlx5_0", active=False, gbps=10)
    rig.tree.port("mlx5_0", active=True, gbps=40, number=2)
    assert rig.probe().gpus[0].rails == ["mlx5_0:2"]
    assert set(rig.standins.journal("address")) == {"address mlx5_0 port 2 gid -1"}


@pytest.mark.parametrize(("table", "index"), [("lLaA", 3), ("....lLaA", 7), (".a.L", 3), ("l..a", 3)])
def test_the_best_roce_gid_is_found_past_holes(rig, table, index):
    rig.standins.set(kind="roce", gids=table)
    assert rig.probe().evidence == "transfer"
    assert set(rig.standins.journal("address")) == {f"address mlx5_0 port 1 gid {index}"}


def test_with_no_gid_registration_alone_passes(rig):
    rig.standins.set(kind="roce", gids="")
    status = rig.probe()
    assert (status.nics[0].control, status.pairs[0].dmabuf) == (failed("connect", "NoGid"), REGISTERED)
    assert (status.path, status.evidence) == ("dmabuf", "registration")


def test_a_loopback_that_connects_and_fails_needs_the_setting(rig):
    rig.standins.set(no_loopback=1)
    strict, lenient = rig.probe(), rig.probe("--accept-registration")
    assert (strict.path, findings(strict)) == ("unknown", [("LoopbackUnavailable", "error")])
    assert (lenient.path, findings(lenient)) == ("dmabuf", [("LoopbackUnavailable", "warning")])


@pytest.mark.parametrize(
    ("abilities", "operations", "evidence"),
    [
        ("read write", {"read", "write"}, "transfer"),
        ("read", {"read"}, "transfer"),
        ("", set(), "registration"),
    ],
)
def test_efa_is_asked_only_for_what_it_has(make_rig, abilities, operations, evidence):
    rig = make_rig(1, 4, efa=True)
    rig.standins.set(efa=abilities)
    status = rig.probe()
    assert (status.path, status.peermem, status.evidence, len(status.pairs)) == ("dmabuf", True, evidence, 4)
    assert {entry.split()[0] for entry in rig.standins.journal()} & {"read", "write"} == operations


def test_efa_without_write_still_checks_both_directions(make_rig):
    rig = make_rig(efa=True)
    rig.standins.set(efa="read", dmabuf="corrupt", peermem="noread")
    (pair,) = rig.probe().pairs
    assert (pair.dmabuf, pair.peermem) == (
        failed("compare", "Mismatch"),
        failed("read", "IBV_WC_REM_ACCESS_ERR"),
    )


@pytest.mark.parametrize("works", ["pcie", "default"])
def test_on_grace_the_other_mapping_is_tried_and_the_working_one_recorded(make_rig, works):
    rig = make_rig(efa=True)
    rig.standins.set(coherent=1, mapping=works, peermem=14)
    status = rig.probe()
    assert (status.path, status.pairs[0].dmabuf) == ("dmabuf", MOVED.but(mapping=works))
    # First the GPU's own export; then the likelier mapping for a NIC on its switch, and the other only if needed.
    tried = [entry.split()[2] for entry in rig.standins.journal("export")]
    assert tried[1:3] == ["pcie", "default"]
    assert len(tried) == (4 if works == "pcie" else 6)


def test_a_gpu_that_refuses_the_second_mapping_keeps_the_first_failure(rig):
    rig.standins.set(dmabuf="nowrite")
    assert rig.probe().pairs[0].dmabuf == failed("write", "IBV_WC_REM_ACCESS_ERR")


def test_a_transfer_that_never_completes_is_a_failure_and_not_a_hang(rig):
    rig.standins.set(swallow=1, vmm=0, peermem=14)
    status = rig.probe("--timeout", "6s")
    assert (status.path, status.pairs[0].dmabuf) == ("none", failed("write", "NoCompletion"))


def test_errno_524(rig):
    rig.standins.set(dmabuf=524)
    assert findings(rig.probe()) == [("TopologyRefused", "warning")]


def test_only_rails_are_tested_unless_asked(make_rig):
    rig = make_rig(2)
    assert [(pair.nic, pair.distance) for pair in rig.probe().pairs] == [("mlx5_0", "PIX"), ("mlx5_1", "PIX")]
    assert [pair.dmabuf for pair in rig.probe("--all-pairs").pairs] == [MOVED] * 4


def test_a_nic_in_a_pod_is_not_absent(rig):
    rig.tree.hide("mlx5_0")
    status = rig.probe()
    assert (status.path, findings(status)) == ("unknown", [("RdmaDevicesHidden", "error")])


def test_without_pyverbs(rig, tmp_path):
    (tmp_path / "pyverbs.py").write_text(
        "raise ImportError('libibverbs.so.1: version IBVERBS_1.14 not found')"
    )
    rig.env["PYTHONPATH"] = str(tmp_path)
    status = rig.probe()
    assert (status.path, findings(status)) == ("unknown", [("PyverbsMissing", "error")])
    assert status.gpus[0].export.result == "ok"
    assert "IBVERBS_1.14 not found" in rig.run("--verbose").stderr


def test_a_pyverbs_from_before_dmabuf(rig, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import pyverbs.mr; del pyverbs.mr.DmaBufMR")
    rig.env["PYTHONPATH"] = str(tmp_path)
    status = rig.probe()
    assert (status.path, findings(status)) == ("peermem", [("RdmaCoreTooOld", "warning")])
