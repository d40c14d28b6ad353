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
from contextlib import closing, suppress

from gpurdma.model import vocabulary as words
from gpurdma.model.text import printable
from gpurdma.probe.messages import QUESTIONS, Event, Task

log = logging.getLogger(__name__)

Listener = Callable[[Event], str | bool | None]
"""What it returns for a question goes back to the worker. Its time is not charged to the worker."""

_DYING_SECONDS = 5
_MOST_OUTPUT_BYTES = 8192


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
        """Serve a worker until it ends or stays too long in a stage, and say whether it has ended."""
        deadline = time.monotonic() + self._timeout
        with closing(_Pipes(worker, task)) as pipes:
            while pipes.are_open:
                is_overdue = time.monotonic() > deadline
                has_ended = worker.poll() is not None
                # Pipes can outlive a worker, in a helper that a driver started. So wake now and then, and ask.
                were_ready = pipes.serve(0 if is_overdue or has_ended else 0.1)
                for event in pipes.take_events():
                    reply = on_event(event)
                    if not event.keys().isdisjoint(QUESTIONS):
                        pipes.answer(reply)
                    deadline = time.monotonic() + self._timeout
                    is_overdue = False
                if is_overdue or (has_ended and not were_ready):
                    break
        for remark in pipes.remarks.decode(errors="replace").splitlines():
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
            unused = self._waiting
            self._waiting = []
            self._running += unused
        for worker in unused:
            self._end(worker)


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
