"""Asynchronous access to the API server, for the operator. It retries nothing: its callers do."""

import asyncio
import contextlib
import json
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, Self

import aiohttp

from gpurdma import __version__
from gpurdma.kube import protobuf
from gpurdma.kube.client import JSON, ApiError, Json, Query, refusal_message, watch_query
from gpurdma.kube.credentials import ClusterError, Credentials
from gpurdma.kube.parsing import parse, parsing_with, split_events

MANAGER = "gpurdma-operator"
PAGE = 100
"""Objects in one page of a list. A parsed page is most of the operator's peak memory."""
SLIM_NODES = f"{protobuf.PROTOBUF},{JSON}"
"""To accept where a few fields of each Node are enough. Some proxies speak only JSON."""
_REQUEST_TIMEOUT = 30
_CLOCK_TOLERANCE = 2
"""The Date header is cut to whole seconds, and is late by the time that it is read."""


class Throttled(ApiError):
    def __init__(self, message: str, wait: float) -> None:
        super().__init__(HTTPStatus.TOO_MANY_REQUESTS, message)
        self.wait = wait


def watch_deadline(seconds: int) -> float:
    """The server ends a watch after `seconds`. One that is still open by this deadline has gone silent."""
    return seconds + max(seconds / 4, 2)


class AsyncClient:
    def __init__(self, find: Callable[[], Credentials]) -> None:
        self._find = find
        self._credentials = find()
        self._renewing = asyncio.Lock()
        self._clock_offset = time.time() - time.monotonic()
        self.server = self._credentials.server.rstrip("/")
        self.errors: Counter[str] = Counter()
        """Failed requests, by HTTP status or as `network`."""
        self.may_write: Callable[[], bool] = lambda: True

    async def __aenter__(self) -> Self:
        self._http = self.open_http()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    def now(self) -> float:
        """Seconds since 1970 by the API server's clock, which also stamps the objects."""
        return time.monotonic() + self._clock_offset

    def open_http(
        self, *outer: aiohttp.ClientMiddlewareType, loads: Callable[[str], Any] = parse
    ) -> aiohttp.ClientSession:
        """An authenticated HTTP client, for the caller to close."""
        tracing = aiohttp.TraceConfig()
        tracing.on_request_headers_sent.append(self._before_first_byte)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._credentials.tls, limit=0),
            # In a cluster, compressing a list costs both ends more than sending it whole.
            headers={"User-Agent": f"{MANAGER}/{__version__}", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self._credentials.proxy,
            middlewares=(*outer, self._authenticate),
            trace_configs=[tracing],
            response_class=parsing_with(loads),
        )

    async def get(self, path: str, query: Query | None = None) -> Json:
        return await self.request("GET", path, query=query)

    async def find(self, path: str, *, limit: float = _REQUEST_TIMEOUT) -> Json | None:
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
        body: Json | None = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        limit: float = _REQUEST_TIMEOUT,
        fenced: bool = True,
    ) -> Json:
        """Raises ClusterError. A `fenced` write leaves only while `may_write` holds."""
        writes = method != "GET"
        async with self._exchange(
            method,
            path,
            {**(query or {}), "fieldManager": MANAGER if writes else None},
            limit,
            data=None if body is None else json.dumps(body, separators=(",", ":")).encode(),
            headers={"Content-Type": content_type, "Accept": accept},
            trace_request_ctx={"fenced": fenced and writes},
        ) as response:
            answer: Json = _decoder(response)(await response.read())
            return answer

    async def pages(self, path: str, query: Query | None = None, accept: str = JSON) -> AsyncIterator[Json]:
        token = None
        while True:
            page = await self.request(
                "GET", path, query={**(query or {}), "limit": PAGE, "continue": token}, accept=accept
            )
            token = page["metadata"].get("continue")
            yield page
            del page
            if not token:
                return

    async def watch(
        self,
        path: str,
        query: Query,
        version: str,
        seconds: int,
        opened: Callable[[], None],
        accept: str = JSON,
    ) -> AsyncGenerator[Json, None]:
        query = watch_query(query, version, seconds)
        async with self._exchange(
            "GET", path, query, watch_deadline(seconds), headers={"Accept": accept}
        ) as response:
            opened()
            split, pending = protobuf.split_events if _is_protobuf(response) else split_events, b""
            async for chunk in response.content.iter_any():
                events, pending = split(pending + chunk)
                for event in events:
                    if event["type"] == "ERROR":
                        code = event["object"].get("code", 500)
                        self.errors[str(code)] += 1
                        raise ApiError(code, event["object"].get("message", "the watch failed"))
                    yield event

    @contextlib.asynccontextmanager
    async def _exchange(
        self, method: str, path: str, query: Query, limit: float, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        given = {name: value for name, value in query.items() if value}
        timeout = aiohttp.ClientTimeout(total=limit, sock_connect=10)
        answered = False
        try:
            async with self._http.request(
                method, self.server + path, params=given, timeout=timeout, allow_redirects=False, **options
            ) as response:
                answered = True
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise await _refusal(response)
                yield response
        except (aiohttp.ClientError, OSError, json.JSONDecodeError, protobuf.BadProtobuf) as error:
            if answered:
                self.errors["network"] += 1
            cause = str(error) or "it did not answer in time"
            raise ClusterError(f"no answer from the cluster at {self.server}: {cause}") from error

    async def _before_first_byte(self, _: object, context: Any, __: object) -> None:
        # Checked this late since a process can be frozen while it connects, and wake as a former leader.
        if (context.trace_request_ctx or {}).get("fenced") and not self.may_write():
            raise ClusterError("the Lease is not held, so nothing is written")

    async def _authenticate(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        used = self._credentials
        if authorization := used.authorization():
            request.headers["Authorization"] = authorization
        request.server_hostname = used.server_name
        try:
            response = await send(request)
        except (aiohttp.ClientError, OSError):
            self.errors["network"] += 1
            raise
        self._read_clock(response.headers.get("Date", ""))
        # The other two are ordinary answers to a look-up and to a guarded write.
        if response.status >= 400 and response.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            self.errors[str(response.status)] += 1
        if response.status == HTTPStatus.UNAUTHORIZED:
            await self._renew(used)
        return response

    async def _renew(self, refused: Credentials) -> None:
        async with self._renewing:
            if self._credentials is refused:
                with contextlib.suppress(ClusterError):
                    found = await asyncio.to_thread(self._find)
                    # A kubeconfig may have been switched to another cluster, whose token is not for this one.
                    if found.server == refused.server:
                        self._credentials = found

    def _read_clock(self, date: str) -> None:
        with contextlib.suppress(ValueError):
            offset = parsedate_to_datetime(date).timestamp() + 0.5 - time.monotonic()
            if abs(offset - self._clock_offset) > _CLOCK_TOLERANCE:
                self._clock_offset = offset


def _is_protobuf(response: aiohttp.ClientResponse) -> bool:
    return response.headers.get("Content-Type", "").startswith(protobuf.PROTOBUF)


def _decoder(response: aiohttp.ClientResponse) -> Callable[[bytes], Any]:
    return protobuf.decode if _is_protobuf(response) else parse


async def _refusal(response: aiohttp.ClientResponse) -> ApiError:
    message = refusal_message(await response.read(), response.status, response.reason, _decoder(response))
    if response.status == HTTPStatus.TOO_MANY_REQUESTS:
        asked = response.headers.get("Retry-After", "")
        return Throttled(message, min(int(asked), 30) if asked.isdecimal() else 1)
    return ApiError(response.status, message)
