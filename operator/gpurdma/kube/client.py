"""Synchronous JSON access to the API server, for the agent and the command line."""

import json
import logging
import math
import random
import ssl
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import urlencode

import urllib3

from gpurdma import __version__
from gpurdma.kube.api import JSON, JSON_PATCH, MERGE_PATCH, ApiError, Json, Query, has_code, is_transient
from gpurdma.kube.connection import (
    LONGEST_BACKOFF,
    LONGEST_RETRY_AFTER,
    Connection,
    backoff,
    refusal,
    watch_deadline,
    watch_query,
)
from gpurdma.kube.credentials import ClusterError, Credentials

log = logging.getLogger(__name__)
# urllib3 warns of each attempt. Whoever made the request tells of the last one, in plainer words.
logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)

T = TypeVar("T")

_PAGE = 500
CONNECTIONS = 8
"""How many requests a client serves at once without opening a connection anew."""


class Client:
    """A blocking client that threads may share.

    `attempts` covers a lost connection, 429 and 5xx. A request whose answer was lost is sent again, so a POST must
    name the object that it makes.
    """

    def __init__(self, find: Callable[[], Credentials], *, timeout: float = 30, attempts: int = 3) -> None:
        self._connection = Connection(find)
        self._timeout = timeout
        self._attempts = attempts
        self._retry = urllib3.Retry(
            total=attempts - 1,
            allowed_methods=None,
            status_forcelist={HTTPStatus.TOO_MANY_REQUESTS, *range(500, 600)},
            raise_on_status=False,
            backoff_factor=0.2,
            backoff_jitter=0.2,
            backoff_max=LONGEST_BACKOFF,
            retry_after_max=LONGEST_RETRY_AFTER,
        )
        self._pool = _open_pool(self._connection.credentials)
        self.now = self._connection.now

    @property
    def credentials(self) -> Credentials:
        return self._connection.credentials

    def get(self, path: str, query: Query | None = None, accept: str = JSON) -> Json:
        return self.request("GET", _url(path, query or {}), headers={"Accept": accept})

    def find(self, path: str, accept: str = JSON) -> Json | None:
        """Gets an object, or None if there is none."""
        try:
            return self.get(path, accept=accept)
        except ApiError as error:
            if error.code == HTTPStatus.NOT_FOUND:
                return None
            raise

    def find_if_allowed(self, path: str, accept: str = JSON) -> Json | None:
        """Gets an object, or None if there is none or the caller may not read it."""
        try:
            return self.find(path, accept)
        except ApiError as error:
            if error.code == HTTPStatus.FORBIDDEN:
                return None
            raise

    def patch(self, path: str, change: Json | list[Json]) -> Json:
        """Sends a merge patch, or a JSON patch where the change is a list."""
        kind = JSON_PATCH if isinstance(change, list) else MERGE_PATCH
        return self.request("PATCH", path, change, {"Content-Type": kind})

    def request(
        self, method: str, url: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Json:
        """Sends a request and gives the object in its answer. Raises ClusterError."""
        response = self._send(method, url, body, headers or {})
        return self._connection.answer(method, response.data)

    def collect(
        self, path: str, keep: Callable[[Json], T], query: Query | None = None, accept: str = JSON
    ) -> tuple[list[T], str]:
        """Gives a whole list and its resource version. `keep` shrinks each item, so one page is held at a time."""
        restarts = 0
        while True:
            kept: list[T] = []
            try:
                for page in self._pages(path, query or {}, accept):
                    kept.extend(keep(item) for item in page.pop("items", None) or [])
                return kept, page["metadata"].get("resourceVersion", "")
            except ApiError as error:
                # The list's snapshot was compacted away. Half a list would pass for a smaller fleet.
                if error.code != HTTPStatus.GONE or restarts == self._attempts:
                    raise
                restarts += 1

    def follow(
        self,
        path: str,
        names: Collection[str],
        *,
        seconds: float = math.inf,
        relist_after: float = 60,
        accept: str = JSON,
    ) -> Iterator[tuple[str, Json | None]]:
        """Yields each named object of a collection as it is, and again when it changes, for so many seconds.

        Each comes with its name, and is None where it does not exist. All come again at most `relist_after` seconds
        later, since a watch that is resumed stays silent after a restore of etcd. `accept` is for those lists.

        It waits for a server that is away, and raises ClusterError if that lasts to the end or the server refuses.
        """
        wanted = frozenset(names)
        deadline = time.monotonic() + seconds
        failures = 0
        while (began := time.monotonic()) < deadline:
            # The agents of a fleet must not all list at the same moment.
            period = min(relist_after * random.uniform(0.5, 1), deadline - began)
            try:
                yield from self._list_then_watch(path, wanted, math.ceil(period), accept)
            except ClusterError as error:
                failures += 1
                pause = backoff(failures + 3, error)
                may_pass = is_transient(error) or has_code(error, HTTPStatus.GONE)
                if not may_pass or time.monotonic() + pause >= deadline:
                    raise
                log.debug("The watch starts again: %s", error)
            else:
                failures = 0
                # A proxy that ends every watch at once must not make this a busy loop.
                pause = began + 1 - time.monotonic()
            time.sleep(max(pause, 0))

    def watch(self, path: str, query: Query, version: str, seconds: int) -> Iterator[tuple[str, Json]]:
        """Yields the events after `version`. The server ends them after `seconds`; silence beyond is an error."""
        url = _url(path, watch_query(query, version, seconds))
        response = self._send("GET", url, None, {}, stream_for=watch_deadline(seconds))
        pending = b""
        try:
            while chunk := response.read1(1 << 16):
                *lines, pending = (pending + chunk).split(b"\n")
                for line in filter(None, lines):
                    yield self._connection.event(line)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._connection.unreachable(error) from error
        finally:
            response.close()
            response.release_conn()

    @contextmanager
    def stream(self, path: str, query: Query) -> Iterator[Iterator[bytes]]:
        """Gives a long answer, such as a log, piece by piece. Raises ClusterError, also between the pieces.

        Only a 429 is tried again. A log comes from a kubelet, and one that is away would be waited for each time.
        """
        retry = self._retry.new(read=0, status_forcelist={HTTPStatus.TOO_MANY_REQUESTS})
        response = self._send("GET", _url(path, query), None, {"Accept": "*/*"}, self._timeout, retry)
        try:
            yield self._pieces(response)
        finally:
            response.close()
            response.release_conn()

    def _pieces(self, response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
        try:
            yield from response.stream(1 << 18)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._connection.unreachable(error) from error

    def _list_then_watch(
        self, path: str, names: frozenset[str], seconds: int, accept: str
    ) -> Iterator[tuple[str, Json | None]]:
        query = {}
        if len(names) == 1:
            (only,) = names
            query["fieldSelector"] = f"metadata.name={only}"
        missing = set(names)
        for page in self._pages(path, query, accept):
            for item in page.pop("items", None) or []:
                name = item["metadata"]["name"]
                if name in names:
                    missing.discard(name)
                    yield name, item
        for name in sorted(missing):
            yield name, None
        for change, item in self.watch(path, query, page["metadata"].get("resourceVersion", ""), seconds):
            name = item["metadata"].get("name")  # A bookmark has none.
            if name in names:
                yield name, None if change == "DELETED" else item

    def _pages(self, path: str, query: Query, accept: str) -> Iterator[Json]:
        token = None
        while True:
            page = self.get(path, {**query, "limit": _PAGE, "continue": token}, accept)
            token = page.setdefault("metadata", {}).get("continue")
            yield page
            if not token:
                return

    def _send(
        self,
        method: str,
        url: str,
        body: object,
        headers: Mapping[str, str],
        stream_for: float | None = None,
        retry: urllib3.Retry | None = None,
    ) -> urllib3.BaseHTTPResponse:
        """Sends a request, and after a 401 once more with fresh credentials."""
        used = self._connection.credentials
        try:
            return self._exchange(method, url, body, headers, stream_for, retry)
        except ApiError as error:
            if error.code != HTTPStatus.UNAUTHORIZED:
                raise
        self._connection.renew(used)
        self._pool = _open_pool(self._connection.credentials)
        return self._exchange(method, url, body, headers, stream_for, retry)

    def _exchange(
        self,
        method: str,
        url: str,
        body: object,
        headers: Mapping[str, str],
        stream_for: float | None,
        retry: urllib3.Retry | None,
    ) -> urllib3.BaseHTTPResponse:
        sent = urllib3.HTTPHeaderDict(self._connection.credentials.headers())
        sent.update({"Accept": JSON, "Content-Type": JSON, "User-Agent": f"gpurdma/{__version__}", **headers})
        if not stream_for:
            sent["Accept-Encoding"] = "gzip"
        try:
            response = self._pool.urlopen(
                method,
                self._connection.server + url,
                body=None if body is None else json.dumps(body, separators=(",", ":")).encode(),
                headers=sent,
                timeout=urllib3.Timeout(connect=min(self._timeout, 5), read=stream_for or self._timeout),
                preload_content=not stream_for,
                retries=retry or self._retry,
                redirect=False,
            )
            self._connection.read_clock(response.headers)
            if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                raise refusal(response.status, response.reason, response.headers, response.data)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._connection.unreachable(error) from error
        return response


def _open_pool(credentials: Credentials) -> urllib3.PoolManager:
    tls = credentials.tls
    options: Json = {"maxsize": CONNECTIONS, "ssl_context": tls, "cert_reqs": tls.verify_mode}
    if credentials.server_name:
        options["server_hostname"] = credentials.server_name
    if tls.verify_mode == ssl.CERT_NONE:
        # The kubeconfig asked for it, and kubectl does not warn either.
        warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
    if not credentials.proxy:
        return urllib3.PoolManager(**options)
    try:
        return urllib3.ProxyManager(credentials.proxy, proxy_headers=credentials.proxy_headers, **options)
    except urllib3.exceptions.HTTPError as error:
        raise ClusterError("only an http or https proxy can be used to reach the cluster") from error


def _url(path: str, query: Query) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path
