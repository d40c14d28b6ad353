"""The operator's process: it stands by, leads, serves /metrics, /healthz and /readyz, and ends on a signal."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus

from aiohttp import web

from gpurdma import __version__
from gpurdma.controller.daemonsets.templates import AgentTemplates, read_templates
from gpurdma.controller.kopf_thread import configure_kopf_log
from gpurdma.controller.leader import Leader
from gpurdma.controller.metrics import CONTENT_TYPE, scrape
from gpurdma.controller.settings import Settings
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.credentials import SERVICE_ACCOUNT, Credentials
from gpurdma.kube.election import Election
from gpurdma.kube.health import Health
from gpurdma.kube.tasks import until_first_ends

log = logging.getLogger(__name__)

_STALLED_AFTER = 10
"""In watch timeouts. A restart harms no label, but it is no cure for a short outage either."""


class CannotListen(Exception):
    """The port for metrics and health cannot be opened."""


class Operator:
    """The process: it serves metrics and health, contends for the Lease, and runs a Leader while it holds it."""

    def __init__(self, settings: Settings, find: Callable[[], Credentials]) -> None:
        """Raises TemplateError for a bad agent template, and ClusterError if there are no credentials."""
        self._settings = settings
        self._templates = None
        if settings.agent_template:
            self._templates = AgentTemplates(settings.agent_template, read_templates(settings.agent_template))
        self._namespace = settings.namespace or _default_namespace(self._templates)
        self._client = AsyncClient(find)
        self._signalled = asyncio.Event()
        self._leader: Leader | None = None
        self._election = None
        if settings.leader_elect:
            self._election = Election(self._client, self._namespace, settings.lease_duration)
            self._client.may_write = self._election.may_write

    async def run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._signalled.set)
        configure_kopf_log()
        async with self._client, contextlib.AsyncExitStack() as stack:
            if self._settings.metrics_port:
                await stack.enter_async_context(self._serving(self._settings.metrics_port))
            log.info("gpurdma %s is watching %s", __version__, self._client.connection.server)
            if election := self._election:
                stack.push_async_callback(election.resign)
                await until_first_ends(self._stop_on_signal(), election.run(), self._take_turns(election))
            else:
                await until_first_ends(self._stop_on_signal(), self._lead())
        log.info("stopped")

    async def _stop_on_signal(self) -> None:
        """Returns after a signal, once the leader has wound down. The Lease is renewed until then."""
        await self._signalled.wait()
        log.info("stopping")
        if self._leader:
            await self._leader.wind_down()

    async def _take_turns(self, election: Election) -> None:
        while True:
            await election.won.wait()
            await until_first_ends(election.lost.wait(), self._lead())

    async def _lead(self) -> None:
        self._leader = Leader(self._client, self._settings, self._templates, self._namespace)
        try:
            await self._leader.run()
        finally:
            self._leader = None

    @contextlib.asynccontextmanager
    async def _serving(self, port: int) -> AsyncIterator[None]:
        app = web.Application()
        app.router.add_get("/metrics", self._get_metrics)
        app.router.add_get("/healthz", self._get_liveness)
        app.router.add_get("/readyz", self._get_readiness)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, self._settings.metrics_address, port).start()
            except OSError as error:
                raise CannotListen(f"cannot serve metrics on port {port}: {error.strerror}") from error
            yield
        finally:
            await runner.cleanup()

    async def _get_metrics(self, _: web.Request) -> web.Response:
        body = await scrape(self._client, self._settings, self._leader)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def _get_liveness(self, _: web.Request) -> web.Response:
        return _health_response(self._stalls())

    async def _get_readiness(self, _: web.Request) -> web.Response:
        return _health_response(self._stalls() or self._problems())

    def _liveness(self) -> list[Health]:
        healths = []
        if self._election:
            healths.append(self._election.health)
        if self._leader:
            healths += self._leader.liveness
        return healths

    def _stalls(self) -> list[str]:
        """Says what has made no progress for so long that the process should be restarted."""
        limit = _STALLED_AFTER * self._settings.watch_timeout
        stalls = [
            f"{health.activity} has not worked for {limit} s: {health.problem or 'it hangs'}"
            for health in self._liveness()
            if time.monotonic() - health.last_success > limit
        ]
        if self._leader and self._leader.cache.queue.stalled_for() > limit:
            stalls.append(f"no node has left the queue for {limit} s")
        return stalls

    def _problems(self) -> list[str]:
        """Says what does not work at this moment."""
        healths = self._liveness()
        if self._leader:
            healths += self._leader.readiness
        problems = [f"{health.activity}: {health.problem}" for health in healths if health.problem]
        if not problems and self._leader and not self._leader.sees_all():
            problems.append("the lists are not complete")
        return problems


def _health_response(problems: list[str]) -> web.Response:
    if problems:
        return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE, text="\n".join(problems) + "\n")
    return web.Response(text="ok\n")


def _default_namespace(templates: AgentTemplates | None) -> str:
    """Gives the namespace of the agents' template, or else that of our own pod."""
    if templates and templates.namespace:
        return templates.namespace
    try:
        return (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError:
        return "default"
