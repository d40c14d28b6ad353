"""Which pods have GPUDirect now. procfs, sysfs, debugfs and netlink's answer are made up."""

import shutil

import pytest

from gpurdma.agent.collectors.gpu_memory import read_exporters
from gpurdma.agent.collectors.rdma_netlink import Domain
from gpurdma.agent.collectors.users import SECONDS_A_LOOK, UserScanner
from gpurdma.agent.users.census import Census
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.shortening import stored_bytes
from gpurdma.model.users import DOUBTS, MOST_USER_BYTES, MOST_USERS
from tests.lab.cases.causes import AMD, BAD_ADDRESS, NO_PEERMEM
from tests.lab.pod_resources import describe_gpu
from tests.lab.reports import SKIPPED, changed, healthy
from tests.lab.sysfs import gpu_address, server
from tests.lab.users import CUDA, Workloads, bufinfo, pod_uid, systemd_cgroup

NICS = ["0000:14:00.0", "0000:24:00.0"]
VERBS = ["/dev/infiniband/uverbs0", "/dev/infiniband/uverbs1"]
GPU_MEMORY = ("nv_dmabuf", [NICS[0]])
MIB = 1 << 20


class Node(Workloads):
    """Two GPUs, each with its NIC, and nvidia_peermem loaded and unused."""

    def __init__(self, root, vendor="nvidia"):
        super().__init__(server(root, gpus=2, vendor=vendor))
        known = healthy(2)
        known = known.but(nics=[nic.but(pci=pci) for nic, pci in zip(known.nics, NICS, strict=True)])
        self.known = judge(known)
        for index in range(2):
            describe_gpu(root, gpu_address(index), index)
            self.send(f"mlx5_{index}", 0)
        if vendor == "nvidia":
            self.tree.module("nvidia_peermem", refcnt=0)
        self.now = 0
        self.processor_time = 0
        self.cost = 0
        self.surveys = 0
        self.scanner = UserScanner(root, self._domains, lambda: self.processor_time)
        self.census = Census()
        self.lists = []

    def _domains(self, _root):
        self.processor_time += self.cost
        self.surveys += 1
        if self.domains is None:
            raise OSError("no such protocol")
        return [Domain("mlx5_0", module="ib_core"), Domain("mlx5_0", module="ib_ipoib"), *self.domains]

    def job(self, pod=1, gpu=0, nics=("mlx5_0",), verbs=VERBS):
        """As NCCL does, it opens every NIC, and registers with its own."""
        process = self.start(systemd_cgroup(pod_uid(pod)), *CUDA, f"/dev/nvidia{gpu}", *verbs)
        self.register(process, *nics)
        return process

    def look(self, times=4, sending=(), size=100 * MIB):
        """Give each pod's transport, or the reason why that is unknown."""
        for _ in range(times):
            self.now += 30
            for device in sending:
                self.send(device, size)
            self.census.see(self.scanner.look(), self.known, self.now)
            if self.lists[-1:] != [self.census.users]:
                self.lists.append(self.census.users)
        users = self.census.users or []
        assert all((user.reason in DOUBTS) == (user.transport == "unknown") for user in users)
        return {int(user.pod_uid[:8], 16): user.reason or user.transport for user in users}


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def test_gpu_memory_on_a_nic_that_one_pod_has_registered_with_is_gpudirect(node):
    node.job()
    node.attach(GPU_MEMORY)
    node.look()
    assert [user.to_json() for user in node.census.users] == [
        {"podUID": pod_uid(1), "gpus": [gpu_address(0)], "nics": ["mlx5_0"], "transport": "gpudirect"}
    ]


def test_two_pods_that_open_every_nic_are_told_apart_by_where_they_registered(node):
    node.job(1)
    node.job(2, gpu=1, nics=["mlx5_1"])
    node.attach(GPU_MEMORY, ("nv_dmabuf", []), ("udmabuf", [NICS[1]]))
    assert node.look(sending=["mlx5_0", "mlx5_1"]) == {1: "gpudirect", 2: "host"}


def test_host_takes_traffic_at_two_looks_and_outlasts_a_pause(node):
    node.job()
    assert node.look() == {1: "NoTraffic"}
    assert node.look(1, sending=["mlx5_0"]) == {1: "NoTraffic"}
    assert node.look(1, sending=["mlx5_0"]) == {1: "host"}
    assert node.look(20) == {1: "host"}
    node.attach(GPU_MEMORY)
    assert node.look() == {1: "gpudirect"}
    node.attach()
    assert node.look() == {1: "NoTraffic"}


def test_a_pod_without_verbs_is_none_and_one_that_only_opened_them_is_unknown(node):
    node.job(1, nics=[], verbs=[])
    node.job(2, gpu=1, nics=[])
    assert node.look(sending=["mlx5_0"]) == {1: "none", 2: "NoTraffic"}


def test_pods_without_a_gpu_monitors_and_the_hosts_processes_are_not_listed(node):
    node.register(node.start(systemd_cgroup(pod_uid(1)), *VERBS), "mlx5_0")
    node.start(systemd_cgroup(pod_uid(2)), "/dev/nvidiactl", "/dev/nvidia0")
    node.start("/system.slice/slurmd.service", *CUDA, "/dev/nvidia0")
    assert node.look(sending=["mlx5_0"]) == {}
    assert node.surveys == 0


@pytest.mark.parametrize("buffers", [[], [GPU_MEMORY]], ids=["host memory", "gpu memory"])
@pytest.mark.parametrize(
    "other", [systemd_cgroup(pod_uid(2)), "/system.slice/weka.service"], ids=["pod", "host"]
)
def test_a_shared_nic_proves_nothing(node, other, buffers):
    node.job()
    node.register(node.start(other, *VERBS), "mlx5_0")
    node.attach(*buffers)
    assert node.look(sending=["mlx5_0"]) == {1: "SharedNic"}


def test_a_file_systems_traffic_is_not_the_pods(node):
    node.job()
    node.domains.append(Domain("mlx5_0", module="ko2iblnd"))
    assert node.look(sending=["mlx5_0"]) == {1: "SharedNic"}
    node.attach(GPU_MEMORY)
    assert node.look() == {1: "gpudirect"}


def test_neither_ip_over_infiniband_nor_the_fabrics_management_is_the_pods_traffic(node):
    node.job()
    assert node.look(sending=["mlx5_0"], size=20_000) == {1: "NoTraffic"}
    for _ in range(4):
        node.send("mlx5_0", 60 * MIB, "device/net/ib0/statistics/tx_bytes", unit=1)
        assert node.look(1, sending=["mlx5_0"]) == {1: "NoTraffic"}


def test_our_own_probes_and_checks_are_nobodys(node):
    node.job()
    for _ in range(4):
        node.census.see_own_traffic(["mlx5_0"])
        node.look(1, sending=["mlx5_0"])
    node.register(node.start(systemd_cgroup(pod_uid(0)), *CUDA, "/dev/nvidia0", *VERBS), "mlx5_0")
    node.attach(GPU_MEMORY)
    assert node.look() == {1: "NoTraffic"}
    assert len(node.lists) == 2


def test_a_domain_whose_thread_has_ended_belongs_to_whoever_has_the_device_open(node):
    node.job(nics=[])
    node.register(None, "mlx5_0")
    node.attach(GPU_MEMORY)
    assert node.look() == {1: "gpudirect"}
    node.start("/system.slice/weka.service", VERBS[0])
    assert node.look() == {1: "SharedNic"}


def test_peer_memory_counts_only_where_one_pod_can_have_registered_it(node):
    node.job()
    node.tree.module("nvidia_peermem", refcnt=12)
    assert node.look(sending=["mlx5_0"]) == {1: "gpudirect"}
    node.job(2, gpu=1, nics=["mlx5_1"])
    assert node.look(sending=["mlx5_0", "mlx5_1"]) == {1: "PeerMemory", 2: "PeerMemory"}


def test_a_pod_out_of_sight_may_own_the_peer_memory(node):
    node.job()
    node.job(2, gpu=1, nics=[], verbs=["/dev/infiniband/uverbs7"])
    node.tree.module("nvidia_peermem", refcnt=12)
    assert node.look(sending=["mlx5_0"]) == {1: "PeerMemory", 2: "OutOfSight"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"host": NO_PEERMEM, "pair": {"peermem": SKIPPED}}, "host"),
        ({"host": NO_PEERMEM, "pair": {"peermem": SKIPPED}, "nic": {"driver": "efa"}}, "PeerMemory"),
        ({"host": NO_PEERMEM, "pair": {"peermem": BAD_ADDRESS}, "nic": {"driver": "efa"}}, "host"),
        ({"host": NO_PEERMEM}, "PeerMemory"),
        ({"pair": {"peermem": SKIPPED}}, "PeerMemory"),
    ],
    ids=["no module", "an untested efa", "an efa that refused", "a probe passed", "a client"],
)
def test_peer_memory_that_nothing_counts_must_be_ruled_out(node, changes, expected):
    shutil.rmtree(node.tree.sys / "module/nvidia_peermem")
    node.known = changed(node.known, **changes)
    node.job()
    assert node.look(sending=["mlx5_0"]) == {1: expected}


@pytest.mark.parametrize(("path", "expected"), [("dmabuf", "gpudirect"), ("unknown", "MemoryUnclear")])
def test_amds_dmabuf_counts_only_where_a_probe_saw_it_stay_on_the_gpu(tmp_path, path, expected):
    node = Node(tmp_path, "amd")
    node.known = changed(node.known, gpu={**AMD, "path": path})
    properties = f"domain 0\nlocation_id {0x13 << 8}\ndrm_render_minor 128"
    node.tree.file("sys/class/kfd/kfd/topology/nodes/2/properties", properties)
    node.register(node.start(systemd_cgroup(pod_uid(1)), "/dev/kfd", "/dev/dri/renderD128", *VERBS), "mlx5_0")
    node.attach(("drm", [NICS[0]]))
    assert node.look(sending=["mlx5_0"]) == {1: expected}
    assert node.census.users[0].gpus == [gpu_address(0)]


def test_data_direct_attaches_its_second_function(node):
    node.known = changed(node.known, nic={"data_direct": "0009:03:00.0"}, only=0)
    node.job()
    node.attach(("nv_dmabuf", ["0009:03:00.0"]))
    assert node.look() == {1: "gpudirect"}


def test_virtual_functions_of_one_port_are_told_apart_and_named_as_the_port(node):
    card = (node.tree.sys / "bus/pci/devices" / NICS[0]).resolve()
    for pod in (1, 2):
        node.tree.nic(card.parent, f"0000:14:00.{pod}", f"mlx5_1{pod}", physfn=card)
        node.job(pod, nics=[f"mlx5_1{pod}"], verbs=[f"/dev/infiniband/uverbs{pod + 1}"])
    node.attach(("nv_dmabuf", ["0000:14:00.1"]))
    assert node.look(sending=["mlx5_11", "mlx5_12"]) == {1: "gpudirect", 2: "host"}
    assert [user.nics for user in node.census.users] == [["mlx5_0"]] * 2


def test_without_debugfs_or_netlink_nothing_is_proven(node):
    node.job()
    shutil.rmtree(node.tree.root / "proc/1")
    assert node.look(sending=["mlx5_0"]) == {1: "NoDebugfs"}
    node.domains = None
    assert node.look(sending=["mlx5_0"]) == {1: "OutOfSight"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: text.rindex("Total")],
        lambda text: text.replace("\tAttached Devices:", "\tDevices:"),
        lambda text: text.replace("\t00", " 00"),
        lambda text: text.replace("02097152", "size=2M"),
        lambda _: "",
    ],
    ids=["cut", "another heading", "other columns", "another first column", "empty"],
)
def test_a_list_of_dmabufs_in_another_form_is_not_taken_for_an_empty_one(node, damage):
    text = bufinfo([GPU_MEMORY])
    node.tree.file("sys/kernel/debug/dma_buf/bufinfo", text)
    assert read_exporters(str(node.tree.root)) == {NICS[0]: {"nv_dmabuf"}}
    node.tree.file("sys/kernel/debug/dma_buf/bufinfo", damage(text))
    assert read_exporters(str(node.tree.root)) is None


@pytest.mark.parametrize(
    ("cgroup", "uid"),
    [
        (f"/kubepods/besteffort/pod{pod_uid(7)}/4c1d", pod_uid(7)),
        (f"/../../kubepods-pod{pod_uid(7).replace('-', '_')}.slice/crio-4c1d.scope", pod_uid(7)),
        (f"/kubepods/pod{'7a' * 16}/4c1d", "7a" * 16),
        (f"/kubepods/pod{pod_uid(9)}/4c1d/kubepods/pod{pod_uid(7)}/77aa", pod_uid(7)),
    ],
    ids=["cgroupfs", "systemd from another namespace", "a static pod", "a node in a pod"],
)
def test_the_pod_is_read_from_any_cgroup_driver(node, cgroup, uid):
    node.start(cgroup, *CUDA, "/dev/nvidia0 (deleted)")
    node.look()
    assert [(user.pod_uid, user.gpus) for user in node.census.users] == [(uid, [gpu_address(0)])]


def test_a_process_that_is_moved_into_its_pod_after_its_birth_is_found(node):
    process = node.start("/system.slice/containerd.service", *CUDA)
    node.look(1)
    node.tree.file(f"proc/{process}/cgroup", f"0::{systemd_cgroup(pod_uid(1))}")
    assert node.look() == {1: "none"}


def test_an_unchanged_job_changes_nothing_whatever_its_rhythm_and_also_after_a_restart(node):
    node.job(nics=["mlx5_0", "mlx5_1"])
    node.look(sending=["mlx5_0"])
    node.lists = [node.census.users]
    for sending in (["mlx5_1"], [], ["mlx5_0"], []) * 3:
        node.look(1, sending=sending)
    passer_by = node.start("/user.slice", *VERBS)
    node.register(passer_by, "mlx5_0", "mlx5_1")
    node.look(1)
    node.end(passer_by)
    node.look()
    node.census = Census(node.census.users)
    assert node.look() == {1: "host"}
    assert len(node.lists) == 1


def test_a_costly_survey_is_paid_for_by_looks_without_one_which_still_see_a_pod_end(node):
    process = node.job()
    node.cost = 49.5 * SECONDS_A_LOOK
    assert node.look(151, sending=["mlx5_0"]) == {1: "host"}
    assert node.surveys == 4
    node.end(process)
    assert node.look(1) == {}


def test_the_list_is_bounded_and_keeps_the_pods_that_matter(node):
    for pod in range(1, MOST_USERS + 5):
        node.job(pod, nics=[], verbs=[])
    node.job(999)
    transports = node.look(sending=["mlx5_0"])
    assert transports[999] == "host"
    assert 50 < len(transports) <= MOST_USERS
    assert stored_bytes([user.to_json() for user in node.census.users]) <= MOST_USER_BYTES + 1
