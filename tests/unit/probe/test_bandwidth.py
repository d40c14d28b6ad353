"""Timing rails, on a stand-in NIC whose clock plays a rate. A figure is that clock's, whatever the CPU's load."""

import itertools
import time

import pytest

from gpurdma.model.observations import Bandwidth
from tests.lab.pod_resources import StandInKubelet, describe_gpu
from tests.lab.reports import MOVED
from tests.lab.rig import Rig
from tests.lab.shapes import function
from tests.lab.standins import live_file, play_rates
from tests.lab.sysfs import Tree, gpu_address

pytestmark = pytest.mark.pyverbs

GPU = gpu_address(0)


def about(gbps):
    return pytest.approx(gbps, rel=0.03)


def rates(status):
    return [pair.bandwidth and (pair.bandwidth.write_gbps, pair.bandwidth.alone) for pair in status.pairs]


@pytest.fixture
def make_rig(make_rig):
    def make(*counts, **layout):
        rig = make_rig(*counts, **layout)
        play_rates(rig.tree, rig.standins, gbps=390)
        return rig

    return make


def test_writes_and_reads_are_timed_within_the_bounds_that_spare_a_job(rig):
    rig.standins.set(read_gbps=350)
    status = rig.probe()
    timed = status.pairs[0].bandwidth
    assert (timed.write_gbps, timed.read_gbps, timed.expected_gbps) == (about(390), about(350), 400)
    assert (timed.alone, status.healthy, status.findings) == (False, True, [])
    assert abs((status.last_probe_time - timed.measured_at).total_seconds()) <= 1
    assert sum(int(entry.split()[1]) for entry in rig.standins.journal("allocate")) <= 32 << 20
    assert rig.standins.journal("streamed") == ["streamed mlx5_0, 0 left"] * 8
    assert len(rig.standins.journal("context")) == 1


@pytest.mark.parametrize(("abilities", "writes"), [("read write", about(97)), ("read", None)])
def test_efa_rails_of_one_gpu_take_turns(make_rig, abilities, writes):
    rig = make_rig(1, 2, efa=True)
    rig.standins.set(gbps=97, efa=abilities)
    timed = [(pair.bandwidth.write_gbps, pair.bandwidth.read_gbps) for pair in rig.probe().pairs]
    assert timed == [(writes, about(97))] * 2


def test_a_link_at_a_hundredth_of_its_rate_is_repeated_alone_and_named(make_rig):
    rig = make_rig(3)
    rig.standins.set("mlx5_1", gbps=4)
    status = rig.probe()
    assert rates(status) == [(about(390), False), (about(4), True), (about(390), False)]
    assert (status.path, status.healthy) == ("dmabuf", False)
    assert [(finding.code, "mlx5_1" in finding.devices) for finding in status.findings] == [
        ("LowBandwidth", True)
    ]
    assert rig.standins.journal("stream ")[24:] == ["stream mlx5_1"] * 8


def test_a_rail_that_was_slow_only_once_is_no_fault(rig):
    rig.standins.set("mlx5_0", gbps_once=100)
    status = rig.probe()
    assert (rates(status), status.findings) == ([(about(390), True)], [])


def test_a_slow_rail_that_cannot_be_repeated_has_no_figure(rig):
    rig.standins.set(gbps=0)
    rig.standins.set("mlx5_0", gbps_once=100)
    status = rig.probe()
    assert (rates(status), status.findings, len(rig.standins.journal("context"))) == ([None], [], 2)


@pytest.mark.parametrize("rig", [3], indirect=True)
def test_a_new_figure_is_compared_with_those_that_were_kept(rig, prober, planned):
    rig.standins.set("mlx5_0", gbps=280)
    kept = Bandwidth(write_gbps=390, read_gbps=390, alone=False)
    status = prober.run(planned.but(pairs=[pair.but(bandwidth=kept) for pair in planned.pairs]), only=[GPU])
    assert rates(status) == [(about(280), True), (390, False), (390, False)]


def test_peer_memory_is_timed_within_a_pods_memlock_limit(rig):
    rig.standins.set(dmabuf=95, most_registered=6 << 20)
    status = rig.probe()
    assert (status.path, rates(status)) == ("peermem", [(about(390), False)])


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        pytest.param({}, ["--no-bandwidth"], id="turned off"),
        pytest.param({"used_mib": 3000}, ["--busy-gpus=when-safe"], id="a busy GPU"),
        pytest.param({"exclusive": 1}, [], id="a GPU that would refuse a job meanwhile"),
        pytest.param({"mig": "bi"}, ["--busy-gpus=when-safe"], id="a GPU whose other instance is busy"),
    ],
)
def test_what_is_tested_and_not_timed(rig, settings, arguments):
    rig.standins.set(**settings)
    (pair,) = rig.probe(*arguments).pairs
    assert (pair.dmabuf, pair.bandwidth, rig.standins.journal("stream")) == (MOVED, None, [])


def test_only_rails_are_timed(make_rig):
    status = make_rig(2).probe("--all-pairs")
    assert [pair.distance for pair in status.pairs if pair.bandwidth] == ["PIX", "PIX"]


@pytest.mark.parametrize(
    ("counter", "from_the_start"),
    [
        ("ports/1/counters/port_rcv_data", True),
        ("device/net/ens1/statistics/tx_bytes", True),
        ("ports/1/counters/port_xmit_data", False),
    ],
)
def test_a_busy_port_is_left_alone_and_one_that_turns_busy_has_no_figure(rig, counter, from_the_start):
    rig.tree.file(f"sys/class/infiniband/mlx5_0/{counter}", "0")
    traffic = itertools.count(step=10**8)

    def count():
        return next(traffic) if from_the_start or rig.standins.journal("stream") else 0

    with live_file(rig.tree.sys / "class/infiniband/mlx5_0" / counter, count):
        (pair,) = rig.probe().pairs
    assert (pair.dmabuf, pair.bandwidth) == (MOVED, None)
    assert bool(rig.standins.journal("stream")) != from_the_start


@pytest.mark.parametrize(("sign", "busy"), [("USED_MIB", 600), ("PROCESSES", 1)])
def test_a_job_that_arrives_ends_the_timing(make_rig, sign, busy):
    rig = make_rig(1, 2)
    with live_file(rig.standins.control / sign, lambda: busy if rig.standins.journal("stream") else 0):
        status = rig.probe()
    assert (status.path, rates(status)) == ("dmabuf", [None, None])
    assert rig.standins.journal("streamed") == ["streamed mlx5_0, 0 left"] * 4


def test_a_job_that_came_with_the_probes_own_context_voids_the_figures(rig):
    with live_file(rig.standins.control / "USED_MIB", lambda: 600 if rig.standins.journal("context") else 0):
        assert rates(rig.probe()) == [None]


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"gbps": 0}, id="the queue runs dry"),
        pytest.param({"create_deep_qp": 12}, id="no room for the queues"),
        pytest.param({"create_deep_qp": "crash"}, id="a crash"),
        pytest.param({"most_registered": 512 << 10}, id="no room for the buffer"),
    ],
)
def test_failing_to_time_a_rail_changes_nothing_else(rig, settings):
    rig.standins.set(**settings)
    status = rig.probe()
    assert (status.path, status.healthy, status.findings, rates(status)) == ("dmabuf", True, [], [None])
    assert len(rig.standins.journal("context")) == 1


def test_a_stream_whose_bytes_are_wrong_has_no_figure_and_is_a_fault(rig):
    rig.standins.set(stream_copies=(8 << 20) - 64)
    status = rig.probe()
    assert (status.path, status.healthy, status.findings[0].code) == ("none", False, "DataCorrupted")
    assert status.pairs[0].wrong_bytes == ["dmabuf", "peermem"]
    assert status.pairs[0].bandwidth.write_gbps is None
    assert "DataCorrupted" in rig.run().stdout


NEIGHBOUR = "0000:14:00.0"


@pytest.fixture
def shared_nic(rig, tmp_path):
    """Two GPUs on one switch, with one NIC between them."""
    tree = Tree(tmp_path / "shared")
    tree.nvidia_driver()
    ports = tree.switch(0x10, 3)
    tree.gpu(ports[0], GPU)
    tree.gpu(ports[1], NEIGHBOUR)
    tree.nic(ports[2], "0000:15:00.0", "mlx5_0")
    rig.standins.set(gpus=[GPU, NEIGHBOUR])
    play_rates(tree, rig.standins, gbps=390)
    return Rig(tree, rig.standins)


@pytest.mark.parametrize("arguments", [[], ["--gpu", GPU]], ids=["both probed", "the neighbour left out"])
@pytest.mark.parametrize("busy", [False, True])
def test_a_nic_is_not_timed_while_a_gpu_that_shares_it_is_in_use(shared_nic, arguments, busy):
    shared_nic.standins.set(NEIGHBOUR, processes=int(busy))
    status = shared_nic.probe(*arguments)
    assert status.pairs[0].dmabuf == MOVED
    assert bool(shared_nic.standins.journal("stream")) != busy


@pytest.mark.parametrize(("after", "streams"), [("context", False), ("stream", True)])
def test_the_kubelet_is_asked_again_before_a_stream_and_before_its_figure_counts(shared_nic, after, streams):
    root, standins = shared_nic.tree.root, shared_nic.standins
    uuid = describe_gpu(root, NEIGHBOUR)

    def schedule_a_pod():
        if standins.journal(after):
            kubelet.give("ml/trainer", uuid)
        return 0

    with (
        StandInKubelet(root / "var/lib/kubelet/pod-resources") as kubelet,
        live_file(standins.control / f"PROCESSES@{GPU}", schedule_a_pod),
    ):
        status = shared_nic.probe("--gpu", GPU)
    assert (status.path, rates(status), bool(standins.journal("stream"))) == ("dmabuf", [None], streams)


def add_virtual_function(tree):
    physical = function(tree, "0000:14:00.0")
    virtual = tree.nic(physical.parent, "0000:14:00.2", "mlx5_9", physfn=physical)
    (physical / "virtfn0").symlink_to(virtual)
    return virtual


def test_the_traffic_of_a_virtual_function_counts_for_its_port(rig):
    add_virtual_function(rig.tree)
    counter = "sys/class/infiniband/mlx5_9/ports/1/counters/port_xmit_data"
    rig.tree.file(counter, "0")
    with live_file(rig.tree.root / counter, itertools.count(step=10**8).__next__):
        assert (rig.probe().path, rig.standins.journal("stream")) == ("dmabuf", [])


@pytest.mark.parametrize("lent", [False, True])
def test_a_port_is_not_timed_while_a_pod_has_one_of_its_virtual_functions(rig, lent):
    interfaces = add_virtual_function(rig.tree) / "net"
    (interfaces if lent else interfaces / "ens1v0").mkdir(parents=True)
    assert (rig.probe().path, bool(rig.standins.journal("stream"))) == ("dmabuf", not lent)


def test_a_job_that_sends_once_a_second_is_seen(rig):
    counter = rig.tree.sys / "class/infiniband/mlx5_0/ports/1/counters/port_xmit_data"
    with live_file(counter, lambda: int(time.monotonic()) * 10**8):
        assert (rig.probe().path, rig.standins.journal("stream")) == ("dmabuf", [])


def test_a_job_that_comes_with_the_stream_is_seen_in_counters_that_are_written_once_a_second(rig):
    driver = function(rig.tree, "0000:14:00.0") / "driver"
    driver.unlink()
    driver.symlink_to(rig.tree.sys / "bus/pci/drivers/bnxt_en")
    counter = "sys/class/infiniband/mlx5_0/ports/1/hw_counters/tx_bytes"
    rig.tree.file(counter, "0")
    with live_file(
        rig.tree.root / counter,
        lambda: int(time.monotonic()) * 10**8 if rig.standins.journal("stream") else 0,
    ):
        status = rig.probe()
    assert (bool(rig.standins.journal("stream")), rates(status)) == (True, [None])
