"""A loopback proxy before the lab's API server, which records requests and plays its faults."""

import contextlib
import http.client
import json
import queue
import socket
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

from tests.lab.control_plane import ControlPlane

_JSON = "application/json"


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    body: bytes
    status: int | None = None
    muted: bool = False
    """A watch that stays open and passes nothing on."""
    ended: bool = False
    last_error: int | None = None
    """The code of an ERROR event to send as a watch is ended."""
    events: queue.Queue[bytes] = field(default_factory=queue.Queue)
    """What a watch has yet to pass on."""

    @property
    def is_watch(self) -> bool:
        return "watch" in self.query

    @property
    def is_write(self) -> bool:
        return self.method != "GET"


Rule = Callable[[Request], int | bytes | None]
"""Returns a status to refuse with, a body to answer 200 with, or None to pass the request on. It may block."""


@dataclass
class Hold:
    """A rule that stops the first matching request on its way, until it is released."""

    matches: Callable[[Request], bool]
    caught: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def __call__(self, request: Request) -> None:
        if not self.caught.is_set() and self.matches(request):
            self.caught.set()
            self.released.wait(120)


def status_object(code: int) -> dict[str, Any]:
    return {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": f"lab {code}"}


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, plane: ControlPlane) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.plane, self.tls = plane, ssl.create_default_context(cafile=plane.authority.certificate)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests: list[Request] = []
        self.rule: Rule = lambda _: None
        self.clock_error = 0.0
        """Seconds by which the Date header is off."""
        self.closing = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """Clients are killed on purpose."""

    def writes(self, under: str = "/") -> list[Request]:
        return [request for request in self.requests if request.is_write and request.path.startswith(under)]

    def mute_watches(self, path: str) -> None:
        """The open ones. A new watch works."""
        for request in self._watches(path):
            request.muted = True

    def end_watches(self, path: str, code: int | None = None) -> None:
        """The open ones, with an ERROR event if there is a code."""
        for request in self._watches(path):
            request.last_error, request.ended = code, True

    def _watches(self, path: str) -> list[Request]:
        return [request for request in self.requests if request.is_watch and request.path == path]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def do_GET(self) -> None:
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), body)
        self.server.requests.append(request)
        match self.server.rule(request):
            case int(code):
                return self._answer(request, code, json.dumps(status_object(code)).encode())
            case bytes(page):
                return self._answer(request, 200, page)
        plane = self.server.plane
        upstream = http.client.HTTPSConnection(plane.address, plane.port, context=self.server.tls)
        with contextlib.closing(upstream):
            passed = ("Authorization", "Accept", "Content-Type", "User-Agent")
            headers = {name: self.headers[name] for name in passed if name in self.headers}
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            if request.is_watch and response.status == 200:
                return self._stream(request, upstream, response)
            kind = response.getheader("Content-Type", _JSON)
            return self._answer(request, response.status, response.read(), kind)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def date_time_string(self, timestamp: float | None = None) -> str:
        return super().date_time_string(time.time() + self.server.clock_error)

    def log_message(self, *_: object) -> None:
        pass

    def _begin(self, request: Request, status: int, headers: dict[str, str]) -> None:
        request.status = status
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _answer(self, request: Request, status: int, body: bytes, kind: str = _JSON) -> None:
        wait = {"Retry-After": "1"} if status == 429 else {}
        self._begin(request, status, {"Content-Type": kind, "Content-Length": str(len(body)), **wait})
        self.wfile.write(body)

    def _stream(
        self, request: Request, upstream: http.client.HTTPSConnection, response: http.client.HTTPResponse
    ) -> None:
        kind = response.getheader("Content-Type", _JSON)
        self._begin(request, 200, {"Content-Type": kind, "Transfer-Encoding": "chunked"})
        events = request.events

        def read() -> None:
            with contextlib.suppress(OSError, http.client.HTTPException):
                for event in response:
                    events.put(event)
            events.put(b"")

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        try:
            while not request.ended and not self.server.closing.is_set():
                with contextlib.suppress(queue.Empty):
                    event = events.get(timeout=0.05)
                    if not request.muted:
                        self._chunk(event)
                        if not event:
                            return
            if request.last_error:
                error = {"type": "ERROR", "object": status_object(request.last_error)}
                self._chunk(json.dumps(error).encode() + b"\n")
            self._chunk(b"")
        finally:
            with contextlib.suppress(OSError):
                upstream.sock.shutdown(socket.SHUT_RDWR)
            reader.join()

    def _chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
