"""kopf, the lean way: one event handler that only fills the Cache. No index, annotation or finalizer.

kopf does not say when a list is whole, sends no event for what was deleted between two lists, and stops on
an expired page. It runs on an HTTP session of ours, though: its requests show where it stands, and the
pages of its lists pass through our hands.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from http import HTTPStatus
from typing import Any, NoReturn

import aiohttp
import kopf

from gpurdma.controller.labels.cache import Cache, is_older
from gpurdma.controller.labels.views import STATUS_KEYS
from gpurdma.controller.lean import lean_settings, quieten_kopf
from gpurdma.kube.async_client import MANAGER, AsyncClient, watch_deadline
from gpurdma.kube.client import REPORTS
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.health import Health
from gpurdma.kube.parsing import skimmer
from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import API_VERSION, GROUP, KIND, PLURAL, VERSION

log = logging.getLogger(__name__)

_skim = skimmer(STATUS_KEYS)


class ReportWatch:
    def __init__(
        self, client: AsyncClient, cache: Cache, seconds: int, reclaim_signals: Callable[[], None]
    ) -> None:
        self._client, self._cache, self._seconds = client, cache, seconds
        self._reclaim_signals = reclaim_signals
        self._listed: set[str] = set()
        """The names that the list under way has shown."""
        self._list_version = ""
        self._watching = False
        self._last_request = 0.0
        self.health = Health("watching reports")

    @property
    def complete(self) -> bool:
        return self._watching and self.health.problem is None

    async def run(self) -> NoReturn:
        quieten_kopf()
        while True:
            try:
                await self._require_crd()
                await self._run_kopf()
            except Exception as error:  # kopf ends on whatever it does not expect, and labelling must not.
                self._watching = False
                await self.health.back_off(error)

    async def _require_crd(self) -> None:
        """kopf looks for its resources once. Helm may start us a moment before the CRD is served."""
        served = await self._client.find(f"/apis/{API_VERSION}") or {}
        if not any(resource["name"] == PLURAL for resource in served.get("resources", [])):
            raise ClusterError(f"the CRD {PLURAL}.{GROUP} is not installed")

    async def _run_kopf(self) -> NoReturn:
        async with self._client.open_http(self._follow, loads=self._take_page) as http:
            registry = kopf.OperatorRegistry()

            @kopf.on.login(registry=registry)
            async def login(**_: Any) -> kopf.AiohttpSession:
                return kopf.AiohttpSession(server=self._client.server, aiohttp_session=http)

            @kopf.on.event(GROUP, VERSION, PLURAL, registry=registry)
            async def report_event(event: kopf.RawEvent, **_: Any) -> None:
                self._receive(event["type"], event["object"])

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
            done, _ = await asyncio.wait(tasks, timeout=1, return_when=asyncio.FIRST_COMPLETED)
            if done or time.monotonic() - self._last_request > 2 * watch_deadline(self._seconds) + 30:
                causes = [task.exception() for task in done if not task.cancelled()]
                cause = next((repr(one.__cause__ or one) for one in causes if one), "it sends no request")
                raise ClusterError(f"kopf has stopped: {clipped(cause, 500)}")

    def _take_page(self, text: str) -> Any:
        """kopf gets each page emptied. Its work for an event costs several times ours, and adds nothing here."""
        answer = _skim(text)
        if isinstance(answer, dict) and answer.get("kind") == f"{KIND}List":
            self._list_version = answer["metadata"]["resourceVersion"]
            for report in answer.pop("items", None) or []:
                self._receive(None, report)
        return answer

    def _receive(self, change: str | None, report: Any) -> None:
        """`change` is None for a listed report."""
        name = report["metadata"]["name"]
        try:
            if change is None:
                self._listed.add(name)
                self._cache.offer_report(report)
            elif is_older(report["metadata"]["resourceVersion"], self._list_version):
                # From the watch before the list, held up in kopf's queue. The report may be gone since.
                self._cache.doubt(name)
            elif change != "DELETED":
                self._cache.offer_report(report)
            elif (known := self._cache.reports.get(name)) and known.uid == report["metadata"]["uid"]:
                self._cache.drop_report(name)
        except Exception:  # It must not end the list, and kopf would drop it without a word.
            log.exception("cannot read the report", extra={"node": name})

    def _end_list(self) -> None:
        for name in self._cache.reports.keys() - self._listed:
            self._cache.doubt(name)
        self._watching, self._listed = True, set()

    async def _follow(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if not request.url.path.endswith(REPORTS):
            return await send(request)
        self._last_request = time.monotonic()
        is_watch = "watch" in request.url.query
        if not is_watch and "continue" not in request.url.query:
            self._watching, self._listed = False, set()
        try:
            response = await send(request)
        except (aiohttp.ClientError, OSError) as error:
            self.health.fail(error)
            raise
        if response.status != HTTPStatus.OK:
            self.health.fail(f"the server answered {response.status} {response.reason}")
        elif is_watch:
            if not self._watching:
                self._end_list()
            self.health.succeed()
        if response.status == HTTPStatus.UNAUTHORIZED:
            # The session has renewed its credentials. kopf would close it, and then find no other.
            response.close()
            raise aiohttp.ClientConnectionError("the credentials were refused")
        return response
