"""Every state that our labels pass through, so that a test can rule out a wrong one however brief."""

import contextlib
import http.client
import json
import socket
import threading
from collections import defaultdict
from typing import Any, Self

from tests.lab.api import NODES, ApiError
from tests.lab.control_plane import ControlPlane
from tests.lab.waiting import wait_for


def our_labels(node: Any) -> dict[str, str]:
    labels = node["metadata"].get("labels", {})
    return {
        name.removeprefix("gpurdma.io/"): v for name, v in labels.items() if name.startswith("gpurdma.io/")
    }


class LabelHistory:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._states: dict[str, list[Any]] = defaultdict(list)
        self._version = ""
        self._connection: http.client.HTTPSConnection | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        self._list()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        while self._thread.is_alive():
            with contextlib.suppress(OSError):
                if self._connection and (connected := self._connection.sock):
                    connected.shutdown(socket.SHUT_RDWR)
            self._thread.join(0.05)

    def versions(self, name: str) -> list[Any]:
        """Each version of the Node up to the present one, over all Nodes that had this name."""
        if present := self._plane.get(f"{NODES}/{name}"):
            version = present["metadata"]["resourceVersion"]
            wait_for(lambda: any(n["metadata"]["resourceVersion"] == version for n in self._states[name]))
        return list(self._states[name])

    def labels(self, name: str) -> list[dict[str, str]]:
        """Each change of our labels, without their prefix."""
        states = [our_labels(node) for node in self.versions(name)]
        return [state for index, state in enumerate(states) if index == 0 or state != states[index - 1]]

    def paths(self, name: str) -> list[str | None]:
        """The path label at each change of any label of ours."""
        return [state.get("path") for state in self.labels(name)]

    def _list(self) -> None:
        listed = self._plane.request("GET", NODES)
        for node in listed["items"]:
            self._note(node)
        self._version = listed["metadata"]["resourceVersion"]

    def _note(self, node: Any) -> None:
        states = self._states[node["metadata"]["name"]]
        if not states or states[-1]["metadata"]["resourceVersion"] != node["metadata"]["resourceVersion"]:
            states.append(node)

    def _follow(self) -> None:
        while not self._stop.is_set():
            with contextlib.suppress(OSError, http.client.HTTPException, ApiError, ValueError):
                self._connection, lines = self._plane.api.stream(
                    f"{NODES}?watch=1&resourceVersion={self._version}"
                )
                with contextlib.closing(self._connection):
                    for event in map(json.loads, lines if lines.status == 200 else ()):
                        if event["type"] == "ERROR":
                            # A restarted API server has forgotten the version.
                            self._list()
                            break
                        self._version = event["object"]["metadata"]["resourceVersion"]
                        self._note(event["object"])
            self._stop.wait(0.05)
