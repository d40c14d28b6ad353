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
from gpurdma.controller.labels.silence import Silence
from gpurdma.controller.labels.transitions import Announced, news_of
from gpurdma.controller.labels.views import NodeView, ReportView
from gpurdma.controller.settings import Settings
from gpurdma.kube.api import MERGE_PATCH, METADATA, NODES, REPORTS, ApiError, Json, is_conflict, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.connection import backoff
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.events import News, Recorder
from gpurdma.kube.health import Health
from gpurdma.model.labels import driver_is_changing
from gpurdma.model.vocabulary import DRIVER_CHANGING, STALE

log = logging.getLogger(__name__)

WORKERS = 16
_METADATA = f"{METADATA},application/json"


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
        self._client, self._cache, self._recorder, self._settings = client, cache, recorder, settings
        self._sees_all = sees_all
        self._announced: dict[str, Announced] = {}
        self._health = Health("labelling")
        self.silence = Silence(settings.stale_after, time.monotonic())
        self._wanted: set[str] | None = None
        self.patches = 0
        self.followers: list[Callable[[str], None]] = []
        """Each is told a node's name after a look at it."""

    def should_have_agent(self, name: str) -> bool:
        """Whether an agent should be running on the node. Where we cannot tell, one should."""
        return self._wanted is None or name in self._wanted

    def verdict(self, name: str, report: ReportView | None) -> EffectiveVerdict:
        """The verdict that this report gives a cached node."""
        now = time.monotonic()
        counts = self.silence.counts(now, should_run=self.should_have_agent(name)) and self._sees_all()
        return effective_verdict(self._cache.nodes[name], report, self._settings, now, silence_counts=counts)

    def labelled_verdict(self, name: str) -> EffectiveVerdict | None:
        """The verdict of a cached node, or None until its labels agree. What follows this lasts as labels do."""
        node = self._cache.nodes[name]
        verdict = self.verdict(name, self._cache.reports.get(name))
        return verdict if verdict.labels == node.labels else None

    async def work(self) -> NoReturn:
        while True:
            name = await self._cache.queue.take()
            try:
                await self._reconcile(name)
            except ClusterError as error:
                self._cache.queue.finish(name, failed=True)
                # After a conflict the watch is about to bring what we missed.
                if not is_conflict(error):
                    self._health.fail(f"{name}: {error}")
                    await asyncio.sleep(backoff(2, error))
            except Exception:  # One node's oddity must not stop the others.
                log.exception("cannot reconcile the node", extra={"node": name})
                self._cache.queue.finish(name, failed=True)
            else:
                self._cache.queue.finish(name, failed=False)
                for follower in self.followers:
                    follower(name)

    async def listen_for_silence(
        self, wanted_nodes: Callable[[], set[str] | None], tell: Callable[[News], None]
    ) -> NoReturn:
        """Queues the nodes whose agents are overdue. `wanted_nodes` gives those on which an agent should run."""
        stale_after = self._settings.stale_after
        while True:
            now, reports = time.monotonic(), list(self._cache.reporting())
            self._wanted = wanted_nodes()
            heard_at = [
                report.heard_at
                for name, report in reports
                if report.heard_at is not None
                and report.reason not in (STALE, DRIVER_CHANGING)
                and self.should_have_agent(name)
                and not self._cache.nodes[name].driver_changing
            ]
            if news := self.silence.observe(heard_at if self._sees_all() else None, now):
                tell(news)
            for name, report in reports:
                should_run = self.should_have_agent(name)
                if is_overdue(report, stale_after, now) and self.silence.counts(now, should_run=should_run):
                    self._cache.queue.add(name)
            await asyncio.sleep(min(stale_after / 20, 5))

    async def _reconcile(self, name: str) -> None:
        cache = self._cache
        if name in cache.invalid:
            await self._read_report(name)
        vanished = cache.just_vanished(name)
        if (node := cache.nodes.get(name)) is None:
            self._announced.pop(name, None)
            return
        if vanished and self._decide(name, vanished).patch is None:
            return
        report = cache.reports.get(name)
        decision = self._decide(name, report)
        if node.starting_since is not None and not decision.timed_out:
            cache.queue.add_after(
                name, node.starting_since + self._settings.startup_timeout - time.monotonic()
            )
        if report is None and (decision.patch or decision.timed_out):
            # That we know of no report proves nothing. Only the server can say that there is none.
            if not self._sees_all():
                cache.queue.postpone(name, 1)
                return
            if await self._read_report(name):
                return
        unmarked = None
        if report and decision.verdict.mark:
            current = await self._read_report(name)
            # The answer has also told us the server's time, and so may have changed the report's age.
            if not current or cache.reports[name] != report:
                cache.queue.add(name)
                return
            unmarked = await self._mark(current, decision.verdict)
        if decision.patch and not await self._patch(name, node, decision.patch, decision):
            return
        if report or name in self._announced or decision.timed_out:
            self._announce(name, node, decision)
        if unmarked:
            raise unmarked

    def _decide(self, name: str, report: ReportView | None) -> Decision:
        return decide(self._cache.nodes[name], self.verdict(name, report), self._settings, time.monotonic())

    async def _read_report(self, name: str) -> Json | None:
        before = self._cache.reports.get(name)
        report = await self._client.find(named(REPORTS, name))
        if self._cache.reports.get(name) is not before:
            raise ApiError(HTTPStatus.CONFLICT, "the report changed while it was read")
        self._cache.invalid.discard(name)
        if report:
            self._cache.put_report(report)
        elif before:
            self._cache.drop_report(name)
        return report

    async def _mark(self, report: Json, verdict: EffectiveVerdict) -> ClusterError | None:
        """A failure other than a conflict is returned, as the labels must go all the same."""
        patch = {
            "metadata": {"resourceVersion": report["metadata"]["resourceVersion"]},
            "status": lapsed_status(report, verdict, datetime.fromtimestamp(self._client.now(), UTC)),
        }
        name = report["metadata"]["name"]
        path = f"{named(REPORTS, name)}/status"
        try:
            if verdict.reason == DRIVER_CHANGING:
                await self._confirm_driver_change(name)
            self._cache.offer_report(
                await self._client.request("PATCH", path, patch, content_type=MERGE_PATCH)
            )
        except ClusterError as error:
            if is_conflict(error):
                raise
            return error
        return None

    async def _confirm_driver_change(self, name: str) -> None:
        """The watch on Nodes may lag. Asked after the report was read, this shows that it predates the end."""
        node = await self._client.request("GET", named(NODES, name), accept=_METADATA)
        if not driver_is_changing(node["metadata"].get("labels") or {}):
            raise ApiError(HTTPStatus.CONFLICT, "the driver change has ended")

    async def _patch(self, name: str, node: NodeView, patch: Json, decision: Decision) -> bool:
        """False if the Node is gone."""
        path, verdict, lift = named(NODES, name), decision.verdict, decision.lift_taint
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
        self._health.succeed()
        if self._cache.nodes.get(name) is node:
            # Until the watch shows our write, another look would decide on the past and meet a conflict.
            written = replace(node, version=answer["metadata"]["resourceVersion"], labels=verdict.labels)
            self._cache.nodes[name] = replace(written, starting_since=None) if lift else written
        fields = {"node": name, "path": verdict.path, "reason": verdict.reason}
        log.info("wrote the labels and lifted the taint" if lift else "wrote the labels", extra=fields)
        return True

    def _announce(self, name: str, node: NodeView, decision: Decision) -> None:
        news, self._announced[name] = news_of(node, decision, self._announced.get(name))
        for item in news:
            self._recorder.record(name, node.uid, item.reason, item.message, warning=item.warning)
