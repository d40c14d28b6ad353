"""One run of one check: it gathers the nodes and carries the rounds out. `pairing` and `blame` decide."""

import asyncio
import itertools
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TypeVar

from pydantic import ValidationError

from gpurdma.check import pairing
from gpurdma.check.blame import Conclusion, conclude
from gpurdma.check.evidence import FabricLink, LinkEvidence, LinkResult, RailId
from gpurdma.check.members import CheckedNode, member_of
from gpurdma.check.runner.agents import Absent, AgentChannel
from gpurdma.kube.api import Json
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.check import Check
from gpurdma.model.resource import Status
from gpurdma.model.task import PROTOCOL, End, EndResult, FailedCheck, Step, Task, TaskAnswer
from gpurdma.model.text import clipped
from gpurdma.model.validity import NodeState, grounds_of, why_withdrawn

T = TypeVar("T")
Progress = Callable[[str], Awaitable[None]]
FindNode = Callable[[str], NodeState | None]

# The time that an agent has for each, in shares of the check's timeout.
_TO_ATTEND = 0.1
_TO_PROBE = 0.4
_TO_STEP = 0.2
_KEPT_STEPS = 3
"""An end is kept for so many steps' time, as it may have to wait for two of its partner's."""
_LONGEST_TASK_SECONDS = 86_400
_UNREADABLE = "its agent's answer could not be read"

_COMPUTING = ThreadPoolExecutor(1, thread_name_prefix="checks")
"""Not the loop's own pool, in which a renewal of the Lease may have to look up a name or a credential."""


async def off_the_loop(compute: Callable[[], T]) -> T:
    """Runs a computation that grows with a check's nodes on a thread, so that it holds up no Lease and no label."""
    return await asyncio.get_running_loop().run_in_executor(_COMPUTING, compute)


@dataclass
class _Side:
    """One of the two nodes of a task: what it is asked, and what it has last answered."""

    node: str
    sends_first: bool
    ends: list[End]
    results: list[EndResult] = field(default_factory=list)


class CheckRun:
    """Takes a check's nodes through its rounds.

    It keeps everything in memory. A new leader starts another, whose tasks take the place of this one's.
    """

    def __init__(
        self, agents: AgentChannel, find_node: FindNode, check: Check, groups: Mapping[str, str]
    ) -> None:
        """`groups` has each node's value of the label `groupBy`."""
        self._agents = agents
        self._find_node = find_node
        self._check_name = check.name
        self._spec = check.spec
        self._nodes = {
            name: CheckedNode(name, group, absent="the check's time ran out")
            for name, group in groups.items()
        }
        self._results: list[LinkResult] = []
        nonce = secrets.token_hex(6)
        self._task_ids = (f"{nonce}-{number}" for number in itertools.count())
        self.tasks: dict[str, str] = {}
        """The last task of each node."""
        self.marks: dict[str, FailedCheck] = {}
        """The marks that earlier checks have left."""
        self.down: dict[str, set[str]] = defaultdict(set)
        """The NICs whose ports each node has reported down at any step."""
        self.rounds = 0

    async def conclusion(self, progress: Progress) -> Conclusion:
        """Runs the check, and concludes from all that was seen, even if it could not be run to its end."""
        unfinished = None
        try:
            async with asyncio.timeout(self._spec.timeout_seconds):
                await self._run_rounds(progress)
        except TimeoutError:
            unfinished = f"The check did not end within its timeout of {self._spec.timeout_seconds} s."
        except ClusterError as error:
            unfinished = clipped(f"The operator could not go on with the check: {error}", 1000)
        return await off_the_loop(lambda: conclude(self._evidence(), unfinished))

    async def _run_rounds(self, progress: Progress) -> None:
        await progress("Probing the nodes." if self._spec.mode == "bandwidth" else "Calling the agents.")
        await together(self._enrol(name) for name in self._nodes)
        rounds = pairing.rounds(self._evidence)
        while chosen := await off_the_loop(lambda: next(rounds, None)):
            purpose, pairs = chosen
            self.rounds += 1
            count = "1 pair" if len(pairs) == 1 else f"{len(pairs)} pairs"
            await progress(f"Round {self.rounds}: {purpose}, in {count} of nodes.")
            await together(self._test_pair(pair) for pair in pairs)

    def _evidence(self) -> LinkEvidence:
        return LinkEvidence(self._nodes.values(), self._results, self._spec)

    async def _enrol(self, node: str) -> None:
        """Takes a node's rails from a fresh report, or notes why it takes no part."""
        try:
            report = await self._fresh_report(node)
            status = Status.model_validate(report["status"])
            self._nodes[node] = member_of(node, self._nodes[node].group, status, self._spec)
        except Absent as absent:
            self._leave_out(node, str(absent))
        except ValidationError:
            self._leave_out(node, _UNREADABLE)

    async def _fresh_report(self, node: str) -> Json:
        """Has the agent probe. In reach no GPU is opened, so there its last probe stands and it is not called yet."""
        stored = await self._agents.read(node) or {}
        if why := _why_unable(stored, self._find_node(node)):
            raise Absent(why)
        if mark := stored.get("spec", {}).get("failedCheck"):
            self.marks[node] = FailedCheck.model_validate(mark)
        if self._spec.mode == "reach":
            return stored
        task = self._task(next(self._task_ids), "attend")
        report = await self._ask(node, task, _TO_ATTEND, {"probeRequest": task.id})
        if _is_probed(report, task):
            return report
        seconds = _TO_PROBE * self._spec.timeout_seconds
        probed = await self._agents.ask(node, None, lambda later: _is_probed(later, task), seconds)
        if probed is None:
            raise Absent(f"its probe did not end within {seconds:.3g} s")
        return probed

    async def _test_pair(self, pair: pairing.NodePair) -> None:
        near = pair[0].near.node
        far = pair[0].far.node
        for links in pairing.batches(pair, self._nodes[near], self._nodes[far]):
            if self._is_any_absent(near, far):
                return
            if results := await self._test_links(near, far, links):
                self._results.extend(results)
            else:
                # The partner must not hold its GPUs until its own timeout.
                await together(self._agents.withdraw(node, self.tasks[node]) for node in (near, far))

    async def _test_links(self, near: str, far: str, links: Sequence[FabricLink]) -> list[LinkResult] | None:
        """Takes two nodes through the steps of one task.

        Gives None unless both answer every step, as what one saw of a partner that left shows nothing.
        """
        task_id = next(self._task_ids)
        near_ends = [self._end(near, link.near, link) for link in links]
        far_ends = [self._end(far, link.far, link) for link in links]
        first = _Side(near, sends_first=True, ends=near_ends)
        second = _Side(far, sends_first=False, ends=far_ends)
        steps: list[tuple[Step, _Side, _Side]] = [
            ("open", first, second),
            ("accept", second, first),
            ("send", first, second),
            ("reply", second, first),
            ("close", first, second),
        ]
        for step, side, partner in steps:
            if step == "close" and _needs_no_vouching(side, partner):
                break
            await self._take_step(task_id, step, side)
            if self._is_any_absent(near, far):
                return None
            partner.ends = _with_peers(partner.ends, side.results)
        return [LinkResult(*result) for result in zip(links, first.results, second.results, strict=True)]

    def _end(self, node: str, rail: RailId, link: FabricLink) -> End:
        return pairing.end_of(self._nodes[node], rail.place, link).but(explains=link.explains or None)

    async def _take_step(self, task_id: str, step: Step, side: _Side) -> None:
        """Has one node take a step and keeps its results, or leaves it out."""
        task = self._task(task_id, step, first=side.sends_first, ends=side.ends)
        try:
            report = await self._ask(side.node, task, _TO_STEP)
            results = TaskAnswer.model_validate(_answer_in(report)).ends or []
            if len(results) != len(side.ends):
                raise Absent(_UNREADABLE)
            if side.results and _endpoint_addresses(results) != _endpoint_addresses(side.results):
                raise Absent("its agent was restarted in the middle")
            side.results = results
        except Absent as absent:
            self._leave_out(side.node, str(absent))
        except ValidationError:
            self._leave_out(side.node, _UNREADABLE)

    def _task(self, task_id: str, step: Step, *, first: bool = True, ends: Sequence[End] = ()) -> Task:
        seconds = min(round(_KEPT_STEPS * _TO_STEP * self._spec.timeout_seconds), _LONGEST_TASK_SECONDS)
        return Task(
            id=task_id, check=self._check_name, step=step, first=first, seconds=seconds, ends=list(ends)
        )

    async def _ask(self, node: str, task: Task, share: float, more_spec: Json | None = None) -> Json:
        """Gives a node a task, and returns the report with its answer. Raises Absent if there is none."""

        def is_answer(report: Json) -> bool:
            answer = _answer_in(report)
            return answer.get("task") == task.id and (answer.get("step") == task.step or "dropped" in answer)

        self.tasks[node] = task.id
        seconds = share * self._spec.timeout_seconds
        spec = {"check": task.to_json(), **(more_spec or {})}
        report = await self._agents.ask(node, spec, is_answer, seconds)
        if report is None:
            raise Absent(f"its agent did not answer within {seconds:.3g} s")
        answer = _answer_in(report)
        if answer.get("protocol") != PROTOCOL:
            raise Absent("its agent is of another version than the operator")
        if "dropped" in answer:
            raise Absent(answer["dropped"])
        nics = report["status"].get("nics", [])
        self.down[node] |= {nic["name"] for nic in nics if nic.get("active") is False}
        return report

    def _leave_out(self, node: str, why: str) -> None:
        self._nodes[node] = replace(self._nodes[node], absent=why)

    def _is_any_absent(self, *nodes: str) -> bool:
        return any(self._nodes[node].absent for node in nodes)


async def together(work: Iterable[Awaitable[None]]) -> None:
    """Awaits all at once. Unlike a bare gather, it leaves nothing running when one of them raises."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _why_unable(report: Json, node: NodeState | None) -> str | None:
    """Says why a node cannot take part, as far as that shows without asking its agent."""
    if not report.get("status"):
        return "it has no agent, or its agent has not reported yet"
    if reason := why_withdrawn(grounds_of(report), node):
        return f"its report is withdrawn ({reason})"
    if report.get("spec", {}).get("paused"):
        return "its agent is paused"
    return None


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
