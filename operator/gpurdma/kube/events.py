"""Events, each also a log line. They are sent on the side, and never hold up a label."""

import logging
import secrets
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime

from gpurdma.kube.api import Json, is_conflict
from gpurdma.kube.async_client import MANAGER, AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.workqueue import WorkQueue
from gpurdma.model.base import format_time
from gpurdma.model.text import clipped, printable

log = logging.getLogger(__name__)

_ATTEMPTS = 5
_MOST_UNSENT = 10_000
_WORKERS = 4


@dataclass(frozen=True, slots=True)
class News:
    """An Event to record."""

    reason: str
    message: str
    warning: bool = True


def reference(api_version: str, kind: str, metadata: Json) -> Json:
    """Names the object with this metadata, as an Event does."""
    identity: Json = {key: metadata[key] for key in ("name", "namespace", "uid") if key in metadata}
    return {"apiVersion": api_version, "kind": kind, **identity}


@dataclass(slots=True)
class _Unsent:
    """An Event that waits to be sent."""

    event: Json
    attempts: int = 0


class Recorder:
    """Queues Events, and sends those about one object in their order."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._queue = WorkQueue("recording an Event")
        self._by_subject: dict[str, deque[_Unsent]] = {}
        self.unsent = 0

    def record(self, node: str, uid: str, news: News) -> None:
        """Records an Event on a Node."""
        self.record_on(reference("v1", "Node", {"name": node, "uid": uid}), news)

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
        if self.unsent < _MOST_UNSENT:
            key = f"{subject['kind']} {name}"
            self._by_subject.setdefault(key, deque()).append(_Unsent(event))
            self.unsent += 1
            self._queue.add(key)

    async def run(self) -> None:
        await self._queue.run(self._send_next, _WORKERS)

    async def flush(self) -> None:
        """Waits until every Event is sent or given up."""
        await self._queue.drain()

    async def _send_next(self, key: str) -> None:
        waiting = self._by_subject.get(key)
        if not waiting:
            return
        first = waiting[0]
        first.attempts += 1
        # The API server accepts an Event about a cluster-scoped object nowhere but in `default`.
        namespace = first.event["involvedObject"].get("namespace", "default")
        try:
            await self._client.request("POST", f"/api/v1/namespaces/{namespace}/events", first.event)
        except ClusterError as error:
            # A conflict shows that an earlier attempt has arrived.
            if not is_conflict(error) and first.attempts < _ATTEMPTS:
                raise
        waiting.popleft()
        self.unsent -= 1
        if waiting:
            self._queue.add(key)
        else:
            del self._by_subject[key]
