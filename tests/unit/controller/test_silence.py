"""Hours of heartbeats, on a simulated clock."""

import pytest

from gpurdma.controller.labels.silence import Silence

HOUR, BEAT = 3600, 600


def marked_stale(size, is_silent, is_blind=lambda now: False, hours=6):
    """The time at which each agent was marked. Heartbeats are spread evenly over their interval."""
    silence, marked = Silence(HOUR, 0), {}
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
