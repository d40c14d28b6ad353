"""One run of a check, with agents that have no reports."""

import asyncio
import threading

from gpurdma.check.runner import run as running
from gpurdma.kube.api import ApiError
from gpurdma.model.check import Check, CheckSpec
from gpurdma.model.validity import NodeState

CHECK = Check(metadata={"name": "rack"}, spec=CheckSpec(node_names=["a"]))


class NoReports:
    async def read(self, _node):
        return None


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
        await running.CheckRun(NoReports(), {}.get, CHECK, {"a": ""}).conclusion(ignore)
        return answers

    assert asyncio.run(run()) == [True, True]


def test_a_refusal_that_lasts_ends_the_check_with_its_cause_and_its_results():
    class Refusing:
        async def read(self, _node):
            raise ApiError(403, "a policy forbids it")

    status = asyncio.run(running.CheckRun(Refusing(), {}.get, CHECK, {"a": ""}).conclusion(ignore)).status
    assert (status.phase, [result.name for result in status.results]) == ("Incomplete", ["a"])
    assert any("a policy forbids it" in finding.message for finding in status.findings)


def test_a_node_that_has_rebooted_since_its_report_is_not_asked():
    class Outdated:
        async def read(self, _node):
            return {"metadata": {}, "status": {"path": "dmabuf", "host": {"bootID": "first"}}}

    nodes = {"a": NodeState("uid", boot_id="second")}
    status = asyncio.run(running.CheckRun(Outdated(), nodes.get, CHECK, {"a": ""}).conclusion(ignore)).status
    assert "its report is withdrawn (Rebooted)" in status.findings[0].message
