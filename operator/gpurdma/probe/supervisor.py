"""Runs a worker process under a deadline, and makes sure that it is gone, or holds nothing and waits for a task."""

import json
import logging
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from enum import Enum, auto

from gpurdma.model import vocabulary as words
from gpurdma.model.text import printable
from gpurdma.probe.messages import QUESTIONS, Event, Task

log = logging.getLogger(__name__)

Listener = Callable[[Event], str | bool | None]
"""What it returns for a question goes back to the worker. Its time is not charged to the worker."""

_DYING_SECONDS = 5
_MOST_OUTPUT_BYTES = 8192


class _Ending(Enum):
    """How a worker's task has ended."""

    EXITED = auto()
    FREE = auto()
    """It has given back all that it held, and waits for another task."""
    OVERDUE = auto()


class _Pipes:
    """A worker's three pipes. None of them can block, so the deadline holds for a worker that never reads its task."""

    def __init__(self, worker: subprocess.Popen[bytes], task: bytes) -> None:
        assert worker.stdin
        assert worker.stdout
        assert worker.stderr
        self.remarks = b""
        """The end of what the worker and its drivers have printed."""
        self._input = worker.stdin.fileno()
        self._errors = worker.stderr.fileno()
        self._unsent = task
        self._received = b""
        os.set_blocking(self._input, False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._input, selectors.EVENT_WRITE)
        self._selector.register(worker.stdout, selectors.EVENT_READ)
        self._selector.register(self._errors, selectors.EVENT_READ)

    @property
    def are_open(self) -> bool:
        return bool(self._selector.get_map())

    def serve(self, timeout: float) -> bool:
        """Write and read what can be, and say whether any pipe was ready within the time."""
        ready = self._selector.select(timeout)
        for pipe, _ in ready:
            if pipe.fd == self._input:
                self._unsent = _write(pipe.fd, self._unsent)
                if not self._unsent:
                    self._selector.unregister(pipe.fd)
            elif not (data := os.read(pipe.fd, 65536)):
                self._selector.unregister(pipe.fd)
            elif pipe.fd == self._errors:
                self.remarks = (self.remarks + data)[-_MOST_OUTPUT_BYTES:]
            else:
                self._received += data
        return bool(ready)

    def take_events(self) -> list[Event]:
        """Give the events whose lines are whole."""
        *lines, self._received = self._received.split(b"\n")
        # Start-up hooks of the interpreter can print before the worker has taken the pipe.
        return [json.loads(line) for line in lines if line.startswith(b'{"')]

    def answer(self, reply: object) -> None:
        _write(self._input, _line(reply))

    def close(self) -> None:
        self._selector.close()


class Supervisor:
    """Starts workers, passes on what they tell, and kills one that stays too long in a stage."""

    def __init__(self, timeout: float) -> None:
        """`timeout` is the longest that a worker may stay in one stage."""
        self._timeout = timeout
        self._lock = threading.Lock()
        self._waiting: list[subprocess.Popen[bytes]] = []
        self._running: list[subprocess.Popen[bytes]] = []
        self._stuck: list[subprocess.Popen[bytes]] = []
        self._closed = False
        self._keeps_workers = False
        self._failed_connections: Counter[str] = Counter()
        self._parent = ThreadPoolExecutor(1, thread_name_prefix="workers")
        """The kernel kills a worker when the thread that started it ends, so those that may be kept start here."""

    def keep_workers(self) -> None:
        """From now on, keep each worker that offers to take another task. Its start is most of what a small one costs."""
        self._keeps_workers = True

    def dismiss_workers(self) -> None:
        """End the workers that wait for a task, and keep no more."""
        with self._lock:
            self._keeps_workers = False
            unused = self._waiting
            self._waiting = []
            self._running += unused
        for worker in unused:
            self._end(worker)

    def start_ahead(self) -> None:
        """Start a worker before its task is known. It loads no driver until it has one."""
        # `run` tries again, and reports the failure.
        with self._lock, suppress(OSError):
            self._waiting.append(_start())

    def run(self, task: Task, on_event: Listener) -> str | None:
        """Run a worker on this task. Gives None after a clean end, and else the error that stands for what happened."""
        with self._lock:
            # A worker in an uninterruptible call holds the driver. More would only queue up behind it.
            self._stuck = [worker for worker in self._stuck if worker.poll() is None]
            if self._stuck:
                return words.WORKER_STUCK
            if self._closed:
                return words.CRASHED
            try:
                worker = self._take_worker()
            except OSError as error:
                log.warning("a worker could not be started: %s", error)
                return words.CRASHED
            self._running.append(worker)
        ending = _Ending.OVERDUE
        try:
            ending = self._follow(worker, _line(task), on_event)
        finally:
            if not (ending is _Ending.FREE and self._keep(worker)):
                self._end(worker)
        if ending is _Ending.FREE:
            return None
        if ending is _Ending.OVERDUE:
            return words.TIMEOUT
        if worker.returncode and worker.returncode < 0:
            with suppress(ValueError):
                return signal.Signals(-worker.returncode).name
        return None if worker.returncode == 0 else words.CRASHED

    def take_failed_connections(self) -> Counter[str]:
        """Give, for each NIC, how many connections of any worker have failed since the last call."""
        with self._lock:
            failed = self._failed_connections
            self._failed_connections = Counter()
        return failed

    def _take_worker(self) -> subprocess.Popen[bytes]:
        if self._waiting:
            return self._waiting.pop()
        return self._parent.submit(_start).result()

    def _keep(self, worker: subprocess.Popen[bytes]) -> bool:
        """Let a worker wait for another task, if workers are being kept."""
        with self._lock:
            if self._keeps_workers and not self._closed:
                self._running.remove(worker)
                self._waiting.append(worker)
                return True
        return False

    def _follow(self, worker: subprocess.Popen[bytes], task: bytes, on_event: Listener) -> _Ending:
        """Serve a worker until it ends, is free, or stays too long in a stage."""
        deadline = time.monotonic() + self._timeout
        is_free = False
        with closing(_Pipes(worker, task)) as pipes:
            while pipes.are_open and not is_free:
                is_overdue = time.monotonic() > deadline
                has_ended = worker.poll() is not None
                # Pipes can outlive a worker, in a helper that a driver started. So wake now and then, and ask.
                were_ready = pipes.serve(0 if is_overdue or has_ended else 0.1)
                for event in pipes.take_events():
                    is_free = "free" in event
                    with self._lock:
                        self._failed_connections.update(event.get("failed_connections", {}))
                    reply = on_event(event)
                    if not event.keys().isdisjoint(QUESTIONS):
                        pipes.answer(reply)
                    deadline = time.monotonic() + self._timeout
                    is_overdue = False
                if is_overdue or (has_ended and not were_ready):
                    break
        for remark in pipes.remarks.decode(errors="replace").splitlines():
            log.info("worker %d: %s", worker.pid, printable(remark))
        if is_free:
            return _Ending.FREE
        # Popen.wait would sleep in steps of up to 50 ms.
        while worker.poll() is None and time.monotonic() < deadline:
            time.sleep(0.002)
        return _Ending.OVERDUE if worker.returncode is None else _Ending.EXITED

    def _end(self, worker: subprocess.Popen[bytes]) -> None:
        _kill(worker)
        with suppress(subprocess.TimeoutExpired):
            worker.wait(_DYING_SECONDS)
        for pipe in filter(None, (worker.stdin, worker.stdout, worker.stderr)):
            pipe.close()
        with self._lock:
            self._running.remove(worker)
            if worker.returncode is None:
                log.warning("worker %d outlived SIGKILL; no other is started until it ends", worker.pid)
                self._stuck.append(worker)

    def close(self) -> None:
        """Kill what is running, and start nothing more."""
        with self._lock:
            self._closed = True
            for worker in self._running:
                _kill(worker)
        self.dismiss_workers()
        self._parent.shutdown()


def _start() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-m", "gpurdma.probe.worker"]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)


def _line(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _write(fd: int, data: bytes) -> bytes:
    """Write what the pipe takes, and give the rest."""
    try:
        return data[os.write(fd, data) :]
    except BrokenPipeError:
        return b""


def _kill(worker: subprocess.Popen[bytes]) -> None:
    # Once it has been reaped, its number may be another's.
    if worker.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
