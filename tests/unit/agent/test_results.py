"""What a probe's results carry, how long a rate stands, and what is worth a write."""

from copy import deepcopy

import pytest

from gpurdma.agent.publishing import is_news
from gpurdma.diagnosis.rails import plan
from gpurdma.host.scanning import scan
from gpurdma.model.base import Mark
from gpurdma.model.observations import Attempts, Bandwidth
from gpurdma.model.resource import Spec, Status
from tests.lab import shapes
from tests.lab.agent_simulation import HOUR, failure
from tests.lab.reports import MOVED, changed, healthy


def probe(node, **found):
    node.extras = lambda fresh: changed(fresh, **found)
    node.spec = Spec(probe_request=f"{node.spec.probe_request}+")
    return node.run(HOUR)


@pytest.fixture
def timed(node):
    """The rate that every rail of `node` was timed at."""
    rate = Bandwidth(write_gbps=390, read_gbps=380, expected_gbps=400, measured_at=node.wall)
    probe(node, pair={"bandwidth": rate})
    return rate


def test_whatever_a_probe_finds_outlasts_looks_and_restarts(node):
    probe(node, gpu={"nvlink": True}, nic={"mtu": 1024}, pair={"vmm": Attempts(dmabuf=MOVED)})
    node.port("mlx5_0", up=False)
    node.restart()
    report = node.port("mlx5_0", up=True)
    assert (report.gpus[0].nvlink, report.nics[0].mtu, report.pairs[0].vmm.dmabuf) == (True, 1024, MOVED)


@pytest.mark.parametrize("shape", [shapes.baseboard, shapes.data_direct_tray, shapes.flat_vm])
def test_each_field_that_a_scan_fills_is_known_not_to_be_a_result(tmp_path, shape):
    """One that is not would keep its old value until the next probe."""
    planned = plan(scan(shape(tmp_path).root))
    told_by_both = {"driver", "bar1_mib"}
    for subject in (*planned.gpus, *planned.nics, *planned.pairs):
        assert subject.model_fields_set - told_by_both <= subject.marked(Mark.SCANNED)


def test_a_fact_that_the_next_probe_no_longer_finds_is_gone(node):
    assert probe(node, gpu={"mig": True}, nic={"gid_index": 3}).nics[0].gid_index == 3
    assert (probe(node).gpus[0].mig, node.report.nics[0].gid_index) == (None, None)


def test_a_rate_stands_with_its_time_until_it_is_timed_again(node, timed):
    node.restart()
    assert {pair.bandwidth == timed for pair in probe(node).pairs} == {True}
    later = timed.but(write_gbps=200, measured_at=node.wall)
    node.script = lambda gpu, test, nic: failure("register", "Timeout") if test == "peermem" else None
    assert probe(node, pair={"bandwidth": later}).pairs[0].bandwidth == later


def test_a_rate_ends_with_the_pass_that_it_was_timed_on(node, timed):
    broken = failure("compare", "Mismatch")
    node.script = lambda gpu, test, nic: broken if nic == "mlx5_0" and test != "control" else None
    assert [pair.bandwidth for pair in probe(node).pairs] == [None, timed, timed, timed]
    node.tree.nvidia_driver("590.1.2")
    assert not any(pair.bandwidth for pair in node.run().pairs)


def test_a_rate_outlasts_a_port_that_was_down_and_not_one_that_changed_its_rate(node, timed):
    node.tree.port("mlx5_0", active=False, gbps=40)
    node.run()
    node.tree.port("mlx5_0", active=True, gbps=400)
    node.tree.port("mlx5_1", active=True, gbps=800)
    assert [pair.bandwidth for pair in node.run().pairs[:2]] == [timed, None]


def test_no_bandwidth_drops_the_rates_that_nothing_would_renew(node, timed):
    node.restart(bandwidth=False)
    assert not any(pair.bandwidth for pair in node.run().pairs)


@pytest.mark.parametrize(
    ("part", "change", "news"),
    [
        ("nics", {"errorCounters": {"symbol_error": 1}}, False),
        ("nics", {"active": False}, True),
        ("gpus", {"probedAt": "2031-01-01T00:00:00Z"}, False),
        ("gpus", {"eccErrors": 1}, True),
        ("pairs", {"bandwidth": {"writeGbps": 381, "measuredAt": "2031-01-01T00:00:00Z"}}, False),
        ("pairs", {"bandwidth": {"writeGbps": 350, "measuredAt": "2031-01-01T00:00:00Z"}}, True),
        ("pairs", {"bandwidth": None}, True),
    ],
)
def test_counters_times_and_noise_are_no_reason_to_write(part, change, news):
    sent = healthy().to_json()
    sent["pairs"][0]["bandwidth"] = {"writeGbps": 390, "measuredAt": "2030-01-01T00:00:00Z"}
    status = deepcopy(sent)
    status[part][0] |= change
    assert is_news(Status.model_validate(status), Status.model_validate(sent)) == news
