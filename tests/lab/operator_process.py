"""`gpurdma operator` as a local process, with no more rights than the chart gives it."""

import json
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from tests.lab.chart import apply_rights
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import Process, free_port
from tests.lab.waiting import wait_for

NAMESPACE = "operator-lab"
ACCOUNT = "gpurdma-operator"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url: str) -> tuple[int, str]:
    """The status and the text. The status is 0 while nothing listens."""
    try:
        with _DIRECT.open(url, timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


def grant_rights(plane: ControlPlane) -> str:
    token = apply_rights(plane, "operator", NAMESPACE)
    plane.service_account(NAMESPACE, "default")
    return token


class OperatorProcess(Process):
    def __init__(self, kubeconfig: Path, log: Path, *flags: object, serve: bool = True) -> None:
        self.port = free_port()
        serving = [f"--metrics-port={self.port}", "--metrics-address=127.0.0.1"] if serve else []
        # The later flag wins, so a test that wants automatic checks passes --link-checks.
        command = [sys.executable, "-m", "gpurdma", "operator", "--no-link-checks", *serving, *flags]
        super().__init__(command, log, {"KUBECONFIG": str(kubeconfig)})

    def get(self, path: str) -> tuple[int, str]:
        self.require_running()
        return fetch(f"http://127.0.0.1:{self.port}{path}")

    def samples(self, name: str) -> dict[tuple[str, ...], float]:
        """By the values of their labels, in the order of the labels' names."""
        lines = [line for line in self.get("/metrics")[1].splitlines() if line.startswith(name)]
        return {
            tuple(value for _, value in sorted(sample.labels.items())): sample.value
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.name == name
        }

    def metric(self, name: str) -> float | None:
        return self.samples(name).get(())

    def await_idle(self, timeout: float = 60) -> None:
        """Until it leads, has both lists and has nothing queued."""
        wait_for(
            lambda: (
                self.metric("gpurdma_leader")
                and self.get("/readyz")[0] == 200
                and self.metric("gpurdma_queue_depth") == 0
            ),
            "the operator to be idle",
            timeout,
            interval=0.1,
        )

    def records(self) -> list[Any]:
        return [json.loads(line) for line in self.output().splitlines()]
