"""How a check talks to agents: it writes a task into a node's report, and waits for the answer there."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from http import HTTPStatus

from gpurdma.kube.api import JSON, JSON_PATCH, MERGE_PATCH, METADATA, REPORTS, ApiError, Json, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.health import Health
from gpurdma.model.last_check import LastCheck
from gpurdma.model.task import FailedCheck

_REQUESTS_AT_ONCE = 16
_REREAD_SECONDS = 20
"""A watch can have a gap, so a report that is long awaited is also read."""
_REFUSAL_TIMEOUT = 60
"""A refusal that lasts for longer is not that of a server that is starting."""
_DELETED = "its report was deleted in the middle"


class Absent(Exception):
    """A node takes no further part."""

    def __init__(self, node: str, why: str) -> None:
        """`why` is the rest of a sentence."""
        super().__init__(f"{node}: {why}")
        self.node = node
        self.why = why


class AgentChannel:
    """The requests of all checks to the nodes' reports. They share one limit, so that no label waits behind them."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._listeners: dict[str, Callable[[Json], None]] = {}
        self._health = Health("reaching the agents of a check")

    def hear(self, report: Json) -> None:
        """Passes a report from the watch to the check that waits for it."""
        if listener := self._listeners.get(report["metadata"]["name"]):
            listener(report)

    async def read(self, node: str) -> Json | None:
        return await self._request(node, None)

    async def mark(self, node: str, mark: FailedCheck | None) -> None:
        """Replaces the node's mark, or lifts it. A merge patch would keep keys of the one before."""
        if mark is None:
            await self._request(node, {"spec": {"failedCheck": None}})
        else:
            await self._request(node, [{"op": "add", "path": "/spec/failedCheck", "value": mark.to_json()}])

    async def release(self, node: str, last: LastCheck | None) -> None:
        """Takes the task from a node whose turn we hold, and stores its record in the same write."""
        record = {"lastCheck": last.to_json()} if last else {}
        await self._request(node, {"spec": {"check": None, **record}})

    async def withdraw(self, node: str, task: str) -> None:
        """Takes that task from the node, and no other that it may have been given meanwhile."""
        removal: list[Json] = [
            {"op": "test", "path": "/spec/check/id", "value": task},
            {"op": "remove", "path": "/spec/check"},
        ]
        await self._request(node, removal)

    async def ask(
        self, node: str, spec: Json | None, is_answer: Callable[[Json], bool], seconds: float
    ) -> Json | None:
        """Writes `spec`, and gives the first report that `is_answer`, or None after `seconds`."""
        answered: asyncio.Future[Json] = asyncio.get_running_loop().create_future()

        def listen(report: Json) -> None:
            if not answered.done() and is_answer(report):
                answered.set_result(report)

        async def read() -> None:
            report = await self.read(node)
            if report is None:
                raise Absent(node, _DELETED)
            listen(report)

        self._listeners[node] = listen
        try:
            if spec is None:
                await read()
            elif await self._request(node, {"spec": spec}) is None:
                raise Absent(node, _DELETED)
            deadline = time.monotonic() + seconds
            while not answered.done() and (left := deadline - time.monotonic()) > 0:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.shield(answered), min(left, _REREAD_SECONDS))
                if not answered.done():
                    await read()
            return answered.result() if answered.done() else None
        finally:
            if self._listeners.get(node) is listen:
                del self._listeners[node]

    async def _request(self, node: str, patch: Json | list[Json] | None) -> Json | None:
        """Patches the node's report, or reads it. Gives None if it is gone, or a JSON patch's test fails."""
        answer = await self._health.retry(lambda: self._send(node, patch), refusal_timeout=_REFUSAL_TIMEOUT)
        self._health.succeed()
        return answer

    async def _send(self, node: str, patch: Json | list[Json] | None) -> Json | None:
        path = named(REPORTS, node)
        kind = JSON_PATCH if isinstance(patch, list) else MERGE_PATCH
        try:
            async with self._slots:
                if patch is None:
                    return await self._client.get(path)
                accept = f"{METADATA},{JSON}"
                return await self._client.request("PATCH", path, patch, content_type=kind, accept=accept)
        except ApiError as error:
            if error.code == HTTPStatus.NOT_FOUND or (kind == JSON_PATCH and _has_failed_its_test(error)):
                return None
            raise


def _has_failed_its_test(error: ApiError) -> bool:
    """Tells a JSON patch that did not apply from one whose result is invalid. Both get the same code."""
    return error.code == HTTPStatus.UNPROCESSABLE_ENTITY and "is invalid" not in str(error)
