"""Runs one worker process under a deadline, and makes sure that it is gone."""

import json
import logging
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from gpurdma.model import vocabulary as words
from gpurdma.model.text import printable
from gpurdma.probe.messages import QUESTIONS, Event, Task

log = logging.getLogger(__name__)

Listener = Callable[[Event], str | bool | None]
"""What it returns for a question goes back to the worker. Its time is not charged to the worker."""

_DYING_SECONDS = 5
_MOST_OUTPUT_BYTES = 8192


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

    def start_ahead(self) -> None:
        """Start a worker before its task is known. It loads no driver until it has one."""
        # `run` tries again, and reports the failure.
        with self._lock, suppress(OSError):
            self._waiting.append(_start())

    def run(self, task: Task, on_event: Listener) -> str | None:
        """Gives None after a clean end, else the error that stands for what happened."""
        with self._lock:
            # A worker in an uninterruptible call holds the driver. More would only queue up behind it.
            self._stuck = [worker for worker in self._stuck if worker.poll() is None]
            if self._stuck:
                return words.WORKER_STUCK
            if self._closed:
                return words.CRASHED
            try:
                worker = self._waiting.pop() if self._waiting else _start()
            except OSError as error:
                log.warning("a worker could not be started: %s", error)
                return words.CRASHED
            self._running.append(worker)
        try:
            in_time = self._follow(worker, _line(task), on_event)
        finally:
            self._end(worker)
        if not in_time:
            return words.TIMEOUT
        if worker.returncode and worker.returncode < 0:
            with suppress(ValueError):
                return signal.Signals(-worker.returncode).name
        return None if worker.returncode == 0 else words.CRASHED

    def _follow(self, worker: subprocess.Popen[bytes], task: bytes, on_event: Listener) -> bool:
        assert worker.stdin
        assert worker.stdout
        assert worker.stderr
        events, said = b"", b""
        deadline = time.monotonic() + self._timeout
        # Pipes can outlive a worker, in a helper that a driver started. So wake now and then, and ask.
        with selectors.DefaultSelector() as pipes:
            # A task can be bigger than the pipe, and the deadline holds for a worker that never reads it.
            os.set_blocking(worker.stdin.fileno(), False)
            pipes.register(worker.stdin, selectors.EVENT_WRITE)
            pipes.register(worker.stdout, selectors.EVENT_READ)
            pipes.register(worker.stderr, selectors.EVENT_READ)
            while pipes.get_map():
                overdue, ended = time.monotonic() > deadline, worker.poll() is not None
                ready = pipes.select(0 if overdue or ended else 0.1)
                for pipe, _ in ready:
                    if pipe.fileobj is worker.stdin:
                        if not (task := _unsent(pipe.fd, task)):
                            pipes.unregister(worker.stdin)
                    elif not (data := os.read(pipe.fd, 65536)):
                        pipes.unregister(pipe.fileobj)
                    elif pipe.fileobj is worker.stderr:
                        said = (said + data)[-_MOST_OUTPUT_BYTES:]
                    else:
                        *lines, events = (events + data).split(b"\n")
                        # Start-up hooks of the interpreter can print before the worker has taken the pipe.
                        for event in (json.loads(line) for line in lines if line.startswith(b'{"')):
                            reply = on_event(event)
                            if not event.keys().isdisjoint(QUESTIONS):
                                _unsent(worker.stdin.fileno(), _line(reply))
                        deadline, overdue = time.monotonic() + self._timeout, False
                if overdue or (ended and not ready):
                    break
        for remark in said.decode(errors="replace").splitlines():
            log.info("worker %d: %s", worker.pid, printable(remark))
        # Popen.wait would sleep in steps of up to 50 ms.
        while worker.poll() is None and time.monotonic() < deadline:
            time.sleep(0.002)
        return worker.returncode is not None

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
            unused, self._waiting = self._waiting, []
            self._running += unused
        for worker in unused:
            self._end(worker)


def _start() -> subprocess.Popen[bytes]:
    command, pipe = [sys.executable, "-P", "-m", "gpurdma.probe.worker"], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)


def _line(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _unsent(fd: int, data: bytes) -> bytes:
    try:
        return data[os.write(fd, data) :]
    except BrokenPipeError:
        return b""


def _kill(worker: subprocess.Popen[bytes]) -> None:
    # Once it has been reaped, its number may be another's.
    if worker.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
