"""A list and then a watch, for ever. Unlike kopf's, it notices what was deleted between two watches."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import NoReturn

from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.client import JSON, ApiError, Json, Query
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.health import Health


class Informer:
    """Calls `put` with each object and each change to it, and `drop` with the name of one that is gone."""

    def __init__(
        self,
        client: AsyncClient,
        path: str,
        put: Callable[[Json], None],
        drop: Callable[[str], None],
        *,
        seconds: int,
        query: Query | None = None,
        accept: str = JSON,
    ) -> None:
        self._client, self._path, self._query, self._seconds = client, path, query or {}, seconds
        self._put, self._drop, self._accept = put, drop, accept
        self._names: set[str] = set()
        self._version: str | None = None
        self.health = Health(f"watching {path.rpartition('/')[2]}")

    @property
    def complete(self) -> bool:
        return self._version is not None and self.health.problem is None

    async def run(self) -> NoReturn:
        while True:
            try:
                if self._version is None:
                    self._version = await self._list()
                    self.health.succeed()
                await self._watch(self._version)
            except ClusterError as error:
                # A timeout is also how a server refuses a version from its future, after a restore.
                if isinstance(error, ApiError) and error.code in (
                    HTTPStatus.GONE,
                    HTTPStatus.GATEWAY_TIMEOUT,
                ):
                    self._version = None
                await self.health.back_off(error)

    async def _list(self) -> str:
        listed: set[str] = set()
        version = ""
        async for page in self._client.pages(self._path, self._query, self._accept):
            version = page["metadata"]["resourceVersion"]
            for item in page.pop("items", None) or []:
                listed.add(item["metadata"]["name"])
                self._names.add(item["metadata"]["name"])
                self._put(item)
        # Only a whole list shows that something is gone.
        for name in self._names - listed:
            self._drop(name)
        self._names = listed
        return version

    async def _watch(self, version: str) -> None:
        began = time.monotonic()
        events = self._client.watch(
            self._path, self._query, version, self._seconds, self.health.succeed, self._accept
        )
        async with contextlib.aclosing(events):
            async for event in events:
                metadata = event["object"]["metadata"]
                if event["type"] == "DELETED":
                    self._names.discard(metadata["name"])
                    self._drop(metadata["name"])
                elif event["type"] != "BOOKMARK":
                    self._names.add(metadata["name"])
                    self._put(event["object"])
                self._version = metadata["resourceVersion"]
        # A server that is shutting down ends each watch at once.
        await asyncio.sleep(max(0, began + 0.5 - time.monotonic()))
