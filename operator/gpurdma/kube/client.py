"""Synchronous JSON access to the API server, for the agent and the command line."""

import json
import random
import ssl
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import urllib3

from gpurdma import __version__
from gpurdma.kube.credentials import ClusterError, Credentials
from gpurdma.kube.nesting import allow_deep_json
from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import API_VERSION, PLURAL

Json = dict[str, Any]
Query = Mapping[str, str | int | None]
T = TypeVar("T")

NODES = "/api/v1/nodes"
REPORTS = f"/apis/{API_VERSION}/{PLURAL}"
AGENTS = {"labelSelector": "app.kubernetes.io/name=gpurdma,app.kubernetes.io/component=agent"}
"""The query for the agents' DaemonSet and pods."""
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
JSON = "application/json"
_PAGE = 500
_LONGEST_WAIT = 10


class ApiError(ClusterError):
    """The server answered, and refused."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def is_conflict(error: ClusterError) -> bool:
    return isinstance(error, ApiError) and error.code == HTTPStatus.CONFLICT


def named(collection: str, name: str) -> str:
    return f"{collection}/{quote(name, safe='')}"


def watch_query(query: Query, version: str, seconds: int) -> Query:
    watching: Query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
    return {**query, **watching, "resourceVersion": version}


def refusal_message(
    body: bytes, status: int, reason: str | None, decode: Callable[[bytes], Any] = json.loads
) -> str:
    try:
        return clipped(str(decode(body)["message"]), 1000)
    except (ValueError, KeyError, TypeError):
        return clipped(f"the server answered {status} {reason}", 1000)


class Client:
    """Safe to share between threads. `attempts` covers a lost connection, 429 and 5xx."""

    def __init__(self, find: Callable[[], Credentials], *, timeout: float = 30, attempts: int = 3) -> None:
        self._find = find
        self._timeout = timeout
        self._attempts = attempts
        self._session = _open(find())
        allow_deep_json()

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
        response = self._send(method, url, body, headers or {})
        try:
            answer = json.loads(response.data)
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise ClusterError(f"{self._server} does not answer as a Kubernetes API server")
        return answer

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
        response = self._send("GET", url, None, {}, stream_for=seconds + min(seconds, self._timeout))
        pending = b""
        try:
            while chunk := response.read1(1 << 16):
                *lines, pending = (pending + chunk).split(b"\n")
                for event in map(json.loads, filter(None, lines)):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
                    yield event["type"], event["object"]
        except (urllib3.exceptions.HTTPError, OSError, ValueError, KeyError) as error:
            raise ClusterError(f"the watch on {self._server} broke: {_cause(error)}") from error
        finally:
            response.close()
            response.release_conn()

    @property
    def _server(self) -> str:
        return self._session[0].server

    def _send(
        self, method: str, url: str, body: object, headers: Mapping[str, str], stream_for: float | None = None
    ) -> urllib3.BaseHTTPResponse:
        failures, renewed = 0, False
        while True:
            wait = random.uniform(0.1, 0.3) * 2**failures
            try:
                response = self._send_once(method, url, body, headers, stream_for)
                if response.status < HTTPStatus.MULTIPLE_CHOICES:
                    return response
                message = refusal_message(response.data, response.status, response.reason)
                problem: ClusterError = ApiError(response.status, message)
            except (urllib3.exceptions.HTTPError, OSError) as error:
                problem = ClusterError(f"cannot reach the cluster at {self._server}: {_cause(error)}")
            else:
                if response.status == HTTPStatus.UNAUTHORIZED and not renewed:
                    self._session, renewed = _open(self._find()), True
                    continue
                if response.status != HTTPStatus.TOO_MANY_REQUESTS and response.status < 500:
                    raise problem
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    wait += int(asked)
            failures += 1
            if failures >= self._attempts:
                raise problem
            time.sleep(min(wait, _LONGEST_WAIT))

    def _send_once(
        self, method: str, url: str, body: object, headers: Mapping[str, str], stream_for: float | None
    ) -> urllib3.BaseHTTPResponse:
        credentials, pool = self._session
        sent = {"Accept": JSON, "Content-Type": JSON, "User-Agent": f"gpurdma/{__version__}", **headers}
        if not stream_for:
            sent["Accept-Encoding"] = "gzip"
        if authorization := credentials.authorization():
            sent["Authorization"] = authorization
        return pool.urlopen(
            method,
            credentials.server + url,
            body=None if body is None else json.dumps(body, separators=(",", ":")).encode(),
            headers=sent,
            timeout=urllib3.Timeout(connect=min(self._timeout, 5), read=stream_for or self._timeout),
            preload_content=not stream_for,
            retries=False,
            redirect=False,
        )


def _open(credentials: Credentials) -> tuple[Credentials, urllib3.PoolManager]:
    tls = credentials.tls
    options: Json = {"maxsize": 8, "ssl_context": tls, "cert_reqs": tls.verify_mode}
    if credentials.server_name:
        options["server_hostname"] = credentials.server_name
    if tls.verify_mode == ssl.CERT_NONE:
        # The kubeconfig asked for it, and kubectl does not warn either.
        warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
    if not (proxy := credentials.proxy):
        return credentials, urllib3.PoolManager(**options)
    try:
        login = urllib3.util.make_headers(proxy_basic_auth=urllib3.util.parse_url(proxy).auth)
        return credentials, urllib3.ProxyManager(proxy, proxy_headers=login, **options)
    except urllib3.exceptions.HTTPError as error:
        raise ClusterError("only an http or https proxy can be used to reach the cluster") from error


def _url(path: str, query: Query) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def _cause(error: BaseException) -> str:
    """urllib3 wraps the socket's own words in several layers of its own."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).lower()
