"""/metrics, /healthz and /readyz."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from http import HTTPStatus

from aiohttp import web
from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import Metric

Check = Callable[[], list[str]]
"""Returns what is wrong."""


@dataclass(frozen=True)
class _Snapshot:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


@contextlib.asynccontextmanager
async def serving(
    address: str | None, port: int, measure: Callable[[], Iterable[Metric]], live: Check, ready: Check
) -> AsyncIterator[None]:
    async def metrics(_: web.Request) -> web.Response:
        snapshot = _Snapshot([*measure(), *PROCESS_COLLECTOR.collect()])
        # Ten thousand series take long enough to delay a label.
        body = await asyncio.to_thread(generate_latest, snapshot)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def health(request: web.Request) -> web.Response:
        problems = live() if request.path == "/healthz" else ready()
        status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
        return web.Response(status=status, text="\n".join(problems or ["ok"]) + "\n")

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", health), web.get("/readyz", health)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, address, port).start()
        yield
    finally:
        await runner.cleanup()
