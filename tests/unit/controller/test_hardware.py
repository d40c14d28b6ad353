"""What the operator reads of GPUs and rails, straight from a stored status."""

import random

import pytest

from gpurdma.controller.labels.devices import FailingDevice, failing_devices, passing_devices
from gpurdma.controller.labels.views import view_report
from gpurdma.diagnosis.bandwidth import rates, timed_rails
from gpurdma.diagnosis.findings.catalog import RULES
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.expectations import Expect
from gpurdma.model.observations import Bandwidth, Pair
from gpurdma.model.views import rail_rates
from tests.lab import shapes
from tests.lab.reports import SKIPPED, changed, example, failed, healthy, timed
from tests.lab.sysfs import gpu_address

ALL_PORTS_DOWN = changed(healthy(4), nic={"active": False})
NO_RDMA = changed(healthy(4), gpu={"rails": None}).but(nics=[], pairs=[])


@pytest.mark.parametrize(
    ("status", "failing"),
    [
        pytest.param(example("partial"), [0], id="one rail is down"),
        pytest.param(changed(healthy(4), gpu={"ecc_errors": 3}, only=2), [2], id="one GPU is faulty"),
        pytest.param(changed(ALL_PORTS_DOWN, gpu={"lost": True}, only=1), [1], id="lost where none passes"),
        pytest.param(changed(healthy(1), gpu={"ecc_errors": 3}), [0], id="the only GPU is faulty"),
        pytest.param(timed(timed(healthy(4), 380), 100, only=1), [], id="a slow rail still passes"),
        pytest.param(ALL_PORTS_DOWN, [], id="every port is down"),
        pytest.param(example("broken"), [], id="the IOMMU stops them all"),
        pytest.param(NO_RDMA, [], id="built without RDMA"),
        pytest.param(NO_RDMA.but(expect=Expect(path="dmabuf")), [], id="RDMA was expected"),
    ],
)
def test_a_gpu_fails_only_for_a_cause_of_its_own(status, failing):
    assert addresses(status, "GPU") == [gpu_address(n) for n in failing]


def addresses(status, kind):
    return [one.pci for one in failing_devices(judge(status).to_json()) if one.kind == kind]


BLOCKED = dict.fromkeys(["dmabuf", "peermem"], failed("write", "IBV_WC_REM_OP_ERR"))
ONE_BLOCKED = changed(healthy(4), pair=BLOCKED, only=1)


@pytest.mark.parametrize(
    ("status", "failing"),
    [
        pytest.param(healthy(4), [], id="sound"),
        pytest.param(
            changed(healthy(2, 2), nic={"active": False}, only=1), [1], id="one of a GPU's two is down"
        ),
        pytest.param(changed(healthy(2), nic={"active": False}), [0, 1], id="every port is down"),
        pytest.param(changed(healthy(2), nic={"active": False, "lost": True}, only=1), [1], id="lost"),
        pytest.param(ONE_BLOCKED, [1], id="its transfers fail"),
        pytest.param(
            changed(ONE_BLOCKED, gpu={"ecc_errors": 3}, only=1), [], id="they fail for a faulty GPU"
        ),
        pytest.param(example("broken"), [], id="the IOMMU stops them all"),
        pytest.param(timed(timed(healthy(4), 380), 100, only=1), [], id="a slow rail still passes"),
    ],
)
def test_a_nic_fails_only_for_a_cause_of_its_own(status, failing):
    assert addresses(status, "NIC") == [status.nics[n].pci for n in failing]


def test_a_nic_that_fails_with_every_gpu_of_a_vm_fails_alone(tmp_path):
    status = shapes.probed(shapes.flat_vm(tmp_path), failing=["mlx5_1"])
    assert failing_devices(status.to_json()) == (FailingDevice("0101:00:00.0", kind="NIC"),)


@pytest.mark.parametrize("code", ["LinkFlapping", "PcieErrors", "FailedCheck"])
def test_a_nic_whose_link_is_at_fault_fails_though_its_loopback_passes(code):
    assert code in {rule.code for rule in RULES if rule.fault}
    status = judge(healthy(2)).to_json()
    status |= {"healthy": False, "findings": [{"code": code, "fault": True, "devices": ["mlx5_1"]}]}
    assert failing_devices(status) == (FailingDevice(status["nics"][1]["pci"], kind="NIC"),)


def test_a_nic_is_shown_good_only_when_it_is_up_and_has_passed():
    status = changed(healthy(3), nic={"active": False}, only=0)
    status = changed(status, pair={"dmabuf": SKIPPED, "peermem": SKIPPED}, only=1)
    assert passing_devices(judge(status).to_json()) == (gpu_address(2), status.nics[2].pci)


def test_nothing_is_kept_of_a_sound_nodes_devices():
    report = {"metadata": {"uid": "u", "resourceVersion": "1"}, "status": example("dmabuf").to_json()}
    view = view_report(report, None, 0)
    assert (view.failing_devices, view.passing_devices) == ((), ())


def test_a_faulty_gpu_fails_though_nothing_could_be_tested():
    status = {
        "path": "unknown",
        "healthy": False,
        "gpus": [{"pci": gpu_address(number), "path": "unknown"} for number in range(2)],
        "findings": [{"code": "GpuFaulty", "fault": True, "devices": [gpu_address(1)]}],
    }
    assert failing_devices(status) == (FailingDevice(gpu_address(1)),)


def test_the_rails_that_are_read_are_the_pairs_that_the_diagnosis_counts():
    chance, seen = random.Random(1), set()
    for _ in range(200):
        status = healthy(3)
        names = [nic.name for nic in status.nics]

        def figure():
            return chance.choice([None, chance.randrange(400)])

        pairs = [
            Pair(
                gpu=gpu.pci,
                nic=name,
                distance=chance.choice(["PIX", "SYS", "SYS"]),
                bandwidth=chance.choice(
                    [None, Bandwidth(write_gbps=figure(), read_gbps=figure(), expected_gbps=200)]
                ),
            )
            for gpu in status.gpus
            for name in names
        ]
        gpus = [gpu.but(rails=chance.sample(names, chance.randint(1, 3))) for gpu in status.gpus]
        host = status.host.but(
            virtual_topology=chance.choice([None, True]),
            excluded_gpus=chance.choice([None, None, ["left out"]]),
        )
        status = status.but(host=host, gpus=gpus, pairs=pairs)
        expected = [(pair.gpu, pair.nic, min(rates(pair).values())) for pair in timed_rails(Machine(status))]
        read = [(rate.gpu, rate.nic, rate.gbps) for rate in rail_rates(status.to_json())]
        assert sorted(read) == sorted(expected)
        seen.add(min((gbps for _, _, gbps in expected), default=None))
    assert None in seen
    assert len(seen) > 100


@pytest.mark.parametrize("odd", [None, 7, "text", [7], [[]], {"a": 1}])
def test_a_status_of_another_shape_says_nothing(odd):
    gpu = {"pci": odd, "path": odd, "rails": odd, "uuid": odd}
    pair = {"gpu": odd, "nic": odd, "distance": odd, "bandwidth": odd}
    finding = {"fault": True, "code": "GpuLost", "devices": odd, "since": odd}
    for lists in (
        dict.fromkeys(["gpus", "nics", "pairs", "findings", "baseline", "fault", "network"], odd),
        {
            "baseline": {"since": odd, "rails": [{"nic": odd, "lastTried": odd}]},
            "nics": [{"name": odd, "active": True}],
        },
        {"gpus": [gpu], "pairs": [pair], "findings": [finding, {"fault": True, "code": odd}]},
        {
            "nics": [{"name": odd, "pci": odd, "lost": odd}],
            "pairs": [{"nic": odd, "dmabuf": {"result": "ok"}}],
        },
    ):
        status = {"path": "partial", "healthy": False, **lists}
        view = view_report({"metadata": {"uid": "u", "resourceVersion": "1"}, "status": status}, None, 0)
        assert (view.path, view.failing_devices, view.slowest_rail) == ("partial", (), None)
