"""The life of each GpuRdmaCheck: it waits for its nodes, runs, marks them, and is deleted when its time is up.

Only the informer says that a check is gone. Until it does, a write to the check is repeated whatever the answer.

A check has no finalizer. A task that no running check owns is withdrawn whenever it is seen, and an agent drops one
whose next step does not come. So nothing is left by a check that is deleted, even while no operator runs.
"""

import asyncio
import logging
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple, NoReturn

from pydantic import ValidationError

from gpurdma.check.blame import Conclusion, refusal
from gpurdma.check.marks import mark_nodes
from gpurdma.check.runner.agents import AgentChannel
from gpurdma.check.runner.run import CheckRun, FindNode, off_the_loop, together
from gpurdma.check.shortening import shorten
from gpurdma.kube.api import CHECKS, JSON, JSON_PATCH, METADATA, METADATA_LIST, NODES, Json, has_code, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.events import News, Recorder, reference
from gpurdma.kube.health import Health
from gpurdma.kube.heartbeat import seconds
from gpurdma.kube.informer import Informer
from gpurdma.kube.placement import has_labels
from gpurdma.model.check import MOST_NAMED, MOST_NODES, Check, CheckSpec, CheckStatus, NodeCounts
from gpurdma.model.expectations import KEYS
from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import API_VERSION, CHECK_KIND

log = logging.getLogger(__name__)

_REQUESTS_AT_ONCE = 4


class _Invalid(Exception):
    """The check cannot be run, for the reason given."""


class FailedRun(NamedTuple):
    """What the metrics tell of a check that failed."""

    ended: float
    codes: frozenset[str]


@dataclass
class _StoredCheck:
    """What is kept of a check that exists."""

    name: str
    uid: str
    spec: Json
    was_accepted: bool
    """An earlier leader has found its spec sound, and let it wait or run."""
    seen_unfinished: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def metadata(self) -> Json:
        return {"name": self.name, "uid": self.uid}


@dataclass(eq=False)
class _Turn:
    """A check's place in the queue. It has the nodes from when all before it that share one are over."""

    check: str
    nodes: frozenset[str]
    run: CheckRun
    over: asyncio.Event = field(default_factory=asyncio.Event)


class CheckController:
    """Has one task for each check that exists, for one term of office."""

    def __init__(
        self, client: AsyncClient, find_node: FindNode, recorder: Recorder, watch_timeout: int
    ) -> None:
        self._client = client
        self._find_node = find_node
        self._recorder = recorder
        self._agents = AgentChannel(client)
        self._informer = Informer(client, CHECKS, self._put_check, self._drop_check, seconds=watch_timeout)
        self._slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._checks: dict[str, _StoredCheck] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._spawned: set[asyncio.Task[None]] = set()
        self._queue: list[_Turn] = []
        """The checks that run or wait, in the order in which they came."""
        self._term_is_over = False
        self.health = self._informer.health
        self.failures: dict[str, FailedRun] = {}
        """The stored checks that failed, by name."""

    async def run(self) -> NoReturn:
        try:
            await self._informer.run()
        finally:
            self._term_is_over = True
            for task in self._spawned:
                task.cancel()

    def see_report(self, report: Json) -> None:
        """Passes on an agent's answer, and withdraws a task that no running check owns."""
        self._agents.hear(report)
        node = report["metadata"]["name"]
        task = (report.get("spec") or {}).get("check")
        if task and not any(node in turn.run.tasks for turn in self._queue):
            self._spawn(self._withdraw({node: task["id"]}))

    def _put_check(self, stored: Json) -> None:
        metadata = stored["metadata"]
        name = metadata["name"]
        if "deletionTimestamp" in metadata:
            self._drop_check(name)
            return
        status = stored.get("status") or {}
        ended = seconds(status.get("completionTime"))
        if name not in self._checks or self._checks[name].uid != metadata["uid"] or self._tasks[name].done():
            self._drop_check(name)
            self._checks[name] = _StoredCheck(name, metadata["uid"], stored["spec"], bool(status))
            self._tasks[name] = self._spawn(self._manage(self._checks[name], ended))
        if ended is None:
            self._checks[name].seen_unfinished.set()
            self.failures.pop(name, None)
        elif status.get("phase") == "Failed":
            codes = frozenset(one["code"] for one in status.get("findings", []) if one.get("fault"))
            self.failures[name] = FailedRun(ended, codes)

    def _drop_check(self, name: str) -> None:
        self._checks.pop(name, None)
        self.failures.pop(name, None)
        if task := self._tasks.pop(name, None):
            task.cancel()

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """Starts a task that ends with our term."""
        task = asyncio.create_task(work)
        self._spawned.add(task)
        task.add_done_callback(self._spawned.discard)
        if self._term_is_over:
            task.cancel()
        return task

    async def _manage(self, check: _StoredCheck, ended: float | None) -> None:
        """Brings a check to its end, and deletes it when its time is up."""
        while True:
            if ended is None:
                await self._finish(check)
                ended = self._client.now()
            time_left = ended + check.spec["ttlSecondsAfterFinished"] - self._client.now()
            try:
                await asyncio.wait_for(check.seen_unfinished.wait(), time_left)
            except TimeoutError:
                break
            check.seen_unfinished.clear()
            # The watch is late, most likely. But a restore of etcd also takes a result away.
            if await Health(f"reading the check {check.name}").retry(lambda: self._is_unfinished(check)):
                ended = None
        await Health(f"deleting the check {check.name}").retry(lambda: self._delete(check))

    async def _finish(self, check: _StoredCheck) -> None:
        """Runs a check and stores its result. Whatever goes wrong ends it, or it would load the fabric for ever."""
        began = self._now()
        try:
            status = await self._run_in_turn(check)
        except _Invalid as error:
            status = refusal(str(error)).but(start_time=began)
        except Exception as error:
            log.exception("cannot run the check %s", check.name)
            message = clipped(f"The operator could not run it: {error}", 1000)
            status = CheckStatus(phase="Incomplete", message=message, start_time=began)
        whole = status.but(completion_time=self._now())
        status = await off_the_loop(lambda: shorten(whole, len(str(check.spec))))
        await self._publish(check, status)
        log.info("The check %s is %s: %s", check.name, status.phase, status.message)
        if status.phase == "Failed":
            self._announce(check, status)

    async def _run_in_turn(self, stored: _StoredCheck) -> CheckStatus:
        check = _validated(stored)
        listing = Health(f"listing the nodes of {check.name}")
        groups = await listing.retry(lambda: self._select(check.spec))
        if len(groups) > MOST_NODES:
            raise _Invalid(f"The selector matches over {MOST_NODES} nodes.")
        if not stored.was_accepted:
            _require_nodes(check.spec, groups)
        # A node that has gone since the check was accepted is untested, and leaves the others to be tested.
        groups = dict.fromkeys(check.spec.node_names or [], "") | groups
        if not groups:
            return CheckStatus(phase="Incomplete", message="All of its nodes have gone.")
        run = CheckRun(self._agents, self._find_node, check, groups)
        status = CheckStatus(nodes=NodeCounts(selected=len(groups)))

        async def progress(message: str) -> None:
            await self._publish(stored, status.but(message=message, rounds=run.rounds))

        turn = _Turn(check.name, frozenset(groups), run)
        self._queue.append(turn)
        try:
            while ahead := self._last_ahead_of(turn):
                await progress(f"Waiting for the check {ahead.check}, which has some of the same nodes.")
                await ahead.over.wait()
            status = status.but(phase="Running", start_time=self._now())
            conclusion = await run.conclusion(progress)
            message = await self._mark(check, conclusion, run)
            return conclusion.status.but(message=message, start_time=status.start_time, rounds=run.rounds)
        finally:
            self._queue.remove(turn)
            self._spawn(self._withdraw(run.tasks))
            turn.over.set()

    def _last_ahead_of(self, turn: _Turn) -> _Turn | None:
        """Finds the last check before this one that shares a node. The first would change with each that ends."""
        earlier = self._queue[: self._queue.index(turn)]
        return next((other for other in reversed(earlier) if not other.nodes.isdisjoint(turn.nodes)), None)

    async def _select(self, spec: CheckSpec) -> dict[str, str]:
        """Lists the Nodes that a check asks for, each with its value of the label `groupBy`."""
        names = set(spec.node_names or [])
        selector = spec.node_selector.to_json() if spec.node_selector else None
        groups = {}
        async for page in self._client.pages(NODES, accept=METADATA_LIST):
            for node in page.get("items") or []:
                name = node["metadata"]["name"]
                labels = node["metadata"].get("labels") or {}
                if name in names or (selector and has_labels(selector, labels)):
                    groups[name] = labels.get(spec.group_by, "")
        return groups

    async def _mark(self, check: Check, conclusion: Conclusion, run: CheckRun) -> str:
        """Leaves and lifts the marks, and returns the check's message with word of them."""
        marking = await off_the_loop(lambda: mark_nodes(check, conclusion, run.marks, run.down))
        try:
            await together(self._agents.mark(node, mark) for node, mark in marking.changes.items())
        except ClusterError as error:
            return clipped(f"{conclusion.status.message} Not every mark could be written: {error}", 1000)
        return " ".join([conclusion.status.message, *marking.sentences])

    async def _withdraw(self, tasks: Mapping[str, str]) -> None:
        withdrawals = [self._agents.withdraw(node, task) for node, task in tasks.items()]
        outcomes = await asyncio.gather(*withdrawals, return_exceptions=True)
        if errors := [outcome for outcome in outcomes if outcome]:
            log.warning("%d tasks of a check could not be withdrawn: %s", len(errors), errors[0])

    def _announce(self, check: _StoredCheck, status: CheckStatus) -> None:
        """Records an Event on a check that failed, and on the nodes that failed in it."""
        faults = [finding for finding in status.findings if finding.fault]
        causes = " ".join(f"{finding.code}: {finding.message}" for finding in faults)
        subject = reference(API_VERSION, CHECK_KIND, check.metadata)
        self._recorder.record_on(subject, News("CheckFailed", f"{status.message} {causes}"))
        failed = [result for result in status.results if result.result == "Failed"]
        command = f"kubectl gpurdma check --show {check.name}"
        for result in failed[:MOST_NAMED]:
            if node := self._find_node(result.name):
                message = f"The check {check.name} found {result.reason}. See `{command}`."
                self._recorder.record(result.name, node.uid, News("CheckFailed", message))

    async def _publish(self, check: _StoredCheck, status: CheckStatus) -> None:
        """Replaces the status of this check, and not of another of its name."""
        path = f"{named(CHECKS, check.name)}/status"
        patch: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": check.uid},
            {"op": "add", "path": "/status", "value": status.to_json()},
        ]

        async def write() -> None:
            async with self._slots:
                accept = f"{METADATA},{JSON}"
                await self._client.request("PATCH", path, patch, content_type=JSON_PATCH, accept=accept)

        await Health(f"writing the status of the check {check.name}").retry(write)

    async def _is_unfinished(self, check: _StoredCheck) -> bool:
        listed = await self._client.get(CHECKS, {"fieldSelector": f"metadata.name={check.name}"})
        return any(
            stored["metadata"]["uid"] == check.uid and "completionTime" not in stored.get("status", {})
            for stored in listed.get("items") or []
        )

    async def _delete(self, check: _StoredCheck) -> None:
        only_this = {"preconditions": {"uid": check.uid}}
        try:
            async with self._slots:
                await self._client.request("DELETE", named(CHECKS, check.name), only_this)
        except ClusterError as error:
            if not has_code(error, HTTPStatus.CONFLICT):
                raise

    def _now(self) -> datetime:
        return datetime.fromtimestamp(int(self._client.now()), UTC)


def _validated(stored: _StoredCheck) -> Check:
    """Reads a check, and raises _Invalid for what its schema lets through."""
    try:
        check = Check.model_validate({"metadata": stored.metadata, "spec": stored.spec})
    except ValidationError as error:
        first = error.errors()[0]
        raise _Invalid(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
    expected = stored.spec.get("expect") or {}
    if unknown := sorted(expected.keys() - set(KEYS)):
        raise _Invalid(f"{unknown[0]!r} is no expectation. Those are {', '.join(KEYS)}.")
    if check.spec.mode == "reach" and check.spec.expect and check.spec.expect.bandwidth_gbps:
        raise _Invalid("The mode reach times nothing, so it cannot hold a node to bandwidthGbps.")
    return check


def _require_nodes(spec: CheckSpec, groups: Mapping[str, str]) -> None:
    """Raises _Invalid where the nodes that a new check has found point to a slip in its spec."""
    if unknown := sorted(set(spec.node_names or []) - groups.keys()):
        raise _Invalid(f"There is no node named {', '.join(unknown[:MOST_NAMED])}.")
    if not groups:
        raise _Invalid("The selector matches no node.")
    if spec.group_by and not any(groups.values()):
        raise _Invalid(f"None of the nodes has the label {spec.group_by}, which groupBy names.")
