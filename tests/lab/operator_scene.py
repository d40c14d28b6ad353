"""A cluster, a proxy and a watch on Nodes: all that a test of the operator acts on and looks at."""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tests.lab.api import NODES, REPORTS
from tests.lab.control_plane import ControlPlane
from tests.lab.label_history import LabelHistory, our_labels
from tests.lab.operator_process import NAMESPACE, OperatorProcess
from tests.lab.proxy import Proxy
from tests.lab.publishing import heartbeat, publish
from tests.lab.reports import Example
from tests.lab.waiting import wait_for, wait_until_equal


class Scene(contextlib.ExitStack):
    def __init__(self, plane: ControlPlane, token: str, directory: Path) -> None:
        super().__init__()
        self.plane, self._token, self._directory = plane, token, directory
        self._numbers = itertools.count()
        self.history = self.enter_context(LabelHistory(plane))
        self.proxy = self.enter_context(Proxy(plane))
        self.operators: list[OperatorProcess] = []
        self.kopf_may_end_on: tuple[str, ...] = ()
        """The errors that a test provokes in kopf, which logs a traceback as it ends."""

    def tracebacks(self) -> list[str]:
        """The operators' log lines that have a traceback, but for those that the test has announced."""
        lines = [line for operator in self.operators for line in operator.output().splitlines()]
        return [line for line in lines if "Traceback" in line and not self._is_announced(line)]

    def _is_announced(self, line: str) -> bool:
        last_line = line.rpartition("\\n")[2]
        return '"logger": "kopf' in line and any(error in last_line for error in self.kopf_may_end_on)

    def kubeconfig(self, url: str = "", user: Mapping[str, Any] | None = None) -> Path:
        name = f"operator-{next(self._numbers)}"
        return self.plane.write_kubeconfig(name, user or {"token": self._token}, url or self.proxy.url)

    def start(self, *flags: object, kubeconfig: Path | None = None, serve: bool = True) -> OperatorProcess:
        """Through the proxy, unless the kubeconfig leads elsewhere."""
        log = self._directory / f"operator-{next(self._numbers)}.log"
        self.operators.append(OperatorProcess(kubeconfig or self.kubeconfig(), log, *flags, serve=serve))
        return self.enter_context(self.operators[-1])

    def start_idle(self, *flags: object, kubeconfig: Path | None = None) -> OperatorProcess:
        operator = self.start(*flags, kubeconfig=kubeconfig)
        operator.await_idle()
        return operator

    def add(self, *names: str, kind: Example = "dmabuf") -> None:
        """Nodes, each with a report."""
        for name in names:
            self.plane.add_node(name, boot_id="first-boot")
            publish(self.plane, name, kind)

    def node(self, name: str) -> Any:
        return self.plane.request("GET", f"{NODES}/{name}")

    def status(self, name: str) -> Any:
        return self.plane.request("GET", f"{REPORTS}/{name}")["status"]

    def label(self, name: str, labels: Mapping[str, str | None]) -> None:
        self.plane.request("PATCH", f"{NODES}/{name}", {"metadata": {"labels": labels}})

    def reboot(self, name: str, boot_id: str) -> None:
        self.plane.request("PATCH", f"{NODES}/{name}/status", {"status": {"nodeInfo": {"bootID": boot_id}}})

    def await_path(self, name: str, path: str | None) -> None:
        wait_until_equal(lambda: our_labels(self.node(name)).get("path"), path)

    def settle(self, operator: OperatorProcess) -> None:
        """Send a change down both watches. When it has arrived and been served, so has all before it."""
        marker = f"marker-{next(self._numbers)}"
        self.add(marker)
        self.await_path(marker, "dmabuf")
        operator.await_idle()
        self.plane.request("DELETE", f"{NODES}/{marker}")

    def events(self, name: str) -> list[Any]:
        """The operator's, about the present Node of this name, oldest first."""
        query = f"involvedObject.uid={self.node(name)['metadata']['uid']},source=gpurdma-operator"
        found = self.plane.request("GET", f"/api/v1/namespaces/default/events?fieldSelector={query}")["items"]
        return sorted(found, key=lambda event: int(event["metadata"]["resourceVersion"]))

    def await_events(self, name: str, *reasons: str) -> list[Any]:
        wait_until_equal(lambda: [event["reason"] for event in self.events(name)], list(reasons))
        return self.events(name)

    def add_pod(self, name: str, **spec: Any) -> None:
        pod = {"metadata": {"name": name}, "spec": {"containers": [{"name": "job", "image": "job"}], **spec}}
        self.plane.request("POST", f"/api/v1/namespaces/{NAMESPACE}/pods", pod)

    def pod(self, name: str) -> Any:
        return self.plane.request("GET", f"/api/v1/namespaces/{NAMESPACE}/pods/{name}")

    def await_unschedulable(self, name: str) -> None:
        def reasons() -> list[str]:
            return [condition.get("reason") for condition in self.pod(name)["status"].get("conditions", [])]

        wait_until_equal(reasons, ["Unschedulable"])

    def await_binding(self, name: str) -> str:
        return str(wait_for(lambda: self.pod(name)["spec"].get("nodeName"), f"{name} to be scheduled"))

    @contextlib.contextmanager
    def heartbeats(self, **clock_errors: float) -> Iterator[None]:
        """From the named nodes, whose clocks are off by so many seconds."""
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(0.3):
                for name, error in clock_errors.items():
                    heartbeat(self.plane, name, error)

        thread = threading.Thread(target=beat)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
