"""Runs `job_traffic` in a guest, and tells how its flows have fared."""

import json
import sys
from collections.abc import Sequence
from typing import Any, Self

from tests.lab.guest import Guest
from tests.lab.waiting import wait_for

_PATIENCE_SECONDS = 240


class GuestJob:
    """Its flows run for as long as the `with` lasts."""

    def __init__(self, guest: Guest, flows: Sequence[str]) -> None:
        """Each flow is `SOURCE:TARGET`."""
        self._guest = guest
        self._flows = flows
        self.errors: dict[str, str] = {}
        """After the end, the error of each flow that did not complete all its transfers."""
        self.fewest_transfers = 0
        """After the end, those of the flow that completed the fewest."""

    def __enter__(self) -> Self:
        self._job = self._guest.start([sys.executable, "-m", "tests.lab.job_traffic", *self._flows])
        self._processes = self._await_line(0)
        return self

    def __exit__(self, *_: object) -> None:
        self._guest.run(f"kill {self._processes['senders']}", check=True)
        flows = self._await_line(1)
        self.errors = {
            name: flow["error"] for name, flow in flows.items() if flow["completed"] < flow["posted"]
        }
        self.fewest_transfers = min(flow["completed"] for flow in flows.values())

    def kill_receivers(self) -> None:
        self._guest.run(f"kill -KILL {self._processes['receivers']}", check=True)

    def _await_line(self, index: int) -> Any:
        output = self._job.with_suffix(".out")

        def read() -> Any:
            has_ended = self._job.with_suffix(".code").exists()
            lines = output.read_text().split("\n")[:-1] if output.exists() else []
            if len(lines) > index:
                return json.loads(lines[index])
            if has_ended:
                raise RuntimeError(f"the job has ended:\n{self._job.with_suffix('.err').read_text()}")
            return None

        return wait_for(read, "the job's output", _PATIENCE_SECONDS)
