"""One run of one check: it gathers the nodes and carries the rounds out. `pairing` and `blame` decide."""

import asyncio
import itertools
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from pydantic import ValidationError

from gpurdma.check import pairing
from gpurdma.check.blame import Conclusion, conclude
from gpurdma.check.evidence import FabricLink, LinkEvidence, LinkResult
from gpurdma.check.members import CheckedNode, member_of
from gpurdma.check.runner.agents import Absent, Agents
from gpurdma.kube.api import Json
from gpurdma.model.check import Check
from gpurdma.model.resource import Status
from gpurdma.model.task import End, EndResult, FailedCheck, Step, Task, TaskAnswer
from gpurdma.model.vocabulary import DRIVER_CHANGING, STALE

# In shares of the check's timeout.
_TO_ATTEND, _TO_PROBE, _TO_STEP = 0.1, 0.4, 0.2
_KEPT_STEPS = 3
"""An end is kept for so many steps' time, as it may have to wait for two of its partner's."""
_UNREADABLE = "its agent's answer could not be read"


def _answer_in(report: Json) -> Json:
    answer: Json = (report.get("status") or {}).get("check") or {}
    return answer


def _why_unable(report: Json | None) -> str | None:
    """What can be said at once, without asking the agent."""
    status = (report or {}).get("status")
    if not report or not status:
        return "it has no agent, or its agent has not reported yet"
    if status.get("reason") in (STALE, DRIVER_CHANGING):
        return f"its report is withdrawn ({status['reason']})"
    if "check" not in status:
        return "its agent is of a version that knows no checks"
    return "its agent is paused" if (report.get("spec") or {}).get("paused") else None


class Run:
    """It keeps everything in memory. A new leader starts another, whose tasks take the place of this one's."""

    def __init__(self, agents: Agents, check: Check, groups: Mapping[str, str]) -> None:
        """`groups` has each node's value of the label `groupBy`."""
        self._agents, self._check, self._spec = agents, check, check.spec
        self._members = {
            name: CheckedNode(name, group, absent="the check's time ran out")
            for name, group in groups.items()
        }
        self._trials: list[LinkResult] = []
        self._ids = (f"{nonce}-{number}" for nonce in [secrets.token_hex(6)] for number in itertools.count())
        self.tasks: dict[str, str] = {}
        """The last task of each node."""
        self.marks: dict[str, FailedCheck] = {}
        """The marks that earlier checks have left."""
        self.down: dict[str, set[str]] = defaultdict(set)
        """The NICs whose ports each node has reported down at any step."""
        self.rounds = 0

    async def conclusion(self, progress: Callable[[str], Awaitable[None]]) -> Conclusion:
        try:
            async with asyncio.timeout(self._spec.timeout_seconds):
                await progress(
                    "Probing the nodes." if self._spec.mode == "bandwidth" else "Calling the agents."
                )
                await _together([self._enrol(name) for name in self._members])
                for purpose, meetings in pairing.rounds(self._evidence):
                    self.rounds += 1
                    count = f"{len(meetings)} pair{'s' * (len(meetings) > 1)}"
                    await progress(f"Round {self.rounds}: {purpose}, in {count} of nodes.")
                    await _together([self._meet(meeting) for meeting in meetings])
        except TimeoutError:
            seconds = self._spec.timeout_seconds
            return conclude(self._evidence(), f"The check did not end within its timeout of {seconds} s.")
        return conclude(self._evidence())

    def _evidence(self) -> LinkEvidence:
        return LinkEvidence(self._members.values(), self._trials, self._spec)

    def _task(self, name: str, step: Step, *, first: bool = True, ends: Sequence[End] = ()) -> Task:
        seconds = min(round(_KEPT_STEPS * _TO_STEP * self._spec.timeout_seconds), 86_400)
        return Task(id=name, check=self._check.name, step=step, first=first, seconds=seconds, ends=list(ends))

    async def _ask(self, node: str, task: Task, share: float, more: Json | None = None) -> Json:
        def done(report: Json) -> bool:
            answer = _answer_in(report)
            return answer.get("task") == task.id and (answer.get("step") == task.step or "dropped" in answer)

        self.tasks[node], seconds = task.id, share * self._spec.timeout_seconds
        report = await self._agents.ask(node, {"check": task.to_json(), **(more or {})}, done, seconds)
        if report is None:
            raise Absent(f"its agent did not answer within {seconds:.3g} s")
        if "dropped" in (answer := _answer_in(report)):
            raise Absent(answer["dropped"])
        nics = report["status"].get("nics") or ()
        self.down[node] |= {nic["name"] for nic in nics if nic.get("active") is False}
        return report

    async def _enrol(self, node: str) -> None:
        try:
            status = Status.model_validate((await self._fresh_report(node))["status"])
            self._members[node] = member_of(node, self._members[node].group, status, self._spec)
        except (Absent, ValidationError) as error:
            self._leave_out(node, str(error) if isinstance(error, Absent) else _UNREADABLE)

    async def _fresh_report(self, node: str) -> Json:
        """In reach no GPU is opened, so the agent's last probe stands."""
        stored = await self._agents.read(node)
        if why := _why_unable(stored):
            raise Absent(why)
        task = self._task(next(self._ids), "attend")
        probing = {"probeRequest": task.id} if self._spec.mode == "bandwidth" else None
        report = await self._ask(node, task, _TO_ATTEND, probing)
        if mark := report.get("spec", {}).get("failedCheck"):
            self.marks[node] = FailedCheck.model_validate(mark)

        def is_probed(one: Json) -> bool:
            """Whoever has asked for a probe since then has asked for us too."""
            served = (one.get("status") or {}).get("observedProbeRequest")
            return _answer_in(one).get("task") == task.id and served == one.get("spec", {}).get(
                "probeRequest"
            )

        if not probing or is_probed(report):
            return report
        seconds = _TO_PROBE * self._spec.timeout_seconds
        if (probed := await self._agents.ask(node, None, is_probed, seconds)) is None:
            raise Absent(f"its probe did not end within {seconds:.3g} s")
        return probed

    def _leave_out(self, node: str, why: str) -> None:
        self._members[node] = replace(self._members[node], absent=why)

    async def _meet(self, meeting: pairing.NodePair) -> None:
        nodes = meeting[0].near.node, meeting[0].far.node
        for links in pairing.batches(meeting, self._members[nodes[0]], self._members[nodes[1]]):
            if any(self._members[node].absent for node in nodes):
                return
            if trials := await self._join(nodes, links):
                self._trials += trials
            else:
                # The partner must not hold its GPUs until its own patience ends.
                await _together([self._agents.withdraw(node, self.tasks[node]) for node in nodes])

    async def _join(self, nodes: tuple[str, str], links: Sequence[FabricLink]) -> list[LinkResult] | None:
        """None unless both nodes answer every step: what one saw of a partner that left shows nothing."""
        name, members = next(self._ids), [self._members[node] for node in nodes]
        ends = [
            [pairing.end_of(members[0], link.near.place, link) for link in links],
            [pairing.end_of(members[1], link.far.place, link) for link in links],
        ]
        results: list[list[EndResult]] = [[], []]

        async def take(step: Step, side: int) -> None:
            task = self._task(name, step, first=side == 0, ends=ends[side])
            try:
                answer = TaskAnswer.model_validate(_answer_in(await self._ask(nodes[side], task, _TO_STEP)))
                cards = [end.card for end in answer.ends or ()]
                if len(cards) != len(links):
                    raise Absent(_UNREADABLE)
                if results[side] and cards != [end.card for end in results[side]]:
                    raise Absent("its agent was restarted in the middle")
                results[side] = answer.ends or []
            except (Absent, ValidationError) as error:
                self._leave_out(nodes[side], str(error) if isinstance(error, Absent) else _UNREADABLE)

        steps: list[tuple[Step, list[int]]]
        steps = [("open", [0, 1]), ("connect", [0, 1]), ("send", [0]), ("send", [1]), ("close", [0, 1])]
        for step, sides in steps:
            await _together([take(step, side) for side in sides])
            if any(self._members[node].absent for node in nodes):
                return None
            # An end that has no card of its partner rests until `close`.
            sound = [not (near.error or far.error) for near, far in zip(*results, strict=True)]
            for side in (0, 1):
                partners = zip(ends[side], results[1 - side], sound, strict=True)
                ends[side] = [
                    end.but(peer=other.card if goes_on else None) for end, other, goes_on in partners
                ]
        return [LinkResult(*trial) for trial in zip(links, *results, strict=True)]


async def _together(work: Sequence[Awaitable[None]]) -> None:
    """Unlike a bare gather, it leaves nothing running when one of them raises."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
