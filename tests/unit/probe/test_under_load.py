"""What shows only while a rail is loaded: its GPU's link, a stall, and a link that rails share."""

import pytest

from gpurdma.diagnosis.judge import judge
from gpurdma.model.observations import Bandwidth
from gpurdma.model.observations.pair import Together
from tests.lab.cases.speed import with_usual_rate
from tests.lab.reports import changed
from tests.lab.rig import Rig, findings
from tests.lab.shapes import function, link
from tests.lab.standins import live_file, play_rates
from tests.lab.sysfs import Tree, gpu_address

pytestmark = pytest.mark.pyverbs

GPU = gpu_address(0)


def about(gbps):
    return pytest.approx(gbps, rel=0.03)


@pytest.fixture
def make_rig(make_rig):
    def make(*counts, **layout):
        rig = make_rig(*counts, **layout)
        play_rates(rig.tree, rig.standins, gbps=390)
        return rig

    return make


@pytest.mark.parametrize(
    ("attribute", "idle", "awake", "told"),
    [
        ("speed", "2.5 GT/s PCIe", "32.0 GT/s PCIe", None),
        ("speed", "2.5 GT/s PCIe", "16.0 GT/s PCIe", "16 GT/s x16"),
        ("width", 1, 8, "32 GT/s x8"),
    ],
)
def test_a_gpus_link_is_judged_as_it_is_during_the_stream(make_rig, attribute, idle, awake, told):
    rig = make_rig(1, 2)
    folder = function(rig.tree, GPU)
    for name, value in link().items():
        (folder / name).write_text(str(value))

    def state():
        is_streaming = len(rig.standins.journal("stream ")) > len(rig.standins.journal("streamed"))
        return awake if is_streaming else idle

    with live_file(folder / f"current_link_{attribute}", state):
        status = rig.probe()
    assert [pair.bandwidth.expected_gbps for pair in status.pairs] == [400, 400]
    assert [(each.code, each.devices) for each in status.findings] == [("LinkDegraded", [GPU])] * bool(told)
    assert all(told in each.message for each in status.findings)


@pytest.mark.parametrize(
    ("fault", "error"), [("stall", "NoCompletion"), (12, "IBV_WC_RETRY_EXC_ERR"), ("hang", "Timeout")]
)
def test_a_stream_that_fails_twice_is_a_fault(rig, fault, error):
    rig.standins.set(stream=fault)
    status = rig.probe("--timeout", "4") if fault == "hang" else rig.probe()
    assert (status.path, status.healthy, status.fault) == ("dmabuf", False, "StreamFailed")
    assert (status.pairs[0].bandwidth.error, len(rig.standins.journal("context"))) == (error, 2)


def test_a_stream_that_fails_once_is_not(rig):
    with live_file(
        rig.standins.control / "STREAM", lambda: 12 if len(rig.standins.journal("context")) < 2 else 0
    ):
        status = rig.probe()
    timed = status.pairs[0].bandwidth
    assert (status.findings, timed.write_gbps, timed.alone, timed.error) == ([], about(390), True, None)


def test_a_rail_under_its_usual_rate_is_timed_again(rig, prober, planned):
    rig.standins.set(gbps=264)
    status = judge(prober.run(with_usual_rate(planned, 379)))
    assert (status.pairs[0].bandwidth.alone, status.fault) == (True, "LowBandwidth")


def test_rails_that_slow_each_other_keep_both_rates_and_name_their_uplink(rig, tmp_path):
    tree = Tree(tmp_path / "shared")
    tree.nvidia_driver()
    gpus = []
    for index, port in enumerate(tree.switch(0x10, 2)):
        bus = 0x20 + 0x10 * index
        upstream = tree.bridge(port, f"0000:{bus:02x}:00.0")
        to_gpu, to_nic = (tree.bridge(upstream, f"0000:{bus + 1:02x}:0{n}.0") for n in range(2))
        gpus.append(tree.gpu(to_gpu, f"0000:{bus + 2:02x}:00.0").name)
        tree.nic(to_nic, f"0000:{bus + 3:02x}:00.0", f"mlx5_{index}")
    rig.standins.set(gpus=gpus, nics=["mlx5_0", "mlx5_1"], gbps_together=195)
    play_rates(tree, rig.standins, gbps=390)
    status = Rig(tree, rig.standins).probe()
    timed = [pair.bandwidth for pair in status.pairs if pair.distance == "PIX"]
    rates = [(each.write_gbps, each.together.gbps) for each in timed]
    assert rates == [(about(390), about(195))] * 2
    assert (findings(status), status.healthy) == ([("SharedUplink", "warning")], False)
    assert "below 0000:10:01.0" in status.findings[0].message


def test_rails_that_were_slow_together_only_once_are_no_fault(make_rig):
    rig = make_rig(2)
    for nic in ("mlx5_0", "mlx5_1"):
        rig.standins.set(nic, gbps_once=195)
    status = rig.probe()
    assert (status.findings, [pair.bandwidth.together for pair in status.pairs]) == ([], [None, None])


@pytest.mark.parametrize("rig", [2], indirect=True)
@pytest.mark.parametrize(("only", "left"), [([GPU], Together(gbps=195)), (None, None)], ids=["one", "both"])
def test_only_timing_them_together_clears_rails_that_slowed_each_other(rig, prober, planned, only, left):
    kept = Bandwidth(write_gbps=380, read_gbps=380, expected_gbps=400, together=Together(gbps=195))
    timed = prober.run(changed(planned, pair={"bandwidth": kept}), only=only).pairs[0].bandwidth
    assert (timed.alone, timed.together) == (False, left)
