"""Judging a report takes work in line with its size. Work is counted in lines run and bytes held, not in time."""

import tracemalloc

import pytest

from gpurdma.diagnosis.judge import judge
from tests.lab.crowded import NODES
from tests.lab.reports import changed
from tests.lab.work import lines_run


@pytest.mark.parametrize("state", NODES)
def test_ten_times_the_nics_take_at_most_twelve_times_the_work(state):
    few = NODES[state](40)
    many = NODES[state](400)
    assert lines_run(lambda: judge(many)) <= 12 * lines_run(lambda: judge(few))


def test_a_long_text_is_not_copied_for_each_rail():
    kernel = "6" * 1_000_000
    status = changed(NODES["refusing"](32), host={"kernel": kernel})
    judge(status)  # The first call builds the models.
    tracemalloc.start()
    try:
        judged = judge(status)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(kernel)
    assert "666... cannot import one." in judged.message
