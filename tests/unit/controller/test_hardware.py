"""What the operator reads of GPUs and rails, straight from a stored status."""

import random

import pytest

from gpurdma.controller.labels.views import FailingGpu, failing_gpus, view_report
from gpurdma.diagnosis.bandwidth import rates, timed_rails
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.expectations import Expect
from gpurdma.model.observations import Bandwidth, Pair
from gpurdma.model.views import rail_rates
from tests.lab.reports import changed, example, healthy, timed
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
    assert failing_gpus(judge(status).to_json()) == tuple(FailingGpu(gpu_address(n), "") for n in failing)


def test_a_faulty_gpu_fails_though_nothing_could_be_tested():
    status = {
        "path": "unknown",
        "healthy": False,
        "gpus": [{"pci": gpu_address(number), "path": "unknown"} for number in range(2)],
        "findings": [{"code": "GpuFaulty", "fault": True, "devices": [gpu_address(1)]}],
    }
    assert failing_gpus(status) == (FailingGpu(gpu_address(1), ""),)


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
        {"gpus": [gpu], "pairs": [pair], "findings": [finding]},
    ):
        status = {"path": "partial", "healthy": False, **lists}
        view = view_report({"metadata": {"uid": "u", "resourceVersion": "1"}, "status": status}, None, 0)
        assert (view.path, view.failing_gpus, view.slowest_rail) == ("partial", (), None)
