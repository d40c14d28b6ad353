"""Synchronous JSON access to the API server, for the agent and the command line."""

import json
import ssl
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import urlencode

import urllib3

from gpurdma import __version__
from gpurdma.kube.api import (
    JSON,
    JSON_PATCH,
    MERGE_PATCH,
    ApiError,
    Json,
    Query,
    has_code,
    is_transient,
)
from gpurdma.kube.connection import Connection, backoff, refusal, watch_deadline, watch_query
from gpurdma.kube.credentials import ClusterError, Credentials

T = TypeVar("T")

_PAGE = 500


class Client:
    """A blocking client that threads may share. `attempts` covers a lost connection, 429 and 5xx."""

    def __init__(self, find: Callable[[], Credentials], *, timeout: float = 30, attempts: int = 3) -> None:
        self._connection = Connection(find)
        self._timeout = timeout
        self._attempts = attempts
        self._pool = _open(self._connection.credentials)
        self.now = self._connection.now

    @property
    def credentials(self) -> Credentials:
        return self._connection.credentials

    def get(self, path: str, query: Query | None = None, accept: str = JSON) -> Json:
        return self.request("GET", _url(path, query or {}), headers={"Accept": accept})

    def find(self, path: str, accept: str = JSON) -> Json | None:
        try:
            return self.get(path, accept=accept)
        except ApiError as error:
            if error.code == HTTPStatus.NOT_FOUND:
                return None
            raise

    def patch(self, path: str, change: Json | list[Json]) -> Json:
        """A merge patch, or a JSON patch where it is a list."""
        kind = JSON_PATCH if isinstance(change, list) else MERGE_PATCH
        return self.request("PATCH", path, change, {"Content-Type": kind})

    def request(
        self, method: str, url: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Json:
        return self._connection.answer(method, self._send(method, url, body, headers or {}).data)

    def collect(
        self, path: str, keep: Callable[[Json], T], query: Query | None = None, accept: str = JSON
    ) -> tuple[list[T], str]:
        """A whole list and its resource version. `keep` shrinks each item, so one page is held at a time."""
        restarts = 0
        while True:
            kept: list[T] = []
            token = None
            try:
                while True:
                    page = self.get(path, {**(query or {}), "limit": _PAGE, "continue": token}, accept)
                    kept += map(keep, page.get("items") or [])
                    metadata = page.get("metadata") or {}
                    if not (token := metadata.get("continue")):
                        return kept, metadata.get("resourceVersion", "")
            except ApiError as error:
                # The list's snapshot was compacted away. Half a list would pass for a smaller fleet.
                if error.code != HTTPStatus.GONE or restarts == self._attempts:
                    raise
                restarts += 1

    def watch(self, path: str, query: Query, version: str, seconds: int) -> Iterator[tuple[str, Json]]:
        """Events after `version`. The server ends it after `seconds`; silence beyond that is an error."""
        url = _url(path, watch_query(query, version, seconds))
        response = self._send("GET", url, None, {}, stream_for=watch_deadline(seconds))
        pending = b""
        try:
            while chunk := response.read1(1 << 16):
                *lines, pending = (pending + chunk).split(b"\n")
                yield from map(self._connection.event, filter(None, lines))
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._connection.unreachable(error) from error
        finally:
            response.close()
            response.release_conn()

    def _send(
        self, method: str, url: str, body: object, headers: Mapping[str, str], stream_for: float | None = None
    ) -> urllib3.BaseHTTPResponse:
        failures, renewed = 0, False
        while True:
            used = self._connection.credentials
            try:
                return self._send_once(method, url, body, headers, stream_for)
            except ClusterError as error:
                if has_code(error, HTTPStatus.UNAUTHORIZED) and not renewed:
                    self._connection.renew(used)
                    self._pool, renewed = _open(self._connection.credentials), True
                    continue
                failures += 1
                if failures >= self._attempts or not is_transient(error):
                    raise
                time.sleep(backoff(failures, error))

    def _send_once(
        self, method: str, url: str, body: object, headers: Mapping[str, str], stream_for: float | None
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
                retries=False,
                redirect=False,
            )
            self._connection.read_clock(response.headers)
            if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                raise refusal(response.status, response.reason, response.headers, response.data)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._connection.unreachable(error) from error
        return response


def _open(credentials: Credentials) -> urllib3.PoolManager:
    tls = credentials.tls
    options: Json = {"maxsize": 8, "ssl_context": tls, "cert_reqs": tls.verify_mode}
    if credentials.server_name:
        options["server_hostname"] = credentials.server_name
    if tls.verify_mode == ssl.CERT_NONE:
        # The kubeconfig asked for it, and kubectl does not warn either.
        warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
    if not (proxy := credentials.proxy):
        return urllib3.PoolManager(**options)
    try:
        return urllib3.ProxyManager(proxy, proxy_headers=credentials.proxy_headers, **options)
    except urllib3.exceptions.HTTPError as error:
        raise ClusterError("only an http or https proxy can be used to reach the cluster") from error


def _url(path: str, query: Query) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path
