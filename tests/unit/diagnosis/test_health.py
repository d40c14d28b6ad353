import pytest

from gpurdma.diagnosis import bandwidth
from gpurdma.diagnosis.findings.catalog import RULES
from gpurdma.diagnosis.judge import judge
from gpurdma.model.expectations import parse_expect
from gpurdma.model.labels import labels_for
from gpurdma.model.observations import Bandwidth, Nic, Pair
from tests.lab.cases import FAULTS
from tests.lab.reports import SKIPPED, changed, example, failed, healthy
from tests.lab.shapes import flat_vm, probed, summary

SLOW_PORT = changed(healthy(8), nic={"gbps": 100}, only=3)
NO_GPU = healthy().but(gpus=[], nics=[], pairs=[])
NO_NIC = changed(healthy(), gpu={"rails": []}).but(nics=[], pairs=[])
ECC = {"export": failed("init", "CUDA_ERROR_ECC_UNCORRECTABLE")}


def test_the_faults_are_those_that_say_broken():
    assert {rule.code for rule in RULES if rule.fault} == FAULTS


@pytest.mark.parametrize(
    ("status", "label"),
    [
        pytest.param(healthy(), "true", id="sound"),
        pytest.param(example("peermem"), "true", id="a warning that is no fault"),
        pytest.param(SLOW_PORT, "false", id="capable, with a fault"),
        pytest.param(
            changed(healthy(), pair={"peermem": failed("compare", "Mismatch")}), "false", id="either path"
        ),
        pytest.param(example("partial").but(ignored_findings=["RailPortDown"]), "false", id="partial"),
        pytest.param(changed(healthy(), gpu=ECC), "false", id="none, with a fault"),
        pytest.param(example("broken"), None, id="none, with no fault"),
        pytest.param(
            changed(example("unknown"), nic={"gbps": 100}, only=3), "false", id="a fault and no verdict"
        ),
        pytest.param(NO_GPU, None, id="no GPU"),
        pytest.param(changed(NO_NIC, gpu=ECC), None, id="no RDMA"),
    ],
)
def test_the_label(status, label):
    assert labels_for(judge(status)).get("gpurdma.io/healthy") == label


def test_an_ignored_fault_is_information_and_changes_no_path():
    status = judge(SLOW_PORT.but(ignored_findings=["SlowRail"]))
    assert (status.healthy, status.findings[0].severity, status.findings[0].fault) == (True, "info", None)
    status = judge(changed(healthy(2), gpu=ECC, only=0).but(ignored_findings=["GpuFaulty"]))
    assert (status.path, status.reason) == ("partial", "GpuFaulty")


@pytest.mark.parametrize(
    ("second_rails", "codes"),
    [
        pytest.param({"gbps": 100}, ["RailMissing"], id="slower"),
        pytest.param({"active": False}, ["RailMissing"], id="down"),
        pytest.param(None, [], id="never fitted"),
    ],
)
def test_where_exactly_half_of_the_gpus_have_more_rails_only_a_nic_that_is_there_is_missed(
    second_rails, codes
):
    status = healthy(4, 2)
    gpus = [gpu.but(rails=gpu.rails[:1]) for gpu in status.gpus[:2]] + status.gpus[2:]
    lesser = ("mlx5_1", "mlx5_3")
    if second_rails:
        status = status.but(
            nics=[nic.but(**second_rails) if nic.name in lesser else nic for nic in status.nics]
        )
    else:
        status = status.but(
            nics=[nic for nic in status.nics if nic.name not in lesser],
            pairs=[pair for pair in status.pairs if pair.nic not in lesser],
        )
    assert [finding.code for finding in judge(status.but(gpus=gpus)).findings] == codes


@pytest.mark.parametrize(("gbps", "codes"), [(400, []), (200, ["RailMissing"])])
def test_a_rail_of_another_model_counts_if_it_is_as_fast(gbps, codes):
    status = changed(healthy(4), nic={"device_id": "15b3:a2dc", "gbps": gbps}, only=0)
    assert [finding.code for finding in judge(status).findings] == codes


def test_a_verified_node_with_a_fault_says_so():
    assert judge(SLOW_PORT).message.endswith("But the node is not healthy: SlowRail.")


def timed(status, gbps, only=None, **more):
    figures = {"write_gbps": 384, "read_gbps": gbps, "expected_gbps": 400} | more
    return changed(status, pair={"bandwidth": Bandwidth(**figures)}, only=only)


EIGHT = timed(healthy(8), 371)


@pytest.mark.parametrize(
    ("status", "expect", "missed"),
    [
        (EIGHT, "path=dmabuf,gpus=8,railsPerGpu=1,gbps=400,bandwidthGbps=371,distance=PIX", None),
        (EIGHT, "gpus=4,gbps=200,distance=SYS", None),
        (EIGHT, "gpus=9", "gpus=9 is expected, and the node has 8."),
        (EIGHT, "railsPerGpu=2", "railsPerGpu=2 is expected, and GPU 0000:13:00.0 has 1."),
        (EIGHT, "gbps=800", "gbps=800 is expected, and mlx5_0 runs at 400."),
        (EIGHT, "bandwidthGbps=380", "mlx5_0 reaches 371."),
        (healthy(), "bandwidthGbps=380", None),
        (changed(EIGHT, pair={"distance": "PHB"}), "distance=PXB", "are at PHB."),
        (example("peermem"), "path=dmabuf", "dma-buf does not pass on this node."),
        (EIGHT, "path=peermem", None),
        (NO_GPU, "gpus=8", None),
        (NO_GPU, "path=dmabuf", "dma-buf does not pass"),
        (NO_NIC, "path=dmabuf", "dma-buf does not pass"),
    ],
)
def test_expectations(status, expect, missed):
    judged = judge(status.but(expect=parse_expect(expect)))
    messages = [finding.message for finding in judged.findings if finding.code == "NotAsExpected"]
    assert [missed in message for message in messages] == [True] * bool(missed)
    assert (judged.healthy is False, judged.path) == (bool(missed), judge(status).path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gpu=8", "path, gpus, railsPerGpu, gbps, bandwidthGbps, distance"),
        ("gpus", "gpus cannot be ''"),
        ("gpus=0", "greater than or equal to 1"),
        ("gpus=7.5", "valid integer"),
        ("gbps=nan", "finite"),
        ("gbps=" + "9" * 400, "gbps cannot be"),
        ("path=partial", "'dmabuf' or 'peermem'"),
        ("distance=near", "'PIX'"),
        ("gpus=4,gpus=8", "twice"),
    ],
)
def test_a_bad_expectation_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_expect(text)


@pytest.mark.parametrize(
    ("status", "slow"),
    [
        pytest.param(EIGHT, [], id="all at full speed"),
        pytest.param(timed(EIGHT, 297, only=5), [], id="just over 80% of its like"),
        pytest.param(timed(EIGHT, 296, only=5), ["mlx5_5"], id="under 80% of its like"),
        pytest.param(timed(EIGHT, 371, only=5, write_gbps=200), ["mlx5_5"], id="writes alone"),
        pytest.param(timed(healthy(2), 239), ["mlx5_0", "mlx5_1"], id="all under 60% of the expected"),
        pytest.param(timed(healthy(2), 240), [], id="all at 60%"),
        pytest.param(
            changed(timed(healthy(2), 90), nic={"driver": "efa"}), [], id="no public figures for the NIC"
        ),
        pytest.param(changed(timed(healthy(2), 90), pair={"distance": "PHB"}), [], id="or for the distance"),
        pytest.param(
            changed(
                timed(timed(healthy(2), 371), 190, only=1, expected_gbps=200),
                nic={"gbps": 200, "device_id": "15b3:101b"},
                only=1,
            ),
            [],
            id="a slower model is not like the others",
        ),
    ],
)
def test_low_bandwidth(status, slow):
    assert [pair.nic for pair in bandwidth.slow_rails(status)] == slow
    assert summary(judge(status)) == ("dmabuf unhealthy LowBandwidth" if slow else "dmabuf healthy")


@pytest.mark.parametrize(("best", "slow"), [(380, []), (200, ["mlx5_0"])])
def test_in_a_flat_vm_a_nic_is_judged_by_the_gpu_that_it_serves_best(tmp_path, best, slow):
    status = probed(flat_vm(tmp_path))
    for index, gbps in enumerate([best, 90, 90, 380, 380, 90, 90, 380]):
        status = timed(status, gbps, only=index, write_gbps=gbps)
    assert [pair.nic for pair in bandwidth.slow_rails(status)] == slow


def test_a_low_figure_that_was_seen_once_is_timed_again_and_is_no_fault_yet():
    status = timed(EIGHT, 100, only=5, alone=False)
    assert (len(bandwidth.slow_rails(status)), judge(status).healthy) == (1, True)


@pytest.mark.parametrize(("port", "pcie", "expected"), [(400, 512, 400), (400, 256, 225), (None, None, None)])
def test_the_expected_rate_is_the_ports_or_the_narrowest_links(port, pcie, expected):
    assert (
        bandwidth.expected_gbps(Nic(name="a", gbps=port), Pair(gpu="b", nic="a", pcie_gbps=pcie)) == expected
    )


def test_each_gpu_has_its_own_path():
    status = changed(healthy(4), pair={"dmabuf": failed("register", "EIO")}, only=1)
    status = changed(changed(status, gpu=ECC, only=2), pair={"dmabuf": SKIPPED, "peermem": SKIPPED}, only=3)
    assert [gpu.path for gpu in judge(status).gpus] == ["dmabuf", "peermem", "none", "unknown"]
