"""The agent's side of a task, with workers that only note their orders."""

import queue
import threading
from types import SimpleNamespace

import pytest

from gpurdma.agent.publishing import is_news
from gpurdma.check import session
from gpurdma.check.session import CheckFollower, LinkResult
from gpurdma.model.task import End, Task
from tests.lab.reports import healthy

NO_ANSWER = "IBV_WC_RETRY_EXC_ERR"
PASSED = LinkResult("rack", "mlx5_0", passed=True, error=None)
FAILED = LinkResult("rack", "mlx5_0", passed=False, error=NO_ANSWER)


class Agent:
    """Plays the agent's loop, and the one worker of each task."""

    def __init__(self):
        self.inbox = queue.SimpleQueue()
        self.keeping = []
        supervisor = SimpleNamespace(
            keep_workers=lambda: self.keeping.append(True), dismiss_workers=lambda: self.keeping.append(False)
        )
        prober = SimpleNamespace(
            occupancy=lambda _: None, supervisor=supervisor, root=SimpleNamespace(absolute=str)
        )
        self.follower = CheckFollower(prober, self.inbox.put)
        self.orders = []
        self.sending = {"sent": True}

    def take(self, step, **end):
        task = Task(id="task", check="rack", step=step, ends=[End(nic="mlx5_0", **end)])
        self.follower.see(task, held_back=False)
        if due := self.follower.due(healthy()):
            self.thread = threading.Thread(target=due.run, daemon=True)
            self.thread.start()
        self.inbox.get(timeout=30)()
        return self.follower.take_results()

    def withdraw(self):
        self.follower.see(None, held_back=False)
        self.thread.join(30)
        while not self.inbox.empty():
            self.inbox.get()()
        return self.follower.take_results()


@pytest.fixture
def agent(monkeypatch):
    agent = Agent()

    class Worker:
        def __init__(self, *_):
            self.report = {"card": "own"}

        def connect(self, _peer):
            agent.orders.append("connect")

        def send(self):
            agent.orders.append("send")
            self.report |= agent.sending

        def close(self):
            agent.orders.append("close")

        def wait(self):
            return self.report

    monkeypatch.setattr(session, "LinkWorker", Worker)
    return agent


def test_the_first_node_has_its_pass_with_its_last_answer_and_only_once(agent):
    assert agent.take("open") == []
    assert agent.take("send", peer="card") == [PASSED]
    assert agent.take("close", peer="card") == []
    assert agent.orders == ["connect", "send", "close"]


def test_the_second_node_is_connected_before_the_first_sends_and_closes_with_its_reply(agent):
    assert agent.take("accept", peer="card") == []
    assert agent.orders == ["connect"]
    assert agent.take("reply", peer="card") == [PASSED]
    assert agent.orders == ["connect", "send", "close"]


@pytest.mark.parametrize(
    ("ending", "results"),
    [
        (lambda agent: agent.take("close", peer="card"), [FAILED]),
        (lambda agent: agent.take("close"), []),
        (Agent.withdraw, []),
    ],
    ids=["the partner vouches", "the partner had trouble of its own", "the partner is gone"],
)
def test_a_failure_counts_only_once_the_partner_has_vouched(agent, ending, results):
    agent.sending = {"stage": "small", "error": NO_ANSWER}
    agent.take("open")
    assert agent.take("send", peer="card") == []
    assert ending(agent) == results


def test_a_link_that_failed_at_the_other_end_was_tried_at_this_one_too(agent):
    agent.take("accept", peer="card")
    assert agent.take("reply", peer="card", peer_error=NO_ANSWER) == [FAILED]
    assert "send" not in agent.orders


@pytest.mark.parametrize(
    ("sending", "end"), [({"stage": "local", "error": "ENOMEM"}, {}), ({"sent": True}, {"explains": True})]
)
def test_trouble_of_its_own_and_a_try_that_only_explains_are_no_results(agent, sending, end):
    agent.sending = sending
    agent.take("accept", peer="card", **end)
    assert agent.take("reply", peer="card", **end) == []


def test_a_withdrawal_frees_the_ends_and_costs_no_write(agent):
    agent.take("open")
    before = agent.follower.answer
    agent.withdraw()
    assert (agent.orders, agent.follower.answer.ends) == (["close"], None)
    assert not is_news(agent.follower.answer, before)


def test_a_step_of_another_version_is_dropped(agent):
    agent.follower.see(Task(id="task", step="connect"), held_back=False)
    assert "another version" in agent.follower.answer.dropped


def test_workers_are_kept_only_while_there_is_a_task_and_devices_may_be_opened(agent):
    task = Task(id="task", step="attend")
    agent.follower.see(task, held_back=False)
    agent.follower.see(task, held_back=True)
    agent.follower.see(None, held_back=False)
    assert agent.keeping == [True, False, False]
