"""Which rails are timed together."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from gpurdma.probe.turns import Turns
from tests.lab.waiting import wait_for

CARDS = {"mlx5_0": "a", "mlx5_1": "a", "mlx5_2": "b"}
NEVER = 3600


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as pool:
        yield pool


def test_a_rail_waits_for_the_others_and_then_all_run_at_once(threads):
    turns = Turns(CARDS, gather=NEVER)
    with turns.taking_part("first"), turns.taking_part("second"):
        early = threads.submit(turns.take, "first", ["mlx5_0"])
        with pytest.raises(TimeoutError):
            early.result(0.3)
        assert (turns.take("second", ["mlx5_2"]), early.result()) == ("mlx5_2", "mlx5_0")


def test_the_ports_of_one_card_take_turns(threads):
    turns = Turns(CARDS, gather=NEVER, longest=NEVER)
    with ExitStack() as first, ExitStack() as second:
        workers = {"mlx5_0": first, "mlx5_1": second}
        for name, worker in workers.items():
            worker.enter_context(turns.taking_part(name))
        asked = [threads.submit(turns.take, name, [name]) for name in workers]
        wait_for(lambda: any(each.done() for each in asked), "a turn")
        running, waiting = sorted(asked, key=lambda each: not each.done())
        with pytest.raises(TimeoutError):
            waiting.result(0.3)
        workers[running.result()].close()
        assert {running.result(), waiting.result()} == set(workers)


def test_a_worker_that_hangs_keeps_no_other_waiting_for_long():
    turns = Turns(CARDS, gather=0.1, longest=0.1)
    with turns.taking_part("in its tests"), turns.taking_part("in its turn"), turns.taking_part("sound"):
        assert turns.take("in its turn", ["mlx5_0"]) == "mlx5_0"
        assert turns.take("sound", ["mlx5_2"]) is None
