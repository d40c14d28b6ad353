"""Hours of heartbeats, on a simulated clock."""

import pytest

from gpurdma.controller.labels.silence import SilenceGuard

HOUR, BEAT = 3600, 600


def marked_stale(size, is_silent, is_blind=lambda now: False, hours=6):
    """The time at which each agent was marked. Heartbeats are spread evenly over their interval."""
    silence, marked = SilenceGuard(HOUR, 0), {}
    heard = dict.fromkeys(range(size), 0)
    for now in range(0, hours * HOUR, 10):
        for agent in heard:
            if (
                now % BEAT == agent * BEAT // size // 10 * 10
                and not is_silent(agent, now)
                and not is_blind(now)
            ):
                heard[agent] = now
        expected = [moment for agent, moment in heard.items() if agent not in marked]
        silence.observe(None if is_blind(now) else expected, now)
        if silence.counts(now):
            marked = {agent: now for agent, moment in heard.items() if now - moment > HOUR} | marked
    return marked


@pytest.mark.parametrize("size", [1, 2, 3, 30])
def test_one_silent_agent_is_marked_an_hour_after_its_last_heartbeat(size):
    assert marked_stale(size, lambda agent, now: agent == 0 and now > HOUR) == {0: 2 * HOUR + 10}


@pytest.mark.parametrize(("size", "silent"), [(3, 2), (4, 4), (7, 4)])
def test_fewer_than_five_are_no_mass(size, silent):
    assert len(marked_stale(size, lambda agent, now: agent < silent and now > HOUR)) == silent


@pytest.mark.parametrize(("size", "silent"), [(5, 5), (30, 16), (30, 30)])
def test_the_pause_lasts_a_day(size, silent):
    marked = marked_stale(size, lambda agent, now: agent < silent and now > HOUR, hours=27)
    assert len(marked) == silent
    assert all(25 * HOUR < moment <= 25.5 * HOUR + 10 for moment in marked.values())


def test_a_new_leader_does_not_begin_the_day_again():
    silence = SilenceGuard(HOUR, 30 * HOUR)
    silence.observe([0] * 5, 31 * HOUR)
    assert silence.counts(31 * HOUR)


def test_a_later_mass_silence_has_a_day_of_its_own():
    def is_silent(agent, now):
        return HOUR < now < 20 * HOUR or 23 * HOUR < now < 40 * HOUR

    assert marked_stale(5, is_silent, hours=42) == {}


def test_half_of_the_fleet_is_not_most():
    assert len(marked_stale(30, lambda agent, now: agent < 15 and now > HOUR)) == 15


@pytest.mark.parametrize("silent", [16, 30])
def test_agents_that_die_together_and_return_together_are_never_marked(silent):
    assert marked_stale(30, lambda agent, now: agent < silent and HOUR < now < 4 * HOUR) == {}


def test_one_that_does_not_return_with_the_others_is_marked():
    assert marked_stale(30, lambda agent, now: now > HOUR and (agent == 7 or now < 4 * HOUR)).keys() == {7}


def test_an_outage_of_the_api_server_marks_not_even_a_lone_agent():
    assert marked_stale(1, lambda *_: False, is_blind=lambda now: HOUR < now < 3 * HOUR + 20) == {}


def test_frequent_short_outages_do_not_excuse_silence_for_ever():
    marked = marked_stale(
        3, lambda agent, now: agent == 0 and now > HOUR, is_blind=lambda now: now % 300 == 50
    )
    assert marked == {0: 2 * HOUR + 10}
