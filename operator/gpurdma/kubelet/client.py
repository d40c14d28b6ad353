"""Gives the kubelet's answer as `Allocations`. Importing this loads neither gRPC nor the Kubernetes client."""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from gpurdma.kubelet.claims import Claims, FindClaim, Json, usual_claim_finder
from gpurdma.kubelet.grants import SOCKET, Grant
from gpurdma.model.allocations import Allocations
from gpurdma.model.text import clipped, printable

_OWN_SECONDS = 15
"""What the asking process may take besides the call: to start on a loaded node, and to ask the GPUs' driver."""
_DYING_SECONDS = 1
_SETTLING_SECONDS = 60
"""A kubelet that restarts answers before it has heard of its pods, and they run on meanwhile."""
_LONGEST_PROBLEM = 250


class _CannotTell(Exception):
    """The message is a clause that says why."""


class Kubelet:
    """The node's kubelet, if it has one. Threads may share it."""

    def __init__(self, folder: Path, root: Path, timeout: float, find_claim: FindClaim | None = None) -> None:
        """`folder` holds the socket, `root` holds sys/ and proc/, and the kubelet has `timeout` seconds to answer."""
        self._folder = folder.absolute()
        self._root = root.absolute()
        self._timeout = timeout
        self._claims = Claims(find_claim or usual_claim_finder(timeout), timeout)
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._uuids: dict[str, str] = {}
        self._first_socket_made: float | None = None
        self._latest = Allocations()
        self._latest_began = float("-inf")

    def allocations(self) -> Allocations:
        """Say which GPUs pods hold. The answer is never older than the call, and a failure is its `problem`."""
        called = time.monotonic()
        with self._lock:
            # Those who waited here together share one answer.
            if self._latest_began <= called:
                self._latest_began = time.monotonic()
                try:
                    self._latest = self._find_holders()
                except _CannotTell as error:
                    problem = clipped(printable(str(error)), _LONGEST_PROBLEM)
                    self._latest = Allocations(asked=True, problem=problem)
            return self._latest

    def _socket_made(self) -> float | None:
        """Give the time at which the socket was made, or None on a machine that has never shown one."""
        socket = self._folder / SOCKET
        try:
            made = socket.stat().st_mtime
        except (FileNotFoundError, NotADirectoryError) as error:
            # A kubelet that restarts makes its socket anew, and its pods keep their GPUs meanwhile.
            if self._first_socket_made is not None:
                raise _CannotTell(f"the kubelet's socket {socket} is gone") from error
            return None
        except OSError as error:
            raise _CannotTell(
                f"the kubelet's socket {socket} cannot be reached ({error.strerror})"
            ) from error
        if self._first_socket_made is None:
            self._first_socket_made = made
        return made

    def _find_holders(self) -> Allocations:
        made = self._socket_made()
        if made is None:
            return Allocations()
        answer = self._ask()
        if "problem" in answer:
            raise _CannotTell(answer["problem"])
        # The first kubelet has started our own pod, so it has heard of the others.
        is_settled = answer["pods"] and abs(time.time() - made) > _SETTLING_SECONDS
        if made != self._first_socket_made and not is_settled:
            raise _CannotTell("the kubelet has restarted, and may not list its pods yet")
        self._uuids = answer["uuids"]
        holders: dict[str, set[str]] = {}
        problem = None
        for grant in self._claims.holding([Grant(*fields) for fields in answer["gpus"]]):
            if grant.pci:
                holders.setdefault(grant.pci, set()).add(grant.holder)
            else:
                device = f"{grant.kind} {grant.device}".strip()
                said = f"the kubelet gave {grant.holder} a GPU that cannot be identified ({device})"
                problem = problem or clipped(printable(said), _LONGEST_PROBLEM)
        return Allocations(True, {pci: sorted(pods) for pci, pods in sorted(holders.items())}, problem)

    def _ask(self) -> Json:
        """Run the asking process, and give what it printed."""
        # One that is stuck in the driver outlives SIGKILL, and more would only queue up behind it.
        if self._process and self._process.poll() is None:
            raise _CannotTell("the process that asks the kubelet is stuck")
        question = {
            "folder": str(self._folder),
            "root": str(self._root),
            "timeout": self._timeout,
            "uuids": self._uuids,
        }
        command = [sys.executable, "-P", "-m", "gpurdma.kubelet"]
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            raise _CannotTell(f"no process can be started to ask the kubelet ({error.strerror})") from error
        self._process = process
        limit = self._timeout + _OWN_SECONDS
        try:
            printed, complaints = process.communicate(json.dumps(question).encode(), limit)
        except subprocess.TimeoutExpired as error:
            process.kill()
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_DYING_SECONDS)
            raise _CannotTell(f"the kubelet's devices were not identified within {limit:g}s") from error
        for line in printed.splitlines():
            if line.startswith((b'{"gpus"', b'{"problem"')) and process.returncode == 0:
                return dict(json.loads(line))
        last_words = complaints.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_words or f"exit status {process.returncode}"
        raise _CannotTell(f"the process that asks the kubelet failed ({cause})")
