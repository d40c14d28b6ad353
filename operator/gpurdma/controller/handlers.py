"""kopf, the lean way: one event handler that only fills the Fleet. No index, annotation or finalizer.

kopf does not say when a list is whole, sends no event for what was deleted between two lists, and stops on
an expired page. It runs on an HTTP session of ours, though, and its requests show where it stands.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from http import HTTPStatus
from typing import Any, NoReturn

import aiohttp
import kopf

from gpurdma.controller.fleet import Fleet
from gpurdma.controller.lean import lean_settings, quieten_kopf
from gpurdma.controller.views import STATUS_KEYS
from gpurdma.kube.client import REPORTS
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.parsing import skimmer
from gpurdma.kube.pulse import Pulse
from gpurdma.kube.session import MANAGER, Session, watch_deadline
from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import API_VERSION, GROUP, PLURAL, VERSION

log = logging.getLogger(__name__)

_SETTLE = 0.25
"""Seconds without a listed object, after which kopf's workers have handed over the whole list."""


class ReportWatch:
    def __init__(
        self, session: Session, fleet: Fleet, seconds: int, reclaim_signals: Callable[[], None]
    ) -> None:
        self._session, self._fleet, self._seconds = session, fleet, seconds
        self._reclaim_signals = reclaim_signals
        self._unlisted: set[str] | None = None
        """While a list is under way, the known reports that it has not shown yet."""
        self._watching = False
        self._last_listed = self._last_request = 0.0
        self.pulse = Pulse("watching reports")

    @property
    def complete(self) -> bool:
        return self._watching and self._unlisted is None and self.pulse.problem is None

    async def run(self) -> NoReturn:
        quieten_kopf()
        while True:
            try:
                await self._require_crd()
                await self._run_kopf()
            except Exception as error:  # kopf ends on whatever it does not expect, and labelling must not.
                self._watching = False
                await self.pulse.back_off(error)

    async def _require_crd(self) -> None:
        """kopf looks for its resources once. Helm may start us a moment before the CRD is served."""
        served = await self._session.find(f"/apis/{API_VERSION}") or {}
        if not any(resource["name"] == PLURAL for resource in served.get("resources", [])):
            raise ClusterError(f"the CRD {PLURAL}.{GROUP} is not installed")

    async def _run_kopf(self) -> NoReturn:
        async with self._session.open_http(self._follow, loads=skimmer(STATUS_KEYS)) as http:
            registry = kopf.OperatorRegistry()

            @kopf.on.login(registry=registry)
            async def login(**_: Any) -> kopf.AiohttpSession:
                return kopf.AiohttpSession(server=self._session.server, aiohttp_session=http)

            @kopf.on.event(GROUP, VERSION, PLURAL, registry=registry)
            async def report_event(event: kopf.RawEvent, name: str | None, **_: Any) -> None:
                try:
                    self._receive(event)
                except Exception:  # kopf would drop it without a word.
                    log.exception("cannot read the report", extra={"node": name})

            # Not kopf.operator(), which on its way out cancels every task of the process.
            self._last_request = time.monotonic()
            try:
                tasks = await kopf.spawn_tasks(
                    registry=registry,
                    settings=lean_settings(self._seconds),
                    identity=MANAGER,  # type: ignore[arg-type]
                    standalone=True,
                    clusterwide=True,
                )
            finally:
                self._reclaim_signals()
            try:
                await self._attend(tasks)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _attend(self, tasks: Collection[asyncio.Task[Any]]) -> NoReturn:
        while True:
            pause = 1 if self.complete else _SETTLE / 2
            done, _ = await asyncio.wait(tasks, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
            if done or time.monotonic() - self._last_request > 2 * watch_deadline(self._seconds) + 30:
                causes = [task.exception() for task in done if not task.cancelled()]
                cause = next((repr(one.__cause__ or one) for one in causes if one), "it sends no request")
                raise ClusterError(f"kopf has stopped: {clipped(cause, 500)}")
            if (
                self._watching
                and self._unlisted is not None
                and time.monotonic() - self._last_listed > _SETTLE
            ):
                for name in self._unlisted:
                    self._fleet.doubt(name)
                self._unlisted = None

    def _receive(self, event: kopf.RawEvent) -> None:
        report: Any = event["object"]
        name = report["metadata"]["name"]
        if event["type"] is None:
            self._last_listed = time.monotonic()
        if self._unlisted is not None:
            self._unlisted.discard(name)
        if event["type"] != "DELETED":
            self._fleet.offer_report(report)
        elif (known := self._fleet.reports.get(name)) and known.uid == report["metadata"]["uid"]:
            self._fleet.drop_report(name)

    async def _follow(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if not request.url.path.endswith(REPORTS):
            return await send(request)
        self._last_request = time.monotonic()
        is_watch = "watch" in request.url.query
        if not is_watch and "continue" not in request.url.query:
            self._watching, self._unlisted = False, set(self._fleet.reports)
        try:
            response = await send(request)
        except (aiohttp.ClientError, OSError) as error:
            self.pulse.fail(error)
            raise
        if response.status != HTTPStatus.OK:
            self.pulse.fail(f"the server answered {response.status} {response.reason}")
        elif is_watch:
            if not self._watching:
                self._watching, self._last_listed = True, time.monotonic()
            self.pulse.succeed()
        if response.status == HTTPStatus.UNAUTHORIZED:
            # The session has renewed its credentials. kopf would close it, and then find no other.
            response.close()
            raise aiohttp.ClientConnectionError("the credentials were refused")
        return response
