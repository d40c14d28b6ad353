"""One run of a check, with agents that answer in the same process."""

import asyncio
import threading
from collections import Counter

import pytest

from gpurdma.check.automatic.candidates import LinkCheckSettings
from gpurdma.check.runner import run as running
from gpurdma.check.runner.fleet import Fleet
from gpurdma.check.runner.turns import Turn, Turns
from gpurdma.kube.api import ApiError
from gpurdma.model.check import Check, CheckSpec
from gpurdma.model.task import PROTOCOL, EndResult, Task, TaskAnswer
from gpurdma.model.users import User
from tests.lab.imagined_fabric import Fabric
from tests.lab.reports import changed, example

CHECK = Check(metadata={"name": "rack"}, spec=CheckSpec(node_names=["a"]))


class NoReports:
    async def read(self, _node):
        return None


class Agents:
    """Stands in for the channel."""

    def __init__(self, nodes, fabric=None):
        self.status = example("dmabuf", gpus=1)
        self.reports = {f"gpu-{n}": self.report(f"gpu-{n}", self.status) for n in range(nodes)}
        self.fabric = fabric or Fabric()
        self.silent = set()
        self.older = set()
        self.steps = Counter()
        self.open = 0
        self.most_open = 0
        self._ends = {}

    def report(self, node, status):
        return {"metadata": {"name": node, "uid": node}, "spec": {}, "status": status.to_json()}

    async def read(self, node):
        return self.reports[node]

    async def withdraw(self, _node, _task):
        pass

    async def ask(self, node, spec, _is_answer, _seconds):
        task = Task.model_validate(spec["check"])
        self.steps[task.step] += 1
        self.open += {"open": 1, "reply": -1}.get(task.step, 0)
        self.most_open = max(self.open, self.most_open)
        await asyncio.sleep(0)
        if node in self.silent:
            return None
        if task.step in ("attend", "open", "accept"):
            self._ends[node] = [EndResult(card=node) for _ in task.ends]
        elif task.step != "close" and not task.ends[0].peer_error and node not in self.older:
            (end,) = task.ends
            self._ends[node] = [self.fabric.send(node, end, (end.peer, end.nic)).but(card=node)]
        protocol = None if node in self.older else PROTOCOL
        answer = TaskAnswer(protocol=protocol, task=task.id, step=task.step, ends=self._ends[node])
        return self.reports[node] | {"status": self.reports[node]["status"] | {"check": answer.to_json()}}

    def check(self, fleet=None, **settings):
        check = Check(metadata={"name": "rack"}, spec=CheckSpec(**settings))
        run = running.CheckRun(self, fleet or fleet_of(), check, dict.fromkeys(self.reports, ""))
        return asyncio.run(run.ending(ignore)).conclusion.status


def fleet_of(*objects):
    """Each object stands for a Node and its report at once."""
    fleet = Fleet(LinkCheckSettings(), lambda: 0)
    for stored in objects:
        fleet.put_node(stored)
        fleet.put_report(stored)
    return fleet


def status_of(agents, fleet):
    return asyncio.run(running.CheckRun(agents, fleet, CHECK, {"a": ""}).ending(ignore)).conclusion.status


async def ignore(_message):
    pass


def test_the_loop_that_renews_the_lease_goes_on_while_a_round_is_chosen_and_a_check_concluded(monkeypatch):
    async def run():
        loop = asyncio.get_running_loop()
        answers = []

        def ask_the_loop():
            answered = threading.Event()
            loop.call_soon_threadsafe(answered.set)
            answers.append(answered.wait(10))

        def rounds(_evidence):
            ask_the_loop()
            yield from ()

        monkeypatch.setattr(running.pairing, "rounds", rounds)
        monkeypatch.setattr(running, "conclude", lambda *_: ask_the_loop())
        await running.CheckRun(NoReports(), fleet_of(), CHECK, {"a": ""}).ending(ignore)
        return answers

    assert asyncio.run(run()) == [True, True]


def test_a_refusal_that_lasts_ends_the_check_with_its_cause_and_its_results():
    class Refusing:
        async def read(self, _node):
            raise ApiError(403, "a policy forbids it")

    status = status_of(Refusing(), fleet_of())
    assert (status.phase, [result.name for result in status.results]) == ("Incomplete", ["a"])
    assert any("a policy forbids it" in finding.message for finding in status.findings)


def test_a_node_that_has_rebooted_since_its_report_is_not_asked():
    class Outdated:
        async def read(self, _node):
            return {"metadata": {}, "status": {"path": "dmabuf", "host": {"bootID": "first"}}}

    node = {"metadata": {"name": "a", "uid": "1"}, "status": {"nodeInfo": {"bootID": "second"}}}
    status = status_of(Outdated(), fleet_of(node))
    assert "its report is withdrawn (Rebooted)" in status.findings[0].message


@pytest.mark.parametrize("nodes", [4, 7])
def test_a_sound_node_takes_four_steps_in_reach(nodes):
    agents = Agents(nodes)
    assert agents.check(mode="reach").phase == "Passed"
    assert agents.steps == dict.fromkeys(["open", "accept", "send", "reply"], nodes)


def test_the_first_node_vouches_after_a_failure_and_after_a_stream():
    failing = Agents(2, Fabric({("gpu-0", "mlx5_0"): "black hole"}))
    failing.check(mode="reach")
    timed = Agents(2)
    timed.check()
    assert (failing.steps["close"], timed.steps["close"]) == (failing.steps["open"], 1)


@pytest.mark.parametrize("mode", ["reach", "bandwidth"])
@pytest.mark.parametrize("older", ["gpu-0", "gpu-1"])
def test_an_older_agent_is_untested_and_nobody_is_blamed(mode, older):
    agents = Agents(4)
    agents.older = {older}
    status = agents.check(mode=mode)
    assert (status.phase, status.nodes.passed) == ("Incomplete", 3)
    assert [one.message for one in status.findings] == [
        f"{older} was not tested: its agent is of another version than the operator."
    ]


def test_silent_agents_leave_no_gaps_in_which_a_split_fabric_could_hide():
    agents = Agents(8, Fabric(apart=lambda one, other: (one < "gpu-4") != (other < "gpu-4")))
    agents.silent = {"gpu-0", "gpu-4"}
    assert agents.check(mode="reach").phase == "Failed"


def test_many_silent_agents_cost_one_round_between_them():
    agents = Agents(20)
    agents.silent = {f"gpu-{number}" for number in range(16)}
    status = agents.check(mode="reach")
    assert status.nodes.passed == 4
    # Eight are asked in the first round, and their partners are then called together.
    assert (agents.steps["open"] - agents.steps["accept"], agents.steps["attend"]) == (8, 8)


@pytest.mark.parametrize(
    ("busy", "settings", "most"),
    [
        (True, {}, 16),
        (False, {}, 20),
        (True, {"parallel": 18}, 18),
        (False, {"parallel": 3}, 3),
        (True, {"mode": "reach"}, 20),
    ],
)
def test_a_check_loads_few_pairs_at_once_beside_jobs(busy, settings, most):
    agents = Agents(40)
    other = agents.report("other", changed(agents.status, gpu={"busy": busy}))
    assert agents.check(fleet_of(other), **settings).phase == "Passed"
    assert agents.most_open == most


def test_a_job_that_began_after_the_last_probe_counts_as_one():
    agents = Agents(40)
    other = agents.report("other", agents.status.but(users=[User(podUID="1", transport="gpudirect")]))
    assert agents.check(fleet_of(other)).phase == "Passed"
    assert agents.most_open == 16


def test_the_pairs_that_wait_their_turn_are_not_charged_to_the_timeout(monkeypatch):
    agents = Agents(40)
    ask = agents.ask

    async def take_a_second(*arguments):
        agents.seconds_passed += 1
        return await ask(*arguments)

    agents.seconds_passed = 0
    monkeypatch.setattr(asyncio.BaseEventLoop, "time", lambda _: agents.seconds_passed)
    monkeypatch.setattr(agents, "ask", take_a_second)
    assert agents.check(parallel=1, timeout_seconds=100).phase == "Passed"
    assert agents.seconds_passed > 200


def test_a_persons_check_goes_before_automatic_ones_that_wait():
    turns = Turns()
    running_one = Turn("running", frozenset("ab"), is_automatic=True, has_begun=True)
    waiting = Turn("waiting", frozenset("ab"), is_automatic=True)
    persons = Turn("rack", frozenset("a"), is_automatic=False)
    with turns.taken(running_one), turns.taken(waiting), turns.taken(persons):
        assert (turns.last_ahead_of(persons), turns.last_ahead_of(waiting)) == (running_one, persons)
