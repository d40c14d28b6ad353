"""Kinds of NIC that no kernel here has, played by a stand-in under real pyverbs."""

import importlib.util

import pytest

from tests.lab.reports import MOVED, REGISTERED, failed
from tests.lab.rig import findings

pytestmark = pytest.mark.pyverbs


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


@pytest.mark.parametrize(
    ("table", "passed", "for_jobs"), [("lL.D", 1, 3), ("lLaD", 1, 3), ("lLDA", 3, 3), ("lLX", 1, 1)]
)
def test_in_a_vrf_jobs_get_the_routable_gid_and_not_the_one_that_looped_back(rig, table, passed, for_jobs):
    rig.standins.set(kind="roce", gids=table)
    status = rig.probe()
    assert (status.path, status.nics[0].gid_index) == ("dmabuf", passed)
    assert {advice.env.get("NCCL_IB_GID_INDEX") for advice in status.advice} - {None} == {str(for_jobs)}


@pytest.mark.parametrize(("table", "failed_connections"), [("lLDA", {"mlx5_0": 1}), ("lLA", {})])
def test_a_probe_that_passes_owns_up_to_a_gid_that_got_no_answer(
    rig, prober, planned, table, failed_connections
):
    rig.standins.set(kind="roce", gids=table)
    assert prober.run(planned).nics[0].control == MOVED
    assert prober.supervisor.take_failed_connections() == failed_connections
    assert not prober.supervisor.take_failed_connections()


def show_gids(rig, *indexes):
    for index in range(16):
        gid = f"0000:0000:0000:0000:0000:{'ffff:c000:0201' if index in indexes else '0000:0000:0000'}"
        rig.tree.file(f"sys/class/infiniband/mlx5_0/ports/1/gids/{index}", gid)


@pytest.mark.parametrize(
    ("table", "shown", "tried"),
    [
        pytest.param("XXlA", (), [3], id="two of another namespace"),
        pytest.param("DA", (0, 1), [0, 1], id="one that gets no answer"),
        pytest.param("DDlL", (2, 3), [3], id="those that sysfs shows go first"),
    ],
)
def test_each_gid_is_tried_in_rank_order_and_the_one_that_passed_is_kept(rig, table, shown, tried):
    rig.standins.set(kind="roce", gids=table, peermem="crash")
    show_gids(rig, *shown)
    status = rig.probe()
    used = [int(entry.split()[-1]) for entry in rig.standins.journal("address")]
    assert (list(dict.fromkeys(used)), used[-1], status.nics[0].gid_index) == (tried, tried[-1], tried[-1])
    # The second is a later worker's.
    assert status.pairs[0].dmabuf == status.pairs[0].vmm.dmabuf == MOVED


@pytest.mark.parametrize(
    ("settings", "control"),
    [
        ({"kind": "roce", "gids": ""}, failed("connect", "NoGid")),
        ({"kind": "roce", "gids": "XX"}, failed("connect", "NoGid")),
        ({"kind": "roce", "gids": "XD"}, failed("write", "IBV_WC_RETRY_EXC_ERR")),
        ({"kind": "iwarp", "create_qp": 95}, failed("connect", "NoRdmaRead")),
        ({"kind": "efa", "efa": ""}, failed("connect", "NoRdmaRead")),
        ({"connect": 22}, failed("connect", "EINVAL")),
        ({"create_cq": 5}, failed("open", "EIO")),
        ({"create_qp": 5}, failed("open", "EIO")),
        ({"host_register": 5}, failed("register", "EIO")),
    ],
)
def test_where_the_control_fails_gpu_memory_is_only_registered(rig, settings, control):
    rig.standins.set(**settings)
    status = rig.probe()
    assert (status.nics[0].control, status.nics[0].gid_index) == (control, None)
    assert status.pairs[0].dmabuf == status.pairs[0].peermem == REGISTERED


@pytest.mark.parametrize(("table", "index"), [("ffff", 0), ("7fff,8000,0,8012,8013", 3)])
def test_the_first_full_member_partition_key_is_used(rig, table, index):
    rig.standins.set(pkeys=table)
    (nic,) = rig.probe().nics
    assert (nic.control, nic.pkey_index) == (MOVED, index)


@pytest.mark.parametrize(
    ("kind", "facts"),
    [("infiniband", (None, 0, True)), ("roce", (3, None, True)), ("efa", (None, None, False))],
)
def test_what_is_recorded_of_each_kind_of_port(rig, kind, facts):
    rig.standins.set(kind=kind, mtu=1024)
    (nic,) = rig.probe().nics
    assert (nic.mtu, (nic.gid_index, nic.pkey_index, nic.atomics)) == (1024, facts)
    assert nic.shared_receive_queues == (False if kind == "efa" else None)
    assert set(rig.standins.journal("register")) == {"register mlx5_0 relaxed"}


def test_a_port_whose_state_cannot_be_read_is_not_tried(rig, prober, planned):
    status = prober.run(planned.but(nics=[planned.nics[0].but(active=None, port_error="ENXIO")]))
    assert (status.gpus[0].export.result, status.nics[0].control) == ("ok", None)
    assert not rig.standins.journal("register")


def test_a_loopback_that_connects_and_fails_needs_the_setting(rig):
    rig.standins.set(no_loopback=1)
    strict, lenient = rig.probe(), rig.probe("--accept-registration")
    assert (strict.path, findings(strict)) == ("unknown", [("LoopbackUnavailable", "error")])
    assert (lenient.path, findings(lenient)) == ("dmabuf", [("LoopbackUnavailable", "warning")])


@pytest.mark.parametrize("abilities", ["read write", "read"])
def test_efa_is_asked_only_for_what_it_has(make_rig, abilities):
    rig = make_rig(1, 4, efa=True)
    rig.standins.set(efa=abilities)
    status = rig.probe()
    assert (status.path, status.peermem, status.evidence, len(status.pairs)) == (
        "dmabuf",
        True,
        "transfer",
        4,
    )
    assert {entry.split()[0] for entry in rig.standins.journal()} & {"read", "write"} == set(
        abilities.split()
    )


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


@pytest.mark.parametrize("coherent", [1, 0])
def test_on_a_data_direct_nic_the_default_mapping_never_stands_in(rig, prober, planned, coherent):
    """The stand-in would pass the default mapping, and refuses Data Direct where pyverbs has that."""
    rig.standins.set(coherent=coherent, mapping="default")
    (pair,) = prober.run(planned.but(nics=[planned.nics[0].but(data_direct="0001:03:00.0")])).pairs
    has_call = importlib.util.find_spec("pyverbs.providers.mlx5.mlx5dv_dmabuf")
    failure = failed("write", "IBV_WC_REM_ACCESS_ERR") if has_call else failed("register", "SymbolMissing")
    assert (pair.dmabuf, pair.peermem) == (failure.but(mapping="pcie"), MOVED)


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
