"""Carries decisions out. Each write names the version that it was decided on, and fails on any other."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NoReturn

from gpurdma.controller.labels.cache import Cache
from gpurdma.controller.labels.decision import (
    Decision,
    EffectiveVerdict,
    decide,
    effective_verdict,
    is_overdue,
    lapsed_status,
    lifting,
)
from gpurdma.controller.labels.silence import SilenceGuard
from gpurdma.controller.labels.transitions import Announced, news_of
from gpurdma.controller.labels.views import NodeView, ReportView
from gpurdma.controller.settings import Settings
from gpurdma.kube.api import JSON, MERGE_PATCH, METADATA, NODES, REPORTS, ApiError, Json, is_conflict, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.events import News, Recorder
from gpurdma.model.labels import driver_is_changing
from gpurdma.model.vocabulary import DRIVER_CHANGING, STALE

log = logging.getLogger(__name__)

WORKERS = 16
_METADATA = f"{METADATA},{JSON}"


class Reconciler:
    """Takes nodes from the queue, and brings each one's labels and taint in line with its report."""

    def __init__(
        self,
        client: AsyncClient,
        cache: Cache,
        recorder: Recorder,
        settings: Settings,
        sees_all: Callable[[], bool],
    ) -> None:
        self._client = client
        self._recorder = recorder
        self._settings = settings
        self.cache = cache
        self.sees_all = sees_all
        self._announced: dict[str, Announced] = {}
        self.silence = SilenceGuard(settings.stale_after, time.monotonic())
        self._wanted: set[str] | None = None
        self.patches = 0
        self.followers: list[Callable[[str], None]] = []
        """Each is told a node's name after a look at it."""

    def should_have_agent(self, name: str) -> bool:
        """Tells whether an agent should be running on the node. Where we cannot tell, one should."""
        return self._wanted is None or name in self._wanted

    def verdict(self, name: str, report: ReportView | None) -> EffectiveVerdict:
        """Gives the verdict that this report means for a cached node."""
        now = time.monotonic()
        counts = self.silence.counts(now, should_run=self.should_have_agent(name)) and self.sees_all()
        return effective_verdict(self.cache.nodes[name], report, self._settings, now, silence_counts=counts)

    def labelled_verdict(self, name: str) -> EffectiveVerdict | None:
        """Gives a cached node's verdict, or None until its labels agree. What follows this lasts as labels do."""
        node = self.cache.nodes[name]
        verdict = self.verdict(name, self.cache.reports.get(name))
        return verdict if verdict.labels == node.labels else None

    async def run(self) -> None:
        await self.cache.queue.run(self._look_at, WORKERS)

    async def listen_for_silence(
        self, wanted_nodes: Callable[[], set[str] | None], tell: Callable[[News], None]
    ) -> NoReturn:
        """Queues the nodes whose agents are overdue. `wanted_nodes` gives those on which an agent should run."""
        stale_after = self._settings.stale_after
        while True:
            now = time.monotonic()
            reports = list(self.cache.reporting())
            self._wanted = wanted_nodes()
            heard_at = [
                report.heard_at
                for name, report in reports
                if report.heard_at is not None
                and report.reason not in (STALE, DRIVER_CHANGING)
                and self.should_have_agent(name)
                and not self.cache.nodes[name].driver_changing
            ]
            if news := self.silence.observe(heard_at if self.sees_all() else None, now):
                tell(news)
            for name, report in reports:
                should_run = self.should_have_agent(name)
                if is_overdue(report, stale_after, now) and self.silence.counts(now, should_run=should_run):
                    self.cache.queue.add(name)
            await asyncio.sleep(min(stale_after / 20, 5))

    async def _look_at(self, name: str) -> None:
        await self._reconcile(name)
        for follower in self.followers:
            follower(name)

    async def _reconcile(self, name: str) -> None:
        """Brings one node in line. Where a report says more than it may, that is put right first."""
        cache = self.cache
        if name in cache.invalid:
            await self._read_report(name)
        vanished = cache.just_vanished(name)
        node = cache.nodes.get(name)
        if node is None:
            self._announced.pop(name, None)
            return
        if vanished and self._decide(name, vanished).patch is None:
            return
        report = cache.reports.get(name)
        decision = self._decide(name, report)
        if node.starting_since is not None and not decision.timed_out:
            deadline = node.starting_since + self._settings.startup_timeout
            cache.queue.add_after(name, deadline - time.monotonic())
        if report is None and (decision.patch or decision.timed_out):
            # That we know of no report proves nothing. Only the server can say that there is none.
            if not self.sees_all():
                cache.queue.postpone(name, 1)
                return
            if await self._read_report(name):
                return
        marking_error = None
        if report and decision.verdict.mark:
            current = await self._read_report(name)
            # The answer has also told us the server's time, and so may have changed the report's age.
            if not current or cache.reports[name] != report:
                cache.queue.add(name)
                return
            marking_error = await self._mark(current, decision.verdict)
        if decision.patch and not await self._patch(name, node, decision.patch, decision):
            return
        if report or name in self._announced or decision.timed_out:
            self._announce(name, node, decision)
        if marking_error:
            raise marking_error

    def _decide(self, name: str, report: ReportView | None) -> Decision:
        return decide(self.cache.nodes[name], self.verdict(name, report), self._settings, time.monotonic())

    async def _read_report(self, name: str) -> Json | None:
        """Reads a report from the server into the cache."""
        before = self.cache.reports.get(name)
        report = await self._client.find(named(REPORTS, name))
        if self.cache.reports.get(name) is not before:
            raise ApiError(HTTPStatus.CONFLICT, "the report changed while it was read")
        self.cache.invalid.discard(name)
        if report:
            self.cache.put_report(report)
        elif before:
            self.cache.drop_report(name)
        return report

    async def _mark(self, report: Json, verdict: EffectiveVerdict) -> ClusterError | None:
        """Withdraws the verdict in the report. Returns any failure but a conflict, as the labels must still go."""
        patch = {
            "metadata": {"resourceVersion": report["metadata"]["resourceVersion"]},
            "status": lapsed_status(report, verdict, datetime.fromtimestamp(self._client.now(), UTC)),
        }
        name = report["metadata"]["name"]
        path = f"{named(REPORTS, name)}/status"
        try:
            if verdict.reason == DRIVER_CHANGING:
                await self._confirm_driver_change(name)
            marked = await self._client.request("PATCH", path, patch, content_type=MERGE_PATCH)
            self.cache.offer_report(marked)
        except ClusterError as error:
            if is_conflict(error):
                raise
            return error
        return None

    async def _confirm_driver_change(self, name: str) -> None:
        """Raises a conflict unless the driver is still being changed, as the watch on Nodes may lag.

        Asked after the report was read, this shows that the report is from before the change's end.
        """
        node = await self._client.request("GET", named(NODES, name), accept=_METADATA)
        if not driver_is_changing(node["metadata"].get("labels") or {}):
            raise ApiError(HTTPStatus.CONFLICT, "the driver change has ended")

    async def _patch(self, name: str, node: NodeView, patch: Json, decision: Decision) -> bool:
        """Writes the labels and lifts the taint. Returns False if the Node is gone."""
        path = named(NODES, name)
        verdict = decision.verdict
        lift = decision.lift_taint
        try:
            if lift:
                patch = patch | lifting(await self._client.get(path), self._settings.startup_taint)
            answer = await self._client.request(
                "PATCH", path, patch, content_type=MERGE_PATCH, accept=_METADATA
            )
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return False
        self.patches += 1
        if self.cache.nodes.get(name) is node:
            # Until the watch shows our write, another look would decide on the past and meet a conflict.
            written = replace(node, version=answer["metadata"]["resourceVersion"], labels=verdict.labels)
            self.cache.nodes[name] = replace(written, starting_since=None) if lift else written
        fields = {"node": name, "path": verdict.path, "reason": verdict.reason}
        log.info("wrote the labels and lifted the taint" if lift else "wrote the labels", extra=fields)
        return True

    def _announce(self, name: str, node: NodeView, decision: Decision) -> None:
        news, announced = news_of(node, decision, self._announced.get(name))
        self._announced[name] = announced
        for item in news:
            self._recorder.record(name, node.uid, item)
