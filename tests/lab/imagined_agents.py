"""Plays the agents of many nodes in a check, on an imagined fabric, through a real API server."""

import contextlib
import http.client
import json
import socket
import threading
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from gpurdma.model.task import PROTOCOL, EndResult, Task, TaskAnswer
from tests.lab.api import REPORTS, ApiError
from tests.lab.control_plane import ControlPlane
from tests.lab.imagined_fabric import Fabric


class ImaginedAgents:
    """One watch serves them all. Each answers every step once, as a real agent does."""

    def __init__(self, plane: ControlPlane, nodes: Iterable[str], fabric: Fabric | None = None) -> None:
        self._plane, self._nodes, self.fabric = plane, set(nodes), fabric or Fabric()
        self.silent_at: dict[str, str] = {}
        """For a node, the step that it does not answer."""
        self.older: set[str] = set()
        """The nodes whose agents are of an earlier version. They answer each step, and connect and send nothing."""
        self.steps: Counter[str] = Counter()
        """How often each step was asked of any node."""
        self._asked: dict[str, object] = {}
        self._ends: dict[str, list[EndResult]] = {}
        self._writers = ThreadPoolExecutor(4)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._version, self._ending = "", False

    def __enter__(self) -> Self:
        self._watch()
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending = True
        with contextlib.suppress(OSError, AttributeError):
            self._connection.sock.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._writers.shutdown(cancel_futures=True)

    def _watch(self) -> None:
        self._connection, self._events = self._plane.api.stream(f"{REPORTS}?watch=true")

    def _read(self) -> None:
        """The server ends a watch that falls behind."""
        while not self._ending:
            with contextlib.suppress(OSError, http.client.HTTPException, ValueError):
                for line in self._events:
                    if (event := json.loads(line))["type"] in ("ADDED", "MODIFIED"):
                        self._see(event["object"])
            self._connection.close()
            if not self._ending:
                self._watch()

    def _see(self, report: Any) -> None:
        node, spec = report["metadata"]["name"], report.get("spec", {})
        if node not in self._nodes or "check" not in spec or self._asked.get(node) == spec["check"]:
            return
        self._asked[node], task = spec["check"], Task.model_validate(spec["check"])
        self.steps[task.step] += 1
        if self.silent_at.get(node) != task.step:
            protocol = 1 if node in self.older else PROTOCOL
            answer = TaskAnswer(protocol=protocol, task=task.id, step=task.step, ends=self._take(node, task))
            status = {"check": answer.to_json(), "observedProbeRequest": spec.get("probeRequest")}
            self._writers.submit(self._write, node, status)

    def _take(self, node: str, task: Task) -> list[EndResult]:
        if task.step in ("attend", "open", "accept"):
            self._ends[node] = [EndResult(card=f"{node} {end.nic}") for end in task.ends]
        for index, end in enumerate(task.ends):
            if task.step in ("send", "reply") and end.peer and not end.peer_error and node not in self.older:
                peer, nic = end.peer.split()
                self._ends[node][index] = self.fabric.send(node, end, (peer, nic)).but(
                    card=f"{node} {end.nic}"
                )
        return self._ends[node]

    def _write(self, node: str, status: Any) -> None:
        with contextlib.suppress(ApiError):  # The report has been deleted.
            self._plane.request("PATCH", f"{REPORTS}/{node}/status", {"status": status})
