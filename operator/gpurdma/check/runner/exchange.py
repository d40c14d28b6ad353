"""The operator's side of the steps that `model.task` describes. Each call raises Absent for a node that drops out."""

import itertools
import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import ValidationError

from gpurdma.check import pairing
from gpurdma.check.evidence import FabricLink, LinkResult, RailId
from gpurdma.check.members import CheckedNode
from gpurdma.check.runner.agents import Absent, AgentChannel
from gpurdma.kube.api import Json
from gpurdma.model.base import Model
from gpurdma.model.check import Check
from gpurdma.model.task import PROTOCOL, End, EndResult, Step, Task, TaskAnswer

M = TypeVar("M", bound=Model)

# The time that an agent has for each, in shares of the check's timeout.
_TO_ATTEND = 0.1
_TO_PROBE = 0.4
_TO_STEP = 0.2
_KEPT_STEPS = 2
"""An end is kept for so many steps' time: one for its partner's step, and one for the way."""
_LONGEST_TASK_SECONDS = 86_400
_UNREADABLE = "its agent's answer could not be read"


@dataclass
class _Side:
    """One of the two nodes of a task: what it is asked, and what it has last answered."""

    node: str
    sends_first: bool
    ends: list[End]
    results: list[EndResult] = field(default_factory=list)


class Exchange:
    """The tasks of one run of a check."""

    def __init__(self, agents: AgentChannel, check: Check) -> None:
        self._agents = agents
        self._check_name = check.name
        self._timeout = check.spec.timeout_seconds
        nonce = secrets.token_hex(6)
        self._task_ids = (f"{nonce}-{number}" for number in itertools.count())
        self.tasks: dict[str, str] = {}
        """The last task of each node."""
        self.down: dict[str, set[str]] = defaultdict(set)
        """The NICs whose ports each node has reported down at any step."""

    async def call(self, node: str) -> None:
        """Has an agent show that it runs."""
        await self._ask(node, self._task(next(self._task_ids), "attend"), _TO_ATTEND)

    async def probe(self, node: str) -> Json:
        """Has an agent probe, and gives its fresh report."""
        task = self._task(next(self._task_ids), "attend")
        report = await self._ask(node, task, _TO_ATTEND, {"probeRequest": task.id})
        if _is_probed(report, task):
            return report
        seconds = _TO_PROBE * self._timeout
        probed = await self._agents.ask(node, None, lambda later: _is_probed(later, task), seconds)
        if probed is None:
            raise Absent(node, f"its probe did not end within {seconds:.3g} s")
        return probed

    async def test_links(
        self, near: CheckedNode, far: CheckedNode, links: Sequence[FabricLink]
    ) -> list[LinkResult]:
        """Takes two nodes through one task. Both must answer, as what one saw of a partner that left shows nothing."""
        task_id = next(self._task_ids)
        first = _Side(near.name, sends_first=True, ends=[_end(near, link.near, link) for link in links])
        second = _Side(far.name, sends_first=False, ends=[_end(far, link.far, link) for link in links])
        steps: list[tuple[Step, _Side, _Side]] = [
            ("open", first, second),
            ("accept", second, first),
            ("send", first, second),
            ("reply", second, first),
            ("close", first, second),
        ]
        try:
            for step, side, partner in steps:
                if step == "close" and _needs_no_vouching(first, second):
                    break
                await self._take_step(task_id, step, side)
                partner.ends = _with_peers(partner.ends, side.results)
        except Absent:
            # The partner must not hold its GPUs until its own timeout.
            for node in (near.name, far.name):
                if self.tasks.get(node) == task_id:
                    await self._agents.withdraw(node, task_id)
            raise
        return [LinkResult(*result) for result in zip(links, first.results, second.results, strict=True)]

    async def _take_step(self, task_id: str, step: Step, side: _Side) -> None:
        """Has one node take a step, and keeps its results."""
        task = self._task(task_id, step, first=side.sends_first, ends=side.ends)
        report = await self._ask(side.node, task, _TO_STEP)
        results = readable(TaskAnswer, _answer_in(report), side.node).ends or []
        if len(results) != len(side.ends):
            raise Absent(side.node, _UNREADABLE)
        if side.results and _endpoint_addresses(results) != _endpoint_addresses(side.results):
            raise Absent(side.node, "its agent was restarted in the middle")
        side.results = results

    def _task(self, task_id: str, step: Step, *, first: bool = True, ends: Sequence[End] = ()) -> Task:
        seconds = min(round(_KEPT_STEPS * _TO_STEP * self._timeout), _LONGEST_TASK_SECONDS)
        return Task(
            id=task_id, check=self._check_name, step=step, first=first, seconds=seconds, ends=list(ends)
        )

    async def _ask(self, node: str, task: Task, share: float, more_spec: Json | None = None) -> Json:
        """Gives a node a task, and returns the report with its answer."""

        def is_answer(report: Json) -> bool:
            answer = _answer_in(report)
            return answer.get("task") == task.id and (answer.get("step") == task.step or "dropped" in answer)

        self.tasks[node] = task.id
        seconds = share * self._timeout
        spec = {"check": task.to_json(), **(more_spec or {})}
        report = await self._agents.ask(node, spec, is_answer, seconds)
        if report is None:
            raise Absent(node, f"its agent did not answer within {seconds:.3g} s")
        answer = _answer_in(report)
        if answer.get("protocol") != PROTOCOL:
            raise Absent(node, "its agent is of another version than the operator")
        if "dropped" in answer:
            raise Absent(node, answer["dropped"])
        nics = report["status"].get("nics", [])
        self.down[node] |= {nic["name"] for nic in nics if nic.get("active") is False}
        return report


def readable(model: type[M], stored: object, node: str) -> M:
    """Reads a part of a node's report."""
    try:
        return model.model_validate(stored)
    except ValidationError as error:
        raise Absent(node, _UNREADABLE) from error


def _end(node: CheckedNode, rail: RailId, link: FabricLink) -> End:
    return pairing.end_of(node, rail.place, link).but(explains=link.explains or None)


def _answer_in(report: Json) -> Json:
    answer: Json = (report.get("status") or {}).get("check") or {}
    return answer


def _is_probed(report: Json, task: Task) -> bool:
    """Tells whether the agent has probed since it got the task. Whoever asked for a later probe asked for us too."""
    asked = report.get("spec", {}).get("probeRequest")
    served = (report.get("status") or {}).get("observedProbeRequest")
    return _answer_in(report).get("task") == task.id and served == asked


def _endpoint_addresses(results: list[EndResult]) -> list[str | None]:
    return [result.card for result in results]


def _with_peers(ends: list[End], partners: list[EndResult]) -> list[End]:
    """Tells each end its partner's address, and how the partner has fared."""
    told = []
    for end, partner in zip(ends, partners, strict=True):
        if partner.has_own_trouble:
            told.append(end.but(peer=None, peer_error=None))
        else:
            told.append(end.but(peer=partner.card, peer_error=partner.error))
    return told


def _needs_no_vouching(first: _Side, second: _Side) -> bool:
    """Tells whether the second node's own bytes have shown that the first one served it to the last.

    A timed end must still say whether a job arrived meanwhile, and what its counters show.
    """
    all_passed = all(result.sent and not result.error for result in first.results + second.results)
    return all_passed and not any(end.gpu for end in first.ends)
