"""Which unhealthy nodes get the node taint or the condition."""

import time
from dataclasses import replace

from gpurdma.controller.labels.cache import Cache
from gpurdma.controller.labels.reconciler import Reconciler
from gpurdma.controller.labels.views import NodeView, ReportView
from gpurdma.controller.remediation.cap import NodeCap
from gpurdma.controller.settings import Settings

HEALTHY = {"gpurdma.io/healthy": "true"}
UNHEALTHY = {"gpurdma.io/healthy": "false"}


class Fleet:
    """Labelled nodes in the operator's cache, under a cap of 10% and a wait of 120 s."""

    def __init__(self, sound):
        self.cache = Cache(Settings(), lambda: 0)
        reconciler = Reconciler(None, self.cache, None, Settings(), lambda: True)
        self.cap = NodeCap(reconciler, "taint", lambda node: node.tainted, 10, after=120)
        for number in range(sound):
            self.put(f"sound-{number}")

    def put(self, name, since=None, gpus=8, **node):
        labels = HEALTHY if since is None else UNHEALTHY
        self.cache.nodes[name] = replace(NodeView(name, "1", labels, boot_id="first"), **node)
        self.cache.reports[name] = ReportView(
            name,
            "1",
            labels,
            "dmabuf",
            boot_id="first",
            gpus=gpus,
            unhealthy_since=since,
            heard_at=time.monotonic(),
        )

    def at(self, now):
        self.cap.allot(now)
        return sorted(self.cap.allotment.admitted), sorted(self.cap.allotment.capped)


def test_a_node_is_admitted_once_it_has_been_unhealthy_for_long_enough():
    fleet = Fleet(sound=1)
    fleet.put("a", since=1000)
    assert (fleet.at(1119), fleet.at(1120)) == (([], []), (["a"], []))


def test_nodes_without_gpus_make_no_room_and_the_longest_unhealthy_go_first():
    fleet = Fleet(sound=17)
    for number in range(100):
        fleet.put(f"cpu-{number}", gpus=0)
    for name, since in {"a": 3, "b": 2, "c": 1}.items():
        fleet.put(name, since)
    assert fleet.at(1000) == (["b", "c"], ["a"])


def test_a_place_is_kept_while_the_write_is_on_its_way_and_through_a_reboot():
    fleet = Fleet(sound=1)
    fleet.put("b", since=2)
    fleet.at(1000)
    fleet.put("a", since=1)
    assert fleet.at(1000) == (["b"], ["a"])
    fleet.put("b", since=2, boot_id="second")
    assert fleet.at(1000) == (["b"], ["a"])
    fleet.put("b", since=2, boot_id="second", labels={}, tainted=True)
    assert fleet.at(1000) == (["b"], ["a"])
    fleet.put("b")
    assert fleet.at(1000) == (["a"], [])


def test_a_cap_that_has_fallen_below_the_tainted_nodes_lifts_nothing_and_admits_nobody():
    fleet = Fleet(sound=1)
    for name in "abc":
        fleet.put(name, since=1, tainted=name != "a")
    assert fleet.at(1000) == (["b", "c"], ["a"])


def test_a_withdrawn_report_earns_no_place():
    fleet = Fleet(sound=1)
    fleet.put("a", since=1, boot_id="second", labels={})
    assert fleet.at(1000) == ([], [])
