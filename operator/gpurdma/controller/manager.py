"""The operator's process: it stands by, leads, and ends on a signal."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Callable

from gpurdma import __version__
from gpurdma.controller.daemonsets.controller import AgentSetup
from gpurdma.controller.kopf_thread import configure_kopf_log
from gpurdma.controller.leader import Leader
from gpurdma.controller.metrics import measure
from gpurdma.controller.server import serving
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
        self._settings = settings
        self._agents = AgentSetup(settings) if settings.agent_template else None
        in_template = self._agents and self._agents.namespace
        self._namespace = settings.namespace or in_template or _own_namespace()
        self._client = AsyncClient(find)
        self._stop = asyncio.Event()
        self._leader: Leader | None = None
        self._election = None
        if settings.leader_elect:
            self._election = Election(self._client, self._namespace, settings.lease_duration)
            self._client.may_write = self._election.may_write

    async def run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)
        configure_kopf_log()
        async with self._client, contextlib.AsyncExitStack() as stack:
            if self._settings.metrics_port:
                await self._serve(stack, self._settings.metrics_port)
            log.info("gpurdma %s is watching %s", __version__, self._client.connection.server)
            if election := self._election:
                stack.push_async_callback(election.resign)
                await until_first_ends(self._stop.wait(), election.run(), self._take_turns(election))
            else:
                await until_first_ends(self._stop.wait(), self._lead())
        log.info("stopped")

    async def _serve(self, stack: contextlib.AsyncExitStack, port: int) -> None:
        server = serving(
            self._settings.metrics_address,
            port,
            lambda: measure(self._client, self._settings, self._leader),
            self._stalled,
            self._unready,
        )
        try:
            await stack.enter_async_context(server)
        except OSError as error:
            raise CannotListen(f"cannot serve metrics on port {port}: {error.strerror}") from error

    async def _take_turns(self, election: Election) -> None:
        while True:
            await election.won.wait()
            await until_first_ends(election.lost.wait(), self._lead())

    async def _lead(self) -> None:
        self._leader = Leader(self._client, self._settings, self._agents, self._namespace)
        try:
            await self._leader.run()
        finally:
            self._leader = None

    def _healths(self) -> list[Health]:
        return [
            *([self._election.health] if self._election else []),
            *(self._leader.healths if self._leader else []),
        ]

    def _stalled(self) -> list[str]:
        limit = _STALLED_AFTER * self._settings.watch_timeout
        problems = [
            f"{health.activity} has not worked for {limit} s: {health.problem or 'it hangs'}"
            for health in self._healths()
            if time.monotonic() - health.last_success > limit
        ]
        if self._leader and self._leader.cache.queue.stalled_for() > limit:
            problems.append(f"no node has left the queue for {limit} s")
        return problems

    def _unready(self) -> list[str]:
        applying = self._leader.agents.readiness if self._leader and self._leader.agents else []
        applying = applying + (self._leader.remedies.readiness if self._leader else [])
        problems = [f"{one.activity}: {one.problem}" for one in self._healths() + applying if one.problem]
        if not problems and self._leader and not self._leader.sees_all():
            problems.append("the lists are not complete")
        return self._stalled() or problems


def _own_namespace() -> str:
    try:
        return (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError:
        return "default"
