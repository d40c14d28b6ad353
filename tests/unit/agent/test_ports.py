"""Ports that go to pods, come back, and are switched off."""

import pytest

from tests.lab.agent_simulation import HOUR, MINUTE, failure
from tests.lab.machine import Server
from tests.lab.reports import changed
from tests.lab.sysfs import gpu_address


@pytest.fixture
def busy(tmp_path):
    node = Server(tmp_path, spares=1)
    node.extras = lambda fresh: changed(fresh, nic={"gid_index": 3})
    node.run()
    node.busy = {gpu_address(0), gpu_address(1)}
    return node


def health(node):
    return [labels.get("gpurdma.io/healthy") for labels in node.labels]


def test_a_port_seen_down_on_its_way_into_a_pod_does_not_stay_down(busy):
    busy.cards[0].up = False
    busy.run()
    busy.now += 30
    busy.cards[0].hidden = True
    assert (busy.run(HOUR).healthy, busy.report.nics[0].gbps) == (True, 400)


def test_a_pod_that_takes_a_dead_port_does_not_mend_it(busy):
    busy.cards[0].up = False
    busy.run(MINUTE)
    busy.cards[0].hidden = True
    assert busy.run(HOUR).fault == "RailPortDown"


def test_a_link_that_retrains_for_one_pod_after_another_moves_no_label(busy):
    card = busy.cards[0]
    for _ in range(4):
        for card.interface, card.up in (
            (None, False),
            (None, True),
            ("off", False),
            ("up", False),
            ("up", True),
        ):
            busy.run(30)
    assert health(busy) == ["true"]


def test_a_cable_that_dies_while_a_pod_has_the_interface_is_a_fault(busy):
    busy.cards[0].interface = None
    busy.run(HOUR)
    busy.cards[0].up = False
    assert busy.run(MINUTE).fault == "RailPortDown"


def test_reloading_the_nics_driver_is_no_flapping(busy):
    card = busy.cards[0]
    for _ in range(4):
        for card.driver, card.up in ((None, False), ("mlx5_core", False), ("mlx5_core", True)):
            busy.run(30)
    assert health(busy) == ["true"]


def test_a_port_that_comes_back_is_advised_the_gid_that_it_has_now(busy):
    busy.cards[0].up = False
    busy.run()
    busy.cards[0].up = True
    busy.extras = lambda fresh: changed(fresh, nic={"gid_index": 5})
    assert (busy.run().nics[0].gid_index, busy.report.healthy, len(busy.opened)) == (5, True, 2)


def test_a_port_that_comes_back_without_an_address_has_no_pass_until_it_has_one(busy):
    busy.cards[0].up = False
    busy.run()
    busy.cards[0].up = True
    busy.script = lambda gpu, test, nic: failure("connect", "NoGid") if nic == "mlx5_0" else None
    assert (busy.run(HOUR).path, busy.report.reason) == ("unknown", "LoopbackUnavailable")
    busy.script = lambda *_: None
    assert (busy.run(5 * MINUTE).healthy, len(busy.opened)) == (True, 2)


def test_a_port_that_is_switched_off_on_the_host_keeps_its_pass_for_an_hour(busy):
    busy.cards[0].interface = "off"
    assert busy.run(HOUR - 1).healthy
    assert (busy.run(1).path, busy.report.reason) == ("unknown", "PortAdminDown")
    busy.cards[0].interface = "up"
    assert busy.run().healthy


@pytest.mark.parametrize("lent", [{"hidden": True}, {"interface": None}])
def test_one_that_a_pod_has_handed_back_keeps_it(busy, lent):
    vars(busy.cards[0]).update(lent)
    busy.run(MINUTE)
    vars(busy.cards[0]).update(hidden=False, interface="off")
    busy.skip(24 * HOUR)
    assert health(busy) == ["true"]
