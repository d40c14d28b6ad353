"""Plays the agents of many nodes in a check, on an imagined fabric, through a real API server."""

import contextlib
import http.client
import json
import secrets
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from gpurdma.model.base import format_time, now
from gpurdma.model.baseline import Baseline, BaselineGpu, BaselineRail, RailsOfGpu
from gpurdma.model.resource import Status
from gpurdma.model.task import PROTOCOL, EndResult, Task, TaskAnswer
from gpurdma.model.watching import CheckRequest
from tests.lab.api import REPORTS, ApiError
from tests.lab.control_plane import ControlPlane
from tests.lab.imagined_fabric import Fabric


def baseline_of(status: Status) -> Baseline:
    """Makes the baseline of a node whose rails are all up. Without one, it gets no automatic check."""
    gpus = [
        BaselineGpu(pci=gpu.pci, rails=[RailsOfGpu(nics=list(gpu.rail_names))]) for gpu in status.known_gpus
    ]
    rails = [BaselineRail(nic=nic.name, pci=nic.pci, link_layer=nic.link_layer) for nic in status.known_nics]
    return Baseline(since=now(), gpus=gpus, rails=rails)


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
        self.tried: dict[str, float] = {}
        """When the rails of each node with a baseline were first tried, by the monotonic clock."""
        self._asked: dict[tuple[str, str], object] = {}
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

    def ask(self, node: str, reason: str = "TransportErrors") -> None:
        """Has a node ask for a check, as its watching would."""
        request = CheckRequest(id=secrets.token_hex(4), time=now(), reason=reason)
        self._write(node, {"checkRequest": request.to_json()})

    def _see(self, report: Any) -> None:
        node = report["metadata"]["name"]
        spec = report.get("spec", {})
        if node not in self._nodes:
            return
        status = {}
        if self._is_new(node, "check", spec.get("check")):
            status |= self._answer(node, Task.model_validate(spec["check"]), report["status"])
            if not status:
                return
        if self._is_new(node, "probeRequest", spec.get("probeRequest")):
            status["observedProbeRequest"] = spec["probeRequest"]
        if status:
            self._writers.submit(self._write, node, status)

    def _is_new(self, node: str, field: str, asked: object) -> bool:
        is_new = bool(asked) and self._asked.get((node, field)) != asked
        self._asked[node, field] = asked
        return is_new

    def _answer(self, node: str, task: Task, stored: Any) -> dict[str, Any]:
        """Gives what a step changes in the status. One that tries the rails also withdraws the node's request."""
        self.steps[task.step] += 1
        if self.silent_at.get(node) == task.step:
            return {}
        protocol = 1 if node in self.older else PROTOCOL
        ends = self._take(node, task)
        status = {"check": TaskAnswer(protocol=protocol, task=task.id, step=task.step, ends=ends).to_json()}
        if task.step not in ("send", "reply") or "baseline" not in stored:
            return status
        self.tried.setdefault(node, time.monotonic())
        rails = {rail["nic"]: rail for rail in stored["baseline"]["rails"]}
        for end, result in zip(task.ends, ends, strict=True):
            if not end.explains:
                rails[end.nic]["lastTried"] = format_time(now())
            if result.sent and not end.explains:
                rails[end.nic]["lastPassed"] = format_time(now())
        return status | {"checkRequest": None, "baseline": stored["baseline"]}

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
