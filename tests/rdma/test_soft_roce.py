"""Real pyverbs, libibverbs, kernel and queue pairs. The GPU is a stand-in, and a shim lets it register."""

import json

import pytest

from gpurdma.model.observations import Attempts
from tests.lab.guest import RDMA_DEVICE, RDMA_INTERFACE
from tests.lab.reports import MOVED, REGISTERED, failed
from tests.lab.rig import GPURDMA, findings

NOT_SUPPORTED = failed("register", "EOPNOTSUPP")
BAD_ADDRESS = failed("register", "EFAULT")
WRONG_BYTES = failed("compare", "Mismatch")
NO_READ = failed("read", "IBV_WC_REM_ACCESS_ERR")
WITHOUT_IPC_LOCK = ["setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"]


def test_both_paths_work_from_a_pointer_off_the_page(rig):
    rig.standins.set(skew=4352)
    status = rig.probe()
    (pair,) = status.pairs
    assert (status.path, status.peermem, status.evidence, status.findings) == ("dmabuf", True, "transfer", [])
    assert status.nics[0].control == pair.dmabuf == pair.peermem == MOVED
    assert pair.vmm == Attempts(dmabuf=MOVED, peermem=MOVED)


@pytest.mark.parametrize(
    ("dmabuf", "peermem", "attempts", "path", "found"),
    [
        pytest.param(
            None, "kernel", (MOVED, BAD_ADDRESS), "dmabuf", [("PeermemNotLoaded", "info")], id="dma-buf"
        ),
        pytest.param(
            "kernel", None, (NOT_SUPPORTED, MOVED), "peermem", [("NicLacksDmabuf", "warning")], id="peermem"
        ),
        pytest.param(
            93,
            "kernel",
            (failed("register", "EPROTONOSUPPORT"), BAD_ADDRESS),
            "none",
            [("KernelLacksDmabuf", "error"), ("PeermemNotLoaded", "error")],
            id="neither",
        ),
        pytest.param(
            "corrupt", "corrupt", (WRONG_BYTES,) * 2, "none", [("DataCorrupted", "error")], id="corrupted"
        ),
        pytest.param(
            "noread", "noread", (NO_READ,) * 2, "none", [("PeerReadsFail", "error")], id="reads fail"
        ),
        pytest.param(
            "crash",
            None,
            (failed("register", "SIGSEGV"), MOVED),
            "peermem",
            [("ProbeCrashed", "warning")],
            id="crash",
        ),
    ],
)
def test_each_path_by_itself(rig, dmabuf, peermem, attempts, path, found):
    rig.standins.set(dmabuf=dmabuf, peermem=peermem, vmm=0)
    status = rig.probe()
    assert (status.pairs[0].dmabuf, status.pairs[0].peermem) == attempts
    assert (status.path, findings(status)) == (path, found)


def test_a_hang(rig):
    rig.standins.set(dmabuf="kernel", peermem="hang", vmm=0)
    status = rig.probe("--timeout", "30s")
    assert status.pairs[0].peermem == failed("register", "Timeout")
    assert (status.path, status.reason) == ("unknown", "ProbeTimeout")


@pytest.mark.parametrize(("limit", "error"), [(65536, "ENOMEM"), (0, "EPERM")])
def test_memlock_too_low(rig, limit, error):
    rig.prefix = ["prlimit", f"--memlock={limit}", *WITHOUT_IPC_LOCK]
    status = rig.probe()
    assert (status.host.memlock_bytes, status.nics[0].control) == (limit, failed("register", error))
    assert (status.path, findings(status)) == ("unknown", [("MemlockTooLow", "error")])


def test_a_pods_usual_memlock_is_enough_and_a_soft_limit_is_raised(rig):
    rig.prefix = ["prlimit", f"--memlock=65536:{8 << 20}", *WITHOUT_IPC_LOCK]
    assert rig.probe().peermem


def test_with_no_shim_the_kernels_true_refusals_give_none(make_rig):
    status = make_rig(shim=False).probe()
    (pair,) = status.pairs
    assert (status.nics[0].control, pair.dmabuf, pair.peermem) == (MOVED, NOT_SUPPORTED, BAD_ADDRESS)
    assert (status.path, findings(status)) == ("none", [("SoftwareRdmaOnly", "error")])


@pytest.mark.parametrize(
    ("dropped", "dmabuf"), [(0, MOVED), (1, WRONG_BYTES)], ids=["offset kept", "offset dropped"]
)
def test_amds_dmabuf_passes_only_at_the_offset_that_hsa_returns(make_rig, dropped, dmabuf):
    rig = make_rig(vendor="amd")
    rig.standins.set(drop_offset=dropped)
    (pair,) = rig.probe().pairs
    assert (pair.dmabuf, pair.peermem) == (dmabuf, MOVED)


def test_a_wrong_mapping_registers_and_fails_so_the_other_is_tried(rig):
    rig.standins.set(coherent=1, mapping="default", vmm=0)
    assert rig.probe().pairs[0].dmabuf == MOVED.but(mapping="default")
    assert [entry.split()[2] for entry in rig.standins.journal("export")] == ["default", "pcie", "default"]


def test_a_provider_that_cannot_make_queue_pairs(rig):
    rig.standins.set(create_qp=14)
    status = rig.probe()
    assert (status.nics[0].control, status.pairs[0].dmabuf) == (failed("open", "EFAULT"), REGISTERED)
    assert (status.evidence, status.healthy) == (None, False)
    assert "NicFaulty" in dict(findings(status))


@pytest.mark.parametrize(
    ("covered", "code"),
    [("/dev/infiniband", "RdmaDevicesHidden"), ("/etc/libibverbs.d", "RdmaProviderMismatch")],
)
def test_a_container_without_the_device_node_or_the_provider(rig, covered, code):
    rig.prefix = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {covered} && exec "$@"', "sh"]
    status = rig.probe()
    assert (status.path, findings(status)) == ("unknown", [(code, "error")])


def test_a_gid_table_with_holes(rig, guest):
    """Addresses that come and go leave the lowest entries empty, as macvlan does in a pod."""
    guest.run(f"ip address add 198.51.100.1/24 dev {RDMA_INTERFACE}", check=True)
    guest.run(f"ip address del 192.0.2.1/24 dev {RDMA_INTERFACE}", check=True)
    gids = guest.run(f"cd /sys/class/infiniband/{RDMA_DEVICE}/ports/1/gids && cat 1 2").stdout.split()
    assert [gid[-9:] for gid in gids] == ["0000:0000", "c633:6401"]
    status = rig.probe()
    assert (status.evidence, status.nics[0].gid_index, status.nics[0].mtu) == ("transfer", 2, 1024)


def test_the_kernels_own_sysfs(guest):
    nics = json.loads(guest.run([*GPURDMA, "topo", "-o", "json"]).stdout)["status"]["nics"]
    (nic,) = [nic for nic in nics if nic["name"] == RDMA_DEVICE]
    assert (nic["name"], nic["driver"], nic["linkLayer"], nic["active"]) == (
        RDMA_DEVICE,
        "rxe",
        "Ethernet",
        True,
    )
