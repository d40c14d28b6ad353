"""A job's traffic on soft-RoCE rails: each flow writes from one NIC to another, five times a second.

    python -m tests.lab.job_traffic SOURCE:TARGET...

The senders and the receivers are two processes, so that one side can die under the other. A flow that fails leaves
the others running. It prints both process ids once the flows run, and at SIGTERM how each has fared.
"""

import ctypes
import json
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from gpurdma.model.failure import Failure
from gpurdma.verbs.adapter import open_adapter
from gpurdma.verbs.endpoint import Batch, Endpoint

_BYTES = 16 << 10
"""Four packets of the largest MTU."""
_BUFFER = ctypes.create_string_buffer(_BYTES)
_PAUSE_SECONDS = 0.2


@dataclass
class _Flow:
    end: Endpoint
    posted: int = 0
    completed: int = 0
    error: str | None = None

    @property
    def is_in_flight(self) -> bool:
        return not self.error and self.completed < self.posted

    def collect(self) -> None:
        try:
            self.completed += len(self.end.completed())
        except Failure as failure:
            self.error = failure.symbol

    def post(self) -> None:
        if not (self.error or self.is_in_flight):
            self.end.post(Batch("write", _BYTES))
            self.posted += 1


def _connect(held: ExitStack, nics: Sequence[str], other_side: Connection) -> list[Endpoint]:
    """Open an end on each NIC, and return once both sides have connected theirs."""
    ends = []
    for nic in nics:
        adapter = held.enter_context(open_adapter(Path("/"), nic))
        region = held.enter_context(adapter.register(ctypes.addressof(_BUFFER), _BYTES))
        ends.append(held.enter_context(adapter.endpoint(region, next(adapter.port.gid_indexes()))))
    other_side.send([end.endpoint_address for end in ends])
    for end, peer in zip(ends, other_side.recv(), strict=True):
        end.connect(peer)
    other_side.send("connected")
    other_side.recv()
    return ends


def _receive(nics: Sequence[str], senders: Connection) -> None:
    with ExitStack() as held:
        _connect(held, nics, senders)
        signal.pause()


def _send(flows: Sequence[_Flow]) -> None:
    """Keep a transfer in flight on each flow until SIGTERM is pending, and then wait for the last ones."""
    while signal.SIGTERM not in signal.sigpending():
        for flow in flows:
            flow.collect()
            flow.post()
        time.sleep(_PAUSE_SECONDS)
    for flow in flows:
        while flow.is_in_flight:
            flow.collect()
            time.sleep(0.01)


def main() -> None:
    names = sys.argv[1:]
    sources, targets = zip(*(name.split(":") for name in names), strict=True)
    here, there = multiprocessing.Pipe()
    receivers = multiprocessing.Process(target=_receive, args=(targets, there), daemon=True)
    receivers.start()
    there.close()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    with ExitStack() as held:
        flows = [_Flow(end) for end in _connect(held, sources, here)]
        print(json.dumps({"senders": os.getpid(), "receivers": receivers.pid}), flush=True)
        _send(flows)
    results = [{"posted": flow.posted, "completed": flow.completed, "error": flow.error} for flow in flows]
    print(json.dumps(dict(zip(names, results, strict=True))))


if __name__ == "__main__":
    main()
