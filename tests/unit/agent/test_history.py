"""The history merges repeats, and keeps what matters within its bounds."""

import json
from datetime import UTC, datetime, timedelta
from random import Random
from typing import get_args

from gpurdma.agent.watching import transport
from gpurdma.agent.watching.history import entry, of_check, with_entries
from gpurdma.model.history import Kind

START = datetime(2030, 1, 1, tzinfo=UTC)


def at(minutes):
    return START + timedelta(minutes=minutes)


def built(entries):
    history = []
    for each in entries:
        history = with_entries(history, [each])
    return history


def test_repeats_are_merged_until_there_is_a_pause():
    history = built(entry(at(minutes), "LinkDown", "Down.", "mlx5_0") for minutes in (0, 5, 14, 30))
    assert [(each.time, each.last_time, each.count) for each in history] == [
        (at(0), at(14), 3),
        (at(30), None, None),
    ]


def test_routine_passes_are_one_entry_until_a_check_fails():
    errors = [None] * 200 + ["Timeout"] + [None] * 200
    history = built(
        of_check([(f"check-{n}", "mlx5_0", not error, error)], at(360 * n))[0]
        for n, error in enumerate(errors)
    )
    assert [each.count for each in history] == [200, None, 200]


def test_a_flood_of_one_kind_leaves_faults_and_rare_entries():
    rare = [
        entry(at(0), "Boot", "Booted."),
        entry(at(1), "FaultBegan", "GpuLost"),
        entry(at(2), "LinkDown", "Down."),
    ]
    history = built([*rare, *(entry(at(n), "Kernel", f"Xid {n}.") for n in range(3, 300))])
    assert (history[:3], history[-1].message) == (rare, "Xid 299.")


def test_faults_are_dropped_last_and_still_leave_room_for_what_is_new():
    history = built(
        [entry(at(0), "Boot", "Booted."), *(entry(at(n), "FaultEnded", "Ended.") for n in range(1, 200))]
    )
    assert {each.kind for each in history} == {"FaultEnded"}
    assert with_entries(history, [entry(at(300), "LinkDown", "Down.")])[-1].kind == "LinkDown"


def test_no_entries_take_it_out_of_order_or_past_its_bounds():
    random = Random(1)
    history = []
    for minute in range(300):
        text = random.choice(["a", "<", '"', "\x1b", "\N{SNOWMAN}"]) * random.choice([1, 9, 5000])
        kind = random.choice(get_args(Kind))
        history = with_entries(history, [entry(at(minute - random.randrange(9)), kind, text, text, 2**64)])
        stored = json.dumps([each.to_json() for each in history], separators=(",", ":")).replace(
            "<", "\\u003c"
        )
        assert len(stored) <= 8000
        assert 0 < len(history) <= 100
        assert history == sorted(history, key=lambda each: each.time)
        assert all(each.message.isprintable() and each.count <= 1_000_000 for each in history)


def test_a_job_that_dies_on_every_rail_is_one_entry():
    grown = {"hw_counters/max_retry_exceeded": 1, "hw_counters/to_retransmits": 7}
    [only] = transport.entries({f"bnxt_re{n}": grown for n in range(32)}, START)
    assert (only.device, only.count, "max_retry_exceeded" in only.message) == (None, 32, True)
