"""One writer at a time, under a Lease. No clock is compared with another machine's."""

import asyncio
import contextlib
import logging
import math
import secrets
import socket
import time
from datetime import UTC, datetime
from typing import NoReturn

from gpurdma.kube.api import Json, is_conflict, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.health import Health

log = logging.getLogger(__name__)

LEASE_NAME = "gpurdma-operator"


def leases(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def _uptime() -> float:
    """Reads a clock that, unlike time.monotonic, also runs while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Tenure:
    """Tells from repeated looks at a Lease whether its holder still renews it."""

    def __init__(self) -> None:
        self._seen: object = None
        self._since = 0.0

    def is_over(self, lease: Json | None) -> bool:
        """Tells whether the Lease has no holder, or has looked the same for all of its duration."""
        spec = (lease or {}).get("spec") or {}
        if spec != self._seen:
            self._seen = spec
            self._since = _uptime()
        return not spec.get("holderIdentity") or _uptime() - self._since > spec.get("leaseDurationSeconds", 0)


class Election:
    """Contends for the Lease, renews it while it is ours, and says through `won` and `lost` which holds."""

    def __init__(self, client: AsyncClient, namespace: str, duration: float) -> None:
        self._client = client
        self._leases = leases(namespace)
        self._duration = duration
        self._limit = duration / 3
        self._path = named(self._leases, LEASE_NAME)
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._tenure = Tenure()
        self._last: Json | None = None
        self._valid_until = 0.0
        self.health = Health("the leader election")
        self.won = asyncio.Event()
        self.lost = asyncio.Event()

    def may_write(self) -> bool:
        """Tells whether the Lease is ours. That ends well before a successor can begin, heard of or not."""
        return _uptime() < self._valid_until

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._contend()
                self.health.succeed()
            except ClusterError as error:
                if not is_conflict(error):
                    self.health.fail(error)
            await asyncio.sleep(self._duration * 2 / 15)

    async def resign(self) -> None:
        """Gives the Lease up, to spare the successor its wait. Call it once all other work has stopped."""
        self._valid_until = 0
        if not self.won.is_set():
            return
        with contextlib.suppress(ClusterError):
            lease = await self._send("GET", self._path)
            if self._is_ours(lease):
                lease["spec"]["holderIdentity"] = ""
                await self._send("PUT", self._path, lease)

    async def _contend(self) -> None:
        """Renews the Lease if it is ours, and takes it if it has run out."""
        lease = await self._client.find(self._path, limit=self._limit)
        # A Lease that was deleted may still be believed in by its holder, for as long as it would have run.
        known = lease or self._last
        self._last = known
        over = self._tenure.is_over(known)
        if not self._is_ours(known):
            self._note_loss(known)
            if not over:
                return
        began = _uptime()
        spec = self._claim(known)
        if lease:
            self._last = await self._send("PUT", self._path, {"metadata": lease["metadata"], "spec": spec})
        else:
            self._last = await self._send(
                "POST", self._leases, {"metadata": {"name": LEASE_NAME}, "spec": spec}
            )
        self._valid_until = began + self._duration * 2 / 3
        if not self.won.is_set():
            log.info("leading as %s", self._identity)
            self.lost.clear()
            self.won.set()

    def _note_loss(self, lease: Json | None) -> None:
        self._valid_until = 0
        if self.won.is_set():
            holder = (lease or {}).get("spec", {}).get("holderIdentity")
            log.warning("the Lease went to %s; standing by", holder or "nobody")
            self.won.clear()
            self.lost.set()

    def _is_ours(self, lease: Json | None) -> bool:
        return bool(lease and lease.get("spec", {}).get("holderIdentity") == self._identity)

    def _claim(self, lease: Json | None) -> Json:
        before = (lease or {}).get("spec") or {}
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if self._is_ours(lease):
            return {**before, "renewTime": stamp}
        return {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": math.ceil(self._duration),
            "acquireTime": stamp,
            "renewTime": stamp,
            "leaseTransitions": before.get("leaseTransitions", -1) + 1,
        }

    async def _send(self, method: str, path: str, body: Json | None = None) -> Json:
        return await self._client.request(method, path, body, limit=self._limit, fenced=False)
