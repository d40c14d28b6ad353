"""The life of each GpuRdmaCheck: it waits for its nodes, runs, marks them, and is deleted when its time is up.

A check has no finalizer. A task that no running check owns is withdrawn whenever it is seen, and an agent drops one
whose next step does not come. So nothing is left by a check that is deleted, even while no operator runs.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from datetime import UTC, datetime
from typing import NamedTuple, NoReturn, TypeVar

from pydantic import ValidationError

from gpurdma.check.blame import Conclusion, refusal
from gpurdma.check.marks import mark_nodes
from gpurdma.check.runner.agents import Agents
from gpurdma.check.runner.run import Run
from gpurdma.check.shortening import shorten
from gpurdma.controller.handlers import Memo
from gpurdma.controller.kopf_thread import require_crd, run_kopf
from gpurdma.kube.api import CHECKS, METADATA_LIST, NODES, Json, is_conflict, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.events import News, Recorder, reference
from gpurdma.kube.health import Health
from gpurdma.kube.heartbeat import seconds
from gpurdma.kube.placement import has_labels
from gpurdma.model.check import MOST_NAMED, MOST_NODES, Check, CheckStatus, NodeCounts
from gpurdma.model.expectations import KEYS
from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import API_VERSION, CHECK_KIND, CHECK_PLURAL

log = logging.getLogger(__name__)

T = TypeVar("T")


class _Gone(Exception):
    """The check was deleted."""


class _Invalid(Exception):
    """The check cannot be run, for the reason given."""


class FailedRun(NamedTuple):
    """What the metrics tell of a check that failed."""

    check: str
    ended: float
    codes: frozenset[str]


class CheckController:
    """Has one task for each check that exists, for one term of office."""

    def __init__(
        self,
        client: AsyncClient,
        node_uid: Callable[[str], str | None],
        recorder: Recorder,
        watch_timeout: int,
    ) -> None:
        self._client, self._agents, self._watch_timeout = client, Agents(client), watch_timeout
        self._node_uid = node_uid
        self._recorder = recorder
        self._lives: dict[str, asyncio.Task[None]] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._line: dict[str, tuple[str, frozenset[str]]] = {}
        """The name and the nodes of each check that runs or waits, in the order in which they came."""
        self._line_moved = asyncio.Event()
        self._runs: dict[str, Run] = {}
        self._ended = False
        self.failures: dict[str, FailedRun] = {}
        """The stored checks that failed, by their UIDs."""

    async def run(self) -> NoReturn:
        health = Health("watching checks")

        def receive(change: str | None, check: Json) -> None:
            health.succeed()
            self._see_check(change, check)

        try:
            while True:
                memo = Memo(self._client, self._watch_timeout, asyncio.get_running_loop(), receive)
                try:
                    await require_crd(self._client, CHECK_PLURAL)
                    await run_kopf(CHECK_PLURAL, memo)
                except ClusterError as error:
                    await health.back_off(error)
        finally:
            self._ended = True
            for task in self._chores:
                task.cancel()

    def _see_check(self, change: str | None, check: Json) -> None:
        uid = check["metadata"]["uid"]
        if change == "DELETED" or check["metadata"].get("deletionTimestamp"):
            self.failures.pop(uid, None)
            if life := self._lives.pop(uid, None):
                life.cancel()
            return
        status = check.get("status") or {}
        ended = seconds(status.get("completionTime"))
        if ended and status.get("phase") == "Failed":
            codes = frozenset(one["code"] for one in status.get("findings") or () if one.get("fault"))
            self.failures[uid] = FailedRun(check["metadata"]["name"], ended, codes)
        if uid not in self._lives:
            self._lives[uid] = self._spawn(self._live(check["metadata"], check["spec"], ended))

    def see_report(self, change: str | None, report: Json) -> None:
        self._agents.hear(report)
        node, task = report["metadata"]["name"], (report.get("spec") or {}).get("check")
        if task and change != "DELETED" and not any(node in run.tasks for run in self._runs.values()):
            self._spawn(self._withdraw([(node, task["id"])]))

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        if self._ended:
            task.cancel()
        return task

    async def _withdraw(self, tasks: Iterable[tuple[str, str]]) -> None:
        outcomes = await asyncio.gather(
            *(self._agents.withdraw(*task) for task in tasks), return_exceptions=True
        )
        if errors := [outcome for outcome in outcomes if outcome]:
            log.warning("%d tasks of a check could not be withdrawn: %s", len(errors), errors[0])

    async def _live(self, metadata: Json, spec: Json, ended: float | None) -> None:
        with contextlib.suppress(_Gone):
            if ended is None:
                await self._finish(metadata, spec)
                ended = self._client.now()
            await asyncio.sleep(ended + spec["ttlSecondsAfterFinished"] - self._client.now())
            await _insist(f"deleting the check {metadata['name']}", lambda: self._delete(metadata))
        # The watch may have missed its deletion.
        self.failures.pop(metadata["uid"], None)

    async def _finish(self, metadata: Json, spec: Json) -> None:
        """Whatever goes wrong ends the check. To try again would load the fabric without end."""
        name, began = metadata["name"], self._now()
        try:
            status = await self._run(_validated(metadata, spec))
        except _Invalid as error:
            status = refusal(str(error)).but(start_time=began)
        except _Gone:
            raise
        except Exception as error:
            log.warning(
                "cannot run the check %s: %s", name, error, exc_info=not isinstance(error, ClusterError)
            )
            message = clipped(f"The operator could not run it: {error}", 1000)
            status = CheckStatus(phase="Incomplete", message=message, start_time=began)
        status = shorten(status.but(completion_time=self._now()), len(str(spec)))
        await _insist(f"ending the check {name}", lambda: self._publish(metadata, status))
        log.info("The check %s is %s: %s", name, status.phase, status.message)
        if status.phase == "Failed":
            self._announce(metadata, status)

    def _announce(self, metadata: Json, status: CheckStatus) -> None:
        """Records an Event on a check that failed, and on the nodes that failed in it."""
        faults = [finding for finding in status.findings if finding.fault]
        causes = " ".join(f"{finding.code}: {finding.message}" for finding in faults)
        subject = reference(API_VERSION, CHECK_KIND, metadata)
        self._recorder.record_on(subject, News("CheckFailed", f"{status.message} {causes}"))
        failed = [result for result in status.results if result.result == "Failed"]
        for result in failed[:MOST_NAMED]:
            if uid := self._node_uid(result.name):
                name = metadata["name"]
                message = (
                    f"The check {name} found {result.reason}. See `kubectl gpurdma check --show {name}`."
                )
                self._recorder.record(result.name, uid, "CheckFailed", message)

    async def _run(self, check: Check) -> CheckStatus:
        groups = await _insist(f"listing the nodes of {check.name}", lambda: self._select(check))
        uid = check.metadata["uid"]
        status = CheckStatus(nodes=NodeCounts(selected=len(groups)))
        run = Run(self._agents, check, groups)

        async def progress(message: str) -> None:
            await self._publish(check.metadata, status.but(message=message, rounds=run.rounds))

        self._line[uid] = check.name, frozenset(groups)
        try:
            while ahead := self._ahead_of(uid):
                moved = self._line_moved
                await progress(f"Waiting for the check {ahead}, which has some of the same nodes.")
                await moved.wait()
            self._runs[uid], status = run, status.but(phase="Running", start_time=self._now())
            conclusion = await run.conclusion(progress)
            message = await self._mark(check, conclusion, run)
            return conclusion.status.but(message=message, start_time=status.start_time, rounds=run.rounds)
        finally:
            del self._line[uid]
            self._runs.pop(uid, None)
            self._spawn(self._withdraw(run.tasks.items()))
            self._line_moved.set()
            self._line_moved = asyncio.Event()

    def _ahead_of(self, uid: str) -> str | None:
        for other, (name, nodes) in self._line.items():
            if other == uid:
                break
            if not nodes.isdisjoint(self._line[uid][1]):
                return name
        return None

    async def _select(self, check: Check) -> dict[str, str]:
        spec, groups = check.spec, {}
        wanted, selector = set(spec.node_names or ()), spec.node_selector and spec.node_selector.to_json()
        async for page in self._client.pages(NODES, accept=METADATA_LIST):
            for node in page.get("items") or ():
                name, labels = node["metadata"]["name"], node["metadata"].get("labels") or {}
                if has_labels(selector, labels) if selector else name in wanted:
                    groups[name] = labels.get(spec.group_by, "")
        if unknown := sorted(wanted - groups.keys()):
            raise _Invalid(f"There is no node named {', '.join(unknown[:MOST_NAMED])}.")
        if not 0 < len(groups) <= MOST_NODES:
            raise _Invalid(f"The selector matches {f'over {MOST_NODES} nodes' if groups else 'no node'}.")
        if spec.group_by and not any(groups.values()):
            raise _Invalid(f"None of the nodes has the label {spec.group_by}, which groupBy names.")
        return groups

    async def _mark(self, check: Check, conclusion: Conclusion, run: Run) -> str:
        """Leaves and lifts the marks, and returns the check's message with word of them."""
        marking = mark_nodes(check, conclusion, run.marks, run.down)
        await asyncio.gather(*(self._agents.mark(node, mark) for node, mark in marking.changes.items()))
        return " ".join([conclusion.status.message, *marking.sentences])

    async def _publish(self, metadata: Json, status: CheckStatus) -> None:
        change: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": metadata["uid"]},
            {"op": "add", "path": "/status", "value": status.to_json()},
        ]
        if await self._agents.request("PATCH", f"{named(CHECKS, metadata['name'])}/status", change) is None:
            raise _Gone

    async def _delete(self, metadata: Json) -> None:
        only_this = {"preconditions": {"uid": metadata["uid"]}}
        try:
            await self._agents.request("DELETE", named(CHECKS, metadata["name"]), only_this)
        except ClusterError as error:
            if not is_conflict(error):
                raise

    def _now(self) -> datetime:
        return datetime.fromtimestamp(int(self._client.now()), UTC)


async def _insist(activity: str, attempt: Callable[[], Awaitable[T]]) -> T:
    health = Health(activity)
    while True:
        try:
            return await attempt()
        except ClusterError as error:
            await health.back_off(error)


def _validated(metadata: Json, spec: Json) -> Check:
    try:
        check = Check.model_validate({"metadata": metadata, "spec": spec})
    except ValidationError as error:
        first = error.errors()[0]
        raise _Invalid(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
    if unknown := sorted((spec.get("expect") or {}).keys() - set(KEYS)):
        raise _Invalid(f"{unknown[0]!r} is no expectation. Those are {', '.join(KEYS)}.")
    if check.spec.mode == "reach" and check.spec.expect and check.spec.expect.bandwidth_gbps:
        raise _Invalid("The mode reach times nothing, so it cannot hold a node to bandwidthGbps.")
    return check
