"""The agent's handle on a worker that holds one end of a link to another node."""

import queue
import threading
from collections.abc import Callable

from gpurdma.probe.messages import EndReport, Event, LinkTask
from gpurdma.probe.supervisor import Supervisor


class LinkWorker:
    """Starts at once, and opens its end. After that and after each order, `wait` gives how far it is."""

    def __init__(self, supervisor: Supervisor, task: LinkTask, is_free: Callable[[], bool]) -> None:
        """`is_free` says whether every GPU that the NIC serves is free. It is asked before each use of a GPU."""
        self._is_free = is_free
        self._orders: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._resting = threading.Condition()
        self._report: EndReport = {}
        self._busy = True
        self._gone = False
        threading.Thread(target=self._supervise, args=(supervisor, task), daemon=True).start()

    def connect(self, peer_address: str) -> None:
        self._order(f"connect {peer_address}")

    def send(self) -> None:
        self._order("send")

    def close(self) -> None:
        self._order(None)

    def wait(self) -> EndReport:
        """Wait until the worker rests or has ended, and give how far it is. The supervisor's deadline bounds this."""
        with self._resting:
            self._resting.wait_for(lambda: self._gone or not self._busy)
            return self._report

    def _order(self, order: str | None) -> None:
        self.wait()
        with self._resting:
            self._busy = True
        self._orders.put(order)

    def _hear(self, event: Event) -> str | bool | None:
        self._report = event.get("end", self._report)
        if "may_time" in event:
            return self._is_free()
        if "turn" not in event:
            return None
        with self._resting:
            self._busy = False
            self._resting.notify_all()
        return self._orders.get()

    def _supervise(self, supervisor: Supervisor, task: LinkTask) -> None:
        try:
            if error := supervisor.run(task, self._hear):
                self._report = self._report | {"stage": "local", "error": error}
        finally:
            with self._resting:
                self._gone = True
                self._resting.notify_all()
