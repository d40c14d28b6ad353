"""One run of one check: it gathers the nodes and carries the rounds out. `pairing` and `blame` decide."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from gpurdma.check import origins, pairing
from gpurdma.check.automatic import grounds
from gpurdma.check.automatic.reach import Past
from gpurdma.check.automatic.records import Outcome, outcome_of
from gpurdma.check.blame import Conclusion, conclude
from gpurdma.check.evidence import LinkEvidence, LinkResult
from gpurdma.check.members import CheckedNode, member_of
from gpurdma.check.runner.agents import Absent, AgentChannel
from gpurdma.check.runner.exchange import Exchange, readable
from gpurdma.check.runner.fleet import Fleet
from gpurdma.kube.api import Json
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.check import Check
from gpurdma.model.resource import Status
from gpurdma.model.task import FailedCheck
from gpurdma.model.text import clipped, counted
from gpurdma.model.validity import NodeState, grounds_of, why_withdrawn

T = TypeVar("T")
Progress = Callable[[str], Awaitable[None]]

_PAIRS_BESIDE_JOBS = 16
"""The most pairs that are loaded at once, where jobs may share the spine."""

_COMPUTING = ThreadPoolExecutor(1, thread_name_prefix="checks")
"""Not the loop's own pool, in which a renewal of the Lease may have to look up a name or a credential."""


async def off_the_loop(compute: Callable[[], T]) -> T:
    """Runs a computation that grows with a check's nodes on a thread, so that it holds up no Lease and no label."""
    return await asyncio.get_running_loop().run_in_executor(_COMPUTING, compute)


class Ending(NamedTuple):
    """All that a run has found."""

    conclusion: Conclusion
    outcomes: dict[str, Outcome]
    sure: dict[str, set[str]] | None
    """Each node's NICs that may be marked. None where a person has chosen the nodes, and so any may."""


class CheckRun:
    """Takes a check's nodes through its rounds.

    It keeps everything in memory. A new leader starts another, whose tasks take the place of this one's.
    """

    def __init__(self, agents: AgentChannel, fleet: Fleet, check: Check, groups: Mapping[str, str]) -> None:
        """`groups` has each node's value of the label `groupBy`."""
        self._agents = agents
        self._fleet = fleet
        self._spec = check.spec
        self._exchange = Exchange(agents, check)
        self._nodes = {
            name: CheckedNode(name, group, absent="the check's time ran out")
            for name, group in groups.items()
        }
        self._results: list[LinkResult] = []
        self._passed_before: dict[str, set[str]] = {}
        self._past = None
        if origins.has_chosen_partners(check.metadata):
            self._past = Past(
                fleet.records,
                self._passed_before,
                fleet.candidates,
                are_more_coming=fleet.awaits_reports(),
                is_final=not origins.is_automatic(check.metadata),
            )
        self.tasks = self._exchange.tasks
        self.down = self._exchange.down
        self.marks: dict[str, FailedCheck] = {}
        """The marks that earlier checks have left."""
        self.rounds = 0

    async def ending(self, progress: Progress) -> Ending:
        """Runs the check, and concludes from all that was seen, even if it could not be run to its end."""
        unfinished = None
        try:
            async with asyncio.timeout(self._spec.timeout_seconds) as limit:
                await self._run_rounds(progress, limit)
        except TimeoutError:
            unfinished = f"The check did not end within its timeout of {self._spec.timeout_seconds} s."
        except ClusterError as error:
            unfinished = clipped(f"The operator could not go on with the check: {error}", 1000)
        return await off_the_loop(lambda: self._conclude(unfinished))

    def _conclude(self, unfinished: str | None) -> Ending:
        evidence = self._evidence()
        weighed = grounds.Grounds(evidence, self._past) if self._past else None
        reach = weighed.reach if weighed else None
        outcomes = {name: outcome_of(evidence, name, reach) for name in self._nodes}
        sure = weighed.sure_nics() if weighed else None
        strangers = weighed.strangers() if weighed else set()
        return Ending(conclude(evidence, unfinished, strangers), outcomes, sure)

    async def _run_rounds(self, progress: Progress, limit: asyncio.Timeout) -> None:
        await progress("Probing the nodes." if self._spec.mode == "bandwidth" else "Calling the agents.")
        await together(self._enrol(name) for name in self._nodes)
        rounds = self._rounds()
        while chosen := await off_the_loop(partial(next, rounds, None)):
            purpose, pairs = chosen
            present = self._present()
            await self._run_round(purpose, self._without_joined(pairs), progress, limit)
            if self._present() != present and pairs[0][0].purpose == "first":
                # A ring with gaps could hide a fabric that is split, so those that are left form it anew.
                await together(self._call(name) for name in self._present() - self.tasks.keys())
                rounds = self._rounds()

    def _rounds(self) -> Iterator[tuple[str, pairing.Round]]:
        return grounds.rounds(self._evidence, self._past) if self._past else pairing.rounds(self._evidence)

    def _without_joined(self, pairs: pairing.Round) -> pairing.Round:
        """Leaves out the pairs of a ring that an earlier ring has joined."""
        joined = {frozenset((result.link.near.node, result.link.far.node)) for result in self._results}
        return [
            pair
            for pair in pairs
            if pair[0].purpose != "first" or {pair[0].near.node, pair[0].far.node} not in joined
        ]

    async def _run_round(
        self, purpose: str, pairs: pairing.Round, progress: Progress, limit: asyncio.Timeout
    ) -> None:
        """Tests the pairs, as many at a time as may be. The timeout is charged as if all had run at once."""
        if not pairs:
            return
        self.rounds += 1
        message = f"Round {self.rounds}: {purpose}, in {counted(len(pairs), 'pair')} of nodes"
        at_once = self._most_at_once() or len(pairs)
        clock = asyncio.get_running_loop().time
        for done in range(0, len(pairs), at_once):
            await progress(
                f"{message}, {at_once} at a time: {done} done." if len(pairs) > at_once else f"{message}."
            )
            time_left = (limit.when() or 0) - clock()
            if done:
                # Each step has a timeout of its own, which bounds this.
                limit.reschedule(None)
            await together(self._test_pair(pair) for pair in pairs[done : done + at_once])
            if done:
                limit.reschedule(clock() + time_left)

    def _most_at_once(self) -> int | None:
        if self._spec.mode == "reach":
            return None
        if self._spec.parallel:
            return self._spec.parallel
        return _PAIRS_BESIDE_JOBS if self._fleet.has_jobs_beside(self._present()) else None

    def _evidence(self) -> LinkEvidence:
        return LinkEvidence(self._nodes.values(), self._results, self._spec)

    def _present(self) -> set[str]:
        return {name for name, node in self._nodes.items() if not node.absent}

    async def _enrol(self, node: str) -> None:
        """Takes a node's rails from its report. In reach no GPU is opened, so there its last probe stands."""
        with self._leaving_out():
            report = await self._agents.read(node) or {}
            if why := _why_unable(report, self._fleet.find_node(node)):
                raise Absent(node, why)
            if mark := report.get("spec", {}).get("failedCheck"):
                self.marks[node] = readable(FailedCheck, mark, node)
            if self._spec.mode == "bandwidth":
                report = await self._exchange.probe(node)
            status = readable(Status, report["status"], node)
            rails = status.baseline.rails if status.baseline else []
            self._passed_before[node] = {rail.nic for rail in rails if rail.last_passed}
            zone = self._fleet.zone_of(node)
            self._nodes[node] = member_of(node, self._nodes[node].group, status, self._spec, zone)

    async def _call(self, node: str) -> None:
        """Finds out whether an agent answers, so that several silent ones cost one wait and not a round each."""
        with self._leaving_out():
            await self._exchange.call(node)

    async def _test_pair(self, pair: pairing.NodePair) -> None:
        near = self._nodes[pair[0].near.node]
        far = self._nodes[pair[0].far.node]
        if near.absent or far.absent:
            return
        with self._leaving_out():
            for links in pairing.batches(pair, near, far):
                results = await self._exchange.test_links(near, far, links)
                self._results.extend(results)

    @contextmanager
    def _leaving_out(self) -> Iterator[None]:
        """Notes why a node takes no further part."""
        try:
            yield
        except Absent as absent:
            self._nodes[absent.node] = replace(self._nodes[absent.node], absent=absent.why)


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
