"""Background programs that log to a file and never outlive whoever started them."""

import os
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

_handed_out: set[int] = set()


def free_port(address: str = "127.0.0.1") -> int:
    """Below the kernel's range for outgoing connections, which could take the port before it is bound."""
    while True:
        port = 10_000 + int.from_bytes(os.urandom(2)) % 22_000
        with socket.socket() as trial:
            try:
                trial.bind((address, port))
            except OSError:
                continue
        if port not in _handed_out:
            _handed_out.add(port)
            return port


class Process:
    """Start it from a thread that lasts as long as it should: the kernel kills it when that thread ends."""

    def __init__(self, command: Sequence[object], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )
        self.pid = self._child.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def require_running(self) -> None:
        if not self.running:
            raise RuntimeError(
                f"{self.log.stem} ended with {self._child.returncode}:\n{self.output()[-3000:]}"
            )

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self, timeout: float = 60) -> int:
        return self._child.wait(timeout)

    def terminate(self) -> int:
        """Ask it to end, and return its exit code."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
