"""The life of each GpuRdmaCheck: it waits for its nodes, runs, marks them, and is deleted when its time is up.

Only the informer says that a check is gone. Until it does, a write to the check is repeated whatever the answer.

A check has no finalizer. A task that no running check owns is withdrawn whenever it is seen, and an agent drops one
whose next step does not come. So nothing is left by a check that is deleted, even while no operator runs.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple, NoReturn

from gpurdma.check import origins
from gpurdma.check.blame import refusal
from gpurdma.check.marks import Marking, mark_nodes
from gpurdma.check.runner import admission
from gpurdma.check.runner.agents import AgentChannel
from gpurdma.check.runner.fleet import Fleet
from gpurdma.check.runner.run import CheckRun, Ending, off_the_loop, together
from gpurdma.check.runner.scheduler import Scheduler
from gpurdma.check.runner.turns import Turn, Turns
from gpurdma.check.shortening import shorten
from gpurdma.kube.api import CHECKS, JSON, JSON_PATCH, METADATA, Json, has_code, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.events import News, Recorder, reference
from gpurdma.kube.health import Health
from gpurdma.kube.heartbeat import seconds
from gpurdma.kube.informer import Informer
from gpurdma.model.check import MOST_NAMED, Check, CheckStatus, NodeCounts
from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import API_VERSION, CHECK_KIND

log = logging.getLogger(__name__)

_REQUESTS_AT_ONCE = 4
_AUTOMATIC_KEPT_SECONDS = 60
"""For one that did not fail."""
_MOST_FAILED_AUTOMATIC = 32


class FailedRun(NamedTuple):
    """What the metrics tell of a check that failed."""

    ended: float
    codes: frozenset[str]


@dataclass
class _StoredCheck:
    """What is kept of a check that exists."""

    metadata: Json
    spec: Json
    was_accepted: bool
    """An earlier leader has found its spec sound, and let it wait or run."""
    has_failed: bool = False
    seen_unfinished: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def uid(self) -> str:
        return str(self.metadata["uid"])

    @property
    def kept_seconds(self) -> float:
        """How long it is kept after its end."""
        ttl: int = self.spec["ttlSecondsAfterFinished"]
        if origins.is_automatic(self.metadata) and not self.has_failed:
            return min(ttl, _AUTOMATIC_KEPT_SECONDS)
        return ttl


class CheckController:
    """Has one task for each check that exists, for one term of office."""

    def __init__(
        self,
        client: AsyncClient,
        fleet: Fleet,
        recorder: Recorder,
        watch_timeout: int,
        sees_all: Callable[[], bool],
    ) -> None:
        """`sees_all` tells whether the fleet has every Node and report now."""
        self._client = client
        self._fleet = fleet
        self._recorder = recorder
        self._sees_all = sees_all
        self._agents = AgentChannel(client)
        self._informer = Informer(client, CHECKS, self._put_check, self._drop_check, seconds=watch_timeout)
        self._slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._checks: dict[str, _StoredCheck] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._spawned: set[asyncio.Task[None]] = set()
        self._turns = Turns()
        self._failed_automatic: dict[str, float] = {}
        """When each ended."""
        self._term_is_over = False
        self.scheduler = Scheduler(client, fleet, self._turns, lambda: sees_all() and self._informer.complete)
        self.health = self._informer.health
        self.failures: dict[str, FailedRun] = {}
        """The stored checks of people that failed, by name."""

    async def run(self) -> NoReturn:
        try:
            # A check that began sooner would not know the nodes' records, and would replace them.
            while not self._sees_all():  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            await self._informer.run()
        finally:
            self._term_is_over = True
            for task in self._spawned:
                task.cancel()

    def see_report(self, report: Json) -> None:
        """Passes on an agent's answer, and withdraws a task that no running check owns."""
        self._fleet.put_report(report)
        self._agents.hear(report)
        node = report["metadata"]["name"]
        task = (report.get("spec") or {}).get("check")
        if task and not self._turns.is_running_on(node):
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
            kept = {key: metadata[key] for key in ("name", "uid", "labels", "annotations") if key in metadata}
            self._checks[name] = _StoredCheck(kept, stored["spec"], bool(status))
            self._tasks[name] = self._spawn(self._manage(self._checks[name], ended))
        if ended is None:
            self._checks[name].seen_unfinished.set()
            self.failures.pop(name, None)
        elif status.get("phase") == "Failed":
            self._note_failure(self._checks[name], status, ended)

    def _note_failure(self, check: _StoredCheck, status: Json, ended: float) -> None:
        """Keeps a person's failed check for the metrics, and bounds the number of the operator's own."""
        check.has_failed = True
        if origins.is_automatic(check.metadata):
            self._failed_automatic[check.name] = ended
            if len(self._failed_automatic) > _MOST_FAILED_AUTOMATIC:
                oldest = min(self._failed_automatic, key=self._failed_automatic.__getitem__)
                del self._failed_automatic[oldest]
                self._spawn(self._delete(self._checks[oldest]))
        elif not origins.has_chosen_partners(check.metadata):
            codes = frozenset(one["code"] for one in status.get("findings", []) if one.get("fault"))
            self.failures[check.name] = FailedRun(ended, codes)

    def _drop_check(self, name: str) -> None:
        self._checks.pop(name, None)
        self._failed_automatic.pop(name, None)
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
            time_left = ended + check.kept_seconds - self._client.now()
            try:
                await asyncio.wait_for(check.seen_unfinished.wait(), time_left)
            except TimeoutError:
                break
            check.seen_unfinished.clear()
            # The watch is late, most likely. But a restore of etcd also takes a result away.
            if await Health(f"reading the check {check.name}").retry(lambda: self._is_unfinished(check)):
                ended = None
        await self._delete(check)

    async def _finish(self, check: _StoredCheck) -> None:
        """Runs a check and stores its result. Whatever goes wrong ends it, or it would load the fabric for ever."""
        began = self._now()
        try:
            status = await self._run_in_turn(check)
        except admission.Invalid as error:
            status = refusal(str(error)).but(start_time=began)
        except Exception as error:
            log.exception("cannot run the check %s", check.name)
            message = clipped(f"The operator could not run it: {error}", 1000)
            status = CheckStatus(phase="Incomplete", message=message, start_time=began)
        whole = status.but(completion_time=self._now())
        status = await off_the_loop(lambda: shorten(whole, len(str(check.spec))))
        await self._publish(check, status)
        log.info("The check %s is %s: %s", check.name, status.phase, status.message)
        check.has_failed = status.phase == "Failed"
        if check.has_failed and not origins.has_chosen_partners(check.metadata):
            self._announce(check, status)

    async def _run_in_turn(self, stored: _StoredCheck) -> CheckStatus:
        check = admission.validated(stored.metadata, stored.spec)
        groups = await self._nodes_of(check, was_accepted=stored.was_accepted)
        if not groups:
            return CheckStatus(phase="Incomplete", message="All of its nodes have gone.")
        run = CheckRun(self._agents, self._fleet, check, groups)
        status = CheckStatus(nodes=NodeCounts(selected=len(groups)))
        turn = Turn(check.name, frozenset(groups), origins.is_automatic(check.metadata))

        async def progress(message: str) -> None:
            # Nobody follows the operator's own checks, so their rounds are worth no write.
            if not (turn.is_automatic and run.rounds):
                moment = self._now() if turn.has_begun else None
                await self._publish(
                    stored, status.but(message=message, rounds=run.rounds, progress_time=moment)
                )

        try:
            with self._turns.taken(turn):
                self.scheduler.has_arrived(check.name)
                while ahead := self._turns.last_ahead_of(turn):
                    await progress(f"Waiting for the check {ahead.check}, which has some of the same nodes.")
                    await ahead.over.wait()
                turn.has_begun = True
                status = status.but(phase="Running", start_time=self._now())
                ending = await run.ending(progress)
                message = await self._write_to_nodes(check, ending, run)
            return ending.conclusion.status.but(
                message=message, start_time=status.start_time, rounds=run.rounds
            )
        finally:
            self._spawn(self._withdraw(run.tasks))
            self._fleet.changed.set()

    async def _nodes_of(self, check: Check, *, was_accepted: bool) -> dict[str, str]:
        """Gives a check's nodes, each with its value of the label `groupBy`."""
        named_nodes = dict.fromkeys(check.spec.node_names or [], "")
        if named_nodes and origins.is_automatic(check.metadata):
            # To list thousands of Nodes would take longer than the check.
            return named_nodes
        listing = Health(f"listing the nodes of {check.name}")
        groups = await listing.retry(lambda: admission.select(self._client, check.spec))
        if not was_accepted:
            admission.require_nodes(check.spec, groups)
        # A node that has gone since the check was accepted is untested, and leaves the others to be tested.
        return named_nodes | groups

    async def _write_to_nodes(self, check: Check, ending: Ending, run: CheckRun) -> str:
        """Leaves and lifts the marks, and releases the nodes. Returns the check's message with word of the marks."""
        message = ending.conclusion.status.message
        marking = await off_the_loop(
            lambda: mark_nodes(check, ending.conclusion, run.marks, run.down, ending.sure)
        )
        marks = run.marks | marking.changes
        is_automatic = origins.is_automatic(check.metadata)
        for node, outcome in ending.outcomes.items():
            # A person's check leaves nodes out for reasons of its own, as when they are busy.
            if is_automatic or outcome.has_passed or outcome.failing:
                self._fleet.note(node, outcome, is_marked=bool(marks.get(node)))
        try:
            await together(self._agents.mark(node, mark) for node, mark in marking.changes.items())
        except ClusterError as error:
            return clipped(f"{message} Not every mark could be written: {error}", 1000)
        if is_automatic:
            self._announce_marks(check, marking, run)
        try:
            await together(self._agents.release(node, self._fleet.records.get(node)) for node in run.tasks)
            run.tasks.clear()
        except ClusterError as error:
            log.warning("not every node's record of the check %s could be written: %s", check.name, error)
        return " ".join([message, *marking.sentences])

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
        for result in failed[:MOST_NAMED]:
            self._tell_of_node(check.name, result.name, result.reason)

    def _announce_marks(self, check: Check, marking: Marking, run: CheckRun) -> None:
        """Records an Event on each node that an automatic check has newly marked. Its other failures are no news."""
        for node, mark in marking.changes.items():
            if mark and node not in run.marks:
                self._tell_of_node(check.name, node, mark.code)

    def _tell_of_node(self, check: str, name: str, code: str | None) -> None:
        if node := self._fleet.find_node(name):
            message = f"The check {check} found {code}. See `kubectl gpurdma check --show {check}`."
            self._recorder.record(name, node.uid, News("CheckFailed", message))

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
        """Deletes this check, and not another of its name. It tries until the informer says that it is gone."""
        only_this = {"preconditions": {"uid": check.uid}}

        async def delete() -> None:
            try:
                async with self._slots:
                    await self._client.request("DELETE", named(CHECKS, check.name), only_this)
            except ClusterError as error:
                if self._checks.get(check.name) is check and not has_code(error, HTTPStatus.CONFLICT):
                    raise

        await Health(f"deleting the check {check.name}").retry(delete)

    def _now(self) -> datetime:
        return datetime.fromtimestamp(int(self._client.now()), UTC)
