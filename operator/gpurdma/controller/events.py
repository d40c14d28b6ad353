"""Events on Nodes, each also a log line. They are sent on the side, and never hold up a label."""

import asyncio
import logging
import secrets
from datetime import UTC, datetime
from typing import NoReturn

from gpurdma.kube.async_client import MANAGER, AsyncClient
from gpurdma.kube.client import Json, is_conflict
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.health import Health
from gpurdma.model.base import format_time
from gpurdma.model.text import clipped, printable

log = logging.getLogger(__name__)

_EVENTS = "/api/v1/namespaces/default/events"
"""The API server accepts an Event about a cluster-scoped object nowhere else."""
_ATTEMPTS = 5


class Recorder:
    """Queues Events, and sends them one by one."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._waiting: asyncio.Queue[Json] = asyncio.Queue(10_000)
        self._health = Health("recording an Event")

    def record(self, node: str, uid: str, reason: str, message: str, *, warning: bool = True) -> None:
        message = clipped(printable(message), 1024)
        level = logging.WARNING if warning else logging.INFO
        log.log(level, "%s", message, extra={"node": node, "reason": reason})
        stamp = format_time(datetime.fromtimestamp(self._client.now(), UTC))
        event = {
            # Named here, so that a repeated attempt cannot make a second one.
            "metadata": {"name": f"{node[:200].rstrip('.-')}.{secrets.token_hex(8)}"},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "source": {"component": MANAGER},
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
            "count": 1,
        }
        if not self._waiting.full():
            self._waiting.put_nowait(event)

    async def run(self) -> NoReturn:
        while True:
            await self._send(await self._waiting.get())

    async def _send(self, event: Json) -> None:
        for _ in range(_ATTEMPTS):
            try:
                await self._client.request("POST", _EVENTS, event)
            except ClusterError as error:
                if not is_conflict(error):
                    await self._health.back_off(error)
                    continue
            self._health.succeed()
            return
