"""How a check talks to agents: it writes a task into a node's report, and waits for the answer there."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from http import HTTPStatus

from gpurdma.kube.api import JSON_PATCH, MERGE_PATCH, METADATA, REPORTS, Json, has_code, is_transient, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.connection import backoff
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.task import FailedCheck

_AT_ONCE = 16
_LOOK_SECONDS = 20
"""A watch can have a gap, so a report that is long awaited is also read."""


class Absent(Exception):
    """A node takes no further part. The message says why, as the rest of a sentence."""


class Agents:
    """The requests of all checks. They share one limit, so that labels are not held up behind them."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._listeners: dict[str, Callable[[Json], None]] = {}

    def hear(self, report: Json) -> None:
        if listener := self._listeners.get(report["metadata"]["name"]):
            listener(report)

    async def request(self, method: str, path: str, body: Json | list[Json] | None = None) -> Json | None:
        """None if the object is gone, or a JSON patch's test fails. It waits for a server that is away."""
        kind = (
            JSON_PATCH if isinstance(body, list) else MERGE_PATCH if method == "PATCH" else "application/json"
        )
        accept = "application/json" if method == "GET" else f"{METADATA},application/json"
        failures = 0
        while True:
            try:
                async with self._room:
                    return await self._client.request(method, path, body, content_type=kind, accept=accept)
            except ClusterError as error:
                test_failed = kind == JSON_PATCH and has_code(error, HTTPStatus.UNPROCESSABLE_ENTITY)
                if has_code(error, HTTPStatus.NOT_FOUND) or (test_failed and "is invalid" not in str(error)):
                    return None
                if not (is_transient(error) or has_code(error, HTTPStatus.UNAUTHORIZED)):
                    raise
                await asyncio.sleep(backoff(failures := failures + 1, error))

    async def read(self, node: str) -> Json | None:
        return await self.request("GET", named(REPORTS, node))

    async def write(self, node: str, spec: Json) -> bool:
        return await self.request("PATCH", named(REPORTS, node), {"spec": spec}) is not None

    async def mark(self, node: str, mark: FailedCheck | None) -> None:
        """Replaces the node's mark, or lifts it. A merge patch would keep keys of the one before."""
        if mark is None:
            await self.write(node, {"failedCheck": None})
            return
        replacement: list[Json] = [{"op": "add", "path": "/spec/failedCheck", "value": mark.to_json()}]
        await self.request("PATCH", named(REPORTS, node), replacement)

    async def withdraw(self, node: str, task: str) -> None:
        """Only that task: the node may have been given another meanwhile."""
        removal: list[Json] = [
            {"op": "test", "path": "/spec/check/id", "value": task},
            {"op": "remove", "path": "/spec/check"},
        ]
        await self.request("PATCH", named(REPORTS, node), removal)

    async def ask(
        self, node: str, spec: Json | None, done: Callable[[Json], bool], seconds: float
    ) -> Json | None:
        """Writes `spec`, and gives the first report that is `done`, or None after `seconds`."""
        answered: asyncio.Future[Json] = asyncio.get_running_loop().create_future()

        def listen(report: Json) -> None:
            if not answered.done() and done(report):
                answered.set_result(report)

        self._listeners[node] = listen
        try:
            if spec and not await self.write(node, spec):
                raise Absent("its report was deleted in the middle")
            deadline, look = time.monotonic() + seconds, spec is None
            while not answered.done():
                left = deadline - time.monotonic()
                if look:
                    if (report := await self.read(node)) is None:
                        raise Absent("its report was deleted in the middle")
                    listen(report)
                    if left <= 0:
                        break
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.shield(answered), min(left, _LOOK_SECONDS))
                look = True
            return answered.result() if answered.done() else None
        finally:
            if self._listeners.get(node) is listen:
                del self._listeners[node]
