"""What both clients do alike: who they are, how they read an answer, and when they try again."""

import contextlib
import json
import random
import ssl
import sys
import threading
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from gpurdma.kube.api import ApiError, Json, Query
from gpurdma.kube.credentials import ClusterError, Credentials
from gpurdma.model.text import clipped

_SERVER_DEPTH = 10_000
"""The deepest JSON that the API server accepts. No schema bounds managedFields."""
_CLOCK_TOLERANCE = 2
"""The Date header is cut to whole seconds, and is late by the time that it is read."""
LONGEST_BACKOFF = 5
LONGEST_RETRY_AFTER = 30


def backoff(failures: int, error: object = None) -> float:
    """Gives the seconds to wait after so many failures in a row, with any that the server asked for."""
    asked = error.retry_after if isinstance(error, ApiError) else 0
    longest = min(0.1 * 2.0 ** min(failures, 10), LONGEST_BACKOFF)
    return asked + longest * random.uniform(0.5, 1)


def watch_query(query: Query, version: str, seconds: int) -> Query:
    watching: Query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
    return {**query, **watching, "resourceVersion": version}


def watch_deadline(seconds: int) -> float:
    """Gives the seconds after which a watch has gone silent, if the server was to end it after `seconds`."""
    return seconds + max(seconds / 4, 2)


class Connection:
    """One API server, our credentials for it, and its clock. Safe to share between threads."""

    def __init__(self, find: Callable[[], Credentials]) -> None:
        self._find = find
        self._renewing = threading.Lock()
        self.credentials = find()
        self.server = self.credentials.server.rstrip("/")
        self.clock_offset = time.time() - time.monotonic()
        """The server's clock less `time.monotonic()`. Until its first answer, this machine's stands in."""
        # One object too deep to parse would fail a whole list. kopf's copy of it takes two calls a level.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 2 * _SERVER_DEPTH + 1000))

    def now(self) -> float:
        """Gives the seconds since 1970 by the API server's clock, which also stamps the objects."""
        return time.monotonic() + self.clock_offset

    def read_clock(self, headers: Mapping[str, str]) -> None:
        """Follows the server's clock by the Date header of an answer."""
        with contextlib.suppress(ValueError):
            offset = parsedate_to_datetime(headers.get("Date", "")).timestamp() + 0.5 - time.monotonic()
            if abs(offset - self.clock_offset) > _CLOCK_TOLERANCE:
                self.clock_offset = offset

    def renew(self, refused: Credentials) -> None:
        """Looks the credentials up again after a 401. It may run a login plugin, and so may block."""
        with self._renewing:
            if self.credentials is refused:
                found = self._find()
                # The kubeconfig may have been switched meanwhile, and our work is not for that cluster.
                if found.server == refused.server:
                    self.credentials = found

    def answer(self, method: str, body: bytes) -> Json:
        """Reads the object in a successful answer. A proxy may have sent a page of its own instead."""
        match found := _parse(body):
            case {"kind": "Status"} if method != "DELETE":
                pass
            case {"kind": str(), "metadata": dict()} | {"kind": "APIResourceList", "resources": list()}:
                return dict(found)
        raise self._not_kubernetes()

    def event(self, line: bytes) -> tuple[str, Json]:
        """Reads the type and the object in one line of a watch."""
        match _parse(line):
            case {"type": "ERROR", "object": dict(status)}:
                raise ApiError(status.get("code", 500), status.get("message", "the watch failed"))
            case {"type": str(kind), "object": {"metadata": {"resourceVersion": str()}} as subject}:
                return kind, dict(subject)
        raise self._not_kubernetes()

    def unreachable(self, error: BaseException) -> ClusterError:
        return ClusterError(f"cannot reach the cluster at {self.server}: {_root_cause(error)}")

    def _not_kubernetes(self) -> ClusterError:
        return ClusterError(f"{self.server} does not answer as a Kubernetes API server")


def refusal(status: int, reason: str | None, headers: Mapping[str, str], body: bytes) -> ApiError:
    """Makes the error for an answer that refuses, in the server's own words where it has any."""
    match _parse(body):
        case {"message": str(message)}:
            pass
        case _:
            message = f"the server answered {status} {reason}"
    asked = headers.get("Retry-After", "")
    retry_after = min(float(asked), LONGEST_RETRY_AFTER) if asked.isdecimal() else 0
    return ApiError(status, clipped(message, 1000), retry_after)


def _parse(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _root_cause(error: BaseException) -> str:
    """Finds the socket's own words, which each HTTP library wraps in several layers."""
    while not isinstance(error, TimeoutError) and (inner := error.__cause__ or error.__context__):
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).lower()
