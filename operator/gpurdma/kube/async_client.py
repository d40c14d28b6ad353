"""Asynchronous JSON access to the API server, for the operator."""

import asyncio
import contextlib
import json
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from http import HTTPStatus
from typing import Any, Self

import aiohttp

from gpurdma import __version__
from gpurdma.kube.api import JSON, ApiError, Json, Query
from gpurdma.kube.connection import Connection, refusal, watch_deadline, watch_query
from gpurdma.kube.credentials import ClusterError, Credentials

MANAGER = "gpurdma-operator"
PAGE = 100
"""Objects in one page of a list. A parsed page is most of the operator's peak memory."""
REQUEST_TIMEOUT = 30
CONNECT_TIMEOUT = 10


class AsyncClient:
    """The operator's client. It sends each request once: `Health.retry` or a `WorkQueue` repeats the work."""

    def __init__(self, find: Callable[[], Credentials]) -> None:
        self.connection = Connection(find)
        self.now = self.connection.now
        self.errors: Counter[str] = Counter()
        """Failed requests, by HTTP status or as `network`."""
        self.may_write: Callable[[], bool] = lambda: True

    async def __aenter__(self) -> Self:
        self._http = self.open_http()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    def open_http(self) -> aiohttp.ClientSession:
        """Opens an authenticated session on the running loop, which writes only while `may_write` holds."""
        tracing = aiohttp.TraceConfig()
        tracing.on_request_headers_sent.append(self._fence)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.connection.credentials.tls, limit=0),
            # In a cluster, compressing a list costs both ends more than sending it whole.
            headers={"User-Agent": f"{MANAGER}/{__version__}", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self.connection.credentials.proxy,
            middlewares=(self._authenticate,),
            trace_configs=[tracing],
        )

    async def get(self, path: str, query: Query | None = None) -> Json:
        return await self.request("GET", path, query=query)

    async def find(self, path: str, *, limit: float = REQUEST_TIMEOUT) -> Json | None:
        try:
            return await self.request("GET", path, limit=limit)
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def request(
        self,
        method: str,
        path: str,
        body: Json | list[Json] | None = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        limit: float = REQUEST_TIMEOUT,
        fenced: bool = True,
    ) -> Json:
        """Sends a request and gives the object in its answer. Raises ClusterError.

        Only the election's own writes are not `fenced`.
        """
        async with self._exchange(
            method,
            path,
            {**(query or {}), "fieldManager": None if method == "GET" else MANAGER},
            limit,
            data=None if body is None else json.dumps(body, separators=(",", ":")).encode(),
            headers={"Content-Type": content_type, "Accept": accept},
            trace_request_ctx={"unfenced": not fenced},
        ) as response:
            return self.connection.answer(method, await response.read())

    async def pages(self, path: str, query: Query | None = None, accept: str = JSON) -> AsyncIterator[Json]:
        """Yields a list page by page."""
        token = None
        while True:
            page = await self.request(
                "GET", path, query={**(query or {}), "limit": PAGE, "continue": token}, accept=accept
            )
            token = page["metadata"].get("continue")
            yield page
            if not token:
                return

    async def watch(
        self, path: str, query: Query, version: str, seconds: int, opened: Callable[[], None]
    ) -> AsyncGenerator[tuple[str, Json], None]:
        """Yields the events after `version`, and calls `opened` once the server has accepted the watch."""
        query = watch_query(query, version, seconds)
        async with self._exchange("GET", path, query, watch_deadline(seconds)) as response:
            if response.content_type == JSON:
                opened()
            pending = b""
            async for chunk in response.content.iter_any():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in filter(None, lines):
                    yield self.connection.event(line)
            if pending:
                yield self.connection.event(pending)

    @contextlib.asynccontextmanager
    async def _exchange(
        self, method: str, path: str, query: Query, limit: float, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        answered = False
        try:
            async with self._http.request(
                method,
                self.connection.server + path,
                params={name: value for name, value in query.items() if value},
                timeout=aiohttp.ClientTimeout(total=limit, sock_connect=CONNECT_TIMEOUT),
                ssl=self.connection.credentials.tls,
                allow_redirects=False,
                **options,
            ) as response:
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise refusal(response.status, response.reason, response.headers, await response.read())
                answered = True
                yield response
        except ClusterError as error:
            # What fails sooner is counted in `_authenticate`, which sees kopf's requests too.
            if answered:
                self.errors[str(error.code) if isinstance(error, ApiError) else "network"] += 1
            raise
        except (aiohttp.ClientError, OSError) as error:
            if answered:
                self.errors["network"] += 1
            raise self.connection.unreachable(error) from error

    async def _fence(self, _: object, context: Any, request: aiohttp.TraceRequestHeadersSentParams) -> None:
        """Stops a write without the Lease. It asks this late, as a process can be frozen while it connects."""
        exempt = request.method in ("GET", "CONNECT") or (context.trace_request_ctx or {}).get("unfenced")
        if not exempt and not self.may_write():
            raise ClusterError("the Lease is not held, so nothing is written")

    async def _authenticate(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Adds the present credentials to a request, counts its failure, and renews them after a 401."""
        used = self.connection.credentials
        request.headers.extend(used.headers())
        if request.url.scheme == "https":
            request.proxy_headers = dict(used.proxy_headers)  # type: ignore[assignment]
        else:
            request.headers.extend(used.proxy_headers)
        request.server_hostname = used.server_name
        try:
            response = await send(request)
        except (aiohttp.ClientError, OSError):
            self.errors["network"] += 1
            raise
        self.connection.read_clock(response.headers)
        # The other two are ordinary answers to a look-up and to a guarded write.
        if response.status >= 400 and response.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            self.errors[str(response.status)] += 1
        if response.status == HTTPStatus.UNAUTHORIZED:
            with contextlib.suppress(ClusterError):
                await asyncio.to_thread(self.connection.renew, used)
        return response
