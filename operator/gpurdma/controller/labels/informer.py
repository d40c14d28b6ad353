"""Fills the cache with reports from kopf's events, and audits them as `kube.informer` does its own.

kopf does not say when its list is whole, and sends no event for what was deleted between two lists. The audit's
list of metadata answers both.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from gpurdma.controller.handlers import Memo
from gpurdma.controller.kopf_thread import require_crd, run_kopf
from gpurdma.controller.labels.cache import Cache
from gpurdma.kube.api import REPORTS, Json
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.health import Health
from gpurdma.kube.informer import AUDIT_EVERY, WatchMissed, await_watch, list_versions
from gpurdma.kube.tasks import until_first_ends


class ReportInformer:
    """Keeps kopf running, and starts it again when it ends or its watch misses a change."""

    def __init__(
        self, client: AsyncClient, cache: Cache, observer: Callable[[Json], None], seconds: int
    ) -> None:
        """`observer` is shown each report whole, of which the cache keeps little."""
        self._client = client
        self._cache = cache
        self._observer = observer
        self._seconds = seconds
        self._kopf_is_listing = asyncio.Event()
        self.health = Health("watching reports")

    @property
    def complete(self) -> bool:
        return self.health.problem is None

    async def run(self) -> NoReturn:
        while True:
            memo = Memo(self._client, self._seconds, asyncio.get_running_loop(), self._update_cache)
            began = time.monotonic()
            try:
                await require_crd(self._client)
                await until_first_ends(run_kopf(memo), self._audit())
            except ClusterError as error:
                if isinstance(error, WatchMissed):
                    for name in error.names:
                        self._cache.invalidate(name)
                await self.health.back_off(error)
                # The audit may succeed in each round while kopf fails, and so keep the back-off short.
                await asyncio.sleep(began + 1 - time.monotonic())

    def _update_cache(self, change: str | None, report: Json) -> None:
        """Takes one of kopf's events. `change` is None for a report in a list."""
        if change is None:
            self._kopf_is_listing.set()
        if change != "DELETED":
            self._observer(report)
            self._cache.offer_report(report)
            return
        name = report["metadata"]["name"]
        known = self._cache.reports.get(name)
        if known and known.uid == report["metadata"]["uid"]:
            self._cache.drop_report(name)

    async def _audit(self) -> NoReturn:
        """Compares the cache with a list of versions, again and again. Raises WatchMissed."""
        versions = partial(list_versions, self._client, REPORTS)

        async def take_stock() -> tuple[dict[str, str], dict[str, str]]:
            cached = {name: report.version for name, report in self._cache.reports.items()}
            return cached, await versions()

        while True:
            before, listed = await self.health.retry(take_stock)
            for name in before.keys() - listed.keys():
                self._cache.invalidate(name)
            await await_watch(before, listed, self._version_of, versions, self._seconds)
            self.health.succeed()
            await self._until_due()

    async def _until_due(self) -> None:
        """Waits for the next audit. It is due early once kopf has listed again, as its watch then had a gap."""
        self._kopf_is_listing.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(AUDIT_EVERY * self._seconds):
                await self._kopf_is_listing.wait()
                while self._kopf_is_listing.is_set():
                    self._kopf_is_listing.clear()
                    await asyncio.sleep(1)

    def _version_of(self, name: str) -> str | None:
        report = self._cache.reports.get(name)
        return report.version if report else None
