"""Events, each also a log line. They are sent on the side, and never hold up a label."""

import asyncio
import logging
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NoReturn

from gpurdma.kube.api import Json, is_conflict
from gpurdma.kube.async_client import MANAGER, AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.health import Health
from gpurdma.model.base import format_time
from gpurdma.model.text import clipped, printable

log = logging.getLogger(__name__)

_ATTEMPTS = 5


@dataclass(frozen=True, slots=True)
class News:
    """An Event to record."""

    reason: str
    message: str
    warning: bool = True


def reference(api_version: str, kind: str, metadata: Json) -> Json:
    """The object with this metadata, as an Event names it."""
    identity: Json = {key: metadata[key] for key in ("name", "namespace", "uid") if key in metadata}
    return {"apiVersion": api_version, "kind": kind, **identity}


class Recorder:
    """Queues Events, and sends them one by one."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._waiting: asyncio.Queue[Json] = asyncio.Queue(10_000)
        self._health = Health("recording an Event")

    def record(self, node: str, uid: str, reason: str, message: str, *, warning: bool = True) -> None:
        """Records an Event on a Node."""
        self.record_on(reference("v1", "Node", {"name": node, "uid": uid}), News(reason, message, warning))

    def record_on(self, subject: Json, news: News) -> None:
        """Records an Event on any object, given by its `reference`."""
        name = subject["name"]
        message = clipped(printable(news.message), 1024)
        level = logging.WARNING if news.warning else logging.INFO
        log.log(level, "%s", message, extra={subject["kind"].lower(): name, "reason": news.reason})
        stamp = format_time(datetime.fromtimestamp(self._client.now(), UTC))
        event = {
            # Named here, so that a repeated attempt cannot make a second one.
            "metadata": {"name": f"{name[:200].rstrip('.-')}.{secrets.token_hex(8)}"},
            "involvedObject": subject,
            "type": "Warning" if news.warning else "Normal",
            "reason": news.reason,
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
        # The API server accepts an Event about a cluster-scoped object nowhere but in `default`.
        namespace = event["involvedObject"].get("namespace", "default")
        for _ in range(_ATTEMPTS):
            try:
                await self._client.request("POST", f"/api/v1/namespaces/{namespace}/events", event)
            except ClusterError as error:
                if not is_conflict(error):
                    await self._health.back_off(error)
                    continue
            self._health.succeed()
            return
