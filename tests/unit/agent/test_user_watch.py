"""Looks for users keep clear of the agent's own probes and checks."""

import threading

from gpurdma.agent.user_watch import UserWatch
from gpurdma.model.users import User
from tests.lab.reports import healthy
from tests.lab.sysfs import server


def test_a_look_waits_for_our_own_test_and_for_its_traffic_to_be_counted(tmp_path):
    answered = threading.Event()
    ended = User(podUID="gone", transport="none")
    watch = UserWatch(server(tmp_path).root, [ended], 20, answered.set)
    watch.begin_test()
    watch.ask()
    watch.turn(0, healthy)
    assert watch.next_time == float("inf")
    watch.end_test(["mlx5_0"], 5)
    watch.turn(5, healthy)
    assert (watch.next_time, watch.users) == (7, [ended])
    watch.turn(7, healthy)
    assert answered.wait(60)
    watch.turn(8, healthy)
    assert watch.users is None
