"""Keeps a cache in step with the API server: a list, a watch, and a periodic audit of that watch.

A watch can fail without a sign. After etcd is restored from an older copy, the server accepts a version from
its future and sends nothing. So every few minutes the audit lists metadata alone, and compares versions.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from http import HTTPStatus
from typing import NoReturn

from gpurdma.kube.api import JSON, METADATA_LIST, Json, Query, has_code
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.connection import watch_deadline
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.health import Health
from gpurdma.kube.tasks import until_first_ends

AUDIT_EVERY = 4
"""In watch timeouts."""
_FIRST_RELIST_SECONDS = 3
"""After so long an audit asks whether an object that the watch has not brought is still there."""


class WatchMissed(ClusterError):
    """The server holds changes to these objects that the watch has not brought."""

    def __init__(self, names: set[str]) -> None:
        super().__init__(f"the watch has missed changes to {len(names)} of them, as after a restore of etcd")
        self.names = names


async def list_versions(client: AsyncClient, path: str, query: Query | None = None) -> dict[str, str]:
    """Lists the resource version of each object, by name."""
    return {
        item["metadata"]["name"]: item["metadata"]["resourceVersion"]
        async for page in client.pages(path, query, f"{METADATA_LIST},{JSON}")
        for item in page.get("items") or []
    }


async def await_watch(
    before: Mapping[str, str],
    listed: Mapping[str, str],
    cached: Callable[[str], str | None],
    list_again: Callable[[], Awaitable[Mapping[str, str]]],
    seconds: int,
) -> None:
    """Returns once the cache has moved on wherever the list differs from it. Raises WatchMissed if it stalls.

    `before` has the cache's versions from before the list began, so the list is never the older of the two.
    """
    behind = {name for name in before.keys() | listed.keys() if before.get(name) != listed.get(name)}
    last_moved = time.monotonic()
    relist_after = _FIRST_RELIST_SECONDS
    while still := {name for name in behind if cached(name) == before.get(name)}:
        if still != behind:
            behind = still
            last_moved = time.monotonic()
        elif time.monotonic() - last_moved > watch_deadline(seconds):
            raise WatchMissed(behind)
        elif time.monotonic() - last_moved > relist_after and not behind <= before.keys():
            # An object that came and went leaves the cache as it was, and is owed no more.
            behind &= before.keys() | (await list_again()).keys()
            relist_after *= 2
        await asyncio.sleep(0.1)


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
    ) -> None:
        self._client = client
        self._path = path
        self._query = query or {}
        self._seconds = seconds
        self._put = put
        self._drop = drop
        self._versions: dict[str, str] = {}
        self._resume_from: str | None = None
        self._audit_due = 0.0
        self.health = Health(f"watching {path.rpartition('/')[2]}")

    @property
    def complete(self) -> bool:
        return self._resume_from is not None and self.health.problem is None

    async def run(self) -> NoReturn:
        while True:
            try:
                if self._resume_from is None:
                    await self._list()
                await until_first_ends(self._watch(), self._audit())
            except ClusterError as error:
                # A timeout is how a server refuses a version from its future, where it does.
                cannot_resume = has_code(error, HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT)
                if cannot_resume or isinstance(error, WatchMissed):
                    self._resume_from = None
                await self.health.back_off(error)

    async def _list(self) -> None:
        gone = set(self._versions)
        async for page in self._client.pages(self._path, self._query):
            for item in page.pop("items", None) or []:
                gone.discard(item["metadata"]["name"])
                self._store(item)
        # Only a whole list shows that something is gone.
        for name in gone:
            self._forget(name)
        self._resume_from = page["metadata"]["resourceVersion"]
        self._audit_due = time.monotonic() + AUDIT_EVERY * self._seconds
        self.health.succeed()

    async def _watch(self) -> None:
        while self._resume_from:
            began = time.monotonic()
            events = self._client.watch(
                self._path, self._query, self._resume_from, self._seconds, self.health.succeed
            )
            async with contextlib.aclosing(events):
                async for change, subject in events:
                    if change == "DELETED":
                        self._forget(subject["metadata"]["name"])
                    elif change != "BOOKMARK":
                        self._store(subject)
                    self._resume_from = subject["metadata"]["resourceVersion"]
            # A server that is shutting down ends each watch at once.
            await asyncio.sleep(began + 0.5 - time.monotonic())

    async def _audit(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._audit_due - time.monotonic())
            self._audit_due = time.monotonic() + self._seconds  # Should this one fail.
            before = dict(self._versions)
            versions = partial(list_versions, self._client, self._path, self._query)
            await await_watch(before, await versions(), self._versions.get, versions, self._seconds)
            self._audit_due = time.monotonic() + AUDIT_EVERY * self._seconds

    def _store(self, subject: Json) -> None:
        self._versions[subject["metadata"]["name"]] = subject["metadata"]["resourceVersion"]
        self._put(subject)

    def _forget(self, name: str) -> None:
        self._versions.pop(name, None)
        self._drop(name)
