"""A small JSON client for the lab's API server, independent of the product's own."""

import http.client
import json
import ssl
import threading
from pathlib import Path
from typing import Any

NODES = "/api/v1/nodes"
REPORTS = "/apis/gpurdma.io/v1alpha1/gpurdmacapabilities"
CHECKS = "/apis/gpurdma.io/v1alpha1/gpurdmachecks"
MERGE_PATCH = "application/merge-patch+json"


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


class Api:
    def __init__(self, address: str, port: int, authority: Path, token: str) -> None:
        self._address, self._port, self._token = address, port, token
        self._tls = ssl.create_default_context(cafile=authority)
        self._thread = threading.local()

    def request(
        self, method: str, path: str, body: object = None, *, token: str = "", content_type: str = ""
    ) -> Any:
        """The answer, parsed if it is JSON. PATCH is a merge patch. Raises ApiError or OSError."""
        try:
            response = self._send(self._kept_connection(), method, path, body, token, content_type)
        except (OSError, http.client.HTTPException):
            # The kept connection may be to a server that has since restarted.
            self._kept_connection().close()
            response = self._send(self._kept_connection(), method, path, body, token, content_type)
        text = response.read().decode()
        answer = json.loads(text) if "json" in response.getheader("Content-Type", "") else text
        if response.status >= 400:
            raise ApiError(response.status, answer.get("message", text) if isinstance(answer, dict) else text)
        return answer

    def stream(self, path: str) -> tuple[http.client.HTTPSConnection, http.client.HTTPResponse]:
        """Open a watch on a connection of its own."""
        connection = self._connect(timeout=None)
        return connection, self._send(connection, "GET", path, None, "", "")

    def _connect(self, timeout: float | None) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(self._address, self._port, context=self._tls, timeout=timeout)

    def _kept_connection(self) -> http.client.HTTPSConnection:
        if not hasattr(self._thread, "connection"):
            self._thread.connection = self._connect(timeout=120)
        connection: http.client.HTTPSConnection = self._thread.connection
        return connection

    def _send(
        self, to: http.client.HTTPSConnection, method: str, path: str, body: object, token: str, kind: str
    ) -> http.client.HTTPResponse:
        headers = {
            "Authorization": f"Bearer {token or self._token}",
            "Content-Type": kind or (MERGE_PATCH if method == "PATCH" else "application/json"),
            "User-Agent": "lab",
        }
        to.request(method, path, None if body is None else json.dumps(body).encode(), headers)
        return to.getresponse()
