"""How long `check` waits for a check that does not move."""

import pytest

from gpurdma.check.submitting import Abandoned, follow
from gpurdma.model.check import Check, CheckSpec

NOON = 1_893_499_200
"""2030-01-01T12:00:00Z"""


def stored(phase, timeout=300, **times):
    check = Check(metadata={"name": "ours", "uid": "1"}, spec=CheckSpec(timeout_seconds=timeout))
    return check.to_json() | {"status": {"phase": phase, **times}}


class Cluster:
    """A client on whose clock each wait passes at once. Our check passes at one o'clock."""

    def __init__(self, other):
        self.other = other
        self.time = NOON

    def now(self):
        return self.time

    def collect(self, path, keep):
        return [keep(self.other)], "1"

    def follow(self, path, names, *, seconds, relist_after):
        self.time += seconds
        if self.time > NOON + 3600:
            yield "ours", stored("Passed")


LONG = stored("Running", 7200, startTime="2030-01-01T12:00:00Z")


def phases(ours, other):
    return [check.status.phase for check in follow(Cluster(other), Check.model_validate(stored(ours)))]


def test_a_check_waits_for_its_turn_far_beyond_its_own_timeout():
    assert phases("Pending", LONG) == ["Pending", "Passed"]


@pytest.mark.parametrize(
    ("ours", "other"),
    [
        ("Pending", stored("Running", 600, startTime="2030-01-01T12:00:00Z")),
        (
            "Pending",
            stored("Passed", 7200, startTime="2030-01-01T12:00:00Z", completionTime="2030-01-01T12:05:30Z"),
        ),
        ("Pending", stored("Pending")),
        ("Running", LONG),
    ],
    ids=["the other is overdue", "the other has ended", "none runs", "ours is overdue"],
)
def test_it_gives_up_when_nothing_shows_an_operator_at_work(ours, other):
    with pytest.raises(Abandoned, match="Is the operator running"):
        phases(ours, other)
